//! Ending an interval: every engine is flushed at one moment, and the view makes its result.
//!
//! Events carry their time, and are cut to the interval. Totals do not, so an interval starts before
//! they are switched on and ends after they are read. Otherwise a tool that has to wait for a CPU
//! would overstate every rate.

use super::IntervalEnd;
use super::collector::{Collect, Flushed};
use super::poller::{Poller, PollerState, thread_failed};
use crate::engine::Output;
use crate::model::error::Result;
use crate::model::kind::Engine;
use crate::model::warning::Warning;
use crate::os::sys;
use crate::plan::LateWarnings;
use crate::results::report::{Coverage, Header};
use crate::spec::{Options, ViewKind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

pub(super) struct RunningEngine {
    pub engine: Engine,
    pub output: Output,
    pub poller: Poller,
}

pub(super) struct Run<R: 'static> {
    /// They detach in this order, the cheapest first, since closing perf events is slow.
    engines: Vec<RunningEngine>,
    collector: Arc<Mutex<dyn Collect<R>>>,
    view: ViewKind,
    by: Option<String>,
    /// The warnings of resolving and selection, which every interval repeats.
    warnings: Vec<Warning>,
    late_warnings: LateWarnings,
    interval_start: u64,
}

impl<R> Run<R> {
    pub fn new(
        engines: Vec<RunningEngine>,
        collector: Arc<Mutex<dyn Collect<R>>>,
        options: &Options,
        warnings: Vec<Warning>,
        late_warnings: LateWarnings,
        start: u64,
    ) -> Self {
        let by = options.by_label();
        Self {
            engines,
            collector,
            view: options.view,
            by,
            warnings,
            late_warnings,
            interval_start: start,
        }
    }

    pub fn end_interval(&mut self, end: IntervalEnd) -> Result<R> {
        // An engine with events may be slow to pause, and one with totals must not wait for that.
        let mut paused = Vec::new();
        for output in [Output::Events, Output::Totals] {
            for running in self.engines.iter().rev().filter(|running| running.output == output) {
                paused.push((running, running.poller.pause()?));
            }
        }
        paused.reverse();
        for (_, state) in &mut paused {
            let PollerState::Polling { engine, .. } = &mut **state else {
                return Err(thread_failed());
            };
            engine.read_totals(end.is_final());
        }

        let now = sys::now();
        let (mut flushed, mut still_paused) = (Vec::new(), Vec::new());
        for (running, mut state) in paused {
            let PollerState::Polling { engine, sink } = &mut *state else {
                return Err(thread_failed());
            };
            let health = engine.flush(now, end.is_final(), sink);
            flushed.push(Flushed { engine: running.engine, health, totals: sink.take_totals() });
            // Its next events belong to the next interval.
            if running.output == Output::Events {
                still_paused.push(state);
            }
        }
        self.warnings.extend(self.late_warnings.take(end.is_final()));
        let coverage = self.coverage(now);
        self.interval_start = now;
        let mut collector = self.collector.lock().map_err(|_| thread_failed())?;
        let mut result = collector.end_interval(coverage, flushed, now, end);
        let afterwork = collector.take_afterwork();
        drop((collector, still_paused));
        if end.is_final() && afterwork.is_some() {
            // The target should not go on paying while debug information is read.
            self.engines.clear();
        }
        if let Some(afterwork) = afterwork {
            afterwork(&mut result);
        }
        Ok(result)
    }

    fn coverage(&self, now: u64) -> Coverage {
        let start = SystemTime::now() - Duration::from_nanos(sys::now() - self.interval_start);
        let mut coverage =
            Coverage::new(Header::new(self.view.name(), start), now - self.interval_start);
        coverage.by.clone_from(&self.by);
        for warning in &self.warnings {
            coverage.warn(warning.clone());
        }
        coverage
    }
}
