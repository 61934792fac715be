//! The gaps that were found, as plain data.

use crate::model::error::Error;
use crate::model::warning::{Warning, WarningCode};
use crate::results::report::{Header, Times};
use flat::__private::Histogram;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// The most gaps and windows that are listed for one CPU.
const MAX_LISTED: usize = 10_000;
/// The most names that one CPU's causes have. Threads come and go without end.
const MAX_NAMES: usize = 1000;

/// The result of a [`Hwlat`](super::Hwlat).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// When and where it was measured.
    #[serde(flatten)]
    pub header: Header,
    /// The time from the first window's start to the last one's end.
    pub duration_ns: u64,
    /// A step of the clock longer than this is a gap.
    pub threshold_ns: u64,
    /// How long each window spins.
    pub width_ns: u64,
    /// The time from one window's start to the next.
    pub window_ns: u64,
    /// `tsc`, `cntvct` or `monotonic`.
    pub clock: String,
    /// The clock's rate, as calibrated.
    pub clock_hz: u64,
    /// The hypervisor, if this is a virtual machine.
    pub hypervisor: Option<String>,
    /// The causes that the report is narrowed to, if any.
    pub only: Vec<Cause>,
    /// The longest gap that is allowed.
    pub hard_limit_ns: Option<u64>,
    /// How many gaps are longer than that.
    pub over_limit: u64,
    /// The events that were dropped, which leaves the causes around them unknown.
    pub lost_events: u64,
    /// What a reader of the figures must know.
    pub warnings: Vec<String>,
    /// The kind of each warning, in the same order. The first release saved none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warning_codes: Vec<WarningCode>,
    /// One for each CPU that was sampled.
    pub cpus: Vec<CpuReport>,
}

impl Report {
    pub(super) fn warn(&mut self, code: WarningCode, text: impl Into<String>) {
        Warning::new(code, text).add_to(&mut self.warnings, &mut self.warning_codes);
    }
}

/// One CPU's gaps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CpuReport {
    /// Its number.
    pub cpu: u32,
    /// The mean time from one reading of the clock to the next, outside gaps.
    pub loop_ns: u64,
    /// How many readings there were.
    pub loops: u64,
    /// The time that was watched.
    pub sampled_ns: u64,
    /// The sampled time as a share of the run.
    pub sampled_percent: f64,
    /// The gaps' total, as a share of the time that was watched.
    pub lost_percent: f64,
    /// The lengths of all gaps.
    #[serde(flatten)]
    pub times: Times,
    /// The system management interrupts during its windows, where the CPU counts them.
    pub smi_count: Option<u64>,
    /// In a virtual machine, what the hypervisor admits to during its windows, in steps of 10 ms.
    pub steal_ns: Option<u64>,
    /// The time of all gaps by cause, the greatest total first.
    pub by_cause: Vec<CauseTotal>,
    /// The start and length of each of its first 10,000 windows.
    pub windows: Vec<[u64; 2]>,
    /// The gaps in order of time. If there were more than 10,000, the longest are kept.
    pub gaps: Vec<Gap>,
}

/// A time in which a sampling thread did not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// Where.
    pub cpu: u32,
    /// When it began, after the start of the run.
    pub at_ns: u64,
    /// Its length; in a narrowed report, the part of it that has those causes.
    pub duration_ns: u64,
    /// The greatest of `causes`.
    pub cause: Cause,
    /// The interrupt or task behind that cause.
    pub name: Option<String>,
    /// They add up to `duration_ns`, the greatest first.
    pub causes: Vec<Share>,
}

/// One cause's part of a gap.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// What took it.
    pub cause: Cause,
    /// The interrupt, or the first task that took over.
    pub name: Option<String>,
    /// How much.
    pub duration_ns: u64,
}

/// One cause's part of all gaps.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CauseTotal {
    /// What took it.
    pub cause: Cause,
    /// The interrupt or task.
    pub name: Option<String>,
    /// How many gaps it has a part in.
    pub count: u64,
    /// Those parts together.
    pub total_ns: u64,
    /// The greatest of them.
    pub max_ns: u64,
}

/// What can take a CPU from a thread. Made from its name with [`str::parse`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// An interrupt's handler.
    Irq,
    /// The work that one deferred.
    Softirq,
    /// A non-maskable interrupt.
    Nmi,
    /// Another task.
    Thread,
    /// Nothing that the kernel traces: hardware, firmware or a hypervisor.
    Unattributed,
    /// The kernel was not watched, for want of privilege or after a loss.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl std::str::FromStr for Cause {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let all =
            [Self::Irq, Self::Softirq, Self::Nmi, Self::Thread, Self::Unattributed, Self::Unknown];
        let wrong = || {
            Error::Usage(format!(
                "`{text}` is not irq, softirq, nmi, thread, unattributed or unknown"
            ))
        };
        all.into_iter()
            .find(|cause| cause.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(wrong)
    }
}

impl Gap {
    /// `None` if nothing worth a gap is left once it is narrowed to `only`. What is unknown stays,
    /// since it may be any of them.
    pub(super) fn new(
        cpu: u32,
        at_ns: u64,
        mut causes: Vec<Share>,
        only: &[Cause],
        threshold: u64,
    ) -> Option<Self> {
        let is_kept = |share: &Share| {
            only.is_empty() || only.contains(&share.cause) || share.cause == Cause::Unknown
        };
        let is_chiefly_kept = is_kept(causes.first()?);
        causes.retain(is_kept);
        let duration_ns = causes.iter().map(|share| share.duration_ns).sum();
        let Share { cause, name, .. } =
            causes.first().filter(|_| is_chiefly_kept || duration_ns > threshold)?.clone();
        Some(Self { cpu, at_ns, duration_ns, cause, name, causes })
    }
}

/// One CPU's windows so far.
#[derive(Default)]
pub(super) struct CpuTally {
    pub loops: u64,
    pub sampled: u64,
    /// The time in all gaps, whatever the report is narrowed to.
    pub in_gaps: u64,
    pub steal: Option<u64>,
    lengths: Histogram,
    by_cause: BTreeMap<(Cause, Option<String>), [u64; 3]>,
    windows: Vec<[u64; 2]>,
    gaps: Vec<Gap>,
}

impl CpuTally {
    pub fn add_window(&mut self, at_ns: u64, length: u64, gaps: &[Gap]) {
        self.sampled += length;
        if self.windows.len() < MAX_LISTED {
            self.windows.push([at_ns, length]);
        }
        for gap in gaps {
            self.lengths.record(gap.duration_ns);
            for share in &gap.causes {
                let mut key = (share.cause, share.name.clone());
                if self.by_cause.len() >= MAX_NAMES && !self.by_cause.contains_key(&key) {
                    key.1 = key.1.map(|_| "(other)".into());
                }
                let [count, total, max] = self.by_cause.entry(key).or_default();
                (*count, *total, *max) =
                    (*count + 1, *total + share.duration_ns, share.duration_ns.max(*max));
            }
        }
        self.gaps.extend_from_slice(gaps);
        if self.gaps.len() > MAX_LISTED {
            self.gaps
                .select_nth_unstable_by_key(MAX_LISTED, |gap| std::cmp::Reverse(gap.duration_ns));
            self.gaps.truncate(MAX_LISTED);
        }
    }

    pub fn report(mut self, cpu: u32, duration: u64, smi_count: Option<u64>) -> CpuReport {
        let percent = |part: u64, whole: u64| {
            (1e6 * part as f64 / whole.max(1) as f64).round().min(1e6) / 1e4
        };
        let total = |((cause, name), [count, total_ns, max_ns]): (_, [u64; 3])| CauseTotal {
            cause,
            name,
            count,
            total_ns,
            max_ns,
        };
        let mut by_cause = Vec::from_iter(self.by_cause.into_iter().map(total));
        by_cause.sort_by_key(|total| std::cmp::Reverse(total.total_ns));
        self.gaps.sort_by_key(|gap| gap.at_ns);
        CpuReport {
            cpu,
            loop_ns: (self.sampled.saturating_sub(self.in_gaps) + self.loops / 2)
                / self.loops.max(1),
            loops: self.loops,
            sampled_ns: self.sampled,
            sampled_percent: percent(self.sampled, duration),
            lost_percent: percent(self.lengths.total(), self.sampled),
            times: Times::of(&self.lengths),
            smi_count,
            steal_ns: self.steal,
            by_cause,
            windows: self.windows,
            gaps: self.gaps,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(cause: Cause, duration_ns: u64) -> Share {
        Share { cause, name: None, duration_ns }
    }

    #[test]
    fn narrowing_keeps_a_part_that_is_a_gap_by_itself() {
        let causes =
            vec![share(Cause::Thread, 350), share(Cause::Unattributed, 250), share(Cause::Irq, 5)];
        let narrowed = |cause| {
            Gap::new(0, 0, causes.clone(), &[cause], 10).map(|gap| (gap.cause, gap.duration_ns))
        };
        assert_eq!(
            [Cause::Unattributed, Cause::Irq, Cause::Nmi].map(narrowed),
            [Some((Cause::Unattributed, 250)), None, None]
        );
        assert!(Gap::new(0, 0, vec![share(Cause::Unknown, 50)], &[Cause::Irq], 10).is_some());
    }

    #[test]
    fn of_too_many_gaps_all_are_counted_and_the_longest_listed() {
        let gaps = Vec::from_iter((1..=30_000).filter_map(|length| {
            Gap::new(0, 30_000 - length, vec![share(Cause::Irq, length)], &[], 0)
        }));
        let mut tally = CpuTally::default();
        gaps.chunks(7000).for_each(|window| tally.add_window(0, 1, window));
        let report = tally.report(0, 1, None);
        assert_eq!(
            (report.times.count, report.by_cause[0].count, report.gaps.len()),
            (30_000, 30_000, MAX_LISTED)
        );
        assert!(
            report.gaps.iter().all(|gap| gap.duration_ns > 20_000)
                && report.gaps.is_sorted_by_key(|gap| gap.at_ns)
        );
    }
}
