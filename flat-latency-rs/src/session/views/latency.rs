//! The `latency` view, which takes both events and totals.

use super::{Afterwork, Calls, Interval, View, ViewSetup, too_many_keys, too_many_stacks};
use crate::analysis::explain::{Conditions, Explainer};
use crate::analysis::why::{Hearing, ranking};
use crate::analysis::{Aggregator, Latencies, ProbeRules, Slowest};
use crate::engine::{CallTotals, GroupTotals, Output, Totals};
use crate::model::call::SlowestCalls;
use crate::model::kind::{Engine, Kind};
use crate::model::phrases::some_of;
use crate::model::warning::{Warning, WarningCode};
use crate::os::sys;
use crate::plan::PlannedProbe;
use crate::results::report::{
    Coverage, Figures, Group, Origin, Parts, ProbeReport, Report, Running, SlowCall,
};
use crate::session::cpu_pressure::CpuPressure;
use crate::session::probes::{MeasuredProbe, Probes};
use flat::__private::{Count, Nanos};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

pub(in crate::session) struct LatencyView {
    /// Present if calls are explained.
    pressure: Option<CpuPressure>,
    /// A random name for the run.
    run: String,
    /// The number of the next report.
    interval: u64,
    origin: Origin,
    slowest_limit: Option<usize>,
    afterwork: Option<Afterwork<Report>>,
}

impl View for LatencyView {
    type Analysis = Latencies;
    type Result = Report;

    fn new(probes: &[PlannedProbe], rules: &[ProbeRules], setup: ViewSetup) -> (Self, Latencies) {
        let ViewSetup { options, start, .. } = setup;
        let explainer = options.explains.then(|| setup.into_explainer(probes));
        let view = Self {
            pressure: options.explains.then(CpuPressure::default),
            run: format!("{:016x}", RandomState::new().hash_one(sys::now())),
            interval: 0,
            origin: Origin { monotonic: start, wall: 0 },
            slowest_limit: (options.slowest > 0).then_some(options.slowest),
            afterwork: None,
        };
        let mut latencies = Latencies::new(rules, options.by(), explainer);
        latencies.slowest = view.slowest_limit.map(|limit| Slowest::new(probes, limit));
        (view, latencies)
    }

    fn caught_up(&mut self, calls: &Calls<Self>) {
        if let (Some(pressure), Some(explainer)) =
            (&mut self.pressure, &calls.analysis.inner.explainer)
        {
            pressure.search(calls.processes(), explainer.threads());
        }
    }

    fn explainer(analysis: &mut Latencies) -> Option<&mut Explainer> {
        analysis.explainer.as_mut()
    }

    fn take_afterwork(&mut self) -> Option<Afterwork<Report>> {
        self.afterwork.take()
    }

    fn result(&mut self, interval: Interval, calls: &mut Calls<Self>, probes: &Probes) -> Report {
        let mut report = Report::new(interval.coverage, Vec::new());
        report.parts = Parts::one(self.run.clone(), self.interval);
        report.slowest_limit = self.slowest_limit;
        if self.interval == 0 {
            self.origin.wall = report.header.start_time_ns;
        }
        self.interval += 1;
        let origin = self.origin;
        let whole = |calls: SlowestCalls| {
            calls.0.iter().filter_map(|tree| SlowCall::of(tree, origin)).collect()
        };
        for (engine, totals) in interval.totals {
            if let Totals::Calls(mut totals) = totals {
                let slowest = whole(std::mem::take(&mut totals.slowest));
                let entry =
                    entry_of_totals(engine, *totals, interval.is_final, &mut report.coverage);
                report.probes.push(ProbeReport { slowest, ..entry });
            }
        }

        let running = running_calls(calls, probes.planned.len(), interval.now);
        let Latencies { aggregator, explainer, slowest, .. } = &mut calls.analysis.inner;
        let entries = entries_of_events(probes, aggregator, &running, &mut report.coverage);
        let conditions =
            self.pressure.as_mut().map(|pressure| report_pressure(pressure, &mut report));
        let mut pending = BTreeMap::new();
        for (index, mut entry) in entries {
            if let (Some(explainer), Some(conditions)) = (explainer.as_mut(), conditions)
                && let Some((explanation, to_rank)) = explainer.take(index, conditions)
            {
                entry.explain = Some(explanation);
                pending.extend(to_rank.map(|to_rank| (report.probes.len(), to_rank)));
            }
            if let Some(slowest) = slowest {
                entry.slowest = whole(std::mem::take(&mut slowest.kept[index]));
            }
            report.probes.push(entry);
        }
        for groups in &mut aggregator.probes {
            groups.clear();
        }
        if let Some(explainer) = explainer.as_ref().filter(|_| !pending.is_empty()) {
            if explainer.is_full() {
                report.coverage.warn(too_many_stacks());
            }
            let hearing = explainer.hearing(!report.throttled.is_empty());
            self.afterwork = hearing.map(|hearing| rank_causes(hearing, pending));
        }
        report
    }
}

/// The key of `pending` is a probe's index in the report.
fn rank_causes(
    hearing: Hearing,
    mut pending: BTreeMap<usize, ranking::PendingProbe>,
) -> Afterwork<Report> {
    Box::new(move |report| {
        let probes = report.probes.iter_mut().enumerate();
        ranking::complete(
            &hearing,
            probes.filter_map(|(index, it)| pending.remove(&index).zip(it.explain.as_mut())),
        );
    })
}

/// Says how the target was short of CPU in this interval.
fn report_pressure(pressure: &mut CpuPressure, report: &mut Report) -> Conditions {
    if pressure.take_is_hidden() {
        report.coverage.warn(Warning::new(WarningCode::HiddenCgroup, "the target's cgroup is outside this cgroup namespace, so throttling is not seen: run with --cgroupns=host"));
    }
    let queued = pressure.take_queued();
    if let Some(queued) = queued {
        report.coverage.warn(Warning::new(WarningCode::WaitedForCpu, format!(
            "up to {} of the time that counts as blocked was spent waiting for a CPU, after wake-ups from outside the target: its CPUs are busy",
            Nanos(queued)
        )));
    }
    report.throttled = pressure.take();
    for limit in &report.throttled {
        report.coverage.warn(Warning::new(
            WarningCode::Throttled,
            format!(
                "the cgroup {} was throttled in {} periods, for {} in all: raise its CPU limit",
                limit.cgroup,
                Count(limit.periods),
                Nanos(limit.throttled_ns)
            ),
        ));
    }
    Conditions {
        is_throttled: !report.throttled.is_empty(),
        is_queued: queued.is_some(),
        ..Conditions::default()
    }
}

pub(super) fn entry_of_totals(
    engine: Engine,
    mut totals: CallTotals,
    is_final: bool,
    coverage: &mut Coverage,
) -> ProbeReport {
    if totals.limit_groups() {
        coverage.warn(too_many_keys(&totals.probe.name));
    }
    let CallTotals { probe, floor, groups, .. } = totals;
    let (mut all, mut reported) = (GroupTotals::default(), Vec::new());
    for (key, mut group) in groups {
        if is_final {
            let GroupTotals { tally, open_calls, oldest_open, .. } = &mut group;
            tally.unfinished = tally.unfinished.saturating_add(std::mem::take(open_calls));
            tally.oldest_unfinished = tally.oldest_unfinished.max(*oldest_open);
        }
        all.merge(&group);
        if coverage.by.is_some() && !group.tally.is_empty() {
            let figures = Figures::of(&group.tally, probe.is_future);
            reported.push(Group { key, name: group.name, figures });
        }
    }
    reported.sort_by_key(|group| std::cmp::Reverse(group.figures.times.total_ns));
    let running = Running { running: all.open_calls, oldest_running_ns: all.oldest_open };
    let running = (all.open_calls > 0).then_some(running);
    let figures = Figures { running, ..Figures::of(&all.tally, probe.is_future) };
    ProbeReport { groups: reported, ..entry(&probe, engine, floor, figures) }
}

fn entry(probe: &PlannedProbe, engine: Engine, floor: u64, figures: Figures) -> ProbeReport {
    ProbeReport {
        file: probe.file.as_ref().map(|file| file.name()),
        paired_by: probe.key.clone(),
        ..ProbeReport::new(&probe.name, probe.kind, engine, floor, figures)
    }
}

/// For each probe, its calls that are under way and will count.
fn running_calls(calls: &Calls<LatencyView>, probes: usize, now: u64) -> Vec<Option<Running>> {
    let mut running = vec![None; probes];
    for (probe, start, call) in calls.running() {
        if call.inner().is_some_and(|call| call.group.is_some()) {
            let known = running[probe].get_or_insert(Running { running: 0, oldest_running_ns: 0 });
            known.running += 1;
            known.oldest_running_ns = known.oldest_running_ns.max(now.saturating_sub(start));
        }
    }
    running
}

/// The entry of each probe whose calls came as events, with the probe's index.
pub(super) fn entries_of_events(
    probes: &Probes,
    aggregator: &Aggregator,
    running: &[Option<Running>],
    coverage: &mut Coverage,
) -> Vec<(usize, ProbeReport)> {
    let (mut entries, mut with_missed_exits) = (Vec::new(), Vec::new());
    for MeasuredProbe { index, probe, assignment } in probes.measured() {
        if assignment.output != Output::Events {
            continue;
        }
        let (groups, running) = (&aggregator.probes[index], running.get(index).copied().flatten());
        let all = groups.merged();
        // A program makes few of the hundreds that `*` matches. One stays, so that no report is empty.
        let is_unused = all.is_empty() && running.is_none();
        if probe.kind == Kind::Syscall && probe.is_optional && is_unused && index > 0 {
            continue;
        }
        let figures = Figures { running, ..Figures::of(&all, probe.is_future) };
        let mut entry = entry(probe, assignment.engine, assignment.floor, figures);
        entry.engine_reason.clone_from(&assignment.engine_reason);
        if aggregator.grouping.by.is_some() {
            entry.groups = groups.report(probe.is_future);
        }
        if groups.has_overflowed {
            coverage.warn(too_many_keys(&probe.name));
        }
        // The pairing itself reports the calls that left by a tail call.
        if all.unfinished > 0 && !probe.may_jump && probe.missed_exit_reason.is_some() {
            with_missed_exits.push(probe);
        }
        entries.push((index, entry));
    }
    if let Some((first, others)) = with_missed_exits.split_first() {
        coverage.warn(missed_exits(first, others));
    }
    entries
}

fn missed_exits(first: &PlannedProbe, others: &[&PlannedProbe]) -> Warning {
    let others = Vec::from_iter(others.iter().map(|probe| &probe.name));
    let likewise =
        if others.is_empty() { String::new() } else { format!("; so can {}", some_of(&others)) };
    let (name, cause) = (&first.name, first.missed_exit_reason.as_deref().unwrap_or_default());
    let text =
        format!("{name} can end unseen, because {cause}{likewise}. Such calls count as unfinished");
    Warning::new(WarningCode::UnseenEnds, text)
}
