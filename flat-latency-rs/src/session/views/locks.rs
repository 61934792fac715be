//! The `locks` view.

use super::{Calls, Interval, View, ViewSetup};
use crate::analysis::locks::{MAX_LOCKS, Waits};
use crate::analysis::{CallEnd, CallOutcome, Grouping, ProbeRules};
use crate::model::warning::{Warning, WarningCode};
use crate::plan::PlannedProbe;
use crate::results::locks::Contention;
use crate::session::probes::Probes;
use flat::__private::{Count, Polls};

pub(in crate::session) struct LocksView;

impl View for LocksView {
    type Analysis = Waits;
    type Result = Contention;

    fn new(_: &[PlannedProbe], rules: &[ProbeRules], setup: ViewSetup) -> (Self, Waits) {
        let grouping = Grouping::new(setup.options.by());
        (Self, Waits::new(rules, setup.stacks, setup.options.stack, grouping))
    }

    fn result(&mut self, interval: Interval, calls: &mut Calls<Self>, _: &Probes) -> Contention {
        let Interval { mut coverage, now, .. } = interval;
        // A thread that is stuck must show in every interval.
        let running = calls
            .running()
            .filter_map(|(probe, start, call)| Some((probe, start, call.inner()?.clone())));
        for (probe, start, call) in Vec::from_iter(running) {
            let end = CallEnd {
                probe,
                outcome: CallOutcome::Unfinished,
                start,
                time: now,
                length: now.saturating_sub(start),
                polls: Polls::default(),
                hit: None,
            };
            calls.analysis.inner.record(&call, &end);
        }
        let waits = &mut calls.analysis.inner;
        if std::mem::take(&mut waits.has_merged) {
            coverage.warn(Warning::new(
                WarningCode::TooManyGroups,
                format!(
                    "there were more than {} locks: the later ones are merged by caller",
                    Count(MAX_LOCKS as u64)
                ),
            ));
        }
        let (locks, other_waits) =
            waits.take().into_iter().partition(|lock| lock.waiting.is_none());
        Contention { coverage, locks, other_waits }
    }
}
