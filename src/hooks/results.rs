//! What a recording found.

use super::counting::{ByFunction, Figures};
use crate::figures::{Count, Nanos, Summary, doubt, warn};
use crate::pattern::names_function;
use std::fmt;
use std::time::Duration;

const ABOUT_UNHEARD: &str = "If those threads work for this test, add `.including_unheard()` before the assertion. If they are another test's, add `.ignoring_unheard()`";

/// The latencies of the functions that were called during a recording. Its `Display` draws them.
#[derive(Clone, Debug)]
pub struct Results {
    pattern: String,
    /// Some may have only unheard calls.
    functions: Vec<Stats>,
}

impl Results {
    pub(super) fn new(patterns: &[String], all: ByFunction) -> Self {
        let functions = all.into_iter().map(|(name, figures)| Stats { name: name.into(), figures });
        Self { pattern: patterns.join(", "), functions: functions.collect() }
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
        self.functions.iter().filter(|stats| !stats.figures.heard.is_empty())
    }

    /// The calls that began on threads which were not recorded, such as the workers of tokio or
    /// rayon. They are in no other figure. The threads of another test's recording are left out.
    pub fn unheard(&self) -> u64 {
        self.functions.iter().map(Stats::unheard).sum()
    }

    /// Counts the [unheard](Self::unheard) calls like the others.
    ///
    /// ```
    /// #[flat::probe]
    /// fn resize() {}
    ///
    /// let results = flat::measure("resize", || std::thread::spawn(resize).join());
    /// assert_eq!(results.unheard(), 1);
    /// assert_eq!(results.including_unheard().get("resize").unwrap().count(), 1);
    /// ```
    #[must_use]
    pub fn including_unheard(mut self) -> Self {
        for Stats { figures, .. } in &mut self.functions {
            figures.heard.merge(&figures.unheard);
        }
        self.ignoring_unheard()
    }

    /// Forgets the [unheard](Self::unheard) calls, since they are not this test's.
    #[must_use]
    pub fn ignoring_unheard(mut self) -> Self {
        for Stats { figures, .. } in &mut self.functions {
            *figures = Figures { heard: std::mem::take(&mut figures.heard), ..Figures::default() };
        }
        self
    }

    /// [`Stats::assert_below`] for every function.
    ///
    /// # Panics
    /// If any breaks the limit, or if none was called.
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        if self.iter().next().is_none() {
            let advice = if self.unheard() > 0 {
                format!(" on a thread that was recorded. {ABOUT_UNHEARD}\n{self}")
            } else {
                ": check the name. If the work is a future, use `flat::measure_async`".into()
            };
            panic!("no annotated function named `{}` was called{advice}", self.pattern);
        }
        for stats in &self.functions {
            if stats.figures.heard.is_empty() {
                stats.judge_unheard(percentile, limit);
            } else {
                stats.assert_below(percentile, limit);
            }
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let called = |stats: &&Stats| stats.unheard() > 0 || !stats.figures.heard.is_empty();
        self.functions.iter().filter(called).try_for_each(|stats| stats.fmt(out))
    }
}

/// The calls of one function. Its `Display` draws their histogram.
#[derive(Clone, Debug)]
pub struct Stats {
    name: String,
    figures: Figures,
}

impl Stats {
    /// The function's full path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The calls that completed. Only these are in the times.
    pub fn count(&self) -> u64 {
        self.figures.heard.completed.count()
    }

    /// The calls that returned an error, if the function has the option `err`.
    pub fn failed(&self) -> u64 {
        self.figures.heard.failed.count()
    }

    /// As [`percentile`](Self::percentile), of the failed calls.
    pub fn failed_percentile(&self, percentile: f64) -> Duration {
        Duration::from_nanos(self.figures.heard.failed.percentile(percentile))
    }

    /// The function's part of [`Results::unheard`].
    pub fn unheard(&self) -> u64 {
        self.figures.unheard.calls()
    }

    /// The calls that panicked, and the futures that were dropped.
    pub fn unwound(&self) -> u64 {
        self.figures.heard.unwound
    }

    /// The calls that were under way at the end.
    pub fn unfinished(&self) -> u64 {
        self.figures.heard.unfinished
    }

    /// The time that this share of the calls stayed within, from 0 to 100, to within 0.4%.
    pub fn percentile(&self, percentile: f64) -> Duration {
        Duration::from_nanos(self.figures.heard.completed.percentile(percentile))
    }

    /// The shortest call.
    pub fn min(&self) -> Duration {
        Duration::from_nanos(self.figures.heard.completed.min())
    }

    /// The longest call.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.figures.heard.completed.max())
    }

    /// The time of all calls together.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.figures.heard.completed.total())
    }

    /// For a future, the number of polls of all calls together.
    pub fn polls(&self) -> u64 {
        self.figures.heard.polls.count
    }

    /// For a future, the time of all polls together.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.figures.heard.polls.busy)
    }

    /// For a future, the longest poll.
    pub fn longest_poll(&self) -> Duration {
        Duration::from_nanos(self.figures.heard.polls.longest)
    }

    /// Asserts that this percentile, from 0 to 100, is below `limit`.
    ///
    /// It writes a warning to standard error if the calls are too few for the percentile, if that
    /// looks like a quantile (0.99), or if the [unheard](Results::unheard) calls would break the limit.
    ///
    /// # Panics
    /// With the histogram, in these cases:
    ///
    /// - The percentile is not below the limit, or no call completed.
    /// - A call that failed, was unwound or is unfinished ran past the limit.
    /// - The percentile looks like a quantile, and would break the limit as one.
    /// - Unheard calls break the limit, the recorded threads made no call meanwhile, and those calls
    ///   were over at the end. That is how a test looks that waits for its workers.
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        if let Some(breach) = self.summary().breach(percentile, limit) {
            panic!("{breach}{}", self.unheard_line());
        }
        self.judge_unheard(percentile, limit);
        if let Some(doubt) = doubt(percentile, self.count()) {
            warn(&self.name, &doubt);
        }
    }

    /// Nothing says for whom a worker is working. A test that is busy with its own calls is not
    /// waiting for it, so only the time for which the test was silent can fail it.
    #[track_caller]
    fn judge_unheard(&self, percentile: f64, limit: Duration) {
        let Figures { heard, unheard, waited_for } = &self.figures;
        let limit = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        let [mut with_waits, mut with_all] = [heard, heard].map(|tally| tally.completed.clone());
        with_waits.merge(waited_for);
        with_all.merge(&unheard.completed);
        let calls =
            format!("the calls on threads that were not recorded ({})", Count(self.unheard()));
        assert!(
            self.unheard() == 0 || with_waits.percentile(percentile) < limit,
            "p{percentile} must be below {}, but {calls} break that. {ABOUT_UNHEARD}\n{self}",
            Nanos(limit)
        );
        let would_break =
            with_all.percentile(percentile) >= limit || unheard.overrun(limit).is_some();
        if self.unheard() > 0 && would_break {
            warn(&self.name, &format!("{calls} would break this limit. {ABOUT_UNHEARD}"));
        }
    }

    fn summary(&self) -> Summary<'_> {
        Summary { name: &self.name, tally: &self.figures.heard }
    }

    fn unheard_line(&self) -> String {
        if self.unheard() == 0 {
            return String::new();
        }
        let completed = &self.figures.unheard.completed;
        let [p50, max] = [50.0, 100.0].map(|percent| Nanos(completed.percentile(percent)));
        let times =
            if completed.count() > 0 { format!(": p50 {p50}, max {max}") } else { String::new() };
        format!(
            "  and {} unheard, on threads that were not recorded{times}\n",
            Count(self.unheard())
        )
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.summary(), self.unheard_line())
    }
}
