//! Which intervals of which runs a report holds, so that a merge can tell what it has already.

use serde::{Deserialize, Serialize};

/// Consecutive intervals of one run. A run without intervals has only the one numbered 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct IntervalRange {
    run: String,
    first: u64,
    last: u64,
}

/// The ranges are sorted, and no two of them touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Parts(Vec<IntervalRange>);

impl Parts {
    pub fn one(run: String, interval: u64) -> Self {
        Self(vec![IntervalRange { run, first: interval, last: interval }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn intervals(&self) -> u64 {
        let lengths =
            self.0.iter().map(|part| part.last.saturating_sub(part.first).saturating_add(1));
        lengths.fold(0, u64::saturating_add)
    }

    fn of_run(&self, run: &str) -> &[IntervalRange] {
        let rest = &self.0[self.0.partition_point(|part| *part.run < *run)..];
        &rest[..rest.partition_point(|part| part.run == run)]
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        other.0.iter().any(|theirs| {
            let ours = self.of_run(&theirs.run);
            ours.iter().any(|ours| ours.first <= theirs.last && theirs.first <= ours.last)
        })
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|theirs| {
            let ours = self.of_run(&theirs.run);
            ours.iter().any(|ours| ours.first <= theirs.first && theirs.last <= ours.last)
        })
    }

    /// Whether this has a later interval of each run of `other`. Calls that were running at the end
    /// of `other` are then accounted for here.
    pub fn goes_on_from(&self, other: &Self) -> bool {
        let end = |parts: &Self, run: &str| parts.of_run(run).last().map(|part| part.last);
        !other.is_empty() && other.0.iter().all(|part| end(self, &part.run) > end(other, &part.run))
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
        self.0.sort();
        self.0.dedup_by(|next, kept| {
            let touches = next.run == kept.run && next.first <= kept.last.saturating_add(1);
            if touches {
                kept.last = kept.last.max(next.last);
            }
            touches
        });
    }
}
