//! The sink of a session: it pairs every engine's events into calls, for one view.

use super::IntervalEnd;
use super::pairing_warnings;
use super::probes::{Assignment, Probes};
use super::timeline::Timeline;
use super::views::{Afterwork, Calls, Interval, View, ViewSetup};
use crate::analysis::{CallMatcher, Gated, ProbeRules, Traffic};
use crate::engine::{EventSink, Health, MarkLoss, Output, Totals};
use crate::model::event::Event;
use crate::model::kind::Engine;
use crate::model::queued::QueuedEvent;
use crate::model::warning::{Warning, WarningCode};
use crate::os::procfs;
use crate::os::target::Scope;
use crate::plan::PlannedProbe;
use crate::results::report::Coverage;
use crate::spec::Options;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

/// A [`Collector`] of any view whose results are of type `R`.
pub(super) trait Collect<R>: EventSink {
    /// `coverage` has the interval's time, which ends at `now`.
    fn end_interval(
        &mut self,
        coverage: Coverage,
        flushed: Vec<Flushed>,
        now: u64,
        end: IntervalEnd,
    ) -> R;

    fn take_afterwork(&mut self) -> Option<Afterwork<R>>;
}

pub(super) type BuildCollector<R> = fn(Probes, ViewSetup, &Scope) -> Arc<Mutex<dyn Collect<R>>>;

/// What one engine has given at the end of an interval.
pub(super) struct Flushed {
    pub engine: Engine,
    pub health: Health,
    pub totals: Vec<Totals>,
}

pub(super) struct Collector<V: View> {
    view: V,
    calls: Calls<V>,
    probes: Probes,
    timeline: Timeline,
    options: Options,
    /// Whether the target is some processes, rather than whatever runs in a cgroup or on CPUs.
    has_processes: bool,
    has_overdue_sleeper: bool,
}

impl<V: View> Collector<V> {
    pub fn build(
        probes: Probes,
        setup: ViewSetup,
        scope: &Scope,
    ) -> Arc<Mutex<dyn Collect<V::Result>>> {
        let (options, rules) = (setup.options.clone(), ProbeRules::of(&probes.planned));
        let (view, analysis) = V::new(&probes.planned, &rules, setup);
        let gated = Gated::new(&options.gate, &rules, analysis);
        let (calls, has_processes) = (CallMatcher::new(rules, gated), scope.follows().is_some());
        let timeline = Timeline::default();
        Arc::new(Mutex::new(Self {
            view,
            calls,
            probes,
            timeline,
            options,
            has_processes,
            has_overdue_sleeper: false,
        }))
    }

    #[inline]
    fn release(&mut self, until: u64) {
        self.timeline.release(until, |queued| queued.lend(|event| self.calls.accept(event)));
    }

    /// `recorded` are the processes that no event shows.
    fn has_survivors(&self, recorded: &[u32]) -> bool {
        let mut processes = self.calls.processes().chain(recorded.iter().copied());
        self.has_processes && processes.any(procfs::is_alive)
    }
}

impl<V: View> EventSink for Collector<V> {
    fn event(&mut self, event: &Event) {
        self.release(event.at.time);
        self.calls.accept(event);
    }

    fn advance(&mut self, time: u64) {
        self.timeline.advance_kernel(time);
        self.release(self.timeline.settled());
    }

    fn horizon(&self) -> Option<u64> {
        self.timeline.horizon()
    }

    fn open_lane(&mut self) -> usize {
        self.timeline.open_lane()
    }

    fn queue(&mut self, lane: usize, events: Vec<QueuedEvent>, horizon: u64) -> usize {
        self.timeline.queue(lane, events, horizon);
        self.release(self.timeline.settled());
        self.timeline.waiting(lane)
    }

    fn add_probe(&mut self, probe: PlannedProbe, engine: Engine, floor: u64) -> usize {
        self.calls.add_probe(&probe);
        self.probes.planned.push(probe);
        let assignment = Assignment { engine, output: Output::Events, floor, engine_reason: None };
        self.probes.assignments.push(Some(assignment));
        self.probes.planned.len() - 1
    }

    fn caught_up(&mut self) {
        self.view.caught_up(&self.calls);
        if let Some(explainer) = V::explainer(&mut self.calls.analysis.inner) {
            self.has_overdue_sleeper = explainer.read_sleepers(self.timeline.settled());
        }
    }

    fn has_overdue_sleeper(&self) -> bool {
        self.has_overdue_sleeper
    }

    fn detached(&mut self, time: u64, probes: &[usize]) {
        let probes = HashSet::<_>::from_iter(probes);
        self.calls.close(time, |probe| probes.contains(&probe));
    }

    fn marks_lost(&mut self, loss: MarkLoss) {
        for &probe in loss.probes {
            self.probes.planned[probe].missed_exit_reason.get_or_insert_with(|| loss.reason.into());
        }
        self.calls.lose_sight(loss.probes, loss.is_bracket_gone);
    }

    fn processes(&self) -> Vec<u32> {
        self.calls.processes().collect()
    }

    fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.calls.traffic)
    }
}

impl<V: View> Collect<V::Result> for Collector<V> {
    fn end_interval(
        &mut self,
        mut coverage: Coverage,
        flushed: Vec<Flushed>,
        now: u64,
        end: IntervalEnd,
    ) -> V::Result {
        let is_final = end.is_final();
        if is_final {
            self.calls.close(now, |_| true);
        }
        let (mut totals, mut recorded) = (Vec::new(), Vec::new());
        let (mut cpu_time, mut ring_overflows) = (0, 0);
        for Flushed { engine, health, totals: of_engine } in flushed {
            totals.extend(of_engine.into_iter().map(|totals| (engine, totals)));
            cpu_time = health.cpu_time.max(cpu_time);
            ring_overflows += health.ring_overflows;
            recorded.extend_from_slice(&health.processes);
            add_health(&mut coverage, health);
        }
        // A call that was under way at a gap is lost too.
        let lost = ring_overflows + std::mem::take(&mut self.calls.forgotten);
        if lost > 0 {
            coverage.lost_events = coverage.lost_events.saturating_add(lost);
            coverage.warn(pairing_warnings::full_ring(lost, &self.options));
        }
        for warning in
            pairing_warnings::take(&mut self.calls, &self.probes.planned, &self.options, is_final)
        {
            coverage.warn(warning);
        }
        if end == IntervalEnd::TargetExited && self.has_survivors(&recorded) {
            let text = "the target has exited, and its descendants that are still running are measured no further";
            coverage.warn(Warning::new(WarningCode::SurvivingDescendants, text));
        }
        let interval = Interval { coverage, now, is_final, cpu_time, totals };
        self.view.result(interval, &mut self.calls, &self.probes)
    }

    fn take_afterwork(&mut self) -> Option<Afterwork<V::Result>> {
        self.view.take_afterwork()
    }
}

fn add_health(coverage: &mut Coverage, health: Health) {
    coverage.lost_events = coverage.lost_events.saturating_add(health.other_losses);
    coverage.add_overhead(health.overhead, health.cpu_time);
    if let Some(pause) = health.longest_pause {
        coverage.add_pause(pause);
    }
    for file in &health.files {
        coverage.add_file(file);
    }
    for warning in health.warnings {
        coverage.warn(warning);
    }
}
