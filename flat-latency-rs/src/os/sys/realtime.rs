//! Keeping a thread on its CPU, and its memory resident.

use crate::model::error::{Error, OrCannot, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use std::ptr::without_provenance;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// The CPUs that this thread may use without asking for more.
pub(crate) fn allowed_cpus() -> Result<Vec<u32>> {
    let set = sched_getaffinity(THIS_THREAD).or_cannot("read this thread's CPUs")?;
    Ok((0..CpuSet::count())
        .filter(|cpu| set.is_set(*cpu) == Ok(true))
        .map(|cpu| cpu as u32)
        .collect())
}

/// Moves this thread to `cpu` for good, and gives it a `SCHED_FIFO` priority.
pub(crate) fn settle(cpu: u32, priority: Option<u8>) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu as usize).and_then(|()| sched_setaffinity(THIS_THREAD, &set)).map_err(|cause| Error::Refused {
        action: format!("run on CPU {cpu}"),
        cause: cause.into(),
        advice: format!(
            "This process's cpuset forbids it, and it runs on CPUs {}: choose among those, or widen the cpuset",
            crate::os::procfs::status("self", "Cpus_allowed_list").unwrap_or_default()
        ),
    })?;
    let Some(priority) = priority else { return Ok(()) };
    let priority = libc::c_int::from(priority);
    // SAFETY: the kernel reads one `int`, which is all of its `sched_param`.
    let outcome = unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const priority)
    };
    Errno::result(outcome).map(drop).map_err(|cause| Error::Refused {
        action: format!("take the real-time priority {priority}"),
        cause: cause.into(),
        advice: format!(
            "It needs CAP_SYS_NICE or a `ulimit -r` that high (it is {}), and a cgroup that allows real-time tasks: run it with sudo, or leave --fifo out",
            getrlimit(Resource::RLIMIT_RTPRIO).map_or(0, |(soft, _)| soft)
        ),
    })
}

/// Pages that stay resident until this is dropped.
pub(crate) struct Locked(usize, usize);

impl Locked {
    pub fn new(start: usize, length: usize) -> Option<Self> {
        // SAFETY: it changes no byte, and fails on an address that is not mapped.
        (unsafe { libc::mlock(without_provenance(start), length) } == 0)
            .then(|| Self(start, length))
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { libc::munlock(without_provenance(self.0), self.1) };
    }
}

/// What the hypervisor calls itself. Without one, the answer means nothing.
#[cfg(target_arch = "x86_64")]
pub(crate) fn hypervisor_signature() -> String {
    // SAFETY: every x86-64 has the instruction, and an unknown leaf is no fault.
    #[allow(unused_unsafe, reason = "older compilers need it")]
    let answer = unsafe { core::arch::x86_64::__cpuid(0x4000_0000) };
    String::from_utf8_lossy(
        [answer.ebx, answer.ecx, answer.edx].map(u32::to_le_bytes).as_flattened(),
    )
    .trim_matches(['\0', ' '])
    .into()
}
