//! Waiting for a command's loader, where a marker's semaphore shares a page with RELRO.

use crate::model::mapping::Mapping;
use crate::os::procfs;
use crate::plan::LateSemaphore;
use crate::symbols::binaries::Binary;

/// The kernel raises a semaphore in the first writable mapping of its page, which is the right one
/// only once RELRO has made any other read-only. A file is laid out for pages as large as its
/// segments' alignment, so with this machine's there may be no other.
pub(super) fn has_one_writable_copy(pid: u32, semaphores: &[LateSemaphore]) -> bool {
    let mappings = procfs::mappings(pid).unwrap_or_default();
    semaphores.iter().all(|LateSemaphore { file, offset, address, .. }| {
        let is_this_file = |mapping: &&Mapping| {
            Binary::mapped(pid, mapping).is_ok_and(|mapped| mapped.open.id == file.id)
        };
        let holders = mappings.iter().filter(|it| it.writable && it.address_of(*offset).is_some());
        let Some(holder) = holders.into_iter().find(is_this_file) else { return false };
        let first = mappings.iter().find(|mapping| mapping.file == holder.file);
        // A position-independent file is linked at 0, and any other is loaded where it was linked.
        let load_addresses = [0, first.map_or(0, |first| first.addresses.start)];
        load_addresses
            .iter()
            .any(|base| holder.address_of(*offset) == Some(base.wrapping_add(*address)))
    })
}
