use super::*;
use crate::spec::{Gate, Interrupt, Probe};
use proptest::prelude::*;

const PURPOSES: [Purpose; 7] = [
    Purpose::Measured,
    Purpose::On,
    Purpose::Off,
    Purpose::Within,
    Purpose::Outside,
    Purpose::Interrupt(InterruptLevel::Irq),
    Purpose::Within,
];
const MEASURED: usize = 0;
const WITHIN: usize = 3;
const OUTSIDE: usize = 4;
const INTERRUPT: usize = 5;
const FUTURE: usize = 6;

fn rules() -> Vec<ProbeRules> {
    (0..)
        .zip(PURPOSES)
        .map(|(probe, purpose)| ProbeRules { purpose, is_future: probe == FUTURE, ..PLAIN })
        .collect()
}

fn gate(starts_open: bool, needs_within: bool) -> Gate {
    let gate = Gate::new().start_open(starts_open).exclude(Interrupt::Irq);
    if needs_within { gate.within(Probe::named("f").unwrap()) } else { gate }
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Event,
    Switch(bool),
    Call(usize),
    /// The innermost call returns, or is unwound by a step of its own.
    Leave(Step),
    /// The innermost calls are left unseen, and the exception is caught.
    Throw(usize),
    /// Begins or resumes one of two futures that move between threads.
    Poll(usize),
    Exit,
}

fn moves() -> impl Strategy<Value = Move> {
    prop_oneof![
        6 => Just(Move::Event),
        2 => any::<bool>().prop_map(Move::Switch),
        3 => prop::sample::select(&[WITHIN, WITHIN, OUTSIDE, INTERRUPT][..]).prop_map(Move::Call),
        4 => prop::sample::select(&[End, Unwind, Suspend][..]).prop_map(Move::Leave),
        1 => (1..4_usize).prop_map(Move::Throw),
        2 => (0..2_usize).prop_map(Move::Poll),
        1 => Just(Move::Exit),
    ]
}

/// A thread as it really is.
#[derive(Clone)]
struct Model {
    is_on: bool,
    /// Each call's probe and id.
    stack: Vec<(usize, CallId)>,
}

proptest! {
    /// An event counts if, by a look at its thread's true stack, the gate is open.
    #[test]
    fn the_gate_matches_a_model(script in prop::collection::vec((10..13_u32, moves()), 0..300), starts_open: bool, needs_within: bool) {
        let counts = EventCounter::new(PURPOSES.len(), Vec::new(), Grouping::new(None));
        let mut calls = CallMatcher::new(rules(), Gated::new(&gate(starts_open, needs_within), &rules(), counts));
        let fresh = Model { is_on: starts_open, stack: Vec::new() };
        let mut threads = std::collections::HashMap::<u32, Model>::new();
        let (mut is_pending, mut expected, mut total) = ([false; 2], 0, 0);
        // One more thread keeps the process alive.
        calls.accept(&at(0, 9, EventKind::Named(b"main")));
        for (time, (tid, choice)) in (1..).zip(script) {
            let tid = tid - 9;
            let is_polled = |id| threads.values().any(|thread: &Model| thread.stack.contains(&(FUTURE, id)));
            let busy = [0, 1].map(|future| is_polled(frame(future)));
            let thread = threads.entry(tid).or_insert(fresh.clone());
            let position = |depth: usize| frame((u64::from(tid) << 30) - 100 * depth as u64);
            let mut send = |probe, step, call| calls.accept(&at(time, tid, EventKind::Hit(Hit::new(probe, step, call))));
            let is_in = |probes: &[usize]| thread.stack.iter().any(|(probe, _)| probes.contains(probe));
            match choice {
                Move::Event => {
                    send(MEASURED, Point, CallId::Thread);
                    total += 1;
                    expected += u64::from(thread.is_on && (!needs_within || is_in(&[WITHIN, FUTURE])) && !is_in(&[OUTSIDE, INTERRUPT]));
                }
                Move::Switch(is_on) => {
                    send(if is_on { 1 } else { 2 }, Point, CallId::Thread);
                    thread.is_on = is_on;
                }
                Move::Call(probe) => {
                    thread.stack.push((probe, position(thread.stack.len())));
                    send(probe, Begin, position(thread.stack.len() - 1));
                }
                Move::Poll(future) if !busy[future] => {
                    thread.stack.push((FUTURE, frame(future as u64)));
                    send(FUTURE, if std::mem::replace(&mut is_pending[future], true) { Resume } else { Begin }, frame(future as u64));
                }
                Move::Leave(step) => match thread.stack.pop() {
                    Some((FUTURE, call @ CallId::Frame { position, .. })) => {
                        send(FUTURE, step, call);
                        is_pending[position as usize] = step == Suspend;
                    }
                    Some((probe, call)) => send(probe, if step == Suspend { End } else { step }, call),
                    None => {}
                },
                Move::Throw(frames) if !is_in(&[FUTURE]) => {
                    thread.stack.truncate(thread.stack.len().saturating_sub(frames));
                    send(MEASURED, Catch, position(thread.stack.len()));
                }
                Move::Exit if thread.stack.is_empty() => {
                    calls.accept(&at(time, tid, EventKind::Exited));
                    threads.remove(&tid);
                }
                _ => {}
            }
        }
        let amount = calls.analysis.inner.probes[MEASURED].all[0].figures;
        prop_assert_eq!((amount.gated, amount.total), (expected, total));
    }

    /// A call lasts for the ticks in which its thread was in no interrupt.
    #[test]
    fn excluded_time_leaves_a_duration_once(ticks in prop::collection::vec((1..3_u32, any::<bool>()), 0..100)) {
        let mut calls = CallMatcher::new(rules(), Gated::new(&gate(true, false), &rules(), Latencies::new(&rules(), None, None)));
        let (mut events, mut depths, mut expected) = (vec![of_probe(0, 1, MEASURED, Begin)], [0; 3], 0);
        for (time, &(tid, is_entering)) in (0..).zip(&ticks) {
            let depth = &mut depths[tid as usize];
            let step = if is_entering || *depth == 0 { Begin } else { End };
            events.push(at(time, tid, EventKind::Hit(Hit::new(INTERRUPT, step, CallId::Nested))));
            *depth += if step == Begin { 1 } else { -1 };
            expected += u64::from(depths[1] == 0);
        }
        events.push(of_probe(ticks.len() as u64, 1, MEASURED, End));
        feed(&mut calls, &events);
        prop_assert_eq!(calls.analysis.inner.aggregator.probes[MEASURED].merged().completed.total(), expected);
    }
}

#[test]
fn recursion_and_later_polls_open_it_once_and_a_gap_closes_it() {
    let counts = EventCounter::new(PURPOSES.len(), vec![MEASURED], Grouping::new(None));
    let mut calls = CallMatcher::new(rules(), Gated::new(&gate(true, true), &rules(), counts));
    let nested = |time, step| at(time, 1, EventKind::Hit(Hit::new(WITHIN, step, CallId::Nested)));
    let events = [
        nested(0, Begin),
        nested(1, Begin),
        nested(2, End),
        at(3, 1, EventKind::Counted(&[100])),
        nested(3, End),
        of_probe(4, 1, FUTURE, Begin),
        of_probe(5, 1, FUTURE, Suspend),
        at(6, 2, EventKind::Counted(&[20])),
        of_probe(6, 2, FUTURE, Resume),
        at(7, 0, EventKind::Gap),
        at(8, 2, EventKind::Counted(&[3])),
    ];
    feed(&mut calls, &events);
    let amount = calls.analysis.inner.probes[MEASURED].all[0].figures;
    assert_eq!((calls.analysis.openings, amount.gated, amount.total), (2, 100, 123));
}
