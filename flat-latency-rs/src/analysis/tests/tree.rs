use super::*;
use crate::analysis::tree::{MAX_ENTRIES, Trees};
use crate::results::trace::State;

fn tracing(slower_than: Option<u64>) -> CallMatcher<Trees> {
    let probes = probes(
        &["outer", "inner", "event", "async a", "async b"].map(|name| (name, Purpose::Measured)),
    );
    let aggregator = Aggregator::new(probes.len(), Grouping::new(None));
    CallMatcher::new(
        ProbeRules::of(&probes),
        Trees::new(
            &probes,
            aggregator,
            slower_than,
            crate::analysis::tree::Symbols::Unneeded,
            0,
            0,
        ),
    )
}

fn drawn(calls: &mut CallMatcher<Trees>) -> Vec<String> {
    let line = |entry: crate::results::trace::Entry| {
        let end = entry.duration_ns.map(|length| format!(" {length}")).unwrap_or_default();
        format!(
            "{}{}{end}{}",
            ".".repeat(entry.depth as usize),
            entry.name,
            if entry.state == State::Running { " running" } else { "" }
        )
    };
    calls.analysis.ready.drain(..).map(line).collect()
}

fn trace(slower_than: Option<u64>, script: &[(u64, u32, usize, Step)]) -> Vec<String> {
    let mut calls = tracing(slower_than);
    feed(
        &mut calls,
        &Vec::from_iter(
            script.iter().map(|&(time, tid, probe, step)| of_probe(time, tid, probe, step)),
        ),
    );
    drawn(&mut calls)
}

#[test]
fn only_slow_calls_are_kept_with_all_that_is_inside_them() {
    let call = |start, end| {
        [
            (start, 1, 0, Begin),
            (start, 1, 1, Begin),
            (start, 2, 2, Point),
            (start + 1, 1, 2, Point),
            (start + 1, 1, 1, End),
            (end, 1, 0, End),
        ]
    };
    let script = [call(0, 9), call(10, 20)].concat();
    assert_eq!(trace(Some(10), &script), ["outer 10", ".inner 1", "..event"]);
    assert_eq!(trace(None, &script)[..4], ["event", "outer 9", ".inner 1", "..event"]);
}

#[test]
fn futures_hold_their_own_polls_on_any_thread() {
    let script = [
        (0, 1, 0, Begin),
        (1, 1, 3, Begin),
        (2, 1, 3, Suspend),
        (3, 1, 4, Begin),
        (4, 1, 2, Point),
        (5, 1, 4, Suspend),
        (6, 1, 2, Point),
        (7, 1, 0, End),
        (8, 2, 3, Resume),
        (9, 2, 1, Begin),
        (10, 2, 1, End),
        (11, 2, 3, End),
        (13, 1, 4, Unwind),
    ];
    assert_eq!(
        trace(None, &script),
        ["outer 7", ".async a 10", "..inner 1", ".async b 10", "..event", ".event"]
    );
}

#[test]
fn a_filter_hides_what_is_inside_too() {
    for rejected in [Begin, End] {
        let outer = |time, step| {
            at(time, 1, EventKind::Hit(Hit { is_wanted: step != rejected, ..hit(step, frame(0)) }))
        };
        let mut calls = tracing(None);
        feed(
            &mut calls,
            &[outer(0, Begin), of_probe(1, 1, 2, Point), outer(2, End), of_probe(3, 1, 2, Point)],
        );
        assert_eq!(drawn(&mut calls), ["event"]);
    }
}

#[test]
fn a_long_call_is_given_out_in_parts() {
    let mut calls = tracing(None);
    for event in [of_probe(0, 1, 0, Begin), of_probe(1, 1, 2, Point)].iter() {
        calls.accept(event);
    }
    calls.analysis.release_old(5);
    assert_eq!(drawn(&mut calls), [""; 0]);
    calls.analysis.release_old(2_000_000_000);
    assert_eq!(drawn(&mut calls), ["outer running", ".event"]);
    feed(&mut calls, &[of_probe(3_000_000_000, 1, 0, End)]);
    assert_eq!(drawn(&mut calls), ["outer 3000000000"]);
}

#[test]
fn what_finds_no_room_is_counted() {
    for slower_than in [None, Some(100)] {
        let (mut calls, events) = (tracing(slower_than), 3 * MAX_ENTRIES as u64);
        calls.accept(&of_probe(0, 1, 0, Begin));
        (0..events).for_each(|_| calls.accept(&of_probe(1, 1, 2, Point)));
        feed(&mut calls, &[of_probe(150, 1, 0, End)]);
        let Trees { ready, dropped, .. } = &calls.analysis;
        let kept = ready.iter().filter(|entry| entry.state != State::Running).count();
        assert!(kept < 2 * MAX_ENTRIES && kept as u64 + dropped == events + 1);
    }
}
