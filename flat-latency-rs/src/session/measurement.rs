//! What to measure, and how, for each view.

use super::Session;
use super::collector::{BuildCollector, Collector};
use super::start::Starter;
use super::views::{CountView, LatencyView, LocksView, StatView, TraceView};
use crate::engine::{self, Backend};
use crate::model::error::{OrCannot, Result};
use crate::model::kind::Engine;
use crate::os::target::Target;
use crate::results::count::CallCounts;
use crate::results::locks::Contention;
use crate::results::report::Report;
use crate::results::stat::Counts;
use crate::results::trace::Batch;
use crate::spec::{Arg, By, Filter, Gate, Options, Point, Probe, ReturnProbe, ViewKind};
use flat_recorder::script::layout::program::MAX_SLOWEST;
use std::time::Duration;

/// The deepest stack that is shown.
const MOST_CALLERS: usize = 64;

/// What to measure, and how, for results of type `R`. Start from [`Latency`], [`CallCount`],
/// [`Trace`], [`Stat`] or [`Locks`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Measurement<R> {
    options: Options,
    build: BuildCollector<R>,
    backends: fn() -> Vec<Box<dyn Backend>>,
}

/// Histograms and percentiles of functions and spans.
pub type Latency = Measurement<Report>;
/// How often functions are called. No clock is read, so thousands can be surveyed at once.
pub type CallCount = Measurement<CallCounts>;
/// Each call and event, nested as they happened. Call [`Session::interval`] often to take them.
pub type Trace = Measurement<Batch>;
/// How often events happen.
pub type Stat = Measurement<Counts>;
/// Waits for the locks of programs and of the kernel.
pub type Locks = Measurement<Contention>;

impl<R> Measurement<R> {
    fn of(view: ViewKind, build: BuildCollector<R>) -> Self {
        Self { options: Options { view, ..Options::default() }, build, backends: engine::backends }
    }

    #[cfg(any(test, feature = "fake-engine"))]
    pub(super) fn with_backends(self, backends: fn() -> Vec<Box<dyn Backend>>) -> Self {
        Self { backends, ..self }
    }

    /// Replaces every engine with one that makes its calls up. It is for flat's own tests.
    #[cfg(any(test, feature = "fake-engine"))]
    #[doc(hidden)]
    pub fn with_fake_engine(self) -> Self {
        self.with_backends(|| vec![Box::new(engine::fake::FakeBackend)])
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    /// Measures only while this is open.
    pub fn gate(self, gate: Gate) -> Self {
        self.with(|options| options.gate = gate)
    }

    /// Splits the results into groups. An argument such as `parse@arg0` splits only those probes, and
    /// may stand beside others.
    pub fn by(self, by: By) -> Self {
        self.with(|options| options.add_grouping(by))
    }

    /// Leaves out the functions, system calls and events that this glob names.
    pub fn except(self, glob: impl Into<String>) -> Self {
        self.with(|options| options.excepted.push(glob.into()))
    }

    /// Keeps only the calls and events that pass this, of those that have its argument.
    pub fn filter(self, filter: Filter) -> Self {
        self.with(|options| options.filters.push(filter))
    }

    /// Uses this engine alone. By default, each probe gets the cheapest that can time it.
    pub fn engine(self, engine: Engine) -> Self {
        self.with(|options| options.engine = Some(engine))
    }

    /// Chooses how ordinary functions are seen to return.
    pub fn return_probe(self, return_probe: ReturnProbe) -> Self {
        self.with(|options| options.return_probe = return_probe)
    }

    /// Sets the bytes of each CPU's ring, rounded up to a power of two from 64 KiB to 1 GiB.
    pub fn buffer_size(self, bytes: usize) -> Self {
        self.with(|options| options.buffer_size = Some(bytes.min(1 << 30)))
    }

    /// Detaches the hottest kernel probes while they cost the target more than this share.
    pub fn max_overhead(self, percent: f64) -> Self {
        self.with(|options| options.max_overhead = Some(percent))
    }

    /// Attaches, and starts the target if it is a command. Every probe is live when this returns.
    /// On an error, nothing has been started and nothing stays attached.
    pub fn start(&self, target: Target) -> Result<Session<R>> {
        Starter { options: &self.options, build: self.build, backends: self.backends }.start(target)
    }

    /// Measures until the target is gone, which CPUs never are.
    pub fn run(&self, target: Target) -> Result<R>
    where
        R: 'static,
    {
        let mut session = self.start(target)?;
        session.wait(Duration::MAX)?;
        if let Some(mut child) = session.take_child() {
            child.wait().or_cannot("wait for the command")?;
        }
        session.finish()
    }
}

impl Latency {
    /// With no probe added, it measures every annotated function of the target.
    pub fn new() -> Self {
        Self::of(ViewKind::Latency, Collector::<LatencyView>::build)
    }

    /// Adds functions or spans to time.
    pub fn probe(self, probe: Probe) -> Self {
        self.with(|options| options.probes.push(probe))
    }

    /// Keeps so many of each probe's slowest calls, up to 100, with the timed calls inside them.
    pub fn slowest(self, calls: usize) -> Self {
        self.with(|options| options.slowest = calls.min(MAX_SLOWEST))
    }

    /// Keeps this argument of the slowest calls. With none, markers and tracepoints keep all of theirs.
    pub fn show(self, argument: Arg) -> Self {
        self.with(|options| options.shown.push(argument))
    }

    /// Also finds what the calls spend their time on, from the scheduler, system calls, locks and
    /// page faults. Each of those then costs the target a sample.
    pub fn explain(self) -> Self {
        self.with(|options| options.explains = true)
    }
}

impl CallCount {
    /// With no probe added, it counts every annotated function of the target.
    pub fn new() -> Self {
        Self::of(ViewKind::Count, Collector::<CountView>::build)
    }

    /// Adds functions or spans to count.
    pub fn probe(self, probe: Probe) -> Self {
        self.with(|options| options.probes.push(probe))
    }
}

impl Trace {
    /// With no probe or event added, it traces every annotated function of the target.
    pub fn new() -> Self {
        Self::of(ViewKind::Trace, Collector::<TraceView>::build)
    }

    /// Adds functions or spans.
    pub fn probe(self, probe: Probe) -> Self {
        self.with(|options| options.probes.push(probe))
    }

    /// Adds single events.
    pub fn event(self, event: Point) -> Self {
        self.with(|options| options.events.push(event))
    }

    /// Shows this argument. With none, markers and tracepoints show all of theirs.
    pub fn show(self, argument: Arg) -> Self {
        self.with(|options| options.shown.push(argument))
    }

    /// Keeps only the calls that take at least this long, with what happened inside them.
    pub fn slower_than(self, threshold: Duration) -> Self {
        self.with(|options| options.slower_than = Some(threshold))
    }

    /// Shows this many frames of the user stack, up to 64, for each outermost call.
    pub fn stack(self, frames: usize) -> Self {
        self.with(|options| options.stack = frames.min(MOST_CALLERS))
    }
}

impl Stat {
    /// It needs at least one event.
    pub fn new() -> Self {
        Self::of(ViewKind::Stat, Collector::<StatView>::build)
    }

    /// Adds events to count.
    pub fn event(self, event: Point) -> Self {
        self.with(|options| options.events.push(event))
    }
}

impl Locks {
    /// Every wait, with its first caller.
    pub fn new() -> Self {
        Self::of(ViewKind::Locks, Collector::<LocksView>::build)
    }

    /// Tells waits apart by this many callers, up to 64.
    pub fn stack(self, frames: usize) -> Self {
        self.with(|options| options.stack = frames.min(MOST_CALLERS))
    }
}

macro_rules! default_is_new {
    ($($view:ty),*) => {$(
        impl Default for $view {
            fn default() -> Self {
                Self::new()
            }
        }
    )*};
}

default_is_new!(Latency, CallCount, Trace, Stat, Locks);
