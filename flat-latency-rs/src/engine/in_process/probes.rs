//! Matches the functions that targets record with the probes that were asked for.

use super::calibration::calibrate;
use crate::engine::recorder::RecorderOverhead;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::{ArenaSnapshot, FunctionTotals};
use crate::engine::{CallTotals, Subplan};
use crate::model::kind::Kind;
use crate::model::phrases::makes_future;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::PlannedProbe;
use crate::spec::pattern::Pattern;
use crate::symbols::binaries::OpenFile;
use flat::__private::declared_rust_path;
use flat_recorder::layout::function;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) struct RecordedProbes {
    pub calibration: RecorderOverhead,
    /// The patterns that have matched nothing so far.
    pub unmatched: BTreeSet<String>,
    /// The functions that were found in the files, by name. They are reported even if they never run.
    known: BTreeMap<String, PlannedProbe>,
    patterns: Vec<String>,
    /// The globs of `--except`.
    excepted: Vec<String>,
    /// The annotated functions that another engine times, which a pattern must not count again.
    left_to_others: BTreeSet<String>,
    /// Each function's totals at the end of the last interval.
    reported: BTreeMap<String, FunctionTotals>,
}

/// What was recorded in one interval.
#[derive(Default)]
pub(super) struct RecordedInterval {
    /// The totals are sorted by name.
    pub totals: Vec<CallTotals>,
    /// The calls and polls that paid for the recorder.
    pub timed_calls: u64,
    /// The most shards that any one function ran on.
    pub shards: usize,
    pub warnings: Vec<Warning>,
}

/// A function's text in an arena, taken apart.
struct RecordedName<'a> {
    stem: &'a str,
    path: String,
}

impl<'a> RecordedName<'a> {
    fn parse(text: &'a str) -> Self {
        let (stem, path) = text.split_once(' ').unwrap_or(("", text));
        Self { stem, path: declared_rust_path(path) }
    }
}

impl RecordedProbes {
    pub fn new(subplan: &Subplan, settings: &Settings, excepted: &[String]) -> Self {
        let own = subplan.probes.iter().map(|index| &subplan.plan.probes[*index]);
        let known = BTreeMap::from_iter(own.map(|probe| (probe.name.clone(), probe.clone())));
        let annotated = subplan.plan.probes.iter().filter(|probe| probe.kind == Kind::Probe);
        let others = annotated.filter(|probe| !known.contains_key(&probe.name));
        let patterns = subplan.plan.name_patterns.iter();
        let awaited = patterns.clone().filter(|pattern| pattern.is_awaited && known.is_empty());
        Self {
            calibration: calibrate(settings),
            unmatched: awaited.map(|pattern| pattern.text.clone()).collect(),
            patterns: patterns.map(|pattern| pattern.text.clone()).collect(),
            excepted: excepted.into(),
            left_to_others: others.map(|probe| probe.name.clone()).collect(),
            known,
            reported: BTreeMap::new(),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<OpenFile>> {
        self.known.values().flat_map(|probe| &probe.file)
    }

    /// Whether the function with this text in an arena was asked for.
    pub fn wants(&mut self, text: &str) -> bool {
        let RecordedName { stem, path } = RecordedName::parse(text);
        let names_it = |pattern: &String| Pattern::new(pattern).names_annotated(&path, stem);
        self.unmatched.retain(|pattern| !names_it(pattern));
        self.known.contains_key(&path)
            || !self.left_to_others.contains(&path)
                && self.patterns.iter().any(names_it)
                && !self.excepted.iter().any(names_it)
    }

    /// `all` holds everything that has been recorded since the run began.
    pub fn end_interval(&mut self, all: &ArenaSnapshot, settings: &Settings) -> RecordedInterval {
        let names = self.known.keys().chain(self.reported.keys());
        let mut present =
            BTreeMap::from_iter(names.map(|name| (name.clone(), FunctionTotals::default())));
        for (text, totals) in &all.functions {
            if self.wants(text) {
                present.entry(RecordedName::parse(text).path).or_default().merge(totals);
            }
        }

        let mut interval = RecordedInterval::default();
        for (name, totals) in &present {
            let known = self.known.get(name).cloned();
            if known.is_none() && totals.flags & function::FLAG_MAKES_FUTURE != 0 {
                interval.warnings.push(Warning::new(WarningCode::MakesFuture, makes_future(name)));
            }
            let mut probe =
                known.unwrap_or_else(|| PlannedProbe::without_file(name.clone(), Kind::Probe));
            probe.is_future |= totals.flags & function::FLAG_FUTURE != 0;
            let tally = totals.since(self.reported.get(name).unwrap_or(&FunctionTotals::default()));
            let timed_calls = tally.completed.count().saturating_add(tally.polls.count);
            interval.timed_calls = interval.timed_calls.saturating_add(timed_calls);
            interval.shards = interval.shards.max(totals.shards);
            interval.totals.push(CallTotals {
                probe,
                floor: self.calibration.floor,
                tally,
                open_calls: totals.open,
                oldest_open: settings.clock.nanos(totals.oldest_open),
            });
        }
        self.reported = present;
        interval
    }
}
