//! Which calls leave the process, and copying them to a ring.

use super::heads::Tree;
use super::{Ended, label};
use crate::script::layout::{entry, head, node, program, record, step};
use crate::script::{Hit, Program};
use core::sync::atomic::Ordering::*;

impl Program<'_> {
    /// Whether a call is slower than the fastest of those that are kept for its function.
    #[inline(always)]
    pub(in crate::script) fn is_slow(self, function: usize, ticks: u64) -> bool {
        match self.position(function + node::SLOWEST) {
            0 => self.get(program::SLOWEST) != 0,
            list => ticks >= self.get(list),
        }
    }

    #[inline(always)]
    pub(super) fn is_among_slowest(self, ended: &Ended) -> bool {
        self.is_slow(ended.subject.node, ended.ending.ticks)
            && ended.group != 0
            && ended.ending.step == step::COMPLETED
    }

    /// Every duration in the list is that of a call in a ring. So whatever races there are, the
    /// least of them never keeps one of the slowest calls out.
    #[inline(never)]
    pub(super) fn note_slow_call(self, function: usize, ticks: u64) -> Option<()> {
        let length = self.position(program::SLOWEST).min(program::MAX_SLOWEST);
        let list = self.0.list(function + node::SLOWEST, 1 + length)?;
        let durations = self.0.0.get(list + 1..)?.get(..length)?;
        let least = || durations.iter().min_by_key(|word| word.load(Relaxed));
        least()?.fetch_max(ticks.saturating_add(1), Relaxed);
        self.set(list, least()?.load(Relaxed));
        Some(())
    }

    /// Hands over a slow call that is in no tree, and so has neither arguments nor calls inside it.
    #[inline(never)]
    pub(super) fn hand_over_alone(self, ended: &Ended, had_no_room: bool, hit: &impl Hit) {
        let (ending, threshold) = (ended.ending, self.get(program::THRESHOLD));
        let is_traced = threshold != 0 && ending.step < step::GONE && ending.ticks >= threshold - 1;
        let is_among_slowest = self.is_among_slowest(ended);
        if !had_no_room && ending.step < step::GONE {
            self.set_bits(program::MISHAPS, program::LEFT_ITS_TREE);
        }
        // One that is too deep for its tree is counted there, and that tree is slow too.
        let is_counted = || had_no_room && ending.polls.is_none() && self.is_inside_call(hit);
        if !is_among_slowest && (!is_traced || ended.group == 0 || is_counted()) {
            return;
        }
        if had_no_room {
            self.set_bits(program::MISHAPS, program::HAD_NO_TREE);
        }
        let Some(mut record) = self.reserve(hit.shard(), record::ENTRIES + entry::WORDS) else {
            return;
        };
        record.put(record::TREE.into());
        record.put(hit.task());
        record.put(label(ended.subject.site, 0, entry::WORDS) | entry::PARTIAL | ending.in_entry());
        record.put(ending.start);
        record.put(ending.ticks);
        record.put(0);
        record.put(u64::from(hit.cpu()) << 32 | hit.task() as u32 as u64);
        record.put(ended.group as u64);
        record.put(0);
        record.finish();
        if is_among_slowest {
            self.note_slow_call(ended.subject.node, ending.ticks);
        }
    }

    #[inline(always)]
    fn is_inside_call(self, hit: &impl Hit) -> bool {
        let Some(thread) = self.hold_thread(hit, false) else { return false };
        let is_inside = thread.current().used() != 0;
        thread.let_go();
        is_inside
    }

    #[inline(never)]
    fn hand_over(self, position: usize, offset: usize, hit: &impl Hit) -> Option<()> {
        let tree = self.tree_at(position)?;
        let (start, length) = (tree.start() + offset, tree.used().checked_sub(offset)?);
        let mut record = self.reserve(hit.shard(), record::ENTRIES + length)?;
        record.put((offset as u64) << 32 | u64::from(record::TREE));
        record.put(hit.task());
        for at in start..start + length {
            record.put(self.get(at));
        }
        record.finish();
        Some(())
    }
}

impl Tree<'_> {
    /// Copies the call at `offset` to a ring, with all the entries after it.
    #[inline(always)]
    pub(super) fn hand_over(self, offset: usize, hit: &impl Hit) -> Option<()> {
        self.program.hand_over(self.position, offset, hit)
    }

    /// Hands over all that the tree has so far, and keeps only its open calls.
    #[inline(always)]
    pub(super) fn hand_over_part(self, now: u64, hit: &impl Hit) -> Option<()> {
        self.hand_over(0, hit);
        self.head.set(head::HANDED_AT, now);
        let (mut next, mut kept, mut innermost) = (0, 0, 0);
        while next < self.used() {
            let entry = self.entry(next)?;
            let length = entry.length().max(1);
            // Each open call is inside the one before it.
            if !entry.has(entry::STEP_MASK | entry::ANNEX) {
                entry.set_parent(innermost);
                entry.set(entry::GROUP, entry.position(entry::GROUP) as u64);
                self.program.copy(self.start() + next, self.start() + kept, length);
                (innermost, kept) = (kept + 1, kept + length);
            }
            next += length;
        }
        self.head.set(head::USED, kept as u64);
        self.head.set(head::INNERMOST, innermost as u64);
        Some(())
    }
}
