//! Claiming one of the arenas that a running process has ready, and shares with its forks.

use super::control_block::too_many_runs;
use super::handle::{Access, ArenaHandle};
use crate::engine::recorder::program::Program;
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use crate::model::error::Result;
use crate::model::mapping::Mapping;
use crate::os::procfs::{self, descriptor_path};
use crate::os::sys;
use flat_recorder::layout::{RUNS, arena};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::{File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

const ARENA_BYTES: u64 = 8 * arena::STANDING_WORDS as u64;
const ALL_BYTES: u64 = RUNS as u64 * ARENA_BYTES;

/// The mapping that holds the standing arenas, if `address` leads to such a one.
pub(super) fn mapping_at(mappings: &[Mapping], address: u64) -> Option<&Mapping> {
    mappings.iter().find(|mapping| {
        (mapping.addresses.start, mapping.offset) == (address, 0)
            && mapping.addresses.end - address == ALL_BYTES
            && mapping.writable
    })
}

/// Arena `index` of those that start at `all`.
pub(super) fn arena_of(all: &RemoteMemory, index: usize) -> RemoteMemory {
    all.skip(index * arena::STANDING_WORDS)
}

/// Takes a free arena, and returns its index. `in_memory` leads to them through the process.
pub(super) fn claim(
    pid: u32,
    mapping: &Mapping,
    in_memory: &RemoteMemory,
    settings: &Settings,
    program: Option<&Arc<Program>>,
) -> Result<(usize, ArenaHandle)> {
    let file = open(pid, mapping).map(|file| RemoteMemory::new(Arc::new(file), 0));
    let all = file.as_ref().unwrap_or(in_memory);
    let leases =
        (0..RUNS).filter_map(|index| Some((arena_of(all, index).get(arena::LEASE)?, index)));
    // The one that has rested longest, in case a slow thread still holds it.
    let (_, index) =
        leases.min().filter(|(lease, _)| *lease <= sys::now()).ok_or_else(|| too_many_runs(pid))?;
    let access = match file {
        Some(_) => Access::File(index as u64 * ARENA_BYTES),
        None => Access::Keeper,
    };
    let handle = ArenaHandle::new(arena_of(all, index), access, arena::STANDING_WORDS)
        .with_program(program)?;
    handle.reset(settings).then_some((index, handle)).ok_or_else(|| too_many_runs(pid))
}

/// Only root may do this. It is about to write there, and the target chose the mapping, so the
/// file must be anonymous shared memory and nothing else.
fn open(pid: u32, mapping: &Mapping) -> Option<File> {
    let (task, range) = (procfs::live_thread(pid), &mapping.addresses);
    let connection = format!("/proc/{task}/map_files/{:x}-{:x}", range.start, range.end);
    let found = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(connection).ok()?;
    let (path, metadata) = (descriptor_path(&found), found.metadata().ok()?);
    let ours = File::from(memfd_create("flat", MFdFlags::MFD_CLOEXEC).ok()?);
    let is_anonymous = metadata.dev() == ours.metadata().ok()?.dev()
        && std::fs::read_link(&path).ok()?.as_os_str() == "/dev/zero (deleted)";
    if !is_anonymous || (metadata.ino(), metadata.len()) != (mapping.file.inode, ALL_BYTES) {
        return None;
    }
    OpenOptions::new().read(true).write(true).open(path).ok()
}
