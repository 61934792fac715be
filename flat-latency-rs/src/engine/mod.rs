//! The engines, and the seam between them and a session.
//!
//! An engine is a [`Backend`]. [`select`] asks each one what it can take, and gives it its
//! [`Subplan`]. The backend turns that into a [`Prepared`] engine, and then an [`Attached`] one,
//! which a thread of its own polls. It gives events or totals to the [`Sink`], and says in a
//! [`Health`] what they lack. No engine builds a report, or knows of another engine.

mod counting;
#[cfg(any(test, feature = "fake-engine"))]
pub(crate) mod fake;
mod file_fate;
pub(crate) mod in_process;
pub(crate) mod patch;
pub(crate) mod perf;
pub(crate) mod recorder;
pub(crate) mod select;
mod sink;
mod waker;

pub(crate) use sink::{CallTotals, EventSink, GroupTotals, Health, MarkLoss, Sink, Totals};
pub(crate) use waker::Waker;

use crate::model::error::Result;
use crate::model::kind::{Engine, Kind};
use crate::os::target::Scope;
use crate::plan::{Claim, Plan, PlannedProbe};
use crate::spec::Options;
use crate::symbols::binaries::OpenFile;
use crate::symbols::decode::Code;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

/// The longest that an engine with work to do goes without being polled.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// Every backend, the cheapest first.
pub(crate) fn backends() -> Vec<Box<dyn Backend>> {
    vec![
        Box::new(in_process::InProcessBackend),
        Box::new(patch::PatchBackend::default()),
        Box::new(counting::CountingBackend),
        Box::new(perf::PerfBackend::default()),
    ]
}

/// What was asked for, and of whom. The scope of a command has no process yet.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub options: &'a Options,
    pub scope: &'a Scope,
    pub hidden_code: &'a [HiddenCode],
}

/// A part of a file that another run has rewritten in one process, so that no site fires there.
pub(crate) struct HiddenCode {
    pub pid: u32,
    pub inode: u64,
    pub offsets: Range<u64>,
}

impl HiddenCode {
    pub fn hides(&self, file: &OpenFile, offset: u64) -> bool {
        file.has_inode(self.inode) && self.offsets.contains(&offset)
    }
}

/// The functions of a plan, before their sites are chosen, and the sites that it has so far.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a, 'b> {
    pub plan: &'a Plan,
    pub files: &'b [Code<'b>],
    /// Whether a later backend would take those that are left.
    pub has_fallback: bool,
}

/// What a backend may be asked to take on.
#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// Any part of the job: its view, its options and its target.
    Job,
    /// Probes of this kind.
    Kind(Kind),
    /// This probe, given that it takes the job and the kind.
    Probe(&'a PlannedProbe),
    /// Finding annotated functions by name, in programs that start later.
    LaterPrograms,
}

/// One engine's part of a plan.
pub(crate) struct Subplan {
    /// It has every probe at its usual index, and only the places of this engine's.
    pub plan: Plan,
    /// The indices of this engine's probes.
    pub probes: Vec<usize>,
    /// Whether no other engine has any.
    pub is_alone: bool,
}

pub(crate) trait Backend {
    /// The name under which users choose it, and results show it.
    fn engine(&self) -> Engine;

    /// Says why it cannot take this on, if it cannot. It changes nothing.
    fn check(&self, need: Need, job: Job) -> Result<()>;

    /// Undoes what its runs have left in the target by being killed, and says what those that are
    /// still going have changed. It is called whichever engine is asked for.
    fn clean_up(&self, _scope: &Scope) -> Vec<HiddenCode> {
        Vec::new()
    }

    /// An engine that rewrites code takes its functions here, since the others must keep out of its
    /// way. From then on, [`Self::check`] refuses the rest. Dropping the backend undoes it.
    fn claim(&self, _offer: Offer, _job: Job) -> Claim {
        Claim::default()
    }

    /// Does what must come before a command is started, such as setting its environment. If this
    /// fails, the command is as it was, and the next backend is asked.
    fn prepare(
        &self,
        subplan: Subplan,
        job: Job,
        command: Option<&mut Command>,
    ) -> Result<Box<dyn Prepared>>;
}

/// Whether the process with this id has been loaded far enough to attach to.
pub(crate) type LoadingCondition = Box<dyn Fn(u32) -> bool>;

pub(crate) trait Prepared: Send {
    /// If there is one, a command runs its loader until then. Otherwise it is held before `exec`.
    fn loading_condition(&self) -> Option<LoadingCondition> {
        None
    }

    fn attach(self: Box<Self>, scope: &Scope, waker: Waker) -> Result<Box<dyn Attached>>;
}

/// What an engine gives the sink.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    /// The engine gives each hit, in order of time, as it is polled.
    Events,
    /// Sums, as it is flushed.
    Totals,
}

/// A probe that an engine has attached.
#[derive(Clone, Copy)]
pub(crate) struct LiveProbe {
    pub index: usize,
    /// What an empty call measures, in nanoseconds.
    pub floor: u64,
    pub output: Output,
}

/// An engine at work. Dropping it detaches.
pub(crate) trait Attached: Send {
    /// It is [`Output::Events`] if that of any probe is.
    fn output(&self) -> Output;

    /// Returns the probes that the system accepted.
    fn probes(&self) -> Vec<LiveProbe>;

    /// Measuring begins. Hits before `start` do not count.
    fn enable(&mut self, start: u64, sink: &mut Sink) -> Result<()>;

    /// Does what is due, and returns how long it may be left alone unless its waker fires.
    fn poll(&mut self, sink: &mut Sink) -> Duration;

    /// Totals carry no time, so they are read just before the end of an interval is fixed.
    fn read_totals(&mut self, _is_final: bool) {}

    /// Gives the sink everything up to `now`, which ends an interval.
    fn flush(&mut self, now: u64, is_final: bool, sink: &mut Sink) -> Health;
}
