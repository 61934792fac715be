//! The `trace` view.

use super::latency::{entries_of_events, entry_of_totals};
use super::{Afterwork, Calls, Interval, View, ViewSetup, too_many_stacks};
use crate::analysis::explain::Explainer;
use crate::analysis::tree::{MAX_ENTRIES, MAX_EXPLAINED, Symbols, Trees};
use crate::analysis::why::ranking;
use crate::analysis::{Aggregator, Grouping, ProbeRules};
use crate::engine::Totals;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::PlannedProbe;
use crate::results::merge::Series;
use crate::results::report::{Coverage, Header, Report};
use crate::results::trace::{Batch, Entry};
use crate::session::probes::Probes;
use flat::__private::Count;

pub(in crate::session) struct TraceView {
    start: u64,
    /// The first batch's, since entries count their time from there.
    header: Option<Header>,
    /// These are summed over all batches so far.
    lost_events: u64,
    overhead: u64,
    cpu_time: u64,
    /// The groups that a flight recorder has summed up.
    recorded: Series,
    afterwork: Option<Afterwork<Batch>>,
}

impl View for TraceView {
    type Analysis = Trees;
    type Result = Batch;

    fn new(probes: &[PlannedProbe], _: &[ProbeRules], setup: ViewSetup) -> (Self, Trees) {
        let ViewSetup { options, start, .. } = setup;
        let aggregator = Aggregator::new(probes.len(), Grouping::new(options.by()));
        let threshold = setup.threshold();
        let symbols = if options.finds_causes {
            Symbols::OfExplainer(Box::new(setup.into_explainer(probes)))
        } else if options.stack > 0 {
            Symbols::Own(setup.stacks)
        } else {
            Symbols::Unneeded
        };
        let view = Self {
            start,
            header: None,
            lost_events: 0,
            overhead: 0,
            cpu_time: 0,
            recorded: Series::new(),
            afterwork: None,
        };
        (view, Trees::new(probes, aggregator, threshold, symbols, options.stack, start))
    }

    fn explainer(analysis: &mut Trees) -> Option<&mut Explainer> {
        analysis.explainer()
    }

    fn take_afterwork(&mut self) -> Option<Afterwork<Batch>> {
        self.afterwork.take()
    }

    fn result(&mut self, interval: Interval, calls: &mut Calls<Self>, probes: &Probes) -> Batch {
        let Interval { mut coverage, now, is_final, cpu_time, totals } = interval;
        coverage.header = self.header.get_or_insert(coverage.header).clone();
        let trees = &mut calls.analysis.inner;
        trees.release_old(now);
        let mut entries = std::mem::take(&mut trees.ready);
        self.afterwork = explain_slow_calls(trees, &mut coverage);
        let mut sums = Vec::new();
        for (engine, totals) in totals {
            match totals {
                Totals::Tree(tree) => {
                    entries.extend(tree.into_iter().map(|call| Entry::of(call, self.start)))
                }
                Totals::Calls(totals) if coverage.by.is_some() => {
                    sums.push(entry_of_totals(engine, *totals, is_final, &mut coverage));
                }
                _ => {}
            }
        }
        if !sums.is_empty() {
            self.recorded.add(&Report::new(coverage.clone(), sums));
        }
        let dropped = std::mem::take(&mut trees.dropped);
        if dropped > 0 {
            coverage.lost_events += dropped;
            coverage.warn(Warning::new(WarningCode::LostEvents, format!(
                "{} entries were dropped, since more than {} were waiting to be written, so the trace lacks those calls. Trace fewer functions, or use --slower-than. A terminal is slower than a file",
                Count(dropped),
                Count(MAX_ENTRIES as u64)
            )));
        }
        if coverage.lost_events > 0 {
            entries.push(Entry::of_loss(now - self.start, coverage.lost_events));
        }
        self.lost_events += coverage.lost_events;
        self.overhead += coverage.overhead_ns;
        self.cpu_time += cpu_time;
        let mut totals = None;
        if is_final && coverage.by.is_some() {
            totals = Some(self.totals(&coverage, now, &trees.aggregator, probes));
        }
        Batch { coverage, entries, totals }
    }
}

fn explain_slow_calls(trees: &mut Trees, coverage: &mut Coverage) -> Option<Afterwork<Batch>> {
    if std::mem::take(&mut trees.unexplained) > 0 {
        let text = format!(
            "only {MAX_EXPLAINED} slow calls are explained in each tenth of a second, and there were more: raise --slower-than"
        );
        coverage.warn(Warning::new(WarningCode::IncompleteCauses, text));
    }
    let slow = Some(std::mem::take(&mut trees.to_explain)).filter(|slow| !slow.is_empty())?;
    let explainer = trees.explainer()?;
    if explainer.is_full() {
        coverage.warn(too_many_stacks());
    }
    let (indices, hearing) =
        (Vec::from_iter(slow.iter().map(|(index, ..)| *index)), explainer.hearing(false)?);
    let calls = explainer.pending_calls(slow.into_iter().map(|(_, probe, call)| (probe, call)));
    Some(Box::new(move |batch| {
        for (index, explanation) in
            indices.into_iter().zip(ranking::explain_calls(&hearing, &calls))
        {
            batch.entries[index].explain = Some(Box::new(explanation));
        }
    }))
}

impl TraceView {
    /// The groups of the whole run.
    fn totals(
        &self,
        last: &Coverage,
        now: u64,
        aggregator: &Aggregator,
        probes: &Probes,
    ) -> Report {
        let mut coverage = Coverage {
            duration_ns: now - self.start,
            lost_events: self.lost_events,
            overhead_ns: 0,
            overhead_percent: 0.0,
            warnings: Vec::new(),
            warning_codes: Vec::new(),
            ..last.clone()
        };
        coverage.add_overhead(self.overhead, self.cpu_time);
        let entries = entries_of_events(probes, aggregator, &[], &mut coverage).into_iter();
        let recorded = self.recorded.total().into_iter().flat_map(|total| total.probes.clone());
        let grouped = entries
            .map(|(_, entry)| entry)
            .chain(recorded)
            .filter(|entry| !entry.groups.is_empty());
        Report::new(coverage, grouped.collect())
    }
}
