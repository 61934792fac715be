//! Which addresses of each process are readable.
//!
//! What a uprobe copies is all zeroes after a fault, just as for the number 0, or an empty string in a
//! cleared buffer. Only the address tells the two apart. The kernel does not report `munmap`, so memory that
//! has been given back still counts.

use crate::os::procfs;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Default)]
struct Space {
    /// The end of each range, by its start. No two touch.
    ranges: BTreeMap<u64, u64>,
    /// Whether it has what was mapped before the run.
    is_whole: bool,
}

impl Space {
    fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&first, &last)) = self.ranges.range(..=end).next_back()
            && last >= start
        {
            self.ranges.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.ranges.insert(start, end);
    }

    fn remove(&mut self, Range { start, end }: Range<u64>) {
        while let Some((&first, &last)) = self.ranges.range(..end).next_back()
            && last > start
        {
            self.ranges.remove(&first);
            let rest = [(first, start), (end, last)];
            self.ranges.extend(rest.into_iter().filter(|(from, to)| from < to));
        }
    }
}

#[derive(Default)]
pub(super) struct ReadableMemory(FxHashMap<u32, Space>);

impl ReadableMemory {
    /// Takes note of a new mapping, or of a new protection.
    pub fn set(&mut self, pid: u32, addresses: Range<u64>, is_readable: bool) {
        let space = self.0.entry(pid).or_default();
        if is_readable { space.add(addresses) } else { space.remove(addresses) }
    }

    /// Adds what a process has mapped now, unless that is known.
    pub fn load(&mut self, pid: u32) {
        let space = self.0.entry(pid).or_default();
        if !std::mem::replace(&mut space.is_whole, true) {
            for range in procfs::readable_ranges(pid) {
                space.add(range);
            }
        }
    }

    pub fn fork(&mut self, parent: u32, child: u32) {
        let space = self.0.get(&parent).cloned().unwrap_or_default();
        self.0.insert(child, space);
    }

    pub fn exec(&mut self, pid: u32) {
        self.0.insert(pid, Space { is_whole: true, ..Space::default() });
    }

    pub fn exit(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    pub fn contains(&self, pid: u32, address: u64) -> bool {
        let before = self.0.get(&pid).and_then(|space| space.ranges.range(..=address).next_back());
        before.is_some_and(|(_, end)| address < *end)
    }
}
