use super::*;
use flat::__private::{Polls, Tally};
use proptest::prelude::*;

/// The tally of a run that ends at time 200.
pub(super) fn run(rules: ProbeRules, events: &[Event]) -> Tally {
    let mut calls = timing(&[rules], None);
    feed(&mut calls, events);
    calls.analysis.aggregator.probes[0].merged()
}

pub(super) fn lengths(tally: &Tally) -> Vec<u64> {
    tally.completed.buckets().flat_map(|bucket| vec![bucket.low; bucket.count as usize]).collect()
}

#[test]
fn a_second_begin_leaves_the_first_span_unfinished() {
    let span = |time, what| step(time, 1, what, CallId::Thread);
    let tally =
        run(PLAIN, &[span(0, End), span(1, Begin), span(8, Begin), span(10, End), span(11, End)]);
    assert_eq!((lengths(&tally), tally.unfinished, tally.oldest_unfinished), (vec![2], 1, 7));
}

#[test]
fn a_key_crosses_threads_but_not_processes() {
    let key = CallId::Key(7);
    let tally = run(PLAIN, &[step(0, 1, Begin, key), step(3, 10, End, key), step(5, 2, End, key)]);
    assert_eq!(lengths(&tally), [5]);
}

#[test]
fn a_reused_frame_was_unwound_unless_a_return_could_be_missed() {
    let events =
        [step(0, 1, Begin, frame(8)), step(50, 1, Begin, frame(8)), step(53, 1, End, frame(8))];
    let (sure, unsure) = (run(PLAIN, &events), run(ProbeRules::default(), &events));
    assert_eq!((lengths(&sure), sure.unwound, sure.unfinished), (vec![3], 1, 0));
    assert_eq!((lengths(&unsure), unsure.unwound, unsure.unfinished), (vec![3], 0, 1));
}

#[test]
fn no_pair_spans_a_gap_or_an_exec() {
    for barrier in [EventKind::Gap, EventKind::Executed(b"new")] {
        let tally = run(
            PLAIN,
            &[step(0, 1, Begin, frame(8)), at(5, 1, barrier), step(9, 1, End, frame(8))],
        );
        assert!(lengths(&tally).is_empty());
    }
}

#[test]
fn a_system_call_goes_on_through_exec_under_the_processs_id() {
    let events = [
        at(0, 1, EventKind::Named(b"old")),
        step(1, 2, Begin, CallId::Thread),
        at(2, 1, EventKind::Exited),
        at(3, 1, EventKind::Executed(b"new")),
        step(5, 1, End, CallId::Thread),
    ];
    assert_eq!(lengths(&run(ProbeRules { is_in_kernel: true, ..PLAIN }, &events)), [4]);
}

#[test]
fn an_interrupt_has_spans_of_its_own() {
    let in_irq = |time, what| {
        at(time, 1, EventKind::Hit(Hit { level: InterruptLevel::Irq, ..hit(what, CallId::Thread) }))
    };
    let events = [
        step(0, 1, Begin, CallId::Thread),
        in_irq(2, Begin),
        in_irq(3, End),
        step(9, 1, End, CallId::Thread),
    ];
    assert_eq!(lengths(&run(PLAIN, &events)), [1, 9]);
}

#[test]
fn a_machine_key_crosses_processes_and_outlives_its_own() {
    let key = CallId::MachineKey(7);
    let events = [step(0, 10, Begin, key), at(1, 10, EventKind::Exited), step(6, 11, End, key)];
    assert_eq!(lengths(&run(PLAIN, &events)), [6]);
}

#[test]
fn a_landing_unwinds_the_frames_below_it_on_its_own_stack() {
    let jump = |time, what, position| {
        let argument = Some(Reading::Number(0xb0f, Style::Address));
        at(time, 1, EventKind::Hit(Hit { argument, ..hit(what, frame(position)) }))
    };
    let top = 1 << 30;
    for landing in [step(9, 1, Catch, frame(top - 100)), jump(9, LongJump, top - 900)] {
        let events = [
            step(0, 1, Begin, frame(top)),
            jump(1, SetJump, top - 100),
            step(2, 1, Begin, frame(top - 100)),
            step(3, 1, Begin, frame(top - 200)),
            step(4, 1, Begin, frame(8)),
            step(5, 2, Begin, frame(top - 300)),
            landing,
        ];
        let tally = run(PLAIN, &events);
        assert_eq!((tally.unwound, tally.unwound_times.total(), tally.unfinished), (2, 7 + 6, 3));
    }
}

#[test]
fn an_exception_from_a_signal_stack_unwinds_the_handlers_calls_too() {
    let top = 1 << 30;
    for signal_stack in [top + 5000, top + (64 << 20), top - (64 << 20)] {
        let events = [
            step(0, 1, Begin, frame(top + 9000)),
            step(1, 1, Begin, frame(top)),
            step(2, 1, Begin, frame(top - 200)),
            step(3, 1, Begin, frame(signal_stack)),
            step(4, 1, Throw, frame(signal_stack - 100)),
            step(9, 1, Catch, frame(top - 100)),
        ];
        let tally = run(PLAIN, &events);
        assert_eq!((tally.unwound, tally.unwound_times.total(), tally.unfinished), (2, 7 + 6, 2));
    }
}

#[test]
fn a_destroyed_coroutines_call_is_not_unwound_by_the_next_on_its_stack() {
    let (own_stack, shared) = (1 << 40, 1 << 30);
    let events = [
        at(0, 1, EventKind::Named(b"main")),
        step(0, 1, Begin, frame(own_stack)),
        step(1, 1, Begin, frame(shared - 200)),
        step(2, 1, End, frame(own_stack)),
        step(50, 1, Begin, frame(shared - 300)),
        step(51, 1, Throw, frame(shared - 400)),
        // This is a cleanup.
        step(52, 1, Begin, frame(shared - 250)),
        step(53, 1, End, frame(shared - 250)),
        step(55, 1, Catch, frame(shared - 100)),
    ];
    let tally = run(PLAIN, &events);
    assert_eq!((tally.unwound, tally.unwound_times.total(), tally.unfinished), (1, 5, 1));
}

#[test]
fn futures_keep_their_own_polls() {
    let (first, second) = (frame(8), frame(16));
    let script = [
        (0, 1, Begin, first),
        (2, 1, Suspend, first),
        (2, 1, Begin, second),
        (3, 1, Suspend, second),
        (10, 2, Resume, first),
        (15, 2, End, first),
        (20, 1, Unwind, second),
    ];
    let tally = run(
        ProbeRules { is_future: true, ..PLAIN },
        &script.map(|(time, tid, what, call)| step(time, tid, what, call)),
    );
    assert_eq!((lengths(&tally), tally.polls), (vec![15], Polls { count: 2, busy: 7, longest: 5 }));
    assert_eq!((tally.unwound, tally.unwound_times.total()), (1, 18));
}

#[test]
fn open_calls_and_groups_are_bounded_and_accounted_for() {
    let mut calls = timing(&[PLAIN], Some(By::Arg("arg0".parse().unwrap())));
    let begun = 2 * MAX_OPEN_CALLS as u64;
    for key in 0..begun {
        let argument = Some(Reading::Number(key, Style::Unsigned));
        calls.accept(&at(key, 1, EventKind::Hit(Hit { argument, ..hit(Begin, CallId::Key(key)) })));
    }
    let (probe, open) = (&calls.analysis.aggregator.probes[0], calls.running().count() as u64);
    assert!(calls.has_shed && probe.has_overflowed && open <= MAX_OPEN_CALLS as u64);
    assert_eq!(probe.all.iter().filter(|group| !group.key.starts_with('(')).count(), MAX_GROUPS);
    assert_eq!(open + probe.merged().unfinished, begun);
}

proptest! {
    /// Threads push and pop calls at random; a plain stack for each says what the result must be.
    #[test]
    fn nested_calls_match_a_model(moves in prop::collection::vec((8..12_u32, 0..3_u8), 0..200), by_frame: bool) {
        let mut stacks = std::collections::HashMap::<u32, Vec<u64>>::new();
        let (mut events, mut expected, mut unwound) = (Vec::new(), Vec::new(), 0);
        for (time, (tid, choice)) in (0..).zip(moves) {
            let stack = stacks.entry(tid).or_default();
            let id = |depth: usize| if by_frame { frame(u64::from(tid) << 20 | depth as u64) } else { CallId::Nested };
            if choice == 0 || stack.is_empty() {
                events.push(step(time, tid, Begin, id(stack.len())));
                stack.push(time);
            } else if let Some(start) = stack.pop() {
                events.push(step(time, tid, if choice == 1 { End } else { Unwind }, id(stack.len())));
                if choice == 1 { expected.push(time - start) } else { unwound += 1 }
            }
        }
        expected.sort_unstable();
        let tally = run(PLAIN, &events);
        let open = stacks.values().flatten();
        prop_assert_eq!((lengths(&tally), tally.unwound), (expected, unwound));
        prop_assert_eq!((tally.unfinished, tally.oldest_unfinished), (open.clone().count() as u64, open.min().map_or(0, |start| 200 - start)));
    }
}
