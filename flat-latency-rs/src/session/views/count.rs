//! The `count` view: how many calls of each function begin.

use super::{Calls, Interval, View, ViewSetup, too_many_keys};
use crate::analysis::{EventCounter, Grouping, ProbeRules};
use crate::engine::{Output, Totals};
use crate::model::kind::{Engine, Kind};
use crate::plan::PlannedProbe;
use crate::results::count::{CallCounts, GroupCount, ProbeCount};
use crate::session::probes::{MeasuredProbe, Probes};
use std::cmp::Reverse;

pub(in crate::session) struct CountView;

impl View for CountView {
    type Analysis = EventCounter;
    type Result = CallCounts;

    fn new(probes: &[PlannedProbe], _: &[ProbeRules], setup: ViewSetup) -> (Self, EventCounter) {
        (Self, EventCounter::new(probes.len(), Vec::new(), Grouping::new(setup.options.by())))
    }

    fn result(
        &mut self,
        interval: Interval,
        calls: &mut Calls<Self>,
        probes: &Probes,
    ) -> CallCounts {
        let Interval { mut coverage, totals, .. } = interval;
        let mut entries = Vec::new();
        for (engine, totals) in totals {
            let Totals::Calls(mut totals) = totals else { continue };
            if totals.limit_groups() {
                coverage.warn(too_many_keys(&totals.probe.name));
            }
            let groups = totals.groups.into_iter().map(|(key, group)| GroupCount {
                key,
                name: group.name,
                count: group.counted,
            });
            entries.push(entry(&totals.probe, engine, groups.collect()));
        }
        for MeasuredProbe { index, probe, assignment } in probes.measured() {
            if assignment.output != Output::Events {
                continue;
            }
            let groups = &mut calls.analysis.inner.probes[index];
            let counts = groups.all.iter().map(|group| GroupCount {
                key: group.key.clone(),
                name: group.name.text(),
                count: group.figures.gated,
            });
            let engine_reason = assignment.engine_reason.clone();
            let entry =
                ProbeCount { engine_reason, ..entry(probe, assignment.engine, counts.collect()) };
            // A program makes few of the hundreds that `*` matches.
            if entry.count > 0 || probe.kind != Kind::Syscall || !probe.is_optional || index == 0 {
                entries.push(entry);
            }
            if groups.has_overflowed {
                coverage.warn(too_many_keys(&probe.name));
            }
            groups.clear();
        }
        for entry in entries.iter_mut().filter(|_| coverage.by.is_none()) {
            entry.groups.clear();
        }
        entries.sort_by_key(|entry| Reverse(entry.count));
        CallCounts { coverage, probes: entries }
    }
}

fn entry(probe: &PlannedProbe, engine: Engine, mut groups: Vec<GroupCount>) -> ProbeCount {
    groups.retain(|group| group.count > 0);
    groups.sort_by_key(|group| Reverse(group.count));
    ProbeCount {
        name: probe.name.clone(),
        kind: probe.kind,
        engine,
        engine_reason: None,
        file: probe.file.as_ref().map(|file| file.name()),
        count: groups.iter().map(|group| group.count).fold(0, u64::saturating_add),
        groups,
    }
}
