//! Where engines put what they have measured.

use crate::analysis::{MAX_GROUPS, NO_KEY_LABEL, OTHER_LABEL, Traffic};
use crate::model::call::{CallTree, SlowestCalls};
use crate::model::event::Event;
use crate::model::kind::Engine;
use crate::model::queued::QueuedEvent;
use crate::model::step::BracketId;
use crate::model::warning::Warning;
use crate::os::sys::perf::Counted;
use crate::plan::PlannedProbe;
use crate::symbols::binaries::OpenFile;
use flat::__private::Tally;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// One engine's end of a session's sink.
///
/// Events go straight to the view's analysis, which is locked for one batch at a time. Totals wait
/// here for the report, so an engine that has only those never waits for one that has events.
pub(crate) struct Sink {
    events: Arc<Mutex<dyn EventSink>>,
    totals: Vec<Totals>,
    waiting_calls: usize,
}

impl Sink {
    pub fn new(events: Arc<Mutex<dyn EventSink>>) -> Self {
        Self { events, totals: Vec::new(), waiting_calls: 0 }
    }

    pub fn events(&self) -> MutexGuard<'_, dyn EventSink + 'static> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_totals(&mut self, totals: Totals) {
        if let Totals::Tree(tree) = &totals {
            self.waiting_calls += tree.len();
        }
        self.totals.push(totals);
    }

    /// How many calls are in the trees that wait here.
    pub fn waiting_calls(&self) -> usize {
        self.waiting_calls
    }

    pub fn take_totals(&mut self) -> Vec<Totals> {
        self.waiting_calls = 0;
        std::mem::take(&mut self.totals)
    }
}

/// Pairs events into calls, and hands those to a view.
pub(crate) trait EventSink: Send {
    /// One of the kernel's events, which come in order of time and no later than [`Self::horizon`].
    fn event(&mut self, event: &Event);

    /// The kernel's events have been given up to this time. An engine that has any says so as it is enabled.
    fn advance(&mut self, time: u64);

    /// Up to when the other engines have given their events, if any of them has events.
    fn horizon(&self) -> Option<u64>;

    /// Returns the number under which such an engine queues its events. It asks as it is enabled.
    fn open_lane(&mut self) -> usize;

    /// These events are in order of time, and no more will come from before `horizon`. Returns how
    /// many of the lane's are waiting for another engine.
    fn queue(&mut self, lane: usize, events: Vec<QueuedEvent>, horizon: u64) -> usize;

    /// Returns the index of a function that has turned up in a later program.
    fn add_probe(&mut self, probe: PlannedProbe, engine: Engine, floor: u64) -> usize;

    /// Every event so far has been given.
    fn caught_up(&mut self);

    /// Whether a call that is already slow is asleep, so that it matters who wakes it.
    fn has_overdue_sleeper(&self) -> bool;

    /// These probes fire no more, so their open calls are unfinished.
    fn detached(&mut self, time: u64, probes: &[usize]);

    fn marks_lost(&mut self, loss: MarkLoss);

    /// The processes that the events show to be alive.
    fn processes(&self) -> Vec<u32>;

    /// What the marks that follow tail calls have seen since the last time.
    fn take_traffic(&mut self) -> Traffic;
}

/// Some of the marks that follow tail calls have been taken away.
pub(crate) struct MarkLoss<'a> {
    /// These probes no longer see every return, for this reason.
    pub probes: &'a [usize],
    pub reason: &'a str,
    pub is_bracket_gone: &'a dyn Fn(BracketId) -> bool,
}

/// What one probe has summed up in one interval.
pub(crate) enum Totals {
    Calls(Box<CallTotals>),
    Count {
        probe: usize,
        counted: Counted,
    },
    /// A slow call from a flight recorder, or a part of one.
    Tree(CallTree),
}

pub(crate) struct CallTotals {
    /// It is in the plan, unless the engine found it in a program that started later.
    pub probe: PlannedProbe,
    /// What an empty call measures, in nanoseconds.
    pub floor: u64,
    /// By their keys. A run that is not split has only the group without a key.
    pub groups: BTreeMap<String, GroupTotals>,
    pub slowest: SlowestCalls,
}

#[derive(Clone, Default)]
pub(crate) struct GroupTotals {
    /// The process's or thread's name.
    pub name: Option<String>,
    /// The calls that have ended.
    pub tally: Tally,
    /// The calls that were only counted.
    pub counted: u64,
    /// The calls that are under way, and the age of the oldest in nanoseconds.
    pub open_calls: u64,
    pub oldest_open: u64,
}

impl GroupTotals {
    pub fn merge(&mut self, other: &Self) {
        self.name = other.name.clone().or(self.name.take());
        self.tally.merge(&other.tally);
        self.counted = self.counted.saturating_add(other.counted);
        self.open_calls = self.open_calls.saturating_add(other.open_calls);
        self.oldest_open = self.oldest_open.max(other.oldest_open);
    }

    fn calls(&self) -> u64 {
        self.tally.completed.count().saturating_add(self.counted)
    }
}

impl CallTotals {
    pub fn new(probe: PlannedProbe, floor: u64) -> Self {
        Self { probe, floor, groups: BTreeMap::new(), slowest: SlowestCalls::default() }
    }

    pub fn add(&mut self, key: Option<&str>, group: &GroupTotals) {
        if !group.tally.is_empty() || group.counted > 0 || group.open_calls > 0 {
            self.groups.entry(key.unwrap_or(NO_KEY_LABEL).into()).or_default().merge(group);
        }
    }

    /// Each process keeps to the limit by itself, and together they may pass it. Returns whether any
    /// calls are in the group of the keys that found no room.
    pub fn limit_groups(&mut self) -> bool {
        let mut keys =
            Vec::from_iter(self.groups.iter().map(|(key, it)| (it.calls(), key.clone())));
        keys.retain(|(_, key)| ![NO_KEY_LABEL, OTHER_LABEL].contains(&key.as_str()));
        keys.sort_unstable();
        for (_, key) in keys.into_iter().rev().skip(MAX_GROUPS) {
            let group = self.groups.remove(&key).unwrap_or_default();
            self.add(Some(OTHER_LABEL), &GroupTotals { name: None, ..group });
        }
        self.groups.contains_key(OTHER_LABEL)
    }
}

/// What one engine's figures for one interval lack, and what they cost.
#[derive(Default)]
pub(crate) struct Health {
    pub warnings: Vec<Warning>,
    /// Events that found a ring full. The session warns of them, with the calls that they spoiled.
    pub ring_overflows: u64,
    /// Anything else that was lost, and that one of the warnings explains.
    pub other_losses: u64,
    /// The nanoseconds that the target spent in probes, out of its `cpu_time`.
    pub overhead: u64,
    pub cpu_time: u64,
    /// The longest that a thread of the target waited for the engine.
    pub longest_pause: Option<Duration>,
    /// The files that it probes.
    pub files: Vec<Arc<OpenFile>>,
    /// The processes that it records, if no event shows them.
    pub processes: Vec<u32>,
}
