//! Takes patches out of a process, and frees what earlier runs have left there.
//!
//! A thread may be inside a stub when its jump is taken away, and a signal handler may hold it there
//! for any time. So a run leaves its stubs mapped, and the next one frees them.

use super::Ledger;
use super::ledger::PageCopy;
use super::strays::Strays;
use crate::engine::patch::code::{BREAKPOINT, PAGE, Patch};
use crate::model::error::OrCannot;
use crate::model::mapping::Mapping;
use crate::os::procfs;
use crate::os::stopping::{Borrowed, Failure, Memory, Scratch, Stopped};
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Puts the file's bytes back, and then its pages. Every thread must have stopped.
pub(super) fn restore(
    stopped: &mut Stopped,
    memory: &Memory,
    ledgers: &[Ledger],
    scratch: Result<Scratch, Failure>,
) -> Result<(), Failure> {
    // Only now can no library be unloaded, and another take its place.
    let mappings = procfs::all_mappings(stopped.pid)?;
    let strays = Strays::find(stopped, memory, &mappings);
    let mut copies = Vec::new();
    for ledger in ledgers {
        let (mut patches, own_copies) =
            (ledger.live_patches(memory), ledger.live_copies(&mappings));
        if !patches.is_empty() {
            ledger.add_to_semaphores(memory, -1);
        }
        // A thread that is at an island would find padding there, or the middle of an instruction.
        let short = ledger.patches.iter().filter(|patch| patch.is_short());
        let islands = HashSet::<_>::from_iter(short.map(Patch::destination));
        let at_islands = patches.iter().filter(|patch| islands.contains(&patch.address));
        let stubs = HashMap::<_, _>::from_iter(at_islands.map(|it| (it.address, it.destination())));
        strays.redirect(stopped, memory, |address| stubs.get(&address).copied())?;

        // Each jump goes before the one that it leads to, or whose window it lies in.
        patches.sort_by_key(|it| (!it.is_short(), !islands.contains(&it.address), it.address));
        Patch::write_all(memory, &patches, !own_copies.is_empty(), |patch| patch.original)
            .or_cannot("write to its code")?;
        let is_unchanged = |copy: &PageCopy| can_put_back(copy, ledger, memory, &mappings);
        copies.extend(own_copies.into_iter().filter(is_unchanged));
    }
    if copies.is_empty() {
        return Ok(());
    }
    let mut thread = Borrowed::from(stopped, memory, scratch?)?;
    for PageCopy { address, length, parking, .. } in copies {
        let flags = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        let moved = thread.call(libc::SYS_mremap, [parking, length, length, flags, address, 0])?;
        moved.or_cannot("have it map its own code again")?;
    }
    Ok(())
}

/// Whether the parked pages are there, and the program has done nothing to their copy. Somebody's
/// uprobes may have arrived in them, and will work once they are back.
fn can_put_back(copy: &PageCopy, ledger: &Ledger, memory: &Memory, mappings: &[Mapping]) -> bool {
    let holding = |start: u64| {
        let end = start.saturating_add(copy.length);
        mappings.iter().find(|it| it.addresses.start <= start && end <= it.addresses.end)
    };
    let is_parked = |it: &Mapping| {
        it.file.inode == ledger.inode && it.address_of(copy.offset) == Some(copy.parking)
    };
    if !holding(copy.parking).is_some_and(is_parked)
        || !holding(copy.address)
            .is_some_and(|it| it.is_patch_code() && it.executable && !it.writable)
    {
        return false;
    }
    let [parked, copied] =
        [copy.parking, copy.address].map(|start| memory.read(start, copy.length as usize));
    parked.zip(copied).is_some_and(|(parked, copied)| {
        let mut pieces = parked.chunks(BREAKPOINT.len()).zip(copied.chunks(BREAKPOINT.len()));
        parked == copied || pieces.all(|(piece, other)| piece == other || piece == BREAKPOINT)
    })
}

/// Unmaps these regions, and then each home that no other ledger names. No thread may be in them.
pub(super) fn free(
    thread: &mut Borrowed,
    pid: u32,
    memory: &Memory,
    unused: &[&Ledger],
) -> Result<(), Failure> {
    let mappings = procfs::all_mappings(pid)?;
    let is_kept = |ledger: &Ledger| unused.iter().all(|other| other.region != ledger.region);
    let (kept, freed): (Vec<_>, Vec<_>) =
        Ledger::all_in(memory, &mappings).into_iter().partition(is_kept);
    let mut ranges = Vec::<Range<u64>>::new();
    for mapping in &mappings {
        let Range { start, end } = mapping.addresses;
        // A parking place that was given back may be the program's by now.
        let is_part_of = |ledger: &Ledger| {
            let is_parked = mapping.file.inode == ledger.inode && mapping.executable;
            ledger.region.contains(&start)
                && end <= ledger.region.end
                && (mapping.is_patch_code() || is_parked)
        };
        // The private page of a home takes the place of the file's first.
        let home = start.wrapping_sub(mapping.offset);
        let is_unused_home = mapping.is_patch_home()
            && mapping.offset <= PAGE
            && kept.iter().all(|ledger| ledger.home != home);
        let range = if is_unused_home { home..end } else { start..end };
        if is_unused_home || freed.iter().any(is_part_of) {
            match ranges.last_mut().filter(|last| last.end == range.start) {
                Some(last) => last.end = range.end,
                None => ranges.push(range),
            }
        }
    }
    // A ledger is at the start of its region, and goes last.
    for range in ranges.into_iter().rev() {
        let _ =
            thread.call(libc::SYS_munmap, [range.start, range.end - range.start, 0, 0, 0, 0])?;
    }
    Ok(())
}
