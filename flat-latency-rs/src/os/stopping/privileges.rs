//! The kernel denies a program its privileges if somebody without any is tracing it at `exec`.

use super::{Memory, Registers};
use crate::os::advice;
use crate::os::sys::{self, tracee::Tracee};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Whether running this file gives a process privileges, which our tracing would take away.
pub(crate) fn would_lose(path: &Path) -> bool {
    let sets_ids =
        std::fs::metadata(path).is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    (sets_ids || sys::has_capabilities(path)) && !advice::may_trace_anyone()
}

/// The program that the thread is about to run, if it would lose its privileges so. The thread has
/// stopped at the start of a system call.
pub(crate) fn lost_by_tracing(tracee: &Tracee) -> Option<PathBuf> {
    let (tid, registers) = (tracee.tid, Registers::read(tracee).ok()?);
    let [first, second, ..] = registers.arguments();
    let (directory, name) = match registers.syscall()? {
        libc::SYS_execve => ("cwd".into(), first),
        libc::SYS_execveat if first as i32 == libc::AT_FDCWD => ("cwd".into(), second),
        libc::SYS_execveat => (format!("fd/{}", first as i32), second),
        _ => return None,
    };
    let words = Memory::open(tid).ok()?.words_up_to(name & !7, libc::PATH_MAX as usize / 8 + 1);
    let bytes =
        Vec::from_iter(words.into_iter().flat_map(u64::to_ne_bytes).skip(name as usize % 8));
    let name = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
    let path = match name.strip_prefix("/") {
        Ok(from_root) => Path::new(&format!("/proc/{tid}/root")).join(from_root),
        Err(_) if name.as_os_str().is_empty() => format!("/proc/{tid}/{directory}").into(),
        Err(_) => Path::new(&format!("/proc/{tid}/{directory}")).join(name),
    };
    would_lose(&path).then(|| name.to_owned())
}
