//! Holds the calls inside a call, until that one is known to be slow or fast.
//!
//! A thread takes a *head* when its outermost call begins, and gives it back when that call ends. So
//! threads that come and go cost no memory. The first head of each bucket stays with its thread, which
//! spares a busy one the taking. A future has a head of its own, which stands in for its
//! thread's during each poll. When it ends, its calls join the tree of whoever was polling it.
//!
//! Only one flow of control works on a tree at a time, so only taking a head or a buffer needs an
//! atomic instruction. A call in a signal handler that has interrupted a hook stays out of the tree.

mod handover;
mod heads;
mod unwinding;
mod usual;

use super::calls::{Ending, Subject};
use super::layout::{entry, head, program, step};
use super::{Block, Hit, Program};
use heads::Tree;

/// Once a call has filled half of the room that it had, it keeps only the calls that have taken at
/// least this part of its time so far.
pub const SIGNIFICANT_PART: u64 = 32;

type Entry<'a> = Block<'a, { entry::WORDS }>;

/// A call that has ended, as its script has judged it.
pub(super) struct Ended<'a> {
    pub subject: Subject,
    /// 0 if a filter has left it out.
    pub group: usize,
    /// The list of the values to show at its end.
    pub shown: usize,
    pub ending: Ending<'a>,
}

impl Entry<'_> {
    #[inline(always)]
    fn length(self) -> usize {
        (self.get(entry::LABEL) as u16 >> entry::LENGTH_SHIFT) as usize
    }

    /// Its parent's offset plus one, or 0.
    #[inline(always)]
    fn parent(self) -> usize {
        (self.get(entry::LABEL) >> entry::PARENT_SHIFT) as u16 as usize
    }

    #[inline(always)]
    fn set_parent(self, parent: usize) {
        let others = self.get(entry::LABEL) & !(0xffff << entry::PARENT_SHIFT);
        self.set(entry::LABEL, others | (parent as u16 as u64) << entry::PARENT_SHIFT);
    }

    #[inline(always)]
    fn has(self, bits: u64) -> bool {
        self.get(entry::LABEL) & bits != 0
    }

    #[inline(always)]
    fn mark(self, bits: u64) {
        self.set(entry::LABEL, self.get(entry::LABEL) | bits);
    }

    #[inline(always)]
    fn add(self, word: usize, amount: u64) {
        self.set(word, self.get(word).wrapping_add(amount));
    }

    /// Writes all of a new call's words but its label and its start.
    #[inline(always)]
    fn fill(self, group: usize, hit: &impl Hit) {
        self.set(entry::TICKS, 0);
        self.set(entry::INSIDE, 0);
        self.set(entry::THREAD, u64::from(hit.cpu()) << 32 | hit.task() as u32 as u64);
        self.set(entry::GROUP, group as u64);
        self.set(entry::POSITION, hit.call().position);
    }

    /// Whether it is the call of this site that is ending.
    #[inline(always)]
    fn is(self, site: usize, hit: &impl Hit) -> bool {
        self.get(entry::POSITION) == hit.call().position
            && self.get(entry::LABEL) >> 32 == site as u64
    }

    /// Takes the time and the number of a call that has ended directly inside it. One that is left
    /// out, or whose time is not known, stands for the calls inside it.
    #[inline(always)]
    fn absorb(self, child: Entry) {
        let is_wanted = !child.has(entry::UNWANTED);
        let is_timed = is_wanted && child.get(entry::LABEL) & entry::STEP_MASK < step::GONE.into();
        self.add(entry::INSIDE, child.get(if is_timed { entry::TICKS } else { entry::INSIDE }));
        self.add(entry::GROUP, ((child.get(entry::GROUP) >> 32) + u64::from(is_wanted)) << 32);
    }
}

#[inline(always)]
fn label(site: usize, parent: usize, length: usize) -> u64 {
    (site as u64) << 32
        | (parent as u16 as u64) << entry::PARENT_SHIFT
        | u64::from((length as u16) << entry::LENGTH_SHIFT)
}

impl<'a> Program<'a> {
    /// Returns what [`Self::close_call`] needs, and the time at which the call begins.
    #[inline(always)]
    pub(super) fn open_call(
        self,
        site: usize,
        group: usize,
        shown: usize,
        is_future: bool,
        hit: &impl Hit,
    ) -> (usize, u64) {
        if is_future {
            return self.open_future(site, group, shown, hit);
        }
        let Some(thread) = self.hold_thread(hit, true) else { return (0, hit.now()) };
        let tree = thread.current();
        if hit.call().stack != 0 {
            tree.drop_deeper_calls(hit);
        }
        let opened = tree.push(site, group, shown, hit);
        let start = hit.now();
        if let Some(entry) = opened {
            entry.set(entry::START, start);
        }
        thread.let_go();
        (opened.is_some().into(), start)
    }

    #[inline(never)]
    fn open_future(self, site: usize, group: usize, shown: usize, hit: &impl Hit) -> (usize, u64) {
        let Some(tree) = self.take_for_future(hit) else { return (0, hit.now()) };
        let Some(entry) = tree.push(site, group, shown, hit) else {
            tree.release();
            return (0, hit.now());
        };
        self.enter_poll(tree.position, hit);
        let start = hit.now();
        entry.set(entry::START, start);
        tree.head.set(head::IS_READY, 1);
        (tree.position, start)
    }

    /// `tree` is what [`Self::open_call`] has returned.
    #[inline(always)]
    pub(super) fn close_call(self, tree: usize, ended: &Ended, hit: &impl Hit) {
        let is_closed = match tree {
            0 => false,
            _ if ended.ending.polls.is_some() => self.close_future(tree, ended, hit).is_some(),
            _ => self.close_plain_call(ended, hit).is_some(),
        };
        if !is_closed {
            self.hand_over_alone(ended, tree == 0, hit);
        }
    }

    #[inline(always)]
    fn close_plain_call(self, ended: &Ended, hit: &impl Hit) -> Option<()> {
        let thread = self.hold_thread(hit, false)?;
        let tree = thread.current();
        let closed = tree.reach_call(ended.subject.site, hit).and_then(|offset| {
            tree.finish(offset, ended, hit)?;
            tree.leave(offset, hit)
        });
        if self.get(program::THRESHOLD) != 0 {
            tree.drop_strayed_calls(hit);
        }
        thread.let_go();
        closed
    }

    #[inline(never)]
    fn close_future(self, position: usize, ended: &Ended, hit: &impl Hit) -> Option<()> {
        let tree = self.tree_at(position)?;
        self.leave_poll(position);
        tree.abandon_inside(0, hit);
        if let Some(root) = tree.finish(0, ended, hit) {
            let thread = self.hold_thread(hit, false);
            if thread.and_then(|thread| thread.current().adopt(tree, root, hit)).is_none() {
                tree.leave(0, hit);
            }
            if let Some(thread) = thread {
                thread.let_go();
            }
        }
        tree.release();
        Some(())
    }
}

impl<'a> Tree<'a> {
    /// Lists a call inside the innermost. Its start is left to the caller.
    #[inline(always)]
    fn push(self, site: usize, group: usize, shown: usize, hit: &impl Hit) -> Option<Entry<'a>> {
        let parent = self.head.position(head::INNERMOST);
        let Some((offset, entry)) = self.append(site, parent, shown, hit) else {
            let parent = self.entry(parent.checked_sub(1)?)?;
            parent.mark(entry::PARTIAL);
            parent.add(entry::GROUP, 1 << 32);
            return None;
        };
        if group == 0 {
            entry.mark(entry::UNWANTED);
        }
        entry.fill(group, hit);
        self.head.set(head::INNERMOST, offset as u64 + 1);
        Some(entry)
    }

    /// Adds an entry that has its label and its values, and returns it with its offset.
    #[inline(always)]
    fn append(
        self,
        site: usize,
        parent: usize,
        shown: usize,
        hit: &impl Hit,
    ) -> Option<(usize, Entry<'a>)> {
        let (program, offset) = (self.program, self.used());
        let length = entry::WORDS + program.words_of_values(shown, hit);
        self.make_room(offset + length)?;
        let entry = self.entry(offset)?;
        entry.set(entry::LABEL, label(site, parent, length));
        let mut next = self.start() + offset + entry::WORDS;
        let mut put = |word| {
            program.set(next, word);
            next += 1;
        };
        program.each_value(shown, hit, |value| value.write(&mut put));
        self.head.set(head::USED, (offset + length) as u64);
        Some((offset, entry))
    }

    /// Completes the entry of the innermost call, and hands that over if it is among the slowest.
    #[inline(always)]
    fn finish(self, offset: usize, ended: &Ended, hit: &impl Hit) -> Option<Entry<'a>> {
        let Ended { group, ending, .. } = *ended;
        if ended.shown != 0 || ending.polls.is_some() {
            self.add_annex(offset, ended, hit);
        }
        let entry = self.entry(offset)?;
        entry.mark(ending.in_entry() | if group == 0 { entry::UNWANTED } else { 0 });
        entry.set(entry::TICKS, ending.ticks);
        entry.set(entry::GROUP, entry.get(entry::GROUP) >> 32 << 32 | group as u64);
        if self.program.is_among_slowest(ended) && self.hand_over(offset, hit).is_some() {
            self.program.note_slow_call(ended.subject.node, ending.ticks);
        }
        Some(entry)
    }

    #[inline(never)]
    fn add_annex(self, offset: usize, ended: &Ended, hit: &impl Hit) {
        let Some((_, annex)) = self.append(0, offset + 1, ended.shown, hit) else { return };
        annex.mark(entry::ANNEX);
        if let Some(polls) = ended.ending.polls {
            annex.set(entry::START, polls.count);
            annex.set(entry::TICKS, polls.busy);
            annex.set(entry::INSIDE, polls.longest);
        }
    }

    /// Goes back to the parent of the call at `offset`, which is finished. That call and those
    /// inside it are the last entries.
    #[inline(always)]
    fn leave(self, offset: usize, hit: &impl Hit) -> Option<()> {
        let (entry, threshold) = (self.entry(offset)?, self.program.get(program::THRESHOLD));
        // In a trace, a call that is left out takes those inside it along.
        let is_hidden = threshold != 0 && entry.has(entry::UNWANTED);
        self.head.set(head::INNERMOST, entry.parent() as u64);
        let Some(parent) = entry.parent().checked_sub(1) else {
            if threshold != 0 && !is_hidden {
                let least = entry.get(entry::TICKS).max(entry.get(entry::INSIDE));
                if least >= threshold - 1 || self.head.get(head::HANDED_AT) != 0 {
                    self.hand_over(0, hit);
                }
            }
            self.head.set(head::USED, 0);
            return Some(());
        };
        if is_hidden {
            self.head.set(head::USED, offset as u64);
            return Some(());
        }
        self.entry(parent)?.absorb(entry);
        if threshold != 0 || self.is_crowded(parent) {
            self.trim(offset, parent, hit);
        }
        Some(())
    }

    /// Whether the call at `offset` has filled half of the room that it had.
    #[inline(always)]
    fn is_crowded(self, offset: usize) -> bool {
        2 * self.used() > offset + self.room()
    }

    /// Keeps a long call from filling the tree. It takes constant time, apart from handing a part
    /// over, which happens only inside a call that is slow already.
    #[inline(never)]
    fn trim(self, offset: usize, parent: usize, hit: &impl Hit) -> Option<()> {
        let (program, entry) = (self.program, self.entry(offset)?);
        let ticks = entry.get(entry::TICKS).max(entry.get(entry::INSIDE));
        let now = entry.get(entry::START).wrapping_add(ticks);
        let parents_start = self.entry(parent)?.get(entry::START);
        let (age, threshold) = (now.saturating_sub(parents_start), program.get(program::THRESHOLD));
        let is_crowded = self.is_crowded(parent) && self.grow().is_none();
        if threshold != 0 && age >= threshold - 1 {
            let around = self.entry(parent)?;
            if !hit.is_under_way(around.get(entry::POSITION), parents_start) {
                around.mark(step::UNSEEN.into());
                return Some(());
            }
            let waited = now.saturating_sub(parents_start.max(self.head.get(head::HANDED_AT)));
            if is_crowded || waited >= program.get(program::PART_TICKS) {
                return self.hand_over_part(now, hit);
            }
        }
        if !is_crowded {
            return Some(());
        }
        let limit = self.room() - self.room().saturating_sub(parent) / 8;
        if ticks < age / SIGNIFICANT_PART || offset + entry.length() > limit {
            self.head.set(head::USED, offset as u64);
        } else if self.used() > limit {
            self.head.set(head::USED, (offset + entry.length()) as u64);
        }
        Some(())
    }

    /// Takes in the tree of a future that has ended, if that began inside the innermost call here.
    fn adopt(self, future: Tree, root: Entry, hit: &impl Hit) -> Option<()> {
        let parent = self.head.position(head::INNERMOST).checked_sub(1)?;
        if self.entry(parent)?.get(entry::START) > root.get(entry::START) {
            return None;
        }
        // One whose first parts have been handed over stays a tree of its own.
        if future.head.get(head::HANDED_AT) != 0 {
            self.entry(parent)?.absorb(root);
            return None;
        }
        let (offset, mut length) = (self.used(), future.used());
        if self.make_room(offset + length).is_none() {
            length = root.length();
        }
        if self.make_room(offset + length).is_none() {
            self.entry(parent)?.absorb(root);
            return Some(());
        }
        self.program.copy(future.start(), self.start() + offset, length);
        self.head.set(head::USED, (offset + length) as u64);
        let mut next = offset;
        while next < offset + length {
            let entry = self.entry(next)?;
            entry.set_parent(if next == offset { parent + 1 } else { entry.parent() + offset });
            next += entry.length().max(1);
        }
        self.leave(offset, hit)
    }
}
