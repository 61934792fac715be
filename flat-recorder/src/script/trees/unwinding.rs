//! Takes calls out of a tree that have passed none of their exits, so that later ones are not put
//! inside them.

use super::Entry;
use super::heads::Tree;
use crate::script::layout::{entry, head, program, script, step};
use crate::script::{Hit, Program, mix};

/// A frame further than this below a landing is on another stack.
const STACK_REACH: u64 = 8 << 20;

impl Program<'_> {
    /// The thread catches an exception, or calls `setjmp` or `longjmp` with this buffer.
    #[inline(never)]
    pub(in crate::script) fn land(self, flags: u64, buffer: u64, hit: &impl Hit) {
        let Some(thread) = self.hold_thread(hit, false) else {
            if flags & script::JUMPS != 0 {
                self.abandon_thread(hit);
            }
            return;
        };
        let (tree, bit) = (thread.current(), 1 << (mix(buffer) >> 58));
        if flags & script::SETS_JUMP == 0 {
            let (landing, jumps) = (hit.call().position, flags & script::JUMPS != 0);
            let is_gone = |entry: Entry| {
                // A buffer that was filled inside none of the calls was filled outside them all.
                if jumps {
                    entry.get(entry::TICKS) & bit == 0
                } else {
                    landing.wrapping_sub(entry.get(entry::POSITION)) < STACK_REACH
                }
            };
            tree.end_while(step::UNWOUND, hit, |_, entry| is_gone(entry));
        } else if let Some((_, entry)) = tree.innermost() {
            entry.set(entry::TICKS, entry.get(entry::TICKS) | bit);
        }
        thread.let_go();
    }
}

impl<'a> Tree<'a> {
    #[inline(always)]
    pub(super) fn innermost(self) -> Option<(usize, Entry<'a>)> {
        let offset = self.head.position(head::INNERMOST).checked_sub(1)?;
        Some((offset, self.entry(offset)?))
    }

    /// Ends the innermost call with this step, for as long as `is_over` says so.
    #[inline(always)]
    fn end_while(self, step: u8, hit: &impl Hit, is_over: impl Fn(usize, Entry) -> bool) {
        for _ in 0..self.used() {
            let Some((offset, entry)) = self.innermost().filter(|it| is_over(it.0, it.1)) else {
                return;
            };
            let ticks = hit.now().saturating_sub(entry.get(entry::START));
            entry.set(entry::TICKS, if step < step::GONE { ticks } else { 0 });
            entry.mark(step.into());
            self.program.leave_unwound(self.position, offset, hit);
        }
    }

    /// The offset of the call that is ending. Whatever is still open inside it has ended unseen.
    #[inline(always)]
    pub(super) fn reach_call(self, site: usize, hit: &impl Hit) -> Option<usize> {
        let is_it = |entry: Entry| entry.is(site, hit);
        let (mut offset, mut entry) = self.innermost()?;
        if is_it(entry) {
            return Some(offset);
        }
        while !is_it(entry) {
            offset = entry.parent().checked_sub(1).filter(|parent| *parent < offset)?;
            entry = self.entry(offset)?;
        }
        self.program.set_bits(program::MISHAPS, program::ENDED_UNSEEN);
        // Handing a part over moves the open calls, so it is found anew.
        self.end_while(step::UNSEEN, hit, |_, entry| !is_it(entry));
        Some(self.innermost()?.0)
    }

    /// Ends the calls that are open inside the one at `offset`, which no other is around.
    #[inline(always)]
    pub(super) fn abandon_inside(self, offset: usize, hit: &impl Hit) {
        self.end_while(step::UNSEEN, hit, |innermost, _| innermost > offset);
    }

    /// Ends the innermost calls that were found to have ended on another thread.
    #[inline(always)]
    pub(super) fn drop_strayed_calls(self, hit: &impl Hit) {
        self.end_while(step::UNSEEN, hit, |_, entry| entry.has(entry::STEP_MASK));
    }

    /// A goroutine has one stack, so a call that is deeper than a new one has been unwound.
    #[inline(always)]
    pub(super) fn drop_deeper_calls(self, hit: &impl Hit) {
        let depth = hit.call().position;
        self.end_while(step::GONE, hit, |_, entry| entry.get(entry::POSITION) > depth);
    }
}

impl Program<'_> {
    #[inline(never)]
    fn leave_unwound(self, position: usize, offset: usize, hit: &impl Hit) -> Option<()> {
        self.tree_at(position)?.leave(offset, hit)
    }
}
