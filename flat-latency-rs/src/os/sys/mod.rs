//! Every raw system call and all `unsafe` code of this crate.

#![allow(unsafe_code)]

pub(crate) mod counter;
pub(crate) mod features;
pub(crate) mod launch;
pub(crate) mod lease;
pub(crate) mod own_code;
pub(crate) mod perf;
pub(crate) mod realtime;
pub(crate) mod ring;
pub(crate) mod stubs;
pub(crate) mod tracee;
pub(crate) mod tracer;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null;
use std::sync::LazyLock;
use std::time::Duration;

/// Owns the descriptor that a system call has just returned.
///
/// # Safety
/// `result` is negative, or an open descriptor that nothing else owns.
unsafe fn owned(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    Errno::result(result).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}

/// A mount of tracefs that is attached to no directory, and ends with the descriptor. `options` are
/// keys and values.
pub(crate) fn mount_tracefs(options: &[(CString, CString)]) -> nix::Result<OwnedFd> {
    const FSCONFIG_SET_STRING: libc::c_uint = 1;
    const CLOEXEC: libc::c_uint = 1;
    const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
    // SAFETY: the only pointers are C strings and nulls, and each descriptor is new.
    unsafe {
        let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC))?;
        for (key, value) in options {
            let (context, key, value) = (context.as_raw_fd(), key.as_ptr(), value.as_ptr());
            Errno::result(libc::syscall(
                libc::SYS_fsconfig,
                context,
                FSCONFIG_SET_STRING,
                key,
                value,
                0,
            ))?;
        }
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            FSCONFIG_CMD_CREATE,
            null::<u8>(),
            null::<u8>(),
            0,
        ))?;
        owned(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOEXEC, 0))
    }
}

/// A descriptor that becomes readable when the process exits, whoever gets its id next.
pub(crate) fn pidfd(pid: u32) -> nix::Result<OwnedFd> {
    // SAFETY: it takes no pointer, and the descriptor is new.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

/// A copy of one of a process's descriptors. It takes the right to debug that process.
pub(crate) fn copy_descriptor(pid: u32, descriptor: u64) -> nix::Result<OwnedFd> {
    let process = pidfd(pid)?;
    // SAFETY: it takes no pointer, and the descriptor is new.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)) }
}

/// How many bytes a read of this socket waits for.
pub(crate) fn low_water_mark(socket: &OwnedFd) -> nix::Result<i32> {
    let (mut bytes, mut length) = (0_i32, 4);
    let (level, name) = (libc::SOL_SOCKET, libc::SO_RCVLOWAT);
    // SAFETY: the kernel writes at most `length` bytes.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut bytes).cast(), &mut length)
    };
    Errno::result(result).map(|_| bytes)
}

/// Whether two processes have one memory, as after `vfork`.
pub(crate) fn share_memory(one: u32, other: u32) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: it takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0, 0) == 0 }
}

/// Whether running this file gives a process capabilities.
pub(crate) fn has_capabilities(path: &std::path::Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_encoded_bytes()) else { return false };
    let name = c"security.capability";
    // SAFETY: both are C strings, and with a size of 0 nothing is written.
    unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

/// The CPU time of a process, with all its threads.
pub(crate) fn cpu_time(pid: u32) -> Option<Duration> {
    let clock = ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32)).ok()?;
    clock_gettime(clock).ok().map(Duration::from)
}

/// Raises the soft limit to the hard one.
pub(crate) fn allow_most_descriptors() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

pub(crate) fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// The second word of what the kernel says that programs may ask of this CPU.
#[cfg(target_arch = "x86_64")]
pub(crate) fn second_capabilities() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) }
}

/// The monotonic clock in nanoseconds, as perf records read it: outside any time namespace.
pub(crate) fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut numbers =
            offsets.split_whitespace().skip(1).map(|number| number.parse().unwrap_or(0));
        numbers.next().unwrap_or(0_i64) * 1_000_000_000 + numbers.next().unwrap_or(0)
    });
    let reading = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
    (reading.as_nanos() as u64).wrapping_add_signed(-*OFFSET)
}
