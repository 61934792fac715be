//! What pairing events into calls may have got wrong, whichever engine gave them.

use crate::analysis::{Analysis, CallMatcher, Gated, MAX_OPEN_CALLS};
use crate::model::phrases::some_calls;
use crate::model::purpose::{Observes, Purpose};
use crate::model::warning::{Warning, WarningCode};
use crate::plan::{PlannedProbe, affected_names, some_names};
use crate::spec::{Options, ViewKind};
use flat::__private::Count;

pub(super) fn full_ring(lost: u64, options: &Options) -> Warning {
    let effect = match options.view {
        ViewKind::Stat | ViewKind::Count => "They are in no count",
        _ => "Their calls, and those under way then, are in no figure, which favours short calls",
    };
    let gates = if options.gate.is_always_open() {
        ""
    } else {
        ". Each loss also puts every gate back in its first state"
    };
    Warning::new(
        WarningCode::LostEvents,
        format!(
            "{} events were lost to a full ring. {effect}: raise --buffer-size, or probe less{gates}",
            Count(lost)
        ),
    )
}

/// The probes that each kind of doubt applies to, in one interval.
#[derive(Default)]
struct Doubtful {
    /// Their calls went on after their thread had ended.
    migrated: Vec<usize>,
    /// Their calls may have left by a tail call that nothing followed.
    unseen: Vec<usize>,
    unseen_calls: u64,
    /// Their calls ended unseen, and enclosed what came next.
    enclosing: Vec<usize>,
    /// They move the gate, and their calls were not seen to begin.
    begun_early: Vec<usize>,
    /// Their times are much the cost of the probes inside them.
    inflated: Vec<usize>,
}

impl Doubtful {
    fn take<A: Analysis>(
        calls: &mut CallMatcher<A>,
        probes: &[PlannedProbe],
        options: &Options,
    ) -> Self {
        let mut doubtful = Self::default();
        for (index, probe) in probes.iter().enumerate() {
            let stats = std::mem::take(&mut calls.stats[index]);
            let encloses = probe.observes == Observes::Calls
                && probe.key.is_none()
                && options.encloses(probe.purpose);
            if stats.outlived > 0 {
                doubtful.migrated.push(index);
            }
            if stats.unseen > 0 {
                doubtful.unseen.push(index);
                doubtful.unseen_calls += stats.unseen;
            }
            if encloses && stats.displaced > 0 {
                doubtful.enclosing.push(index);
            }
            if matches!(probe.purpose, Purpose::Within | Purpose::Outside) && stats.orphans > 0 {
                doubtful.begun_early.push(index);
            }
            if probe.purpose == Purpose::Measured && 2 * stats.burdened > stats.ended {
                doubtful.inflated.push(index);
            }
        }
        doubtful
    }
}

/// The warnings of the interval that is ending.
pub(super) fn take<A: Analysis>(
    calls: &mut CallMatcher<Gated<A>>,
    probes: &[PlannedProbe],
    options: &Options,
    is_final: bool,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if std::mem::take(&mut calls.has_shed) {
        warnings.push(Warning::new(
            WarningCode::TooManyOpenCalls,
            format!(
                "more than {} calls were open at once: the oldest were given up as unfinished. Check that every beginning has an end with the same --key",
                Count(MAX_OPEN_CALLS as u64)
            ),
        ));
    }
    if is_final && calls.analysis.openings == 0 && !calls.analysis.starts_open() {
        let text = "the gate never opened. A call that began before the run does not open it";
        warnings.push(Warning::new(WarningCode::GateNeverOpened, text));
    }

    let Doubtful { migrated, unseen, unseen_calls, enclosing, begun_early, inflated } =
        Doubtful::take(calls, probes, options);
    let names = |chosen: &[usize]| some_names(probes, chosen);
    if !migrated.is_empty() {
        let text = format!(
            "calls of {} outlived the thread on which they began, as a coroutine's may. They count as unfinished",
            names(&migrated)
        );
        warnings.push(Warning::unmeasured_in(
            affected_names(probes, &migrated),
            WarningCode::OutlivedThread,
            text,
        ));
    }
    if let Some(first) = unseen.first().map(|index| &probes[*index]) {
        let text = format!(
            "the end of {} of {} was not seen. Such a call counts as unfinished. {} can end unseen, because {}. Where nothing unwinds, --return-probe trampoline sees every return",
            some_calls(unseen_calls),
            names(&unseen),
            first.name,
            first.missed_exit_reason.as_deref().unwrap_or("it ends in a tail call")
        );
        warnings.push(Warning::unmeasured_in(
            affected_names(probes, &unseen),
            WarningCode::UnseenEnds,
            text,
        ));
    }
    if !enclosing.is_empty() {
        warnings.push(Warning::new(
            WarningCode::UnseenEnds,
            format!(
                "calls of {} ended unseen, so what came after them was taken to be inside them",
                names(&enclosing)
            ),
        ));
    }
    if !begun_early.is_empty() {
        warnings.push(Warning::new(WarningCode::GateMissedCalls, format!(
            "some calls of {} began before the run, or before a fork in whose child they went on. The gate did not know of them there",
            names(&begun_early)
        )));
    }
    if !inflated.is_empty() {
        warnings.push(Warning::new(WarningCode::NestedProbes, format!(
            "most calls of {} spend over a third of their time in the probes inside them, which is not subtracted. For a true figure, time one function with `latency` and nothing else; and where they end in a tail call, probe its callee instead",
            names(&inflated)
        )));
    }
    warnings
}
