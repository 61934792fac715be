//! Ends the calls that may go on in another function, by the marks that their frames pass.

use super::CallMatcher;
use crate::analysis::Analysis;
use crate::analysis::threads::{Open, ThreadOverhead};
use crate::model::event::{Hit, Moment};
use crate::model::purpose::{Observes, Purpose};
use crate::model::step::{BracketId, Mark, Step};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most callers noted between two looks.
const MAX_CALLERS: usize = 8192;

/// How often some shared marks were passed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The hits that were in the frame of a timed call.
    pub own: u64,
    pub foreign: u64,
}

/// Where a call returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ReturnSite {
    pub pid: u32,
    pub address: u64,
}

/// What the marks have seen since this was last taken.
#[derive(Default)]
pub(crate) struct Traffic {
    /// The key is the probe that stands for the marks, and the bracket if they are one's.
    pub usage: FxHashMap<(usize, Option<BracketId>), Usage>,
    /// Where the calls that had no bracket return to, each with its probe.
    pub callers: FxHashSet<(usize, ReturnSite)>,
    /// The calls that have begun, of any probe.
    pub calls: u64,
}

impl<A: Analysis> CallMatcher<A> {
    pub(super) fn pass_mark(&mut self, at: Moment, hit: &Hit, mark: Mark, paid: ThreadOverhead) {
        let frames = &mut self.processes.entry(at.task.pid).or_default().frames;
        let is_own = frames.get(hit.call).is_some_and(|frame| !frame.probes.is_empty());
        let over = frames.pass(hit.call, mark, hit.return_address.unwrap_or(0));
        if self.rules[hit.probe].purpose == Purpose::Shared {
            let bracket = match mark {
                Mark::Call { bracket, .. } | Mark::Returned(bracket) => Some(bracket),
                _ => None,
            };
            let usage = self.traffic.usage.entry((hit.probe, bracket)).or_default();
            if is_own {
                usage.own += 1;
            } else {
                usage.foreign += 1;
            }
        }
        let Some(over) = over else { return };
        for &probe in over.probes.iter().rev() {
            let mut end = Hit { probe, step: Step::End, ..*hit };
            if self.rules[probe].purpose != Purpose::Measured {
                (end.argument, end.is_wanted, end.shown) = (None, true, &[]);
            }
            if over.has_returned {
                self.finish(at, &end, paid);
                continue;
            }
            let process = self.processes.get_mut(&at.task.pid);
            if let Some(open) = process.and_then(|process| process.take(at.task.tid, &end)) {
                self.displace(open, at.time);
            }
        }
    }

    /// A call begins in the frame that its entry's mark has just passed. Returns whether its return
    /// is sure to be seen.
    pub(super) fn join_frame(&mut self, pid: u32, hit: &Hit) -> bool {
        let process = self.processes.get_mut(&pid);
        let Some(frame) = process.and_then(|process| process.frames.get_mut(hit.call)) else {
            return false;
        };
        if !frame.probes.contains(&hit.probe) {
            frame.probes.push(hit.probe);
        }
        if frame.bracket.is_none()
            && self.traffic.callers.len() < MAX_CALLERS
            && let Some(address) = frame.caller()
        {
            self.traffic.callers.insert((hit.probe, ReturnSite { pid, address }));
        }
        self.rules[hit.probe].sees_every_return || frame.bracket.is_some()
    }

    /// Whether an open call may in truth be long over.
    pub(super) fn may_have_ended(&self, open: &Open<A::Call>) -> bool {
        let rules = &self.rules[open.probe];
        rules.may_jump && !open.is_watched && rules.observes != Observes::Entries
    }

    /// Some marks are gone: those that let these probes see every return, and these brackets.
    pub fn lose_sight(&mut self, probes: &[usize], is_gone: impl Fn(BracketId) -> bool) {
        for &probe in probes {
            self.rules[probe].sees_every_return = false;
        }
        for process in self.processes.values_mut() {
            process.frames.unbracket(&is_gone);
            for open in process.open.values_mut().filter(|open| self.rules[open.probe].may_jump) {
                let frame = process.frames.get(open.id);
                open.is_watched &= self.rules[open.probe].sees_every_return
                    || frame.is_some_and(|frame| frame.bracket.is_some());
            }
        }
    }
}
