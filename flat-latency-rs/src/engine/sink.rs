//! Where engines put what they have measured.

use crate::analysis::Traffic;
use crate::model::event::Event;
use crate::model::step::BracketId;
use crate::model::warning::Warning;
use crate::os::sys::perf::Counted;
use crate::plan::PlannedProbe;
use crate::symbols::binaries::OpenFile;
use flat::__private::Tally;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// One engine's end of a session's sink.
///
/// Events go straight to the view's analysis, which is locked for one batch at a time. Totals wait
/// here for the report, so an engine that has only those never waits for one that has events.
pub(crate) struct Sink {
    events: Arc<Mutex<dyn EventSink>>,
    totals: Vec<Totals>,
}

impl Sink {
    pub fn new(events: Arc<Mutex<dyn EventSink>>) -> Self {
        Self { events, totals: Vec::new() }
    }

    pub fn events(&self) -> MutexGuard<'_, dyn EventSink + 'static> {
        self.events.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add_totals(&mut self, totals: Totals) {
        self.totals.push(totals);
    }

    pub fn take_totals(&mut self) -> Vec<Totals> {
        std::mem::take(&mut self.totals)
    }
}

/// Pairs events into calls, and hands those to a view.
pub(crate) trait EventSink: Send {
    fn event(&mut self, event: &Event);

    /// Every event so far has been given.
    fn caught_up(&mut self);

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
    Count { probe: usize, counted: Counted },
}

pub(crate) struct CallTotals {
    /// It is in the plan, unless the engine found it in a program that started later.
    pub probe: PlannedProbe,
    /// What an empty call measures, in nanoseconds.
    pub floor: u64,
    /// The calls that have ended.
    pub tally: Tally,
    /// The calls that are under way, and the age of the oldest in nanoseconds.
    pub open_calls: u64,
    pub oldest_open: u64,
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
