//! Counters that are only read. Users know this as a part of the perf engine, but it samples nothing,
//! and so needs no tracefs.

use super::{
    Attached, Backend, Health, Job, LiveProbe, Need, Output, Prepared, Sink, Subplan, Totals, Waker,
};
use crate::model::error::{Error, Result};
use crate::model::kind::{Engine, Kind};
use crate::model::warning::{Warning, WarningCode};
use crate::os::counters::TargetCounter;
use crate::os::sys::perf::Counted;
use crate::os::target::Scope;
use crate::plan::{Counting, PlannedCounter};
use std::process::Command;
use std::time::Duration;

pub(super) struct CountingBackend;

impl Backend for CountingBackend {
    fn engine(&self) -> Engine {
        Engine::Perf
    }

    fn check(&self, need: Need, _: Job) -> Result<()> {
        match need {
            Need::Job | Need::Kind(Kind::Counter) => Ok(()),
            Need::Probe(probe) if probe.counter.is_some() && probe.sampled_counter().is_none() => {
                Ok(())
            }
            _ => Err(Error::Unsupported("it is not a counter that is only read".into())),
        }
    }

    fn prepare(
        &self,
        subplan: Subplan,
        _: Job,
        _: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(PreparedCounters(subplan)))
    }
}

struct PreparedCounters(Subplan);

impl Prepared for PreparedCounters {
    fn attach(self: Box<Self>, scope: &Scope, waker: Waker) -> Result<Box<dyn Attached>> {
        let Subplan { plan, probes, .. } = self.0;
        let mut open = Vec::new();
        for &index in &probes {
            let probe = &plan.probes[index];
            if let Some(PlannedCounter {
                counter,
                counting: Counting::Total | Counting::Unsplit(_),
            }) = probe.counter
            {
                open.push(OpenCounter {
                    probe: index,
                    name: probe.name.clone(),
                    counter: TargetCounter::open(counter, scope, &waker.readers)?,
                    at_start: Counted::default(),
                    at_end: Counted::default(),
                });
            }
        }
        Ok(Box::new(Counters { probes, open, starts_at_exec: scope.is_before_exec() }))
    }
}

struct Counters {
    /// Those that this machine lacks are among them, so that the result can say so.
    probes: Vec<usize>,
    open: Vec<OpenCounter>,
    starts_at_exec: bool,
}

struct OpenCounter {
    probe: usize,
    name: String,
    counter: TargetCounter,
    /// What it read at the two ends of the latest interval.
    at_start: Counted,
    at_end: Counted,
}

impl Attached for Counters {
    fn output(&self) -> Output {
        Output::Totals
    }

    fn probes(&self) -> Vec<LiveProbe> {
        self.probes
            .iter()
            .map(|&index| LiveProbe { index, floor: 0, output: Output::Totals })
            .collect()
    }

    fn enable(&mut self, _: u64, _: &mut Sink) -> Result<()> {
        if self.starts_at_exec {
            return Ok(());
        }
        self.open.iter().try_for_each(|open| open.counter.enable())
    }

    fn poll(&mut self, _: &mut Sink) -> Duration {
        Duration::MAX
    }

    fn read_totals(&mut self, _: bool) {
        for open in &mut self.open {
            open.at_start = std::mem::replace(&mut open.at_end, open.counter.read());
        }
    }

    fn flush(&mut self, _: u64, _: bool, sink: &mut Sink) -> Health {
        let mut health = Health::default();
        for OpenCounter { probe, name, counter, at_start, at_end } in &self.open {
            sink.add_totals(Totals::Count { probe: *probe, counted: at_end.since(*at_start) });
            if counter.has_children {
                health.warnings.push(Warning::new(WarningCode::KernelLacksFeature, format!(
                    "{name} includes child processes, which this kernel cannot leave out of a count: use Linux 5.13 or later, or -t"
                )));
            }
            if counter.may_lack_threads() {
                let text = format!(
                    "{name} may lack threads that started while it was being attached, so it may be too low: repeat the run, or start the target with `-- CMD`"
                );
                health.warnings.push(Warning::new(WarningCode::MaybeMissedProcess, text));
            }
        }
        health
    }
}
