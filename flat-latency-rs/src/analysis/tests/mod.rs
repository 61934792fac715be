mod explain;
mod gate;
mod pairing;
mod tails;
mod tree;

use super::*;
use crate::model::event::{CallId, Context, EventKind, Reading, Style, Task};
use crate::model::step::Step::*;
use crate::spec::By;

const PLAIN: RowRules = RowRules {
    may_jump: false,
    purpose: Purpose::Measured,
    instant: None,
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

/// A step of a row that is paired by a frame of its own.
fn of_row(time: u64, tid: u32, row: usize, step: Step) -> Event<'static> {
    at(time, tid, EventKind::Hit(Hit::new(row, step, frame(row as u64))))
}

fn rows(named: &[(&str, Purpose)]) -> Vec<Row> {
    let row = |&(name, purpose): &(&str, Purpose)| Row {
        purpose,
        is_future: name.starts_with("async"),
        ..Row::of_kernel(name.into(), Kind::Probe)
    };
    named.iter().map(row).collect()
}

fn timing(rules: &[RowRules], by: Option<By>) -> Calls<Latencies> {
    Calls::new(rules.into(), Latencies::new(rules, by, None))
}

/// The run ends at time 200, or with its last event.
fn feed<A: Analysis>(calls: &mut Calls<A>, events: &[Event]) {
    events.iter().for_each(|event| calls.accept(event));
    calls.close(events.last().map_or(0, |event| event.at.time).max(200), |_| true);
}
