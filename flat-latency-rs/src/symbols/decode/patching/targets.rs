//! Every address in a file's code that something may lead to, and the padding that nothing does.
//!
//! Too many targets only cost coverage, and one too few crashes the program. So whatever looks like
//! an address in the code counts as one.

use super::{Code, JUMP_BYTES};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Where a file stores addresses, or has the loader store them.
const POINTER_SECTIONS: [&str; 8] = [
    ".data",
    ".data.rel.ro",
    ".rodata",
    ".noptrdata",
    ".init_array",
    ".fini_array",
    ".got",
    ".rela.dyn",
];
/// The NOPs of one of flat's markers. A uprobe may go on either.
const MARKER_BYTES: u64 = 11;

#[derive(Default)]
pub(in crate::symbols::decode) struct Targets {
    /// Sorted. Each is there once for each thing that may lead to it.
    pub(super) addresses: Vec<u64>,
    /// Runs of NOPs and traps that are never executed, sorted.
    pub(super) padding: Vec<Range<u64>>,
    /// The instructions that are markers, sorted.
    markers: Vec<u64>,
    /// The labels that a table of offsets counts from.
    pub(super) table_bases: FxHashSet<u64>,
}

impl Targets {
    pub fn new(code: &Code) -> Self {
        let mut extents = code.all_extents();
        let text = code.binary.elf.section_range(".text").unwrap_or_default();
        extents.push(text.start..text.start);
        extents.sort_unstable_by_key(|extent| extent.start);
        let last = extents.iter().map(|extent| extent.end).max().unwrap_or(0);
        let span = extents[0].start..last.max(text.end);

        let (mut targets, mut pieces) = (Self::default(), Vec::new());
        for (index, extent) in extents.iter().enumerate() {
            // Code without a symbol or unwinding information may lie between two functions.
            let next = extents.get(index + 1).map_or(text.end, |next| next.start.min(text.end));
            let end = if text.contains(&extent.start) { next } else { extent.end };
            targets.addresses.push(extent.start);
            pieces.push(extent.start..end);
        }
        targets.add_named_in(code, pieces, &span);
        for section in POINTER_SECTIONS {
            let data = code.binary.elf.section_data(section).ok().flatten().unwrap_or_default();
            let words = data.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            targets.addresses.extend(words.filter(|word| span.contains(word)));
        }
        targets.addresses.extend(code.frames().landing_pads(&code.binary.elf));
        targets.addresses.extend(code.binary.variables().map(|variable| variable.address));
        targets.addresses.push(text.end);
        targets.add_markers(code);

        if cfg!(target_arch = "aarch64") {
            targets.addresses.retain(|address| address.is_multiple_of(JUMP_BYTES));
        }
        targets.addresses.sort_unstable();
        targets.keep_dead_padding();
        targets
    }

    /// A marker stays where it is, so that its own probes go on working.
    fn add_markers(&mut self, code: &Code) {
        for marker in code.binary.markers().unwrap_or_default() {
            self.markers.push(marker.address);
            self.addresses.push(marker.address);
            let bytes = code.bytes(marker.address..marker.address.saturating_add(MARKER_BYTES));
            if bytes.is_some_and(|bytes| bytes.starts_with(&[0x90, 0x66, 0x2e, 0x0f, 0x1f])) {
                self.markers.push(marker.address + 1);
            }
        }
        self.markers.sort_unstable();
    }

    /// Padding ends at an aligned place that something leads to. What only looks like it, such as
    /// a table after a `ret`, has its own address taken or ends elsewhere.
    fn keep_dead_padding(&mut self) {
        let mut padding = std::mem::take(&mut self.padding);
        padding.retain_mut(|run| {
            run.end = self.first_in(run.clone()).unwrap_or(run.end);
            !run.is_empty() && run.end.is_multiple_of(4) && self.contains(run.end)
        });
        padding.sort_unstable_by_key(|run| run.start);
        self.padding = padding;
    }

    pub fn contains(&self, address: u64) -> bool {
        self.addresses.binary_search(&address).is_ok()
    }

    pub fn count(&self, address: u64) -> usize {
        let later = &self.addresses[self.addresses.partition_point(|other| *other < address)..];
        later.partition_point(|other| *other == address)
    }

    pub fn first_in(&self, addresses: Range<u64>) -> Option<u64> {
        let later = self.addresses.partition_point(|address| *address < addresses.start);
        self.addresses.get(later).copied().filter(|address| *address < addresses.end)
    }

    pub fn is_marker(&self, address: u64) -> bool {
        self.markers.binary_search(&address).is_ok()
    }

    pub fn is_table_base(&self, label: u64) -> bool {
        self.table_bases.contains(&label)
    }

    pub fn is_padding(&self, address: u64) -> bool {
        !self.padding_in(address..address + 1).is_empty()
    }

    /// The runs of padding that overlap these addresses.
    pub fn padding_in(&self, addresses: Range<u64>) -> &[Range<u64>] {
        let rest = &self.padding[self.padding.partition_point(|run| run.end <= addresses.start)..];
        &rest[..rest.partition_point(|run| run.start < addresses.end)]
    }
}
