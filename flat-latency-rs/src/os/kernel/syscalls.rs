//! The names and numbers of this architecture's system calls.

/// `FUTEX_WAIT`, `LOCK_PI`, `WAIT_BITSET`, `WAIT_REQUEUE_PI` and `LOCK_PI2`.
pub(crate) const BLOCKING_FUTEX_OPERATIONS: [u64; 5] = [0, 6, 9, 11, 13];
/// `FUTEX_WAKE` and `WAKE_BITSET`.
pub(crate) const WAKING_FUTEX_OPERATIONS: [u64; 2] = [1, 10];
use syscalls::Sysno;

pub(crate) const TRACEPOINTS: [&str; 2] = ["raw_syscalls:sys_enter", "raw_syscalls:sys_exit"];
/// Numbers below this that have no name yet are timed as `syscall_N`.
const NUMBERS: u64 = 600;
/// What a return from a signal handler, or from a probe, leaves in the place of its number.
pub(crate) const RESTORED: u64 = u64::MAX;
/// `uretprobe` and `uprobe`, through which newer kernels enter a probe in place of a trap. The
/// program does not make them.
pub(crate) const OF_PROBES: &[u64] = if cfg!(target_arch = "x86_64") { &[335, 336] } else { &[] };

/// The kernel's private errors, from `ERESTART_RESTARTBLOCK` to `ERESTARTSYS`.
const RESTARTS: [i64; 4] = [-516, -514, -513, -512];

/// A call that a signal interrupts ends with a private error. The program then sees `EINTR`, or
/// makes the call again.
#[inline]
pub(crate) fn result_as_seen(result: u64) -> u64 {
    if RESTARTS.contains(&(result as i64)) { -i64::from(libc::EINTR) as u64 } else { result }
}

#[derive(Clone, Debug)]
pub(crate) struct Syscall {
    pub number: u64,
    pub name: String,
    pub has_name: bool,
}

pub(crate) fn all() -> impl Iterator<Item = Syscall> {
    (0..NUMBERS).filter(|number| !OF_PROBES.contains(number)).map(|number| {
        let known = Sysno::new(number as usize).map(|call| match call.name() {
            // strace and the tracepoints call it this on every architecture.
            "fstatat" => "newfstatat",
            name => name,
        });
        Syscall {
            number,
            name: known.map_or_else(|| format!("syscall_{number}"), str::to_owned),
            has_name: known.is_some(),
        }
    })
}

/// The system call that a kernel function such as `vfs_read` or `__x64_sys_read` serves.
pub(crate) fn served_by(function: &str) -> Option<String> {
    let tails = function.match_indices('_').map(|(at, _)| &function[at + 1..]);
    let names = Vec::from_iter(all().map(|call| call.name));
    let mut candidates = std::iter::once(function).chain(tails).chain(function.split('_'));
    candidates.find(|candidate| names.iter().any(|name| name == candidate)).map(str::to_owned)
}

/// The calls that may close a descriptor, or give it another name.
pub(crate) const CLOSING: &[i64] = &[
    libc::SYS_bind,
    libc::SYS_connect,
    libc::SYS_close,
    libc::SYS_close_range,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_dup2,
    libc::SYS_dup3,
];

#[derive(Clone, Copy)]
pub(crate) enum Closed {
    One(u32),
    Any,
    /// It stays the same socket, with another address.
    Renamed(u32),
}

/// What a call with these first arguments closes.
pub(crate) fn closed_by(number: u64, [first, second]: [u64; 2]) -> Option<Closed> {
    match number as i64 {
        libc::SYS_close => Some(Closed::One(first as u32)),
        libc::SYS_bind | libc::SYS_connect => Some(Closed::Renamed(first as u32)),
        libc::SYS_close_range => Some(Closed::Any),
        number if CLOSING.contains(&number) => Some(Closed::One(second as u32)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_functions_lead_to_their_system_calls() {
        let served =
            ["vfs_read", "__x64_sys_clock_nanosleep", "ext4_fsync_file", "kmalloc"].map(served_by);
        assert_eq!(
            served.each_ref().map(Option::as_deref),
            [Some("read"), Some("clock_nanosleep"), Some("fsync"), None]
        );
    }
}
