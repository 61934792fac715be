mod explain;
mod gate;
mod pairing;
mod tails;
mod tree;

use super::*;
use crate::model::event::{CallId, EventKind, InterruptLevel, Reading, Style, Task};
use crate::model::step::Step::{self, *};
use crate::spec::By;

const PLAIN: ProbeRules = ProbeRules {
    may_jump: false,
    purpose: Purpose::Measured,
    observes: Observes::Calls,
    is_future: false,
    sees_every_return: true,
    is_plain_function: true,
    is_in_kernel: false,
};

fn frame(position: u64) -> CallId {
    CallId::Frame { stack: 0, position }
}

fn hit(step: Step, call: CallId) -> Hit<'static> {
    Hit::new(0, step, call)
}

/// Threads 1 to 9 are process 1; threads from 10 on are processes of their own.
fn at(time: u64, tid: u32, kind: EventKind) -> Event {
    let task = Task { pid: if tid < 10 { 1 } else { tid }, tid };
    Event { at: Moment { time, task, cpu: time as u32 % 3 }, kind }
}

fn step(time: u64, tid: u32, step: Step, call: CallId) -> Event<'static> {
    at(time, tid, EventKind::Hit(hit(step, call)))
}

/// A step of a probe that is paired by a frame of its own.
fn of_probe(time: u64, tid: u32, probe: usize, step: Step) -> Event<'static> {
    at(time, tid, EventKind::Hit(Hit::new(probe, step, frame(probe as u64))))
}

fn probes(named: &[(&str, Purpose)]) -> Vec<PlannedProbe> {
    let probe = |&(name, purpose): &(&str, Purpose)| PlannedProbe {
        purpose,
        is_future: name.starts_with("async"),
        ..PlannedProbe::without_file(name.into(), Kind::Probe)
    };
    named.iter().map(probe).collect()
}

fn timing(rules: &[ProbeRules], by: Option<By>) -> CallMatcher<Latencies> {
    CallMatcher::new(rules.into(), Latencies::new(rules, by, None))
}

/// The run ends at time 200, or with its last event.
fn feed<A: Analysis>(calls: &mut CallMatcher<A>, events: &[Event]) {
    for event in events.iter() {
        calls.accept(event);
    }
    calls.close(events.last().map_or(0, |event| event.at.time).max(200), |_| true);
}
