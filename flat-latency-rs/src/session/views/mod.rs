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
use crate::analysis::{Analysis, CallMatcher, Gated, MAX_GROUPS, ProbeRules};
use crate::engine::Totals;
use crate::model::kind::Engine;
use crate::model::stack::Symbolizer;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::PlannedProbe;
use crate::results::report::Coverage;
use crate::spec::Options;
use flat::__private::Count;

/// A view's analysis, behind the pairing and the gate that every view shares.
pub(super) type Calls<V> = CallMatcher<Gated<<V as View>::Analysis>>;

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
            "{name} has too many keys (the limit is {}, or what the recorder has memory for): the later ones are in the group (other)",
            Count(MAX_GROUPS as u64)
        ),
    )
}
