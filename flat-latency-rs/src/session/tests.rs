//! Selection and polling, with engines that need no kernel.

use crate::engine::fake::FakeBackend;
use crate::engine::{
    Attached, Backend, Health, Job, LiveProbe, Need, Output, Prepared, Sink, Subplan, Waker,
};
use crate::model::error::{Error, Result};
use crate::os::target::Scope;
use crate::{Engine, Latency, Probe, Target};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

#[flat::probe]
#[inline(never)]
fn selected_first() {}

#[flat::probe]
#[inline(never)]
fn selected_second() {}

fn both() -> Latency {
    selected_first();
    selected_second();
    Latency::new().probe(Probe::annotated("selected_*").unwrap())
}

/// Takes the probes whose names end in `suffix`, and does `on_poll` at each poll.
#[derive(Clone, Copy)]
struct Scripted {
    engine: Engine,
    suffix: &'static str,
    output: Output,
    can_prepare: bool,
    on_poll: fn(&mut Sink),
}

const FIRST_ONLY: Scripted = Scripted {
    engine: Engine::InProcess,
    suffix: "first",
    output: Output::Totals,
    can_prepare: true,
    on_poll: |_| {},
};

impl Backend for Scripted {
    fn engine(&self) -> Engine {
        self.engine
    }

    fn check(&self, need: Need, _: Job) -> Result<()> {
        match need {
            Need::Probe(probe) if !probe.name.ends_with(self.suffix) => {
                Err(Error::Unsupported(format!("it does not end in `{}`", self.suffix)))
            }
            _ => Ok(()),
        }
    }

    fn prepare(
        &self,
        subplan: Subplan,
        _: Job,
        _: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>> {
        if !self.can_prepare {
            return Err(Error::Limit("there is no room".into()));
        }
        Ok(Box::new(ScriptedRun { script: *self, probes: subplan.probes }))
    }
}

struct ScriptedRun {
    script: Scripted,
    probes: Vec<usize>,
}

impl Prepared for ScriptedRun {
    fn attach(self: Box<Self>, _: &Scope, _: Waker) -> Result<Box<dyn Attached>> {
        Ok(self)
    }
}

impl Attached for ScriptedRun {
    fn output(&self) -> Output {
        self.script.output
    }

    fn probes(&self) -> Vec<LiveProbe> {
        self.probes
            .iter()
            .map(|&index| LiveProbe { index, floor: 0, output: self.output() })
            .collect()
    }

    fn enable(&mut self, _: u64, _: &mut Sink) -> Result<()> {
        Ok(())
    }

    fn poll(&mut self, sink: &mut Sink) -> Duration {
        (self.script.on_poll)(sink);
        Duration::from_millis(1)
    }

    fn flush(&mut self, _: u64, _: bool, _: &mut Sink) -> Health {
        Health::default()
    }
}

/// The end of each line of details, which says what was decided.
fn decisions(latency: Latency) -> Result<Vec<String>> {
    let session = latency.start(Target::this_process())?;
    let decision = |line: &String| line.split_once("): ").unwrap().1.to_owned();
    Ok(session.details().iter().map(decision).collect())
}

#[test]
fn each_probe_gets_the_first_engine_that_takes_it() {
    let latency = both().with_backends(|| vec![Box::new(FIRST_ONLY), Box::new(FakeBackend)]);
    assert_eq!(
        decisions(latency.clone()).unwrap(),
        [
            "in-process engine, which is the cheapest",
            "perf engine, because it does not end in `first`"
        ]
    );
    assert_eq!(
        decisions(latency.clone().engine(Engine::Perf)).unwrap(),
        ["perf engine, as --engine asks"; 2]
    );

    let only_first = latency.engine(Engine::InProcess);
    assert_eq!(
        decisions(only_first.clone()).unwrap()[1],
        "skipped, because it does not end in `first`"
    );
    let named = only_first.probe(Probe::annotated("selected_second").unwrap());
    assert!(
        decisions(named).unwrap_err().to_string().contains("selected_second needs --engine perf")
    );
}

#[test]
fn an_engine_that_cannot_be_prepared_gives_way_or_its_error() {
    const BROKEN: Scripted = Scripted { suffix: "", can_prepare: false, ..FIRST_ONLY };
    let latency = both().with_backends(|| vec![Box::new(BROKEN), Box::new(FakeBackend)]);
    assert_eq!(decisions(latency.clone()).unwrap(), ["perf engine, because there is no room"; 2]);
    assert!(matches!(decisions(latency.engine(Engine::InProcess)), Err(Error::Limit(_))));
}

#[test]
fn one_engine_is_polled_while_another_is_stuck_with_the_sink() {
    /// Counts the polls of the first engine that came after the second got stuck.
    static POLLS: Mutex<Option<u32>> = Mutex::new(None);
    static POLLED: Condvar = Condvar::new();
    static SEEN_WHILE_STUCK: AtomicU32 = AtomicU32::new(u32::MAX);
    const WANTED: u32 = 20;

    fn count(_: &mut Sink) {
        if let Some(polls) = &mut *POLLS.lock().unwrap() {
            *polls += 1;
        }
        POLLED.notify_all();
    }
    fn get_stuck_once(sink: &mut Sink) {
        let (_events, mut polls) = (sink.events(), POLLS.lock().unwrap());
        if polls.is_none() {
            *polls = Some(0);
            let patience = Duration::from_secs(60);
            let waited = POLLED.wait_timeout_while(polls, patience, |polls| *polls < Some(WANTED));
            SEEN_WHILE_STUCK.store(waited.unwrap().0.unwrap(), SeqCst);
        }
    }
    const COUNTING: Scripted = Scripted { on_poll: count, ..FIRST_ONLY };
    const STUCK: Scripted = Scripted {
        engine: Engine::Perf,
        suffix: "",
        output: Output::Events,
        on_poll: get_stuck_once,
        ..FIRST_ONLY
    };

    let latency = both().with_backends(|| vec![Box::new(COUNTING), Box::new(STUCK)]);
    let _session = latency.start(Target::this_process()).unwrap();
    while SEEN_WHILE_STUCK.load(SeqCst) == u32::MAX {
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(SEEN_WHILE_STUCK.load(SeqCst) >= WANTED);
}
