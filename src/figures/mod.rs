//! Durations counted and drawn, in one way for every engine and for the command.

mod budget;
mod chart;
mod histogram;
mod units;

pub use budget::Summary;
pub use chart::{Chart, Scale};
pub use flat_recorder::grid::bucket_index;
pub use flat_recorder::polls::Polls;
pub use histogram::{Bucket, Histogram};
pub use units::{Count, Nanos};

/// All that is known about the calls of one function or span. Times are nanoseconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub completed: Histogram,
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
        self.unwound = self.unwound.saturating_add(other.unwound);
        self.unwound_times.merge(&other.unwound_times);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.oldest_unfinished = self.oldest_unfinished.max(other.oldest_unfinished);
        self.polls.merge(&other.polls);
    }

    pub fn is_empty(&self) -> bool {
        self.completed.count() == 0 && self.unwound == 0 && self.unfinished == 0
    }
}
