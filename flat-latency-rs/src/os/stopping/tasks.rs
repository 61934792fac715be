//! What `/proc` says a thread is doing, without stopping it.

use crate::os::procfs;

/// The letter by which `ps` shows its state.
pub(crate) fn state(tid: u32) -> Option<char> {
    let stat = std::fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.chars().next()
}

/// The number and arguments of the system call in which it sleeps.
pub(super) fn syscall(tid: u32) -> Option<(i64, [u64; 6])> {
    let line = procfs::setting(&format!("/proc/{tid}/task/{tid}/syscall"))?;
    let mut fields = line.split(' ');
    let number = fields.next()?.parse().ok()?;
    let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    Some((number, Vec::from_iter(fields.take(6).filter_map(hex)).try_into().ok()?))
}

/// Reading this file takes the same right as tracing.
pub(super) fn may_trace(tid: u32) -> bool {
    procfs::setting(&format!("/proc/{tid}/task/{tid}/syscall")).is_some()
}

fn signals(tid: u32, set: &str) -> Option<u64> {
    u64::from_str_radix(&procfs::status(tid, set)?, 16).ok()
}

pub(super) fn blocked_signals(tid: u32) -> Option<u64> {
    signals(tid, "SigBlk")
}

fn has_signal(tid: u32, set: &str, signal: i32) -> bool {
    signals(tid, set).is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub(super) fn ignores(tid: u32, signal: i32) -> bool {
    let is_harmless =
        [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH, libc::SIGCONT].contains(&signal);
    has_signal(tid, "SigIgn", signal) || is_harmless && !has_signal(tid, "SigCgt", signal)
}

/// Whether the process has a handler for a bad address or a division by zero.
pub(crate) fn handles_faults(pid: u32) -> bool {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];
    faults.into_iter().any(|signal| has_signal(pid, "SigCgt", signal))
}

/// Whether any thread is in seccomp's strict mode, which also forbids reading the CPU's counter.
pub(crate) fn has_strict_thread(pid: u32) -> bool {
    let mode = |tid| procfs::status(format!("{pid}/task/{tid}"), "Seccomp");
    procfs::threads(pid).into_iter().filter_map(mode).any(|mode| mode == "1")
}

/// How large the main stack of the process may grow, if there is a limit.
pub(crate) fn stack_limit(pid: u32) -> Option<u64> {
    let limits = procfs::setting(&format!("/proc/{pid}/limits"))?;
    limits.split_once("Max stack size")?.1.split_whitespace().next()?.parse().ok()
}
