//! For each view: its analysis, and how that becomes its result.

mod count;
mod latency;
mod locks;
mod stat;
mod trace;

pub(super) use count::CountView;
pub(super) use latency::LatencyView;
pub(super) use locks::LocksView;
pub(super) use stat::StatView;
pub(super) use trace::TraceView;

use super::probes::Probes;
use crate::analysis::explain::{Explainer, Search};
use crate::analysis::{Analysis, CallMatcher, Gated, MAX_GROUPS, ProbeRules};
use crate::engine::Totals;
use crate::model::kind::Engine;
use crate::model::stack::Symbolizer;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::PlannedProbe;
use crate::results::report::Coverage;
use crate::spec::{Options, ViewKind};
use flat::__private::Count;

/// A view's analysis, behind the pairing and the gate that every view shares.
pub(super) type Calls<V> = CallMatcher<Gated<<V as View>::Analysis>>;

/// It completes a result while no engine waits, and so may take its time.
pub(super) type Afterwork<R> = Box<dyn FnOnce(&mut R) + Send>;

pub(super) trait View: Send + Sized + 'static {
    type Analysis: Analysis<Call: Send> + Send;
    type Result;

    fn new(
        probes: &[PlannedProbe],
        rules: &[ProbeRules],
        setup: ViewSetup,
    ) -> (Self, Self::Analysis);

    /// Called several times a second, whenever an engine has given all its events so far.
    fn caught_up(&mut self, _calls: &Calls<Self>) {}

    fn explainer(_analysis: &mut Self::Analysis) -> Option<&mut Explainer> {
        None
    }

    /// What is left to do for the latest result.
    fn take_afterwork(&mut self) -> Option<Afterwork<Self::Result>> {
        None
    }

    /// Makes the result of an interval, and starts the next.
    fn result(
        &mut self,
        interval: Interval,
        calls: &mut Calls<Self>,
        probes: &Probes,
    ) -> Self::Result;
}

pub(super) struct ViewSetup<'a> {
    pub options: &'a Options,
    pub stacks: Box<dyn Symbolizer>,
    /// When every probe was live.
    pub start: u64,
}

impl ViewSetup<'_> {
    fn threshold(&self) -> Option<u64> {
        self.options
            .slower_than
            .map(|threshold| threshold.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    fn into_explainer(self, probes: &[PlannedProbe]) -> Explainer {
        let search = Search {
            threshold: self.threshold(),
            is_of_single_calls: self.options.view == ViewKind::Trace,
        };
        let explainer = Explainer::new(probes, self.stacks, self.start);
        if self.options.finds_causes { explainer.finding_causes(search) } else { explainer }
    }
}

/// What is known of an interval, beside what the analysis has seen.
pub(super) struct Interval {
    /// It has all that the engines and the pairing had to say.
    pub coverage: Coverage,
    /// When it ended.
    pub now: u64,
    pub is_final: bool,
    /// The target's, in nanoseconds.
    pub cpu_time: u64,
    /// The figures of the engines that give no events.
    pub totals: Vec<(Engine, Totals)>,
}

fn too_many_keys(name: &str) -> Warning {
    Warning::new(
        WarningCode::TooManyGroups,
        format!(
            "{name} has too many keys (the limit is {}, or what the recorder has memory for): the later ones are in the group (other). Narrow the run with --where, or group by something coarser",
            Count(MAX_GROUPS as u64)
        ),
    )
}

fn too_many_stacks() -> Warning {
    let text = "the target has more distinct stacks than flat has room for, so later ones lack frames: measure for less long";
    Warning::new(WarningCode::IncompleteCauses, text)
}
