//! Ends the calls that an exception or a jump has left.

use super::CallMatcher;
use crate::analysis::landings::Visit;
use crate::analysis::threads::Open;
use crate::analysis::{Analysis, CallOutcome};
use crate::model::event::{CallId, Hit, Moment};

impl<A: Analysis> CallMatcher<A> {
    pub(super) fn land(&mut self, at: Moment, hit: &Hit) {
        let CallId::Frame { position: here, .. } = hit.call else { return };
        let process = self.processes.entry(at.task.pid).or_default();
        let thread = process.threads.entry(at.task.tid).or_default();
        let Some(gone) = thread.landings.pass(hit, here, at.time) else { return };

        let beginning = |open: &Open<_>| match open.id {
            CallId::Frame { stack: 0, position }
                if open.tid == at.task.tid && self.rules[open.probe].is_plain_function =>
            {
                Some(Visit { position, time: open.start })
            }
            _ => None,
        };
        let handler_start = gone.handler_start(process.open.values().filter_map(beginning));
        let is_gone = |begin: Visit| {
            let is_late = handler_start.is_some_and(|start| begin.time > start);
            gone.has(begin) || is_late && gone.may_be_in_handler(begin.position)
        };
        let calls = process.extract_shared(|open| beginning(open).is_some_and(is_gone));

        let landings = &process.threads.entry(at.task.tid).or_default().landings;
        let outcome = |open: &Open<_>| {
            let was_left = beginning(open).is_some_and(|begin| landings.was_left(begin, &gone));
            // A call that may have ended unseen long ago is not known to end here.
            if open.is_watched && !was_left {
                CallOutcome::Unwound
            } else {
                CallOutcome::Unfinished
            }
        };
        let outcomes = Vec::from_iter(calls.iter().map(outcome));
        for (open, outcome) in calls.into_iter().zip(outcomes) {
            self.end(open, outcome, at.time, None);
        }
    }
}
