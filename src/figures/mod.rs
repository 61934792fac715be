//! Durations counted and drawn, in one way for every engine and for the command.

mod budget;
mod chart;
mod histogram;
pub mod prometheus;
mod units;

pub use budget::{Summary, doubt, fewest_calls, warn};
pub use chart::{Chart, Scale};
pub use flat_recorder::grid::bucket_index;
pub use flat_recorder::outcome::Outcome;
pub use flat_recorder::polls::Polls;
pub use histogram::{Bucket, Histogram};
pub use units::{Count, Nanos};

/// All that is known about the calls of one function or span. Times are nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub completed: Histogram,
    /// Calls that have returned an error, if their probe tells those apart.
    pub failed: Histogram,
    /// Calls left by a panic, an exception or cancellation, timed or not.
    pub unwound: u64,
    /// The unwound calls whose time is known.
    pub unwound_times: Histogram,
    pub unfinished: u64,
    pub oldest_unfinished: u64,
    /// The polls of the completed calls, if they were futures.
    pub polls: Polls,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, outcome: Outcome, nanos: u64, polls: &Polls) {
        match outcome {
            Outcome::Completed => {
                self.completed.record(nanos);
                self.polls.merge(polls);
            }
            Outcome::Failed => self.failed.record(nanos),
            Outcome::Unwound => self.add_unwound(Some(nanos)),
        }
    }

    pub fn add_unwound(&mut self, nanos: Option<u64>) {
        self.unwound += 1;
        if let Some(nanos) = nanos {
            self.unwound_times.record(nanos);
        }
    }

    pub fn add_unfinished(&mut self, age: u64) {
        self.unfinished += 1;
        self.oldest_unfinished = self.oldest_unfinished.max(age);
    }

    pub fn merge(&mut self, other: &Self) {
        self.completed.merge(&other.completed);
        self.failed.merge(&other.failed);
        self.unwound = self.unwound.saturating_add(other.unwound);
        self.unwound_times.merge(&other.unwound_times);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.oldest_unfinished = self.oldest_unfinished.max(other.oldest_unfinished);
        self.polls.merge(&other.polls);
    }

    /// Every call, however it has ended.
    pub fn calls(&self) -> u64 {
        let all = [self.completed.count(), self.failed.count(), self.unwound, self.unfinished];
        all.into_iter().fold(0, u64::saturating_add)
    }

    pub fn is_empty(&self) -> bool {
        self.calls() == 0
    }
}
