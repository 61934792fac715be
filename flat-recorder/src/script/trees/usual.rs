//! The part of [`crate::script::usual`] that works on a tree.

use super::heads::Tree;
use super::{Entry, label};
use crate::script::layout::{entry, head, program, step};
use crate::script::{Hit, Program};
use core::sync::atomic::Ordering::Relaxed;

/// A call that can leave its tree without anything being handed over or dropped.
pub(in crate::script) struct Closing<'a> {
    tree: Tree<'a>,
    entry: Entry<'a>,
    parent: Option<Entry<'a>>,
}

impl<'a> Program<'a> {
    /// Returns the time at which the call begins.
    #[inline(always)]
    pub(in crate::script) fn open_usually(
        self,
        site: usize,
        group: usize,
        shown: usize,
        hit: &impl Hit,
    ) -> Option<u64> {
        let thread = self.hold_thread(hit, false)?;
        let start = thread.current().push_usually(site, group, shown, hit);
        thread.keep();
        start
    }

    /// The caller must let go of the thread's head, which comes first.
    #[inline(always)]
    pub(in crate::script) fn prepare_to_close(
        self,
        site: usize,
        ticks: u64,
        hit: &impl Hit,
    ) -> Option<(Tree<'a>, Closing<'a>)> {
        let thread = self.hold_thread(hit, false)?;
        let closing = thread.current().closing(site, ticks, hit);
        if closing.is_none() {
            thread.keep();
        }
        Some((thread, closing?))
    }
}

impl<'a> Tree<'a> {
    /// Its words count for nothing until the head says that they are used.
    #[inline(always)]
    fn push_usually(self, site: usize, group: usize, shown: usize, hit: &impl Hit) -> Option<u64> {
        let (offset, call) = (self.used(), hit.call());
        if call.stack != 0
            && self.innermost().is_some_and(|it| it.1.get(entry::POSITION) > call.position)
        {
            return None;
        }
        let (start, mut length) = (self.start() + offset, entry::WORDS);
        let room = self.room().checked_sub(offset)?;
        let words = self.program.0.0.get(start..)?.get(..room)?;
        self.program.each_value(shown, hit, |value| {
            value.write(&mut |word| {
                if let Some(place) = words.get(length) {
                    place.store(word, Relaxed);
                }
                length += 1;
            });
        });
        if length > room {
            return None;
        }
        let entry = self.entry(offset)?;
        entry.set(entry::LABEL, label(site, self.head.position(head::INNERMOST), length));
        entry.fill(group, hit);
        self.head.set(head::USED, (offset + length) as u64);
        self.head.set(head::INNERMOST, offset as u64 + 1);
        let now = hit.now();
        entry.set(entry::START, now);
        Some(now)
    }

    #[inline(always)]
    fn closing(self, site: usize, ticks: u64, hit: &impl Hit) -> Option<Closing<'a>> {
        let (_, entry) = self.innermost().filter(|(_, entry)| entry.is(site, hit))?;
        // With a threshold of 0, no time reaches this.
        let slow = self.program.get(program::THRESHOLD).wrapping_sub(1);
        let ticks = ticks.max(entry.get(entry::INSIDE));
        let Some(offset) = entry.parent().checked_sub(1) else {
            let is_fast = ticks < slow && self.head.get(head::HANDED_AT) == 0;
            return is_fast.then_some(Closing { tree: self, entry, parent: None });
        };
        let parent = self.entry(offset)?;
        let age =
            entry.get(entry::START).wrapping_add(ticks).saturating_sub(parent.get(entry::START));
        let is_usual = age < slow && !self.is_crowded(offset) && !parent.has(entry::STEP_MASK);
        is_usual.then_some(Closing { tree: self, entry, parent: Some(parent) })
    }
}

impl Closing<'_> {
    #[inline(always)]
    pub fn commit(self, ticks: u64) {
        self.tree.head.set(head::INNERMOST, self.entry.parent() as u64);
        let Some(parent) = self.parent else { return self.tree.head.set(head::USED, 0) };
        self.entry.mark(step::COMPLETED.into());
        self.entry.set(entry::TICKS, ticks);
        parent.absorb(self.entry);
    }
}
