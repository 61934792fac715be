//! The figures of a set of calls.

use flat::__private::{Histogram, Tally, bucket_index};
use serde::{Deserialize, Serialize};

/// What became of a set of calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// The completed calls.
    #[serde(flatten)]
    pub times: Times,
    /// Calls that returned an error, if the function has the option `err`. They are not in `times`.
    #[serde(default)]
    pub failed: u64,
    /// Their times, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_times: Option<Times>,
    /// Calls left by a panic, an exception, `longjmp` or cancellation.
    pub unwound: u64,
    /// The times of the unwound calls whose end is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwound_times: Option<Times>,
    /// Calls that were entered, and of which no end was seen.
    pub unfinished: u64,
    /// How long the oldest of those had run when it was given up.
    pub oldest_unfinished_ns: u64,
    /// For futures, the polls of the completed calls.
    #[serde(flatten)]
    pub polls: Option<Polls>,
    /// At the end of an interval, the calls under way. A later report counts them.
    #[serde(flatten)]
    pub running: Option<Running>,
}

impl Figures {
    /// The reverse of [`of`](Self::of).
    pub(crate) fn tally(&self) -> Tally {
        let polls = self.polls.map(|polls| flat::__private::Polls {
            count: polls.polls,
            busy: polls.busy_ns,
            longest: polls.longest_poll_ns,
        });
        Tally {
            completed: self.times.histogram(),
            failed: self.failed_times.as_ref().map(Times::histogram).unwrap_or_default(),
            unwound: self.unwound,
            unwound_times: self.unwound_times.as_ref().map(Times::histogram).unwrap_or_default(),
            unfinished: self.unfinished,
            oldest_unfinished: self.oldest_unfinished_ns,
            polls: polls.unwrap_or_default(),
        }
    }

    pub(crate) fn of(tally: &Tally, is_future: bool) -> Self {
        Self {
            times: Times::of(&tally.completed),
            failed: tally.failed.count(),
            failed_times: (tally.failed.count() > 0).then(|| Times::of(&tally.failed)),
            unwound: tally.unwound,
            unwound_times: (tally.unwound_times.count() > 0)
                .then(|| Times::of(&tally.unwound_times)),
            unfinished: tally.unfinished,
            oldest_unfinished_ns: tally.oldest_unfinished,
            polls: is_future.then(|| Polls::of(tally.polls)),
            running: None,
        }
    }
}

/// A distribution of durations. The percentiles are within 0.4% of the exact ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Times {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
    /// `[low, high, count]` for each bucket `low..high` that is not empty, in order.
    pub buckets: Vec<[u64; 3]>,
}

impl Times {
    /// Any percentile, from 0 to 100; 0 if there is no call.
    pub fn percentile(&self, percent: f64) -> u64 {
        self.histogram().percentile(percent)
    }

    pub(crate) fn histogram(&self) -> Histogram {
        let counts = self.buckets.iter().map(|&[low, _, count]| (bucket_index(low), count));
        let excess = self.buckets.iter().fold(self.total_ns, |rest, &[low, _, count]| {
            rest.saturating_sub(low.saturating_mul(count))
        });
        Histogram::from_counts(counts, excess, self.min_ns, self.max_ns)
    }

    pub(crate) fn is_near(&self, floor: u64) -> bool {
        self.count > 0 && self.p50_ns < floor.saturating_mul(3)
    }

    /// Whether the buckets are on the grid, and hold the count.
    pub(crate) fn is_whole(&self) -> bool {
        let again = Self::of(&self.histogram());
        (again.count, &again.buckets) == (self.count, &self.buckets)
    }

    pub(crate) fn of(histogram: &Histogram) -> Self {
        Self {
            count: histogram.count(),
            total_ns: histogram.total(),
            min_ns: histogram.min(),
            mean_ns: histogram.mean(),
            p50_ns: histogram.percentile(50.0),
            p90_ns: histogram.percentile(90.0),
            p99_ns: histogram.percentile(99.0),
            p999_ns: histogram.percentile(99.9),
            max_ns: histogram.max(),
            buckets: histogram
                .buckets()
                .map(|bucket| [bucket.low, bucket.high, bucket.count])
                .collect(),
        }
    }
}

/// The time that futures spent being polled, as opposed to waiting.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Polls {
    /// The time of all polls together.
    pub busy_ns: u64,
    /// How many there were.
    pub polls: u64,
    /// The longest, during which its thread ran no other task.
    pub longest_poll_ns: u64,
}

impl Polls {
    pub(crate) fn of(polls: flat::__private::Polls) -> Self {
        Self { busy_ns: polls.busy, polls: polls.count, longest_poll_ns: polls.longest }
    }
}

/// Calls that have begun and not yet ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Running {
    /// How many.
    pub running: u64,
    /// The age of the oldest.
    pub oldest_running_ns: u64,
}
