//! An engine that makes its calls up, so that the views can be tested without a kernel.
//!
//! It is also the smallest example of an engine. For each interval it gives [`ROUNDS`] rounds of
//! calls. In a round each probe is called once, inside the one before it. The innermost call takes
//! [`STEP`], and each of the others `2 * STEP` more than the one inside it.

use super::{
    Attached, Backend, Health, Job, LONGEST_SLEEP, LiveProbe, Need, Output, Prepared, Sink,
    Subplan, Waker,
};
use crate::model::error::{Error, Result};
use crate::model::event::{CallId, Event, EventKind, Hit, Moment, Task};
use crate::model::kind::{Engine, Kind};
use crate::model::step::Step;
use crate::os::target::Scope;
use std::process::Command;
use std::time::Duration;

const ROUNDS: u64 = 3;
/// How many nanoseconds pass from one event to the next.
const STEP: u64 = 100;
const FLOOR: u64 = 7;
const TASK: Task = Task { pid: 4_000_000, tid: 4_000_001 };

pub(crate) struct FakeBackend;

impl Backend for FakeBackend {
    fn engine(&self) -> Engine {
        Engine::Perf
    }

    fn check(&self, need: Need, _: Job) -> Result<()> {
        match need {
            Need::Job | Need::Kind(Kind::Probe | Kind::Uprobe) | Need::Probe(_) => Ok(()),
            Need::Kind(_) | Need::LaterPrograms => {
                Err(Error::Unsupported("the fake engine takes only the functions of a file".into()))
            }
        }
    }

    fn prepare(
        &self,
        subplan: Subplan,
        _: Job,
        _: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(FakeRun { probes: subplan.probes, time: 0 }))
    }
}

struct FakeRun {
    probes: Vec<usize>,
    /// The time of the latest event.
    time: u64,
}

impl Prepared for FakeRun {
    fn attach(self: Box<Self>, _: &Scope, _: Waker) -> Result<Box<dyn Attached>> {
        Ok(self)
    }
}

impl Attached for FakeRun {
    fn output(&self) -> Output {
        Output::Events
    }

    fn probes(&self) -> Vec<LiveProbe> {
        self.probes
            .iter()
            .map(|&index| LiveProbe { index, floor: FLOOR, output: Output::Events })
            .collect()
    }

    fn enable(&mut self, start: u64, sink: &mut Sink) -> Result<()> {
        self.time = start;
        let at = Moment { time: start, task: TASK, cpu: 0 };
        sink.events().event(&Event { at, kind: EventKind::Named(b"made-up") });
        Ok(())
    }

    fn poll(&mut self, _: &mut Sink) -> Duration {
        LONGEST_SLEEP
    }

    fn flush(&mut self, _: u64, _: bool, sink: &mut Sink) -> Health {
        let mut events = sink.events();
        for _ in 0..ROUNDS {
            let beginnings = self.probes.iter().map(|probe| (*probe, Step::Begin));
            let ends = self.probes.iter().rev().map(|probe| (*probe, Step::End));
            for (probe, step) in beginnings.chain(ends) {
                self.time += STEP;
                let at = Moment { time: self.time, task: TASK, cpu: 0 };
                events.event(&Event {
                    at,
                    kind: EventKind::Hit(Hit::new(probe, step, CallId::Nested)),
                });
            }
        }
        Health::default()
    }
}
