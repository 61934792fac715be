//! Recording into an arena.
//!
//! Other processes write here too, and the arena may be replaced under a slow thread. So every
//! position that is read from it must lie past the header and inside the arena: nonsense can spoil
//! a count, and nothing else.

use super::layout::{arena, cell, function, series};
use crate::functions::Function;
use crate::grid::{bucket_excess, bucket_index};
use crate::outcome::Outcome;
use crate::polls::Polls;
use crate::script::layout::node;
use core::sync::atomic::{AtomicU64, Ordering::*};

const CACHE_LINE_WORDS: usize = 8;
/// How many places in the table of open calls one call tries.
const OPEN_TRIES: usize = 16;

/// Spreads the middle bits of an address over the low bits.
#[inline(always)]
pub(super) fn scatter(address: usize) -> usize {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

/// One run's figures.
#[derive(Clone, Copy)]
pub struct Arena<'a>(pub &'a [AtomicU64]);

impl<'a> Arena<'a> {
    #[inline(always)]
    pub fn get(self, at: usize) -> u64 {
        self.0.get(at).map_or(0, |word| word.load(Acquire))
    }

    #[inline(always)]
    pub fn add(self, at: usize, amount: u64) {
        if let Some(word) = self.0.get(at) {
            word.fetch_add(amount, Relaxed);
        }
    }

    #[inline(always)]
    fn raise(self, at: usize, value: u64) {
        if let Some(word) = self.0.get(at).filter(|word| word.load(Relaxed) < value) {
            word.fetch_max(value, Relaxed);
        }
    }

    /// The position that the word at `at` holds. The cast bounds all sums of positions.
    #[inline(always)]
    fn position(self, at: usize) -> usize {
        self.get(at) as u32 as usize
    }

    pub fn allocate(self, words: usize) -> Option<usize> {
        let end = |used: u64| used.checked_add(words.next_multiple_of(CACHE_LINE_WORDS) as u64);
        let grow = |used| {
            end(used).filter(|end| used >= arena::FIRST_BLOCK as u64 && *end <= self.0.len() as u64)
        };
        Some(self.0.get(arena::USED)?.fetch_update(Relaxed, Relaxed, grow).ok()? as usize)
    }

    /// The block that the word at `link` points to. With `MAY_GROW`, it is made if there is none.
    #[inline(always)]
    fn follow<const MAY_GROW: bool>(
        self,
        link: usize,
        make: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        match self.position(link) {
            0 if MAY_GROW => self.publish(link, make),
            ..arena::FIRST_BLOCK => None,
            block => Some(block),
        }
    }

    #[cold]
    #[inline(never)]
    fn publish(self, link: usize, make: impl FnOnce() -> Option<usize>) -> Option<usize> {
        let _ = self.0.get(link)?.compare_exchange(0, make()? as u64, Release, Relaxed);
        Some(self.position(link)).filter(|block| *block >= arena::FIRST_BLOCK)
    }

    #[inline(always)]
    pub fn existing_cell(self, function: usize, shard: usize) -> Option<usize> {
        self.follow::<false>(function + function::CELLS + shard, || None)
    }

    #[inline(always)]
    pub fn shard_mask(self) -> usize {
        self.get(arena::SHARD_MASK) as u16 as usize
    }

    /// The function's block. Processes that run the same code find each other's by name.
    #[cold]
    pub fn register(self, function: &impl Function) -> Option<usize> {
        let bytes = || {
            function
                .stem()
                .bytes()
                .chain([b' '])
                .chain(function.path().bytes())
                .take(function::LONGEST_TEXT)
        };
        let length = bytes().count();
        let words = || {
            let mut bytes = bytes();
            (0..length.div_ceil(8)).map(move |_| {
                u64::from_le_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0)))
            })
        };
        let text_at = function::CELLS + self.shard_mask() + 1;
        let is_it = |block: usize| {
            self.get(block + function::TEXT_BYTES) == length as u64
                && words().zip(block + text_at..).all(|(word, at)| self.get(at) == word)
        };

        let hash =
            words().fold(0, |hash, word| scatter(hash ^ word as usize ^ (word >> 32) as usize));
        let mut link = arena::CHAINS + hash % arena::CHAIN_COUNT;
        let mut draft = None;
        let mut make = || {
            let block = draft.or_else(|| self.allocate(text_at + length.div_ceil(8)))?;
            let header =
                [(function::FLAGS, function.flags()), (function::TEXT_BYTES, length as u64)];
            for (at, word) in header.into_iter().chain((text_at..).zip(words())) {
                self.0.get(block + at)?.store(word, Relaxed);
            }
            draft = Some(block);
            draft
        };
        // The bound is for a chain that was overwritten into a circle.
        for _ in 0..self.0.len() / arena::CHAIN_COUNT {
            let block = self.follow::<true>(link, &mut make)?;
            if is_it(block) {
                return Some(block);
            }
            link = block + function::NEXT;
        }
        None
    }

    /// Whether the target has allocated half of what it may.
    #[inline(always)]
    pub fn is_half_full(self) -> bool {
        2 * self.position(arena::USED) >= self.0.len() + self.position(arena::BASE)
    }

    #[inline(always)]
    pub fn cell(self, function: usize, shard: usize) -> Option<usize> {
        self.cell_of(function, shard, cell::WORDS)
    }

    /// Once the arena is half full, the remaining shards share the first one's cell.
    #[inline(always)]
    fn cell_of(self, function: usize, shard: usize, words: usize) -> Option<usize> {
        self.follow::<true>(function + function::CELLS + shard, move || {
            if self.is_half_full() {
                self.list(function + function::CELLS, words)
            } else {
                self.allocate(words)
            }
        })
    }

    /// The block of so many words that the word at `link` points to. It is made if there is none.
    #[inline(always)]
    pub fn list(self, link: usize, words: usize) -> Option<usize> {
        self.follow::<true>(link, move || self.allocate(words))
    }

    /// Counts a call that is not timed, and returns the shard's count before.
    #[inline(always)]
    pub fn count(self, function: usize, shard: usize) -> Option<u64> {
        let counter = self.cell_of(function, shard, node::COUNTER_WORDS)?;
        Some(self.0.get(counter)?.fetch_add(1, Relaxed))
    }

    /// Where in the table of open calls a call tries first. Shards take its cache lines in turn.
    #[inline(always)]
    pub fn first_place(self, shard: usize, call: usize) -> usize {
        let shard_bits = self.shard_mask() * CACHE_LINE_WORDS;
        arena::OPEN + (scatter(call) & !shard_bits | (shard * CACHE_LINE_WORDS)) % arena::OPEN_COUNT
    }

    #[inline(always)]
    pub fn open_at(self, at: usize, function: usize, start: u64) -> Option<()> {
        let entry = (start >> arena::START_SHIFT << arena::FUNCTION_BITS) | (function / 8) as u64;
        self.0.get(at)?.compare_exchange(0, entry, Relaxed, Relaxed).ok().map(drop)
    }

    /// Lists a call as open, and returns where.
    pub fn open(self, function: usize, shard: usize, call: usize, start: u64) -> Option<usize> {
        let mut places = (0..OPEN_TRIES).map(|step| self.first_place(shard, call + step));
        places.find(|at| self.get(*at) == 0 && self.open_at(*at, function, start).is_some())
    }

    #[inline(always)]
    pub fn close(self, at: usize) {
        if let Some(word) = self.0.get(at) {
            word.store(0, Release);
        }
    }

    #[inline(always)]
    pub fn record<const MAY_GROW: bool>(
        self,
        cell: usize,
        outcome: Outcome,
        nanos: u64,
    ) -> Option<()> {
        let series = if outcome == Outcome::Completed {
            cell + cell::COMPLETED
        } else {
            let link = if outcome == Outcome::Failed { cell::FAILED } else { cell::UNWOUND };
            self.follow::<MAY_GROW>(cell + link, move || self.allocate(series::WORDS))?
        };
        let bucket = bucket_index(nanos);
        let block = self
            .follow::<MAY_GROW>(series + series::BLOCKS + bucket / series::BLOCK_WORDS, || {
                self.allocate(series::BLOCK_WORDS)
            })?;
        self.raise(series + series::MIN, !nanos);
        self.raise(series + series::MAX, nanos);
        // The shortest calls have exact buckets, so they pay for one atomic addition only.
        if let excess @ 1.. = bucket_excess(nanos) {
            self.add(series + series::EXCESS, excess);
        }
        self.add(block + bucket % series::BLOCK_WORDS, 1);
        Some(())
    }

    /// Records a completed call in a cell that nobody else writes to. With `None`, it has done nothing.
    #[inline(always)]
    pub fn record_alone(self, cell: usize, nanos: u64) -> Option<()> {
        let series = self.0.get(cell + cell::COMPLETED..)?.first_chunk::<{ series::WORDS }>()?;
        let bucket = bucket_index(nanos);
        let block = series.get(series::BLOCKS + bucket / series::BLOCK_WORDS)?.load(Relaxed) as u32
            as usize;
        if cell == 0 || block < arena::FIRST_BLOCK {
            return None;
        }
        let count = self.0.get(block + bucket % series::BLOCK_WORDS)?;
        let add =
            |word: &AtomicU64, amount| word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
        add(count, 1);
        add(&series[series::EXCESS], bucket_excess(nanos));
        for (extreme, value) in [(&series[series::MIN], !nanos), (&series[series::MAX], nanos)] {
            if extreme.load(Relaxed) < value {
                extreme.store(value, Relaxed);
            }
        }
        Some(())
    }

    /// Whether any call has been recorded.
    pub fn has_figures(self) -> bool {
        self.get(arena::USED) > arena::FIRST_BLOCK as u64
    }

    /// Empties the arena, and keeps the tool's settings. No other thread may be using it.
    pub fn clear_figures(self) {
        let used = self.get(arena::USED) as usize;
        for word in self.0.iter().take(used).skip(arena::USED) {
            word.store(0, Relaxed);
        }
        self.add(arena::USED, arena::FIRST_BLOCK as u64);
    }

    pub fn record_polls(self, cell: usize, polls: Polls) {
        self.add(cell + cell::POLLS, polls.count);
        self.add(cell + cell::BUSY, polls.busy);
        self.raise(cell + cell::LONGEST_POLL, polls.longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_inside_the_header_is_not_followed() {
        let words = Vec::from_iter((0..2 * arena::FIRST_BLOCK).map(|_| AtomicU64::new(0)));
        let (arena, cell) = (Arena(&words), arena::FIRST_BLOCK);
        // A call of 0 ns counts in the first word of the first block.
        arena.add(cell + cell::COMPLETED + series::BLOCKS, arena::FLAGS as u64);
        assert_eq!(arena.record::<true>(cell, Outcome::Completed, 0), None);
        assert_eq!(arena.get(arena::FLAGS), 0);
    }
}
