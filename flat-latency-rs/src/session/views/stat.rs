//! The `stat` view: events that are sampled, beside counters that are only read.

use super::{Calls, Interval, View, ViewSetup, too_many_keys};
use crate::analysis::{EventCounter, Grouping, ProbeRules};
use crate::engine::{Output, Totals};
use crate::os::sys::perf::Counted;
use crate::plan::{Counting, PlannedProbe};
use crate::results::report::Coverage;
use crate::results::stat::{Counts, EventCount, GroupCount};
use crate::session::probes::{MeasuredProbe, Probes};
use std::collections::HashMap;

pub(in crate::session) struct StatView {
    has_gate: bool,
    /// How often the gate had opened by the end of the last interval.
    reported_openings: u64,
}

impl View for StatView {
    type Analysis = EventCounter;
    type Result = Counts;

    fn new(probes: &[PlannedProbe], _: &[ProbeRules], setup: ViewSetup) -> (Self, EventCounter) {
        let read_at_samples =
            (0..probes.len()).filter(|index| probes[*index].sampled_counter().is_some());
        let grouping = Grouping::new(setup.options.by());
        let view = Self { has_gate: !setup.options.gate.is_always_open(), reported_openings: 0 };
        (view, EventCounter::new(probes.len(), read_at_samples.collect(), grouping))
    }

    fn result(&mut self, interval: Interval, calls: &mut Calls<Self>, probes: &Probes) -> Counts {
        let Interval { mut coverage, totals, .. } = interval;
        let mut readings = HashMap::new();
        for (_, totals) in totals {
            if let Totals::Count { probe, counted } = totals {
                readings.insert(probe, counted);
            }
        }
        let openings = calls.analysis.openings - self.reported_openings;
        self.reported_openings = calls.analysis.openings;

        let mut events = Vec::new();
        for MeasuredProbe { index, probe, assignment } in probes.measured() {
            let mut event = uncounted(probe);
            if assignment.output == Output::Events {
                count_samples(&mut event, &mut calls.analysis.inner, index, &mut coverage);
            } else if let Some(counted) = readings.get(&index) {
                count_reading(&mut event, *counted, self.has_gate);
            }
            if self.has_gate && openings > 0 {
                event.per_opening = event.count.map(|count| count as f64 / openings as f64);
            }
            events.push(event);
        }
        Counts { coverage, openings: self.has_gate.then_some(openings), events }
    }
}

fn uncounted(probe: &PlannedProbe) -> EventCount {
    let planned = probe.counter.as_ref();
    let unavailable = match planned.map(|planned| &planned.counting) {
        Some(Counting::Unsplit(reason)) => Some(reason.to_string()),
        Some(Counting::Unavailable(reason)) => Some(reason.clone()),
        _ => None,
    };
    EventCount {
        name: probe.name.clone(),
        kind: probe.kind,
        count: None,
        total: None,
        per_opening: None,
        unit: planned.filter(|planned| planned.counter.is_clock()).map(|_| "ns".into()),
        unavailable,
        counted_percent: None,
        groups: Vec::new(),
    }
}

/// A counter that had to share the hardware is scaled up to the whole time.
fn count_reading(event: &mut EventCount, counted: Counted, has_gate: bool) {
    let Counted { mut value, enabled, running } = counted;
    if running == 0 && enabled > 0 {
        event.unavailable = Some("the CPU never had a counter free for it: name fewer".into());
        return;
    }
    let share = if running < enabled { running as f64 / enabled as f64 } else { 1.0 };
    if share < 0.9995 {
        event.counted_percent = Some((share * 1000.0).round() / 10.0);
        value = (value as f64 / share) as u64;
    }
    event.total = Some(value);
    if !has_gate {
        event.count = Some(value);
    }
}

fn count_samples(
    event: &mut EventCount,
    samples: &mut EventCounter,
    probe: usize,
    coverage: &mut Coverage,
) {
    let groups = &mut samples.probes[probe];
    let active = groups.all.iter().filter(|group| group.figures.total > 0);
    let mut counts = Vec::from_iter(active.map(|group| GroupCount {
        key: group.key.clone(),
        name: group.name.text(),
        count: group.figures.gated,
        total: group.figures.total,
    }));
    counts.sort_by_key(|group| std::cmp::Reverse((group.count, group.total)));
    event.count = Some(counts.iter().map(|group| group.count).sum());
    event.total = Some(counts.iter().map(|group| group.total).sum());
    if coverage.by.is_some() {
        event.groups = counts;
    }
    if groups.has_overflowed {
        coverage.warn(too_many_keys(&event.name));
    }
    groups.clear();
}
