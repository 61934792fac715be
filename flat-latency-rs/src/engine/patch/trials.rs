//! What this system lets the engine do, found by trying it on this program's own code.

use super::code::PAGE;
use super::home::Home;
use super::planning::Tallies;
use super::process;
use crate::model::error::{Error, OrCannot, Result};
use crate::os::procfs::{descriptor_path, setting};
use crate::os::stopping::{Failure, Memory};
use crate::os::sys::features::IdleChild;
use crate::os::sys::own_code::FileMapping;
use crate::os::sys::perf::PerfEvent;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use std::ffi::CString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// A child has the seccomp filters and the security label that a command will have.
pub(super) fn patch_child() -> Result<()> {
    let child = IdleChild::start().or_cannot("start a process")?;
    process::rehearse(child.id()).map_err(|failure| match failure {
        Failure::Gone => Error::Unsupported(
            "a seccomp filter kills a process that makes the system calls of patching".into(),
        ),
        Failure::Busy(obstacle) => {
            Error::Unsupported(format!("a command cannot be patched: {obstacle}"))
        }
        Failure::Refused(error) => error,
    })
}

/// Past this limit, the kernel would kill the tool with SIGXFSZ.
pub(super) fn check_file_size_limit(tallies: &Tallies) -> Result<()> {
    let needed = Home::bytes(tallies).max(128 << 20);
    if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < needed) {
        let mebibytes = needed >> 20;
        return Err(Error::Limit(format!(
            "patching needs sparse files of up to {mebibytes} MiB in memory: raise `ulimit -f`"
        )));
    }
    Ok(())
}

/// Whether the kernel puts no uprobe on an instruction that a process has changed. Otherwise it
/// would write the file's byte into the middle of a jump as the uprobe is removed.
pub(super) fn uprobes_spare_patches() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| try_uprobes() == Some(true));
    // There it replaces a whole jump, which loses a hook and does no other harm.
    cfg!(target_arch = "aarch64") || *FOUND
}

fn try_uprobes() -> Option<bool> {
    const PUSH: u8 = 0x55;
    const JUMP: u8 = 0xe9;
    let kind = setting("/sys/bus/event_source/devices/uprobe/type")?.parse().ok()?;
    let file = File::from(memfd_create("flat-trial", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all_at(&[PUSH; PAGE as usize], 0).ok()?;
    let mapping = FileMapping::of_code(&file, PAGE as usize).ok()?;
    let memory = Memory::open(std::process::id()).ok()?;
    memory.write(mapping.address(), &[JUMP]).ok()?;

    let path = CString::new(descriptor_path(&file)).ok()?;
    let on_changed = PerfEvent::own_uprobe(kind, &path, 0).ok()?;
    // This one shows that uprobes do reach the mapping.
    let on_unchanged = PerfEvent::own_uprobe(kind, &path, 1).ok()?;
    let bytes = memory.read(mapping.address(), 2)?;
    // Closing each takes tens of milliseconds.
    let _ = std::thread::Builder::new().spawn(move || drop((on_changed, on_unchanged)));
    Some(bytes[0] == JUMP && bytes[1] != PUSH)
}
