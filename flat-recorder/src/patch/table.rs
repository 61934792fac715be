//! The table of open calls.
//!
//! Only one flow of control can own a frame at a time, so only claiming a slot needs an atomic
//! instruction, and a frame that keeps its slot needs none. A signal handler that interrupts a hook has frames, and so slots, of its own.

use super::layout::{KEPT_SLOTS, LENT_SLOTS, TABLE_WORDS, slot};
use crate::arena::scatter;
use core::sync::atomic::{AtomicU64, Ordering::*};

/// How many slots a call tries, and the distance between them.
const TRIES: usize = 48;
const STRIDE: usize = 0x9e37;

/// Tells a frame from every other in the processes that share the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u64);

impl Key {
    /// `stack` is 0 if `position` is an address. Otherwise it names the stack that has that depth.
    #[inline(always)]
    pub fn of(process: u64, stack: u64, position: u64) -> Self {
        let process = process.wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self(position.wrapping_add(process).wrapping_add(stack.wrapping_mul(0xa076_1d64_78bd_642f)))
    }

    /// The key of a call that follows the head of this frame. The first has the `rank` 1.
    #[inline(always)]
    pub fn follower(self, rank: u64) -> Self {
        Self(self.0.wrapping_add(rank.wrapping_mul(0xe703_7ed1_a0b4_28db)))
    }

    /// The index of the one slot that it may keep.
    #[inline(always)]
    pub fn kept_index(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - KEPT_SLOTS.ilog2())) as usize
    }

    /// The frames of one page of a stack stay together, so that few pages of the table are touched.
    #[inline(always)]
    fn first_choice(self) -> usize {
        scatter((self.0 >> 12) as usize).wrapping_add((self.0 >> 4) as usize)
    }
}

#[derive(Clone, Copy)]
pub struct Slot<'a>(&'a [AtomicU64; slot::WORDS]);

impl Slot<'_> {
    #[inline(always)]
    pub fn get(self, word: usize) -> u64 {
        self.0[word % slot::WORDS].load(Relaxed)
    }

    #[inline(always)]
    pub fn set(self, word: usize, value: u64) {
        self.0[word % slot::WORDS].store(value, Release);
    }

    #[inline(always)]
    fn take(self, key: Key) -> bool {
        self.0[slot::KEY].compare_exchange(0, key.0, Acquire, Relaxed).is_ok()
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a>(pub &'a [AtomicU64; TABLE_WORDS]);

impl<'a> Table<'a> {
    /// The slot that this key keeps, if it keeps one. It may hold no call.
    #[inline(always)]
    pub fn kept(self, key: Key) -> Option<Slot<'a>> {
        Some(self.slot_to_keep(key)).filter(|slot| slot.get(slot::KEY) == key.0)
    }

    #[inline(always)]
    fn slot_to_keep(self, key: Key) -> Slot<'a> {
        Slot(&self.0.as_chunks().0[key.kept_index() % KEPT_SLOTS])
    }

    /// The slots that a key may borrow, in the order in which it tries them.
    #[inline(always)]
    fn choice(self, key: Key, step: usize) -> Slot<'a> {
        let index = key.first_choice().wrapping_add(step * STRIDE) % LENT_SLOTS;
        Slot(&self.0.as_chunks().0[KEPT_SLOTS + index])
    }

    /// The open call with this key.
    #[inline(always)]
    pub fn find(self, key: Key) -> Option<Slot<'a>> {
        if let Some(kept) = self.kept(key) {
            return (kept.get(slot::START) != 0).then_some(kept);
        }
        let tries = if self.choice(key, 0).get(slot::OVERFLOW) == 0 { 1 } else { TRIES };
        (0..tries).map(|step| self.choice(key, step)).find(|slot| slot.get(slot::KEY) == key.0)
    }

    /// No call may have this key.
    pub fn claim(self, key: Key) -> Option<Slot<'a>> {
        let is_taken = |slot: Slot| slot.get(slot::KEY) == 0 && slot.take(key);
        if self.kept(key).is_some() || is_taken(self.slot_to_keep(key)) {
            return Some(self.slot_to_keep(key));
        }
        let step = (0..TRIES).find(|step| is_taken(self.choice(key, *step)))?;
        if step > 0 {
            self.choice(key, 0).0[slot::OVERFLOW].fetch_add(1, Relaxed);
        }
        Some(self.choice(key, step))
    }

    #[inline(always)]
    pub fn release(self, key: Key, slot: Slot) {
        slot.set(slot::START, 0);
        if core::ptr::eq(self.slot_to_keep(key).0, slot.0) {
            return;
        }
        let first = self.choice(key, 0);
        if !core::ptr::eq(first.0, slot.0) {
            first.0[slot::OVERFLOW].fetch_sub(1, Relaxed);
        }
        slot.set(slot::KEY, 0);
    }
}
