//! Finds room in a process: for what is added to it, and for the program of a borrowed thread.

use crate::engine::patch::code::{self, PAGE};
use crate::model::mapping::{Mapping, without_patches};
use crate::os::stopping::{Failure, Inherited, Memory, Scratch, tasks};
use crate::symbols::binaries::Binary;
use std::ops::Range;

/// The lowest address that any system lets a process map, and the highest that every CPU has.
const LOWEST: u64 = 1 << 20;
const HIGHEST: u64 = (1 << 47) - PAGE;
/// A little less than a jump's.
const REACH: u64 = code::REACH - 2 * PAGE;

/// The kernel leaves at least four times this between the libraries and the top of the main stack.
const ABOVE_LIBRARIES: u64 = 32 << 20;

/// The addresses that are in use, sorted.
pub(super) struct AddressSpace {
    used: Vec<Range<u64>>,
    /// The main stack may grow down to this.
    ceiling: u64,
    /// The same, going by the limit that it has now.
    highest_ceiling: u64,
}

impl AddressSpace {
    pub fn of(pid: u32, mappings: &[Mapping]) -> Self {
        let stack = mappings.iter().position(|mapping| mapping.path.as_os_str() == "[stack]");
        let below_stack = stack.and_then(|index| mappings[..index].last());
        let ceiling = below_stack.map_or(HIGHEST, |mapping| mapping.addresses.start);
        let lowest_stack = stack.zip(tasks::stack_limit(pid)).map_or(0, |(index, limit)| {
            mappings[index].addresses.end.saturating_sub(limit).saturating_sub(ABOVE_LIBRARIES)
        });
        Self {
            used: mappings.iter().map(|mapping| mapping.addresses.clone()).collect(),
            ceiling,
            highest_ceiling: lowest_stack.clamp(ceiling, ceiling + ABOVE_LIBRARIES),
        }
    }

    /// Takes room from which a jump reaches all of `code`. The closest below it is best, since a
    /// heap grows upwards from the end of a program. The stacks of threads may have filled all that.
    pub fn take_near(&mut self, code: Range<u64>, length: u64) -> Option<u64> {
        let (low, high) = (code.end.saturating_sub(REACH), code.start + REACH);
        let ends =
            [code.start.min(self.ceiling), high.min(self.ceiling), high.min(self.highest_ceiling)];
        let start = ends.into_iter().find_map(|end| self.highest_in(low..end, length));
        self.take(start?, length)
    }

    /// Takes room where the kernel would, below the libraries.
    pub fn take_anywhere(&mut self, length: u64) -> Option<u64> {
        self.take(self.highest_in(0..HIGHEST.min(self.ceiling), length)?, length)
    }

    fn take(&mut self, start: u64, length: u64) -> Option<u64> {
        let index = self.used.partition_point(|range| range.start < start);
        self.used.insert(index, start..start + length);
        Some(start)
    }

    fn highest_in(&self, bounds: Range<u64>, length: u64) -> Option<u64> {
        let low = bounds.start.max(LOWEST).next_multiple_of(PAGE);
        let mut end = bounds.end / PAGE * PAGE;
        for range in self.used.iter().rev() {
            if range.end.saturating_add(length) <= end {
                break;
            }
            end = end.min(range.start);
        }
        end.checked_sub(length).filter(|start| *start >= low)
    }
}

pub(super) fn crowded() -> Failure {
    Failure::unsupported("its address space has no room within reach of its code")
}

/// The end of the vDSO's last page, or of some file's last page of code, where nothing is. It is on no
/// page that will be replaced, or moved back.
pub(super) fn scratch(
    pid: u32,
    memory: &Memory,
    mappings: &[Mapping],
    will_replace: impl Fn(u64) -> bool,
    has_sequences: bool,
    inherited: Inherited,
) -> Result<Scratch, Failure> {
    let start_of = |mapping: &Mapping| mapping.addresses.end - Scratch::BYTES as u64;
    let is_blank = |mapping: &&Mapping| {
        let bytes = memory.read(start_of(mapping), Scratch::BYTES);
        bytes.is_some_and(|it| it.iter().all(|byte| *byte == 0) || it.ends_with(Scratch::SIGNATURE))
    };
    let is_past_code = |mapping: &&Mapping| {
        let offset = mapping.offset + (start_of(mapping) - mapping.addresses.start);
        Binary::mapped(pid, mapping).is_ok_and(|Binary { elf, .. }| {
            elf.code_address(offset).is_some_and(|address| elf.code(address..address + 1).is_none())
        })
    };
    let mut code =
        without_patches(mappings).filter(|it| it.executable && !will_replace(start_of(it)));
    let vdso = code.clone().find(|mapping| mapping.path.as_os_str() == "[vdso]").filter(is_blank);
    let found =
        vdso.or_else(|| code.find(|it| it.file.inode != 0 && is_blank(it) && is_past_code(it)));
    let found =
        found.ok_or_else(|| Failure::unsupported("its code has no unused bytes to work in"))?;
    Ok(Scratch { address: start_of(found), has_sequences, inherited })
}
