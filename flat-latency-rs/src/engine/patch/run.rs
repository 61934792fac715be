//! The patch engine as a session sees it: each interval's totals, and what they lack.

use super::calibration::calibrate;
use super::family::Family;
use super::figures::{ByTally, IntervalFigures, Reading};
use super::planning::Blueprint;
use crate::engine::recorder::RecorderOverhead;
use crate::engine::recorder::reader::{Reader, SlowestOf};
use crate::engine::{
    Attached, CallTotals, Health, LiveProbe, Output, Prepared, Sink, Subplan, Totals, Waker,
};
use crate::model::call::SlowestCalls;
use crate::model::error::Result;
use crate::model::kind::Engine;
use crate::model::phrases::some_calls;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::target::Scope;
use crate::plan::{PlannedProbe, affected_names, some_names};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) struct PatchRun {
    family: Family,
    /// Every probe of the plan, and the indices of this engine's.
    planned: Vec<PlannedProbe>,
    indices: Vec<usize>,
    overhead: RecorderOverhead,
    /// Present if the run has a program.
    reader: Option<Reader>,
    /// The probes whose hits are events.
    streamed: HashSet<usize>,
    reading: Reading,
    reported: ByTally,
    interval_start: u64,
}

impl PatchRun {
    pub fn new(family: Family, subplan: Subplan) -> Self {
        // The cost is only stated, so a run can do without it.
        let Blueprint { injected, tallies, .. } = &family.setup.blueprint;
        let program = tallies.program.as_ref().map(|(program, _)| Arc::clone(program));
        let overhead =
            calibrate(&family.setup.settings, injected, program.as_deref()).unwrap_or_default();
        let reader = program.map(|program| Reader::new(program, Engine::Patch, overhead));
        let streamed =
            tallies.probes.iter().enumerate().filter(|(index, _)| tallies.streams(*index));
        let streamed = streamed.flat_map(|(_, probes)| probes).copied().collect();
        let (reading, reported) = Default::default();
        let (planned, indices) = (subplan.plan.probes, subplan.probes);
        Self {
            family,
            planned,
            indices,
            overhead,
            reader,
            streamed,
            reading,
            reported,
            interval_start: 0,
        }
    }

    /// The slowest calls of each probe, of all its functions.
    fn take_slowest(&mut self) -> HashMap<usize, SlowestCalls> {
        let (mut slowest, tallies) =
            (HashMap::<_, SlowestCalls>::new(), &self.family.setup.blueprint.tallies);
        let limit = tallies.program.as_ref().map_or(0, |(program, _)| program.limits.slowest);
        for SlowestOf { subject, calls } in self.reader.iter_mut().flat_map(Reader::take_slowest) {
            for &probe in subject.index.iter().flat_map(|index| &tallies.probes[*index]) {
                for mut tree in calls.0.iter().cloned() {
                    let Some(call) = tree.first_mut() else { continue };
                    call.name = self.planned[probe].name.as_str().into();
                    slowest.entry(probe).or_default().offer(
                        call.duration.unwrap_or(0),
                        limit,
                        || tree,
                    );
                }
            }
        }
        slowest
    }

    fn unseen_ends(&self, figures: &IntervalFigures) -> Option<Warning> {
        let probes = Vec::from_iter(figures.with_unseen.iter().copied());
        let text = format!(
            "the end of {} of {} was not seen, after a tail call to code that is not patched. Such a call counts as unfinished. --engine perf, as root, can follow it",
            some_calls(figures.unseen_calls),
            some_names(&self.planned, &probes),
        );
        let names = affected_names(&self.planned, &probes);
        (!probes.is_empty()).then(|| Warning::unmeasured_in(names, WarningCode::UnseenEnds, text))
    }
}

impl Prepared for PatchRun {
    fn attach(mut self: Box<Self>, scope: &Scope, _: Waker) -> Result<Box<dyn Attached>> {
        if let Scope::Held { pid, .. } = scope {
            self.family.launch(*pid)?;
        }
        Ok(self)
    }
}

impl Attached for PatchRun {
    fn output(&self) -> Output {
        if self.streamed.is_empty() { Output::Totals } else { Output::Events }
    }

    fn probes(&self) -> Vec<LiveProbe> {
        let floor = self.overhead.floor;
        let output =
            |index| if self.streamed.contains(&index) { Output::Events } else { Output::Totals };
        self.indices
            .iter()
            .map(|&index| LiveProbe { index, floor, output: output(index) })
            .collect()
    }

    fn enable(&mut self, start: u64, sink: &mut Sink) -> Result<()> {
        self.reader.iter_mut().for_each(|reader| reader.enable(sink));
        self.interval_start = start;
        self.family.start();
        Ok(())
    }

    fn poll(&mut self, sink: &mut Sink) -> Duration {
        let (rest, has_all_homes) = (self.family.poll(), self.family.has_all_homes());
        let Some(reader) = &mut self.reader else { return rest };
        rest.min(reader.poll(&mut self.family.scripted(), has_all_homes, sink))
    }

    fn read_totals(&mut self, is_final: bool) {
        self.reading = self.family.read(is_final, || self.reader.iter_mut().for_each(Reader::stop));
    }

    fn flush(&mut self, now: u64, is_final: bool, sink: &mut Sink) -> Health {
        if let Some(reader) = &mut self.reader {
            reader.flush(&mut self.family.scripted(), is_final, sink);
        }
        let mut slowest = self.take_slowest();
        if is_final {
            self.family.unpatch();
        }
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.interval_start, now));
        let mut health = self.family.end_interval(elapsed, is_final);
        let (setup, reading) = (&self.family.setup, std::mem::take(&mut self.reading));
        let (tallies, clock) = (&setup.blueprint.tallies, setup.settings.clock);
        let mut figures =
            IntervalFigures::between(&self.reported, &reading, tallies, clock, is_final);
        self.reported = reading.recorded;

        health.overhead = figures.timed_calls.saturating_mul(self.overhead.cost);
        health.warnings.extend(self.unseen_ends(&figures));
        health.warnings.extend_from_slice(&setup.blueprint.warnings);
        if let Some(reader) = &mut self.reader {
            reader.end_interval(self.overhead.cost, &mut health);
        }
        let is_summed = |index: &&usize| {
            !self.streamed.contains(index) && self.planned[**index].purpose == Purpose::Measured
        };
        for index in self.indices.iter().filter(is_summed) {
            let mut totals = CallTotals::new(self.planned[*index].clone(), self.overhead.floor);
            for (key, group) in figures.probes.remove(index).unwrap_or_default() {
                totals.add(key.as_deref(), &group);
            }
            totals.slowest = slowest.remove(index).unwrap_or_default();
            sink.add_totals(Totals::Calls(Box::new(totals)));
        }
        health
    }
}
