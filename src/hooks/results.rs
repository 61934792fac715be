//! What a recording found.

use crate::figures::{Summary, Tally};
use crate::pattern::names_function;
use std::fmt;
use std::time::Duration;

/// The latencies of the functions that were called during a recording. Its `Display` draws them.
#[derive(Clone, Debug)]
pub struct Results {
    pattern: String,
    functions: Vec<Stats>,
}

impl Results {
    pub(super) fn new(pattern: String, tallies: impl Iterator<Item = (String, Tally)>) -> Self {
        Self { pattern, functions: tallies.map(|(name, tally)| Stats { name, tally }).collect() }
    }

    /// The function that `name` names, in full or by a tail of its path. `None` if none was
    /// called, or if several fit.
    pub fn get(&self, name: &str) -> Option<&Stats> {
        let mut named = self.iter().filter(|stats| names_function(name, &stats.name));
        let only = named.next().filter(|_| named.next().is_none());
        only.or_else(|| self.iter().find(|stats| stats.name == name))
    }

    /// Every function that was called, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Stats> {
        self.functions.iter()
    }

    /// [`Stats::assert_below`] for every function.
    ///
    /// # Panics
    /// If any breaks the limit, or if none was called.
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        let advice = if cfg!(flat_live) {
            "check the name, and that its thread was included"
        } else {
            "this build has no markers (the feature `off`, or another target)"
        };
        assert!(
            !self.functions.is_empty(),
            "no annotated function named `{}` was called: {advice}",
            self.pattern
        );
        for stats in &self.functions {
            stats.assert_below(percentile, limit);
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|stats| stats.fmt(out))
    }
}

/// The calls of one function. Its `Display` draws their histogram.
#[derive(Clone, Debug)]
pub struct Stats {
    name: String,
    tally: Tally,
}

impl Stats {
    /// The function's full path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The calls that completed. Only these are in the times.
    pub fn count(&self) -> u64 {
        self.tally.completed.count()
    }

    /// The calls that panicked, and the futures that were dropped.
    pub fn unwound(&self) -> u64 {
        self.tally.unwound
    }

    /// The calls that were under way at the end.
    pub fn unfinished(&self) -> u64 {
        self.tally.unfinished
    }

    /// The time that this share of the calls stayed within, from 0 to 100, to within 0.4%.
    pub fn percentile(&self, percentile: f64) -> Duration {
        Duration::from_nanos(self.tally.completed.percentile(percentile))
    }

    /// The shortest call.
    pub fn min(&self) -> Duration {
        Duration::from_nanos(self.tally.completed.min())
    }

    /// The longest call.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.tally.completed.max())
    }

    /// The time of all calls together.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.tally.completed.total())
    }

    /// For a future, the number of polls of all calls together.
    pub fn polls(&self) -> u64 {
        self.tally.polls.count
    }

    /// For a future, the time of all polls together.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.tally.polls.busy)
    }

    /// For a future, the longest poll.
    pub fn longest_poll(&self) -> Duration {
        Duration::from_nanos(self.tally.polls.longest)
    }

    /// Asserts that this percentile, from 0 to 100, is below `limit`.
    ///
    /// # Panics
    /// With the histogram, if it is not; if no call completed; or if a call that was unwound or is
    /// unfinished ran past the limit.
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        if let Some(breach) = self.summary().breach(percentile, limit) {
            panic!("{breach}");
        }
    }

    fn summary(&self) -> Summary<'_> {
        Summary { name: &self.name, tally: &self.tally }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary().fmt(out)
    }
}
