//! The patch engine as a session sees it: each interval's totals, and what they lack.

use super::calibration::calibrate;
use super::family::Family;
use super::figures::{ByTally, IntervalFigures, Reading};
use crate::engine::recorder::RecorderOverhead;
use crate::engine::{
    Attached, CallTotals, Health, LiveProbe, Output, Prepared, Sink, Subplan, Totals, Waker,
};
use crate::model::error::Result;
use crate::model::phrases::some_calls;
use crate::model::warning::{Warning, WarningCode};
use crate::os::target::Scope;
use crate::plan::{PlannedProbe, affected_names, some_names};
use std::time::Duration;

pub(super) struct PatchRun {
    family: Family,
    /// Every probe of the plan, and the indices of this engine's.
    planned: Vec<PlannedProbe>,
    indices: Vec<usize>,
    overhead: RecorderOverhead,
    reading: Reading,
    reported: ByTally,
    interval_start: u64,
}

impl PatchRun {
    pub fn new(family: Family, subplan: Subplan) -> Self {
        // The cost is only stated, so a run can do without it.
        let overhead = calibrate(&family.setup.settings, family.setup.injected).unwrap_or_default();
        let (reading, reported) = Default::default();
        let (planned, indices) = (subplan.plan.probes, subplan.probes);
        Self { family, planned, indices, overhead, reading, reported, interval_start: 0 }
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
        Output::Totals
    }

    fn probes(&self) -> Vec<LiveProbe> {
        let floor = self.overhead.floor;
        self.indices.iter().map(|&index| LiveProbe { index, floor }).collect()
    }

    fn enable(&mut self, start: u64, _: &mut Sink) -> Result<()> {
        self.interval_start = start;
        self.family.start();
        Ok(())
    }

    fn poll(&mut self, _: &mut Sink) -> Duration {
        self.family.poll()
    }

    fn read_totals(&mut self, is_final: bool) {
        self.reading = self.family.read(is_final);
    }

    fn flush(&mut self, now: u64, is_final: bool, sink: &mut Sink) -> Health {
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
        for &index in &self.indices {
            let of_probe = figures.probes.remove(&index).unwrap_or_default();
            sink.add_totals(Totals::Calls(Box::new(CallTotals {
                probe: self.planned[index].clone(),
                floor: self.overhead.floor,
                tally: of_probe.tally,
                open_calls: of_probe.open_calls,
                oldest_open: of_probe.oldest_open,
            })));
        }
        health
    }
}
