use super::pairing::{lengths, run};
use super::*;
use crate::model::step::Mark::*;
use crate::model::step::{BracketId, FunctionId};

const JUMPING: ProbeRules = ProbeRules { may_jump: true, ..PLAIN };
const BLIND: ProbeRules = ProbeRules { sees_every_return: false, ..JUMPING };
const TIMED: FunctionId = FunctionId(0);
const CALLEE: FunctionId = FunctionId(1);
const BRACKET: BracketId = BracketId(0);
const CALLER: u64 = 0x1105;

/// Steps of one frame, which all return to `CALLER`. A `Begin` comes with its entry's mark.
fn script(steps: &[(u64, Step)]) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    for &(time, step) in steps {
        let address = if let Tail(Call { .. }) = step { CALLER - 5 } else { CALLER };
        let event = |step| {
            let hit = Hit { return_address: Some(address), ..hit(step, frame(8)) };
            at(time, 1, EventKind::Hit(hit))
        };
        if step == Begin {
            events.push(event(Tail(Enter(TIMED))));
        }
        events.push(event(step));
    }
    events
}

#[test]
fn a_jump_to_the_entry_continues_the_call() {
    let taken = [(0, Begin), (1, Tail(Jump(TIMED))), (2, Begin), (9, Tail(Return(TIMED)))];
    let tally = run(JUMPING, &script(&taken));
    assert_eq!((lengths(&tally), tally.unwound), (vec![9], 0));
    let not_taken = [taken[0], taken[1], (1, Tail(Stay(TIMED))), (7, Begin), taken[3]];
    let tally = run(JUMPING, &script(&not_taken));
    assert_eq!((lengths(&tally), tally.unwound), (vec![2], 1));
}

#[test]
fn a_callee_ends_only_the_call_that_jumped_to_it() {
    let callee = |time| [(time, Tail(Enter(CALLEE))), (time + 1, Tail(Return(CALLEE)))];
    let jumped = [&[(0, Begin), (1, Tail(Jump(CALLEE)))][..], &callee(2)].concat();
    assert_eq!(lengths(&run(JUMPING, &script(&jumped))), [3]);

    // The call was unwound, and a sibling with the same return address jumps there later.
    let sibling = script(&[&[(0, Begin)][..], &callee(90)].concat());
    let (sure, unsure) = (run(JUMPING, &sibling), run(BLIND, &sibling));
    assert_eq!((lengths(&sure), sure.unwound, sure.unfinished), (vec![], 1, 0));
    assert_eq!((lengths(&unsure), unsure.unwound, unsure.unfinished), (vec![], 0, 1));
}

#[test]
fn a_bracket_ends_a_call_wherever_it_went() {
    let (call, returned) = (Tail(Call { bracket: BRACKET, length: 5 }), Tail(Returned(BRACKET)));
    let steps = [(0, call), (1, Begin), (50, call), (51, Begin), (58, returned)];
    let tally = run(BLIND, &script(&steps));
    assert_eq!((lengths(&tally), tally.unwound, tally.unfinished), (vec![7], 1, 0));
}

#[test]
fn a_call_that_may_have_ended_unseen_is_not_running_and_has_no_age() {
    let mut calls = timing(&[BLIND], None);
    for event in script(&[(0, Begin)]).iter() {
        calls.accept(event);
    }
    assert_eq!(calls.running().count(), 0);
    assert_eq!(
        Vec::from_iter(calls.traffic.callers.drain()),
        [(0, ReturnSite { pid: 1, address: CALLER })]
    );
    feed(&mut calls, &[]);
    let tally = calls.analysis.aggregator.probes[0].merged();
    assert_eq!((tally.unfinished, tally.oldest_unfinished, calls.stats[0].unseen), (1, 0, 1));
}

#[test]
fn a_dropped_bracket_no_longer_vouches_for_its_call() {
    let mut calls = timing(&[BLIND], None);
    let call = Tail(Call { bracket: BRACKET, length: 5 });
    for event in script(&[(0, call), (1, Begin)]).iter() {
        calls.accept(event);
    }
    calls.lose_sight(&[], |_| true);
    feed(&mut calls, &script(&[(90, Begin), (92, Tail(Return(TIMED)))]));
    let tally = calls.analysis.aggregator.probes[0].merged();
    assert_eq!((lengths(&tally), tally.unwound, tally.unfinished), (vec![2], 0, 1));
}

#[test]
fn a_coroutine_that_jumps_to_its_entry_on_another_thread_is_still_one_call() {
    let mut events = vec![at(0, 2, EventKind::Named(b"second"))];
    events.extend(script(&[(1, Begin)]));
    events.push(at(2, 1, EventKind::Exited));
    for mut event in script(&[(3, Tail(Jump(TIMED))), (4, Begin), (9, Tail(Return(TIMED)))]) {
        event.at.task.tid = 2;
        events.push(event);
    }
    let mut calls = timing(&[JUMPING], None);
    feed(&mut calls, &events);
    let tally = calls.analysis.aggregator.probes[0].merged();
    assert_eq!((lengths(&tally), tally.unfinished, calls.stats[0].outlived), (vec![], 1, 1));
}
