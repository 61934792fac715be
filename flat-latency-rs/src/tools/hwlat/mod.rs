//! Gaps in time on a CPU, and who took them.
//!
//! ```no_run
//! use flat_latency::hwlat::Hwlat;
//! use std::time::Duration;
//!
//! let report = Hwlat::new().cpus([1]).duration(Duration::from_secs(5)).run()?;
//! println!("the longest gap: {} ns", report.cpus[0].times.max_ns);
//! # Ok::<(), flat_latency::Error>(())
//! ```

mod machine;
mod report;
mod sampler;
mod sampling;
mod spin;
mod timeline;

pub use report::{Cause, CauseTotal, CpuReport, Gap, Report, Share};
pub use sampling::{Sampling, Window};

use crate::model::error::{Error, Result};
use flat::__private::Nanos;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;
const USUAL_THRESHOLD: u64 = 10_000;
/// Near the loop's own period, every step would be a gap.
const SHORTEST_THRESHOLD: u64 = 100;
const SHORTEST_WIDTH: u64 = 1_000_000;

/// Where and how to look for gaps. A thread on each CPU reads the clock without pause, for a
/// `width` of each `window`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hwlat {
    cpus: Option<Vec<u32>>,
    all_at_once: bool,
    threshold: Option<u64>,
    width: Option<u64>,
    window: Option<u64>,
    duration: Option<u64>,
    count: Option<u64>,
    priority: Option<u8>,
    hard_limit: Option<u64>,
    only: Vec<Cause>,
    stop: Arc<AtomicBool>,
}

fn nanos(duration: Duration) -> Option<u64> {
    Some(duration.as_nanos().min(i64::MAX as u128 / 2) as u64)
}

impl Hwlat {
    /// Every CPU that this thread may use, in turn, for 10 s.
    pub fn new() -> Self {
        Self::default()
    }

    /// Samples these CPUs.
    pub fn cpus(self, cpus: impl IntoIterator<Item = u32>) -> Self {
        Self { cpus: Some(Vec::from_iter(std::collections::BTreeSet::from_iter(cpus))), ..self }
    }

    /// Samples all of them in each window, rather than one.
    pub fn all_at_once(self) -> Self {
        Self { all_at_once: true, ..self }
    }

    /// A longer step of the clock is a gap. By default 10 µs, or the hard limit if that is less.
    pub fn threshold(self, threshold: Duration) -> Self {
        Self { threshold: nanos(threshold), ..self }
    }

    /// How long to spin in each window. By default, half of it.
    pub fn width(self, width: Duration) -> Self {
        Self { width: nanos(width), ..self }
    }

    /// From the start of one window to the next. By default 1 s, or less if some CPU would have no
    /// turn, or twice the width.
    pub fn window(self, window: Duration) -> Self {
        Self { window: nanos(window), ..self }
    }

    /// Ends after this long. By default 10 s, unless there is a [`count`](Self::count).
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration: nanos(duration), ..self }
    }

    /// Ends after this many windows.
    pub fn count(self, windows: u64) -> Self {
        Self { count: Some(windows), ..self }
    }

    /// Spins under `SCHED_FIFO`, from 1 to 99, so that ordinary tasks wait.
    pub fn fifo(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Counts the longer gaps in [`Report::over_limit`].
    pub fn hard_limit(self, limit: Duration) -> Self {
        Self { hard_limit: nanos(limit), ..self }
    }

    /// Narrows the report and the limit to this cause's part of each gap. It repeats.
    pub fn cause(mut self, cause: Cause) -> Self {
        self.only.push(cause);
        self
    }

    /// Ends within a millisecond or so of this becoming true, as a signal handler may make it.
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: flag, ..self }
    }

    /// Makes everything ready. Nothing spins until [`Sampling::next_window`].
    pub fn start(&self) -> Result<Sampling> {
        Sampling::start(self)
    }

    /// Samples to the end.
    pub fn run(&self) -> Result<Report> {
        let mut sampling = self.start()?;
        while sampling.next_window()?.is_some() {}
        Ok(sampling.finish())
    }

    /// Fills in the defaults, for a run in which this many windows give each CPU one.
    fn schedule(&self, turns: u64) -> Result<Schedule> {
        let duration = self.duration.or(self.count.is_none().then_some(10 * SECOND));
        let usual_window = (duration.unwrap_or(u64::MAX) / turns).clamp(2 * SHORTEST_WIDTH, SECOND);
        let window = self
            .window
            .unwrap_or(self.width.map_or(usual_window, |width| usual_window.max(2 * width)));
        let width = self.width.unwrap_or(window / 2);
        let threshold = self
            .threshold
            .unwrap_or(self.hard_limit.map_or(USUAL_THRESHOLD, |limit| limit.min(USUAL_THRESHOLD)));
        let mistakes = [
            (
                width > window,
                format!(
                    "the width ({}) is longer than the window ({}): widen --window",
                    Nanos(width),
                    Nanos(window)
                ),
            ),
            (
                width < SHORTEST_WIDTH,
                format!(
                    "the width is {}, and the shortest is {}",
                    Nanos(width),
                    Nanos(SHORTEST_WIDTH)
                ),
            ),
            (
                threshold < SHORTEST_THRESHOLD,
                format!("the shortest threshold is {}", Nanos(SHORTEST_THRESHOLD)),
            ),
            (
                self.hard_limit.is_some_and(|limit| limit < threshold),
                "gaps between the hard limit and the threshold would go unseen: lower --threshold"
                    .into(),
            ),
            (
                self.priority.is_some_and(|priority| !(1..=99).contains(&priority)),
                "a real-time priority is from 1 to 99".into(),
            ),
            (
                self.count == Some(0) || duration == Some(0),
                "there must be at least one window".into(),
            ),
        ];
        match mistakes.into_iter().find(|(applies, _)| *applies) {
            Some((_, mistake)) => Err(Error::Usage(mistake)),
            None => Ok(Schedule { threshold, width, window, duration, count: self.count }),
        }
    }
}

/// When the threads spin and when they rest. All times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Schedule {
    threshold: u64,
    width: u64,
    window: u64,
    duration: Option<u64>,
    count: Option<u64>,
}

impl Schedule {
    fn windows(&self) -> u64 {
        self.duration
            .map(|duration| duration.div_ceil(self.window))
            .into_iter()
            .chain(self.count)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// The most that a CPU spins in any `period`, if it has every `turns`th window.
    fn most_in(&self, period: u64, turns: u64) -> u64 {
        let cycle = self.window.saturating_mul(turns);
        period / cycle * self.width + (period % cycle).min(self.width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_every_cpu_has_a_turn_and_half_of_its_time() {
        let plan = |hwlat: Hwlat, turns| {
            hwlat.schedule(turns).map(|plan| (plan.width, plan.window, plan.windows())).unwrap()
        };
        assert_eq!(plan(Hwlat::new(), 2), (SECOND / 2, SECOND, 10));
        assert_eq!(plan(Hwlat::new(), 100), (SECOND / 20, SECOND / 10, 100));
        assert_eq!(
            plan(Hwlat::new().width(Duration::from_secs(3)).count(50), 1),
            (3 * SECOND, 6 * SECOND, 50)
        );
        assert_eq!(Hwlat::new().schedule(1).unwrap().most_in(SECOND, 1), SECOND / 2);
        assert_eq!(
            Hwlat::new().hard_limit(Duration::from_micros(2)).schedule(1).unwrap().threshold,
            2000
        );
    }
}
