//! Adds up what homes have recorded, and turns it into each probe's totals for an interval.

use super::home::{OpenCall, Recorded};
use super::planning::Tallies;
use crate::engine::GroupTotals;
use crate::os::clock::Clock;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TallyKey {
    pub tally: usize,
    pub group: Option<String>,
}

/// The figures of each tally and group that has any.
pub(super) type ByTally = BTreeMap<TallyKey, Recorded>;

pub(super) fn add(sum: &mut ByTally, more: &ByTally) {
    for (key, recorded) in more {
        sum.entry(key.clone()).or_default().merge(recorded);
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
pub(super) struct IntervalFigures {
    /// By the probe's index in the plan, and then by the group's key.
    pub probes: BTreeMap<usize, BTreeMap<Option<String>, GroupTotals>>,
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
        for (key, recorded) in &now.recorded {
            let before = earlier.get(key).unwrap_or(&nothing);
            let mut group = recorded.totals.group_since(&before.totals, clock);
            let (tally, unseen) = (&mut group.tally, recorded.unseen.saturating_sub(before.unseen));
            tally.unwound = recorded.unwound.saturating_sub(before.unwound);
            tally.unfinished =
                recorded.unfinished.saturating_sub(before.unfinished).saturating_add(unseen);
            tally.oldest_unfinished = clock.nanos(recorded.oldest_unfinished);
            let calls = tally.completed.count().saturating_add(group.counted);
            figures.timed_calls = figures.timed_calls.saturating_add(calls);
            figures.add_unseen(&tallies.probes[key.tally], unseen);
            figures.add(key, &group, tallies);
        }
        for call in now.open_calls.iter().filter(|call| call.is_wanted) {
            figures.add_unseen(
                &tallies.probes[call.key.tally],
                u64::from(is_final && call.may_have_ended),
            );
            let oldest_open = clock.nanos(now.time.saturating_sub(call.start));
            figures.add(
                &call.key,
                &GroupTotals { open_calls: 1, oldest_open, ..GroupTotals::default() },
                tallies,
            );
        }
        figures
    }

    fn add(&mut self, key: &TallyKey, group: &GroupTotals, tallies: &Tallies) {
        for probe in &tallies.probes[key.tally] {
            self.probes
                .entry(*probe)
                .or_default()
                .entry(key.group.clone())
                .or_default()
                .merge(group);
        }
    }

    fn add_unseen(&mut self, probes: &[usize], calls: u64) {
        if calls > 0 {
            self.unseen_calls = self.unseen_calls.saturating_add(calls);
            self.with_unseen.extend(probes);
        }
    }
}
