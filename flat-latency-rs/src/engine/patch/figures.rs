//! Adds up what homes have recorded, and turns it into each probe's totals for an interval.

use super::home::{OpenCall, Recorded};
use super::planning::Tallies;
use crate::os::clock::Clock;
use flat::__private::Tally;
use std::collections::{BTreeMap, BTreeSet};

/// The figures of each tally that has any, by its index.
pub(super) type ByTally = BTreeMap<usize, Recorded>;

pub(super) fn add(sum: &mut ByTally, more: &ByTally) {
    for (index, recorded) in more {
        sum.entry(*index).or_default().merge(recorded);
    }
}

/// All that a run has recorded up to one moment.
#[derive(Default)]
pub(super) struct Reading {
    pub recorded: ByTally,
    pub open_calls: Vec<OpenCall>,
    /// The tick at which it was taken.
    pub time: u64,
}

#[derive(Default)]
pub(super) struct ProbeFigures {
    pub tally: Tally,
    pub open_calls: u64,
    pub oldest_open: u64,
}

#[derive(Default)]
pub(super) struct IntervalFigures {
    /// By the probe's index in the plan.
    pub probes: BTreeMap<usize, ProbeFigures>,
    pub timed_calls: u64,
    /// The calls that may have returned unseen, and their probes.
    pub unseen_calls: u64,
    pub with_unseen: BTreeSet<usize>,
}

impl IntervalFigures {
    /// What has happened since `earlier`. In the last interval, no open call will be seen to end.
    pub fn between(
        earlier: &ByTally,
        now: &Reading,
        tallies: &Tallies,
        clock: Clock,
        is_final: bool,
    ) -> Self {
        let (mut figures, nothing) = (Self::default(), Recorded::default());
        for (index, recorded) in &now.recorded {
            let before = earlier.get(index).unwrap_or(&nothing);
            let mut tally = recorded.totals.since(&before.totals);
            let unseen = recorded.unseen.saturating_sub(before.unseen);
            tally.unwound = recorded.unwound.saturating_sub(before.unwound);
            tally.unfinished =
                recorded.unfinished.saturating_sub(before.unfinished).saturating_add(unseen);
            tally.oldest_unfinished = clock.nanos(recorded.oldest_unfinished);
            figures.timed_calls = figures.timed_calls.saturating_add(tally.completed.count());
            figures.add_unseen(&tallies.probes[*index], unseen);
            for probe in &tallies.probes[*index] {
                figures.probes.entry(*probe).or_default().tally.merge(&tally);
            }
        }
        for call in &now.open_calls {
            let probes = &tallies.probes[call.tally];
            figures.add_unseen(probes, u64::from(is_final && call.may_have_ended));
            for probe in probes {
                let of_probe = figures.probes.entry(*probe).or_default();
                of_probe.open_calls += 1;
                let age = clock.nanos(now.time.saturating_sub(call.start));
                of_probe.oldest_open = of_probe.oldest_open.max(age);
            }
        }
        figures
    }

    fn add_unseen(&mut self, probes: &[usize], calls: u64) {
        if calls > 0 {
            self.unseen_calls = self.unseen_calls.saturating_add(calls);
            self.with_unseen.extend(probes);
        }
    }
}
