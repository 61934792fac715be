//! What to measure, and how, for each view.

use super::Session;
use super::collector::{BuildCollector, Collector};
use super::start::Starter;
use super::views::{CountView, LatencyView, LocksView, StatView, TraceView};
use crate::engine::{self, Backend};
use crate::model::error::{Error, OrCannot, Result};
use crate::model::kind::Engine;
use crate::model::warning::{Warning, WarningCode};
use crate::os::perf_events::check_kernel_access;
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

    /// Detaches the hottest kernel probes while they cost the target more than this share. In a
    /// search for causes, it is the share that sampling keeps to instead, which is otherwise 5.
    pub fn max_overhead(self, percent: f64) -> Self {
        self.with(|options| options.max_overhead = Some(percent))
    }

    /// Attaches, and starts the target if it is a command. Every probe is live when this returns.
    /// On an error, nothing has been started and nothing stays attached.
    pub fn start(&self, target: Target) -> Result<Session<R>> {
        let Self { options, build, backends } = self;
        let refusal = if options.finds_causes { check_kernel_access().err() } else { None };
        let Some(refusal) = refusal else {
            return Starter { options, build: *build, backends: *backends, warning: None }
                .start(target);
        };
        let text = format!("only the slowest calls are shown, without their causes: {refusal}");
        let warning = Some(Warning::new(WarningCode::IncompleteCauses, text));
        let starter = Starter {
            options: &options.without_causes(),
            build: *build,
            backends: *backends,
            warning,
        };
        // Busy periods are made of the kernel's events.
        starter.start(target).map_err(|error| match error {
            Error::NotFound(_) if options.takes_every_annotated() => refusal,
            error => error,
        })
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

    /// Finds the causes of the slow calls, by setting the stacks inside them against those inside
    /// typical calls. Slow are the slowest 1%, or with `slower_than` those that take at least so long.
    ///
    /// With no probe added and no annotated function in the target, a call is a thread's busy period
    /// between two idle waits. Where perf events are refused, it keeps the slowest calls instead,
    /// and a warning gives the fix.
    pub fn why(self, slower_than: Option<Duration>) -> Self {
        self.with(|options| {
            (options.explains, options.finds_causes, options.slower_than) =
                (true, true, slower_than)
        })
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

    /// Finds the causes of each slow call, as [`Latency::why`] does of all together. Without
    /// [`slower_than`](Self::slower_than), a call is slow if it is among the slowest 1% so far.
    pub fn explain(self) -> Self {
        self.with(|options| (options.explains, options.finds_causes) = (true, true))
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
