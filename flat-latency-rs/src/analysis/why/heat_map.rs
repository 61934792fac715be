//! The durations of a probe's calls over time, in bounded memory.

use crate::results::causes::HeatMap;
use flat_recorder::grid::{bucket_index, bucket_start};
use std::collections::BTreeMap;

/// With more steps than this, neighbours are merged.
const MAX_STEPS: u64 = 120;
const FIRST_STEP_NANOS: u64 = 1_000_000;
/// A row is this many buckets of the grid, so that there are four in each doubling.
const ROW_BUCKETS: usize = 32;

pub(super) struct HeatMapBuilder {
    start: Option<u64>,
    step: u64,
    /// The key is a step and a row.
    counts: BTreeMap<(u64, usize), u64>,
}

impl Default for HeatMapBuilder {
    fn default() -> Self {
        Self { start: None, step: FIRST_STEP_NANOS, counts: BTreeMap::new() }
    }
}

impl HeatMapBuilder {
    pub fn add(&mut self, began: u64, length: u64) {
        let offset = began.saturating_sub(*self.start.get_or_insert(began));
        while offset / self.step >= MAX_STEPS {
            self.step *= 2;
            for ((step, row), count) in std::mem::take(&mut self.counts) {
                *self.counts.entry((step / 2, row)).or_default() += count;
            }
        }
        *self
            .counts
            .entry((offset / self.step, bucket_index(length) / ROW_BUCKETS))
            .or_default() += 1;
    }

    pub fn finish(&self, origin: u64) -> HeatMap {
        let mut steps = Vec::new();
        for (&(step, row), &count) in &self.counts {
            steps.resize(step as usize + 1, Vec::new());
            let [low, high] = [row, row + 1].map(|row| bucket_start(row * ROW_BUCKETS));
            steps[step as usize].push([low, high, count]);
        }
        HeatMap { at_ns: self.start.unwrap_or(0).saturating_sub(origin), step_ns: self.step, steps }
    }
}
