use super::*;
use crate::analysis::explain::Explainer;
use crate::model::purpose::SlowCause;
use crate::results::explain::{Explanation, Reason};

const SYSCALL: usize = 1;
const SWITCH: usize = 2;
const WAKEUP: usize = 3;

/// Of 200 calls that run for 10 ns, two also hold `slow`, which takes 1,000 ns from time 0.
fn explain(name: &str, slow: &[Event]) -> Explanation {
    let causes = [("read", SlowCause::Syscall), ("", SlowCause::Switch), ("", SlowCause::Wakeup)]
        .map(|(name, cause)| (name, Purpose::Cause(cause)));
    let probes = probes(&[&[(name, Purpose::Measured)], &causes[..]].concat());
    let rules = ProbeRules::of(&probes);
    let mut calls = CallMatcher::new(
        rules.clone(),
        Latencies::new(
            &rules,
            None,
            Some(Explainer::new(&probes, Box::new(crate::symbols::stacks::Stacks::default()), 0)),
        ),
    );
    for (call, start) in (0..200).map(|call| (call, call * 10_000)) {
        let is_slow = call % 100 == 0;
        calls.accept(&of_probe(start, 1, 0, Begin));
        for event in slow.iter().filter(|_| is_slow) {
            calls.accept(&Event {
                at: Moment { time: start + event.at.time, ..event.at },
                ..*event
            });
        }
        calls.accept(&of_probe(start + if is_slow { 1010 } else { 10 }, 1, 0, End));
    }
    calls.analysis.explainer.unwrap().take(0, Default::default()).unwrap().0
}

fn point<'a>(time: u64, tid: u32, probe: usize, shown: &'a [(&str, Reading)]) -> Event<'a> {
    at(time, tid, EventKind::Hit(Hit { shown, ..Hit::new(probe, Point, CallId::Thread) }))
}

const TO_HOG: [(&str, Reading); 2] = [
    ("prev_pid", Reading::Number(77, Style::Signed)),
    ("next_comm", Reading::Text { bytes: b"hog", is_cut: false }),
];

#[test]
fn a_wait_is_blocked_until_its_wake_up_and_queued_after_it() {
    let events = [
        of_probe(0, 1, SYSCALL, Begin),
        point(0, 1, SWITCH, &TO_HOG),
        at(0, 1, EventKind::SwitchedOut { is_preempted: false }),
        point(900, 2, WAKEUP, &[("pid", Reading::Number(77, Style::Signed))]),
        at(1000, 1, EventKind::SwitchedIn),
        of_probe(1000, 1, SYSCALL, End),
    ];
    let Explanation { verdict, slow, typical, all, slowest, .. } = explain("f", &events);
    assert_eq!(
        (slow.calls, slow.running_ns, slow.blocked_ns, slow.preempted_ns),
        (2, 10, 900, 100)
    );
    assert_eq!(
        (typical.calls, typical.mean_ns, typical.syscalls.len(), all.mean_ns),
        (100, 10, 0, 20)
    );
    assert!(
        verdict.ends_with("90% of the difference blocked in the system call read."),
        "{verdict}"
    );
    assert_eq!(
        Vec::from_iter(slowest.iter().map(|call| call.split.mean_ns)),
        [1010, 1010, 10, 10, 10]
    );
}

#[test]
fn a_preemptor_is_named() {
    let events = [
        point(0, 1, SWITCH, &TO_HOG),
        at(0, 1, EventKind::SwitchedOut { is_preempted: true }),
        at(1000, 1, EventKind::SwitchedIn),
    ];
    assert!(explain("f", &events).verdict.ends_with("100% of the difference preempted by hog."));
}

#[test]
fn a_suspended_future_is_not_charged_with_what_its_thread_does() {
    let events = [
        of_probe(0, 1, 0, Suspend),
        of_probe(1, 1, SYSCALL, Begin),
        of_probe(999, 1, SYSCALL, End),
        of_probe(1000, 1, 0, Resume),
    ];
    let Explanation { reason, slow, .. } = explain("async f", &events);
    assert_eq!(
        (reason, slow.suspended_ns, slow.running_ns, slow.syscalls.len()),
        (Reason::Suspended, 1000, 10, 0)
    );
}
