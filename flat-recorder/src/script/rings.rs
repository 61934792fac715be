//! Records on their way to the tool. A writer never waits: a record without room is counted.
//!
//! Threads share a ring, and reserve their room with one atomic instruction. A thread may be held
//! up for any time before it has filled that room, and the tool reads by system call, in no certain
//! order. So a record is whole only if its first word *seals* the rest. That also lets the tool step
//! over a record that is not there yet, and tell old laps from the present one.

use super::layout::{program, record, ring};
use super::{Hit, Program, mix};
use crate::layout::arena;
use core::sync::atomic::{AtomicU64, Ordering::*};

const PAGE_WORDS: usize = 4096 / 8;

/// What the checksum of a record at this position starts from.
#[inline(always)]
pub fn seed(run: u64, position: u64) -> u64 {
    mix(run.wrapping_add(position))
}

#[inline(always)]
pub fn add_to_sum(sum: u64, word: u64) -> u64 {
    sum.rotate_left(7).wrapping_add(word)
}

/// The low 16 bits are the record's length in words. The next 16 depend only on its position, so that
/// most other words are ruled out without a sum. The high half is the checksum.
#[inline(always)]
pub fn seal(seed: u64, sum: u64, length: usize) -> u64 {
    mix(sum) >> 32 << 32 | seed >> 48 << 16 | length as u16 as u64
}

/// A record that has its room.
pub(super) struct Writer<'a> {
    words: &'a [AtomicU64],
    start: u64,
    length: usize,
    seed: u64,
    sum: u64,
}

impl Writer<'_> {
    #[inline(always)]
    fn store(&self, offset: usize, word: u64, order: core::sync::atomic::Ordering) {
        let index = (self.start as usize).wrapping_add(offset) & self.words.len().wrapping_sub(1);
        if let Some(place) = self.words.get(index) {
            place.store(word, order);
        }
    }

    #[inline(always)]
    pub fn put(&mut self, word: u64) {
        self.store(self.length, word, Relaxed);
        self.sum = add_to_sum(self.sum, word);
        self.length += 1;
    }

    /// Takes the page fault that a later record would, which might then be inside a call.
    #[inline(always)]
    pub fn touch_next_page(&self) {
        let index =
            (self.start as usize).wrapping_add(PAGE_WORDS) & self.words.len().wrapping_sub(1);
        core::hint::black_box(self.words.get(index).map_or(0, |word| word.load(Relaxed)));
    }

    #[inline(always)]
    pub fn finish(self) {
        self.store(record::SEAL, seal(self.seed, self.sum, self.length), Release);
    }
}

impl<'a> Program<'a> {
    /// Reserves a record of `length` words, of which the seal is one.
    #[inline(always)]
    pub(super) fn reserve(self, shard: usize, length: usize) -> Option<Writer<'a>> {
        let (first, size) = (self.position(program::RINGS), self.position(program::RING_WORDS));
        let mask = self.get(program::RING_MASK) as u16 as usize;
        let header = self.block::<{ ring::WORDS }>(first + (shard & mask) * ring::WORDS)?;
        let words = first + (mask + 1) * ring::WORDS + (shard & mask) * size;
        let words = self.0.0.get(words..)?.get(..size)?;
        let grow = |head: u64| {
            let end = head.wrapping_add(length as u64);
            (end.wrapping_sub(header.0[ring::TAIL].load(Acquire)) as i64 <= size as i64)
                .then_some(end)
        };
        let Ok(start) = header.0[ring::HEAD].fetch_update(AcqRel, Relaxed, grow) else {
            header.0[ring::LOST].fetch_add(1, Relaxed);
            return None;
        };
        let seed = seed(self.get(arena::RUN), start);
        Some(Writer { words, start, length: 1, seed, sum: seed })
    }

    #[inline(always)]
    pub(super) fn announce_task(self, hit: &impl Hit) {
        self.announce(record::NEW_TASK, hit.shard(), hit.task(), 0);
    }

    /// `kind` is one of the kinds of record that have only a task and a time.
    #[inline(never)]
    pub fn announce(self, kind: u8, shard: usize, task: u64, time: u64) {
        if let Some(mut record) = self.reserve(shard, record::TIME + 1) {
            record.put(kind.into());
            record.put(task);
            record.put(time);
            record.finish();
        }
    }
}
