//! Kernel features, each detected once by trying it.
//!
//! The system calls tried here are meant for the kernel's own trampolines, and may kill whoever
//! else makes them. So each is made in a child.

use super::perf::{Config, Inherit, PerfEvent, PerfEventKind, Subject};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use std::sync::LazyLock;

const SYS_URETPROBE: libc::c_long = 335;
const SYS_UPROBE: libc::c_long = 336;

/// Whether a probe on the 10-byte NOP runs without a trap.
pub(crate) fn has_trap_free_site() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        matches!(in_child(|| error_of(SYS_UPROBE)), Some(WaitStatus::Exited(_, libc::EPROTO)))
    });
    cfg!(target_arch = "x86_64") && *FOUND
}

/// Whether the return trampoline is safe under a seccomp filter. Some kernels return through a
/// system call and let the target's filter judge it.
pub(crate) fn trampoline_passes_seccomp() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let is_absent = matches!(
            in_child(|| error_of(SYS_URETPROBE)),
            Some(WaitStatus::Exited(_, libc::ENOSYS))
        );
        let filtered = || if refuse(SYS_URETPROBE) { error_of(SYS_URETPROBE) } else { libc::EXDEV };
        let passes = |status| {
            matches!(
                status,
                WaitStatus::Signaled(_, Signal::SIGILL, _)
                    | WaitStatus::Exited(_, libc::ENXIO | libc::EPROTO)
            )
        };
        is_absent || in_child(filtered).is_some_and(passes)
    });
    !cfg!(target_arch = "x86_64") || *FOUND
}

/// Whether an inherited event can stop the scheduler from swapping two tasks' events.
pub(crate) fn can_prevent_context_swaps() -> bool {
    let swap_guard = Config {
        source: PerfEventKind::ContextSwapGuard,
        inherit: Inherit::Everything,
        enable_on_exec: false,
    };
    !matches!(
        PerfEvent::open(swap_guard, Subject::Thread(super::thread_id()), None, None),
        Err(Errno::EINVAL)
    )
}

/// Whether an event can follow new threads without following new processes, as it can since Linux 5.13.
pub(crate) fn can_inherit_threads_alone() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(PerfEvent::knows_inherit_thread);
    *FOUND
}

/// A copy of this process that only sleeps, on which to try what is done to a target.
pub(crate) struct IdleChild(Pid);

impl IdleChild {
    pub fn start() -> nix::Result<Self> {
        let parent = nix::unistd::getpid();
        // SAFETY: as in `in_child`.
        unsafe {
            let child = Errno::result(libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0))?;
            if child == 0 {
                let _ = nix::sys::signal::SigSet::all().thread_block();
                let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
                while nix::unistd::getppid() == parent {
                    libc::pause();
                }
                libc::_exit(0);
            }
            Ok(Self(Pid::from_raw(child as i32)))
        }
    }

    pub fn id(&self) -> u32 {
        self.0.as_raw() as u32
    }
}

impl Drop for IdleChild {
    fn drop(&mut self) {
        let _ = nix::sys::signal::kill(self.0, Signal::SIGKILL);
        while waitpid(self.0, Some(nix::sys::wait::WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
    }
}

fn error_of(number: libc::c_long) -> i32 {
    // SAFETY: these calls take no arguments, and at worst kill the child that makes them.
    unsafe { libc::syscall(number) };
    Errno::last_raw()
}

/// Installs a filter that fails one system call with EXDEV.
fn refuse(number: libc::c_long) -> bool {
    let step = |code: u32, skip: u8, value: u32| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip,
        k: value,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EXDEV as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` and `steps` outlive the call, which copies them.
    nix::sys::prctl::set_no_new_privs().is_ok()
        && unsafe {
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program)
        } == 0
}

/// Runs `trial`, which may only make system calls, and exits with its result.
fn in_child(trial: impl FnOnce() -> i32) -> Option<WaitStatus> {
    // A raw clone without SIGCHLD runs none of the host program's fork or signal handlers.
    // SAFETY: the child has its own copy of memory, makes only system calls, and never returns.
    unsafe {
        let child = Errno::result(libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0)).ok()?;
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(libc::SIGILL, libc::SIG_DFL);
            libc::_exit(trial());
        }
        loop {
            match waitpid(Pid::from_raw(child as i32), Some(nix::sys::wait::WaitPidFlag::__WALL)) {
                Err(Errno::EINTR) => {}
                outcome => return outcome.ok(),
            }
        }
    }
}
