//! Events in, figures out. Nothing here touches the system, so all of it is tested without one.
//!
//! [`CallMatcher`] pairs hits into calls, [`Gated`] says which of them count, and one [`Analysis`] for
//! each view makes its result.

mod aggregator;
mod counts;
pub(crate) mod explain;
mod frames;
mod futexes;
mod gate;
mod landings;
mod latencies;
pub(crate) mod locks;
mod pairing;
mod slowest;
#[cfg(test)]
mod tests;
mod threads;
pub(crate) mod tree;
mod waits;
pub(crate) mod why;

pub(crate) use aggregator::{Aggregator, Grouping, MAX_GROUPS, NO_KEY_LABEL, OTHER_LABEL};
pub(crate) use counts::EventCounter;
pub(crate) use gate::Gated;
pub(crate) use latencies::Latencies;
pub(crate) use pairing::{CallMatcher, MAX_OPEN_CALLS, ReturnSite, Traffic, Usage};
pub(crate) use slowest::Slowest;
pub(crate) use threads::{Comm, Names};

use crate::model::call::State;
use crate::model::event::{Event, Hit, Moment};
use crate::model::kind::Kind;
use crate::model::purpose::{Observes, Purpose};
use crate::plan::PlannedProbe;
use flat::__private::Polls;
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
pub(crate) struct ProbeRules {
    pub purpose: Purpose,
    pub observes: Observes,
    pub is_future: bool,
    /// Whether every return is seen, so that a call whose frame is reused must have been unwound.
    pub sees_every_return: bool,
    /// Whether its frames are on the user stack, and pass no probe when they are unwound.
    pub is_plain_function: bool,
    /// Whether its calls go on through `exec`.
    pub is_in_kernel: bool,
    /// Whether its calls are ended by marks.
    pub may_jump: bool,
}

impl ProbeRules {
    pub fn of(probes: &[PlannedProbe]) -> Vec<Self> {
        let rules = |probe: &PlannedProbe| Self {
            purpose: probe.purpose,
            observes: probe.observes,
            is_future: probe.is_future,
            sees_every_return: probe.missed_exit_reason.is_none()
                && (probe.file.is_some() || probe.kind == Kind::Probe),
            is_plain_function: probe.kind == Kind::Uprobe,
            is_in_kernel: probe.file.is_none() && probe.kind != Kind::Probe,
            may_jump: probe.may_jump,
        };
        probes.iter().map(rules).collect()
    }
}

/// What a single call says of its probe.
struct ProbeLabel {
    name: Arc<str>,
    kind: Kind,
    is_future: bool,
    is_measured: bool,
}

impl ProbeLabel {
    fn of(probe: &PlannedProbe) -> Self {
        Self {
            name: probe.name.as_str().into(),
            kind: probe.kind,
            is_future: probe.is_future,
            is_measured: probe.purpose == Purpose::Measured,
        }
    }
}

/// What is known where a hit or event happens.
#[derive(Clone, Copy)]
pub(crate) struct EventContext {
    pub at: Moment,
    pub names: Names,
    /// Whether the gate is open.
    pub is_open: bool,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallOutcome {
    Completed,
    Failed,
    Unwound,
    /// Unwound at some earlier time, since another call has its frame.
    Replaced,
    Unfinished,
    /// A gap has made it worthless.
    Forgotten,
}

impl CallOutcome {
    pub fn has_returned(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }

    pub fn state(self) -> State {
        match self {
            Self::Completed => State::Completed,
            Self::Failed => State::Failed,
            Self::Unwound | Self::Replaced => State::Unwound,
            Self::Unfinished => State::Unfinished,
            Self::Forgotten => State::Lost,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct CallEnd<'a> {
    pub probe: usize,
    pub outcome: CallOutcome,
    pub start: u64,
    pub time: u64,
    /// The time from `start` to `time`, less the interrupts that are excluded.
    pub length: u64,
    pub polls: Polls,
    pub hit: Option<&'a Hit<'a>>,
}

/// Takes calls and single events, in time order.
pub(crate) trait Analysis {
    /// What it keeps for each call under way.
    type Call;

    /// `None` if the call is of no interest.
    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<Self::Call>;

    /// A future's poll returns `Pending`, or the next begins.
    fn poll(&mut self, _call: &mut Self::Call, _at: Moment, _is_resumed: bool) {}

    fn end(&mut self, call: Self::Call, ending: &CallEnd);

    fn point(&mut self, _context: &EventContext, _hit: &Hit) {}

    /// A hit that the latest event stands for, of a probe that has no place of its own.
    #[inline]
    fn next_derived_hit(&mut self) -> Option<Hit<'static>> {
        None
    }

    /// A program that has started later has another function, which takes the next index.
    fn add_probe(&mut self, _probe: &PlannedProbe) {}

    /// Any event but a hit. The calls that it ends have been ended.
    fn observe(&mut self, _context: &EventContext, _event: &Event) {}
}
