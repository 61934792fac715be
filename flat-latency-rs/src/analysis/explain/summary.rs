//! Sets a probe's typical calls beside its slowest, and says what the difference is.
//!
//! Which calls are the slowest 1% is known only at the end, so breakdowns are summed by the
//! histogram's buckets, and a band takes its share of the buckets at its edges.

use super::{Breakdown, Conditions, TimeCategory};
use crate::analysis::why::CallLog;
use crate::analysis::why::ranking::Cutoff;
use crate::model::event::Moment;
use crate::plan::PlannedProbe;
use crate::results::explain::{Explanation, Part, Reason, SlowCall, Split};
use flat::__private::{Nanos, bucket_index};
use std::collections::BTreeMap;

const SLOWEST_CALLS: usize = 5;
/// A cause is named if it accounts for this much of the time that it could explain.
const MOST: f64 = 0.5;
/// The least that a page fault costs.
const FAULT_NANOS: f64 = 250.0;

#[derive(Default)]
pub(super) struct Summary {
    /// If there is one, the calls that reach it are the slow ones.
    threshold: Option<u64>,
    /// The key says whether they reach the threshold, which may lie inside a bucket.
    buckets: BTreeMap<(bool, usize), Breakdown>,
    pub slowest: Vec<(Moment, Breakdown, CallLog)>,
}

impl Summary {
    pub fn with_threshold(threshold: Option<u64>) -> Self {
        Self { threshold, ..Self::default() }
    }

    /// Leaves it empty for the next interval.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_threshold(self.threshold))
    }

    pub fn add(&mut self, began: Moment, call: Breakdown, log: CallLog) {
        let length = call.length as u64;
        let key =
            (self.threshold.is_some_and(|threshold| length >= threshold), bucket_index(length));
        self.buckets.entry(key).or_default().merge(&call, 1.0);
        let place = self.slowest.partition_point(|(_, known, _)| known.length >= call.length);
        if place < SLOWEST_CALLS {
            self.slowest.insert(place, (began, call, log));
            self.slowest.truncate(SLOWEST_CALLS);
        }
    }

    fn calls(&self) -> f64 {
        self.buckets.values().map(|bucket| bucket.calls).sum()
    }

    fn slow_calls(&self) -> f64 {
        match self.threshold {
            Some(_) => self.buckets.range((true, 0)..).map(|(_, bucket)| bucket.calls).sum(),
            None => (self.calls() / 100.0).ceil(),
        }
    }

    /// The middle half, of all calls or of those below the threshold.
    fn typical(&self) -> Breakdown {
        let calls = self.calls() - if self.threshold.is_some() { self.slow_calls() } else { 0.0 };
        let quarter = (calls / 4.0).floor();
        self.band(quarter, calls - quarter)
    }

    pub fn typical_length(&self) -> u64 {
        let typical = self.typical();
        (typical.length / typical.calls.max(1.0)) as u64
    }

    pub fn cutoff(&self) -> Cutoff {
        if let Some(threshold) = self.threshold {
            return Cutoff::From(threshold);
        }
        let mut missing = self.slow_calls();
        for (&(_, index), bucket) in self.buckets.iter().rev() {
            if missing <= bucket.calls {
                return Cutoff::Bucket { index, share: missing / bucket.calls };
            }
            missing -= bucket.calls;
        }
        Cutoff::From(0)
    }

    /// The calls between two ranks, counted from the fastest.
    fn band(&self, from: f64, to: f64) -> Breakdown {
        let (mut band, mut below) = (Breakdown::default(), 0.0_f64);
        for bucket in self.buckets.values() {
            let taken = to.min(below + bucket.calls) - from.max(below);
            if taken > 0.0 {
                band.merge(bucket, taken / bucket.calls);
            }
            below += bucket.calls;
        }
        band
    }

    pub fn explain(
        &self,
        probes: &[PlannedProbe],
        origin: u64,
        conditions: Conditions,
    ) -> Option<Explanation> {
        let calls = Some(self.calls()).filter(|calls| *calls > 0.0)?;
        let band = |from: f64, to: f64| split(&self.band(from, to), probes);
        let (typical, slow) =
            (split(&self.typical(), probes), band(calls - self.slow_calls(), calls));
        let slow_call = |(began, call, _): &(Moment, Breakdown, CallLog)| {
            let split = split(call, probes);
            let (reason, cause, _) = diagnose(&split, &typical, conditions);
            SlowCall {
                at_ns: began.time.saturating_sub(origin),
                pid: began.task.pid,
                tid: began.task.shown_tid(),
                reason,
                cause,
                split,
                timeline: Vec::new(),
            }
        };
        let (reason, cause, share) = diagnose(&slow, &typical, conditions);
        let excess = slow.mean_ns.saturating_sub(typical.mean_ns);
        let verdict = match excess {
            0 => format!(
                "No call is slower than the typical ones, which spend {share:.0}% of their time {cause}."
            ),
            _ => format!(
                "The slowest 1% take {} where typical calls take {}, and spend {share:.0}% of the difference {cause}.",
                Nanos(slow.mean_ns),
                Nanos(typical.mean_ns)
            ),
        };
        Some(Explanation {
            verdict,
            reason,
            all: band(0.0, calls),
            slowest: self.slowest.iter().map(slow_call).collect(),
            typical,
            slow,
            why: None,
        })
    }
}

/// The means of one call.
fn split(sums: &Breakdown, probes: &[PlannedProbe]) -> Split {
    let mean = |sum: f64| (sum / sums.calls).round() as u64;
    let rate = |count: f64| (count / sums.calls * 1000.0).round() / 1000.0;
    let mut split = Split {
        calls: sums.calls.round() as u64,
        mean_ns: mean(sums.length),
        running_ns: mean(sums.running()),
        preempted_ns: mean(sums.preempted),
        blocked_ns: mean(sums.blocked),
        suspended_ns: mean(sums.suspended),
        ..Split::default()
    };
    for (item, amount) in &sums.items {
        let (list, name) = match item {
            TimeCategory::Syscall(probe) => (&mut split.syscalls, probes[*probe].name.clone()),
            TimeCategory::Lock(name) => (&mut split.locks, name.to_string()),
            TimeCategory::Preemptor(name) => {
                (&mut split.preempted_by, name.text().unwrap_or_else(|| "(unknown)".into()))
            }
            TimeCategory::RunQueue => (&mut split.preempted_by, Part::RUN_QUEUE.into()),
            TimeCategory::MinorFault | TimeCategory::MajorFault => {
                *if *item == TimeCategory::MinorFault {
                    &mut split.minor_faults
                } else {
                    &mut split.major_faults
                } = rate(amount.count);
                continue;
            }
        };
        list.push(Part { name, count: rate(amount.count), mean_ns: mean(amount.nanos) });
    }
    for list in [&mut split.syscalls, &mut split.locks, &mut split.preempted_by] {
        list.sort_by_key(|part| std::cmp::Reverse(part.mean_ns));
    }
    split
}

/// What `slow` spends most of its extra time on, in words, and what percentage that is.
fn diagnose(slow: &Split, typical: &Split, conditions: Conditions) -> (Reason, String, f64) {
    let nothing = Split::default();
    let typical = if slow.mean_ns > typical.mean_ns { typical } else { &nothing };
    let states = |split: &Split| {
        [split.running_ns, split.preempted_ns, split.blocked_ns, split.suspended_ns]
    };
    let reasons = [Reason::Running, Reason::Preempted, Reason::Blocked, Reason::Suspended];
    let excesses = states(slow)
        .into_iter()
        .zip(states(typical))
        .map(|(slow, typical)| slow.saturating_sub(typical));
    let (excess, reason) =
        excesses.zip(reasons).max_by_key(|(excess, _)| *excess).unwrap_or((0, Reason::Running));
    let culprit = |parts: fn(&Split) -> &[Part]| {
        let usual = |name: &str| {
            parts(typical).iter().find(|part| part.name == name).map_or(0, |part| part.mean_ns)
        };
        let growths = parts(slow)
            .iter()
            .map(|part| (part.mean_ns.saturating_sub(usual(&part.name)), part.name.as_str()));
        growths
            .max()
            .filter(|(growth, _)| *growth as f64 >= MOST * excess as f64)
            .map(|(_, name)| name)
    };
    let (lock, syscall) = (culprit(|split| &split.locks), culprit(|split| &split.syscalls));
    let faults = slow.minor_faults - typical.minor_faults;
    let cause: String = match (reason, lock, syscall) {
        (Reason::Suspended, ..) if conditions.is_future => {
            "suspended: the future waits to be woken, or for its turn to be polled".into()
        }
        (Reason::Suspended, ..) => {
            "suspended: the goroutine is parked, or waits for its turn to run".into()
        }
        (Reason::Preempted, ..) => match culprit(|split| &split.preempted_by) {
            _ if conditions.is_throttled => {
                "kept off the CPU, in a cgroup that its CPU limit throttles".into()
            }
            Some(Part::RUN_QUEUE) => "waiting for a CPU after being woken".into(),
            Some(task) => format!("preempted by {task}"),
            None => "preempted by several tasks".into(),
        },
        (Reason::Blocked, Some(lock), _) => format!("blocked on the {lock}"),
        (Reason::Blocked, _, Some(call)) if call.ends_with("nanosleep") => {
            format!("blocked, asleep in {call}")
        }
        (Reason::Blocked, _, Some(call)) => format!("blocked in the system call {call}"),
        (Reason::Blocked, ..) if slow.major_faults > typical.major_faults => {
            "blocked, reading pages from disk".into()
        }
        (Reason::Blocked, ..) => "blocked, with no one cause".into(),
        (_, Some(lock), _) => format!("running, spinning on the {lock}"),
        (_, _, Some(call)) => format!("running in the system call {call}"),
        _ if faults * FAULT_NANOS >= MOST * MOST * excess as f64 && faults >= 1.0 => {
            format!("running, with {faults:.0} more page faults")
        }
        _ => "running: computing, or stalled by the hardware".into(),
    };
    let cause = cause
        + if reason == Reason::Blocked && conditions.is_queued {
            ", or waiting for a CPU after that"
        } else {
            ""
        };
    let whole = slow.mean_ns.saturating_sub(typical.mean_ns).max(1);
    (reason, cause, (100.0 * excess as f64 / whole as f64).min(100.0))
}
