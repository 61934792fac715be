//! Reading the figures out of a copy of an arena.
//!
//! The target may have written anything there. Every position is checked, every sum saturates,
//! and the work is bounded by the arena's size.

use crate::engine::GroupTotals;
use crate::os::clock::Clock;
use flat::__private::{Histogram, Polls, Tally};
use flat_recorder::layout::{arena, cell, function, series};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// A histogram as the target keeps it. Counts only grow; extremes are those since the last reset.
#[derive(Clone, Debug, Default, PartialEq)]
struct BucketCounts {
    counts: BTreeMap<usize, u64>,
    excess: u64,
    inverted_min: u64,
    max: u64,
}

impl BucketCounts {
    fn add_count(&mut self, bucket: usize, count: u64) {
        let total = self.counts.entry(bucket).or_default();
        *total = total.saturating_add(count);
    }

    fn add_totals(&mut self, excess: u64, inverted_min: u64, max: u64) {
        self.excess = self.excess.saturating_add(excess);
        self.inverted_min = self.inverted_min.max(inverted_min);
        self.max = self.max.max(max);
    }

    fn merge(&mut self, other: &Self) {
        for (bucket, count) in &other.counts {
            self.add_count(*bucket, *count);
        }
        self.add_totals(other.excess, other.inverted_min, other.max);
    }

    fn since(&self, earlier: &Self) -> Histogram {
        let counts = self.counts.iter().map(|(bucket, count)| {
            (*bucket, count.saturating_sub(earlier.counts.get(bucket).copied().unwrap_or(0)))
        });
        Histogram::from_counts(
            counts,
            self.excess.saturating_sub(earlier.excess),
            !self.inverted_min,
            self.max,
        )
    }
}

/// All that was recorded of one function.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FunctionTotals {
    pub flags: u64,
    completed: BucketCounts,
    failed: BucketCounts,
    unwound: BucketCounts,
    polls: Polls,
    /// The calls under way, and the age in ticks of the oldest that is listed.
    pub open: u64,
    pub oldest_open: u64,
    /// How many shards it ran on.
    pub shards: usize,
    /// The calls that were only counted.
    counted: u64,
    /// For a group of one thread or process, the name of that.
    pub task_name: Option<String>,
}

impl FunctionTotals {
    pub fn merge(&mut self, other: &Self) {
        self.flags |= other.flags;
        self.completed.merge(&other.completed);
        self.failed.merge(&other.failed);
        self.unwound.merge(&other.unwound);
        self.polls.merge(&other.polls);
        self.open = self.open.saturating_add(other.open);
        self.oldest_open = self.oldest_open.max(other.oldest_open);
        self.shards = self.shards.max(other.shards);
        self.counted = self.counted.saturating_add(other.counted);
        self.task_name = other.task_name.clone().or(self.task_name.take());
    }

    /// What has happened since `earlier`, and the calls that are under way.
    pub fn group_since(&self, earlier: &Self, clock: Clock) -> GroupTotals {
        GroupTotals {
            name: self.task_name.clone(),
            tally: self.since(earlier),
            counted: self.counted.saturating_sub(earlier.counted),
            open_calls: self.open,
            oldest_open: clock.nanos(self.oldest_open),
        }
    }

    /// The calls that have ended since `earlier`.
    pub fn since(&self, earlier: &Self) -> Tally {
        let unwound_times = self.unwound.since(&earlier.unwound);
        let polls = Polls {
            count: self.polls.count.saturating_sub(earlier.polls.count),
            busy: self.polls.busy.saturating_sub(earlier.polls.busy),
            longest: self.polls.longest,
        };
        Tally {
            completed: self.completed.since(&earlier.completed),
            failed: self.failed.since(&earlier.failed),
            unwound: unwound_times.count(),
            unwound_times,
            polls,
            ..Tally::default()
        }
    }

    /// Of all its completed calls.
    pub fn median(&self) -> u64 {
        self.since(&Self::default()).completed.percentile(50.0)
    }

    pub fn forget_extremes(&mut self) {
        for series in [&mut self.completed, &mut self.failed, &mut self.unwound] {
            (series.inverted_min, series.max) = (0, 0);
        }
        self.polls.longest = 0;
    }
}

/// The figures of one arena, or of several added up.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ArenaSnapshot {
    /// The key is a function's text in the arena.
    pub functions: BTreeMap<String, FunctionTotals>,
    /// Those that have a script, by their paths and the keys of their groups.
    pub scripted: BTreeMap<(String, Option<String>), FunctionTotals>,
    pub lost: u64,
    pub heartbeat_timeouts: u64,
    pub clean_exits: u64,
    pub joins: u64,
    pub has_turned_away: bool,
    pub is_damaged: bool,
}

/// Where in an arena the tool writes.
#[derive(Default)]
pub(crate) struct WritablePositions {
    /// The flag of each function that is not yet ignored.
    pub ignore_flags: Vec<(String, usize)>,
    pub extremes: Vec<usize>,
}

impl ArenaSnapshot {
    pub fn merge(&mut self, other: &Self) {
        for (text, recorded) in &other.functions {
            self.functions.entry(text.clone()).or_default().merge(recorded);
        }
        for (key, recorded) in &other.scripted {
            self.scripted.entry(key.clone()).or_default().merge(recorded);
        }
        self.lost = self.lost.saturating_add(other.lost);
        self.heartbeat_timeouts = self.heartbeat_timeouts.saturating_add(other.heartbeat_timeouts);
        self.clean_exits = self.clean_exits.saturating_add(other.clean_exits);
        self.joins = self.joins.saturating_add(other.joins);
        self.has_turned_away |= other.has_turned_away;
        self.is_damaged |= other.is_damaged;
    }

    pub fn forget_extremes(&mut self) {
        self.functions
            .values_mut()
            .chain(self.scripted.values_mut())
            .for_each(FunctionTotals::forget_extremes);
    }

    /// `words` is the used part of an arena, copied at or before the tick `now`.
    pub fn read(words: &[u64], shards: usize, now: u64) -> (Self, WritablePositions) {
        let mut reader = ArenaParser::new(words, 0..0, shards);
        reader.snapshot.is_damaged = reader.functions(now).is_none();
        reader.finish()
    }
}

/// The figures of an arena whose blocks the tool has placed itself.
pub(crate) struct PlacedSnapshot {
    pub totals: Vec<FunctionTotals>,
    /// The positions of the minima and maxima.
    pub extremes: Vec<usize>,
}

impl PlacedSnapshot {
    /// Reads the blocks at these positions, which each list so many cells. `None` if they make no sense.
    pub fn read(words: &[u64], cells: usize, positions: &[usize]) -> Option<Self> {
        let mut reader = ArenaParser::new(words, 0..0, cells);
        let mut totals = Vec::new();
        for &position in positions {
            let block = reader.block(position, function::CELLS + cells)?;
            totals.push(reader.cells(&block[function::CELLS..])?);
        }
        Some(Self { totals, extremes: reader.places.extremes })
    }
}

pub(super) struct ArenaParser<'a> {
    words: &'a [u64],
    /// The positions that `words` leave out.
    gap: Range<usize>,
    shards: usize,
    /// Blocks never overlap, so a sound arena is read at most once.
    budget: usize,
    /// For each position that the table of open calls names, their number and the age of the oldest.
    open: HashMap<usize, (u64, u64)>,
    snapshot: ArenaSnapshot,
    places: WritablePositions,
}

impl<'a> ArenaParser<'a> {
    pub fn new(words: &'a [u64], gap: Range<usize>, shards: usize) -> Self {
        let (open, snapshot, places) = Default::default();
        Self { words, gap, shards, budget: words.len(), open, snapshot, places }
    }

    pub fn finish(self) -> (ArenaSnapshot, WritablePositions) {
        (self.snapshot, self.places)
    }

    pub fn words(&self, at: usize, length: usize) -> Option<&'a [u64]> {
        let (before, after) = self.words.split_at_checked(self.gap.start)?;
        let rest = at.checked_sub(self.gap.end).map_or(before.get(at..), |at| after.get(at..));
        rest?.get(..length)
    }

    pub fn block(&mut self, at: usize, length: usize) -> Option<&'a [u64]> {
        self.budget = self.budget.checked_sub(length)?;
        self.words(at, length)
    }

    /// Reads the header, the table of open calls, and the functions that have no script.
    pub fn functions(&mut self, now: u64) -> Option<()> {
        let fixed = self.block(0, arena::FIRST_BLOCK)?;
        (self.snapshot.lost, self.snapshot.heartbeat_timeouts) =
            (fixed[arena::LOST], fixed[arena::HEARTBEAT_TIMEOUTS]);
        self.snapshot.clean_exits = fixed[arena::CLEAN_EXITS];
        self.snapshot.joins = fixed[arena::JOINS];
        self.snapshot.has_turned_away = fixed[arena::TURNED_AWAY] != 0;

        let start_mask = u64::MAX >> arena::FUNCTION_BITS;
        for entry in fixed[arena::OPEN..].iter().filter(|entry| **entry != 0) {
            // A start in the future is one of another time namespace.
            let age = Some(
                (now >> arena::START_SHIFT).wrapping_sub(entry >> arena::FUNCTION_BITS)
                    & start_mask,
            )
            .filter(|age| *age <= start_mask / 2);
            let (count, oldest) =
                self.open.entry((entry % (1 << arena::FUNCTION_BITS)) as usize * 8).or_default();
            (*count, *oldest) = (*count + 1, (age.unwrap_or(0) << arena::START_SHIFT).max(*oldest));
        }
        for head in &fixed[arena::CHAINS..arena::OPEN] {
            let mut next = *head as usize;
            while next != 0 {
                next = self.function(next)?;
            }
        }
        Some(())
    }

    /// Returns the next function of the chain.
    fn function(&mut self, at: usize) -> Option<usize> {
        let block = self.block(at, function::CELLS + self.shards)?;
        let length = Some(block[function::TEXT_BYTES] as usize)
            .filter(|length| *length <= function::LONGEST_TEXT)?;
        let text = self
            .block(at + block.len(), length.div_ceil(8))?
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .take(length);
        let text = String::from_utf8_lossy(&Vec::from_iter(text)).into_owned();
        if block[function::IGNORED] != 0 {
            return Some(block[function::NEXT] as usize);
        }

        let mut recorded = self.cells_and_open_calls(&block[function::CELLS..], at)?;
        recorded.flags = block[function::FLAGS];
        self.places.ignore_flags.push((text.clone(), at + function::IGNORED));
        self.snapshot.functions.entry(text).or_default().merge(&recorded);
        Some(block[function::NEXT] as usize)
    }

    /// `owner` is the position by which the table of open calls names their function.
    pub fn cells_and_open_calls(
        &mut self,
        positions: &[u64],
        owner: usize,
    ) -> Option<FunctionTotals> {
        let mut recorded = self.cells(positions)?;
        let (open, oldest_open) = self.open.get(&owner).copied().unwrap_or_default();
        (recorded.open, recorded.oldest_open) = (recorded.open.saturating_add(open), oldest_open);
        Some(recorded)
    }

    /// Adds up the cells at these positions, which only count.
    pub fn counters(&mut self, positions: &[u64]) -> Option<FunctionTotals> {
        let (cells, mut recorded) = distinct_cells(positions);
        for at in cells {
            recorded.counted = recorded.counted.saturating_add(self.block(at, 1)?[0]);
        }
        Some(recorded)
    }

    /// Adds up the cells at these positions, one for each shard.
    fn cells(&mut self, positions: &[u64]) -> Option<FunctionTotals> {
        let (cells, mut recorded) = distinct_cells(positions);
        for at in cells {
            let cell = self.block(at, cell::COMPLETED)?;
            recorded.open =
                recorded.open.saturating_add((cell[cell::UNLISTED] as i64).max(0) as u64);
            recorded.polls.merge(&Polls {
                count: cell[cell::POLLS],
                busy: cell[cell::BUSY],
                longest: cell[cell::LONGEST_POLL],
            });
            self.note_extreme(at + cell::LONGEST_POLL);
            self.series(at + cell::COMPLETED, &mut recorded.completed)?;
            let failed = self.block(at + cell::FAILED, 1)?[0];
            for (series, counts) in
                [(cell[cell::UNWOUND], &mut recorded.unwound), (failed, &mut recorded.failed)]
            {
                if series != 0 {
                    self.series(series as usize, counts)?;
                }
            }
        }
        Some(recorded)
    }

    fn series(&mut self, at: usize, into: &mut BucketCounts) -> Option<()> {
        let words = self.block(at, series::WORDS)?;
        into.add_totals(words[series::EXCESS], words[series::MIN], words[series::MAX]);
        self.note_extreme(at + series::MIN);
        self.note_extreme(at + series::MAX);
        for (index, block) in
            words[series::BLOCKS..].iter().enumerate().filter(|(_, block)| **block != 0)
        {
            let counts = (index * series::BLOCK_WORDS..)
                .zip(self.block(*block as usize, series::BLOCK_WORDS)?);
            counts
                .filter(|(_, count)| **count != 0)
                .for_each(|(bucket, count)| into.add_count(bucket, *count));
        }
        Some(())
    }

    fn note_extreme(&mut self, at: usize) {
        if self.words(at, 1).is_some_and(|word| word != [0]) {
            self.places.extremes.push(at);
        }
    }
}

/// Shards may share a cell. The totals say only how many shards have one.
fn distinct_cells(positions: &[u64]) -> (Vec<usize>, FunctionTotals) {
    let cells = positions.iter().filter(|cell| **cell != 0).map(|cell| *cell as u32 as usize);
    let mut cells = Vec::from_iter(cells);
    let recorded = FunctionTotals { shards: cells.len(), ..FunctionTotals::default() };
    cells.sort_unstable();
    cells.dedup();
    (cells, recorded)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: usize = arena::FIRST_BLOCK;
    const CELL: usize = FUNCTION + 8;
    const BLOCK: usize = CELL + 128;

    /// An arena of layout 1, written out by hand: `f` has run for 5 ns twice, and is running now.
    fn version_1_arena() -> Vec<u64> {
        let mut words = vec![0; BLOCK + 64];
        let text = u64::from_le_bytes(*b"f a::f\0\0");
        let open = 3 << 20 | (FUNCTION as u64 / 8);
        for (at, word) in [
            (9, 4),
            (16, FUNCTION as u64),
            (272, open),
            (FUNCTION + 3, 6),
            (FUNCTION + 4, CELL as u64),
            (FUNCTION + 5, text),
            (CELL + 6, !5),
            (CELL + 7, 5),
            (CELL + 8, BLOCK as u64),
            (BLOCK + 5, 2),
        ] {
            words[at] = word;
        }
        words
    }

    #[test]
    fn layout_1_is_read() {
        let (snapshot, _) = ArenaSnapshot::read(&version_1_arena(), 1, 10 << 10);
        let recorded = &snapshot.functions["f a::f"];
        let completed = recorded.since(&FunctionTotals::default()).completed;
        assert_eq!(
            (snapshot.is_damaged, snapshot.lost, recorded.open, recorded.oldest_open),
            (false, 4, 1, 7 << 10)
        );
        assert_eq!(
            (completed.count(), completed.total(), completed.min(), completed.max()),
            (2, 10, 5, 5)
        );
    }

    #[test]
    fn a_circular_chain_is_damage() {
        let mut words = version_1_arena();
        words[FUNCTION + function::NEXT] = FUNCTION as u64;
        assert!(ArenaSnapshot::read(&words, 1, 0).0.is_damaged);
    }
}
