//! Matches the functions that targets record with the probes that were asked for.

use super::calibration::calibrate;
use crate::engine::recorder::program::Program;
use crate::engine::recorder::settings::Settings;
use crate::engine::recorder::snapshot::{ArenaSnapshot, FunctionTotals};
use crate::engine::recorder::{Mode, RecorderOverhead};
use crate::engine::{CallTotals, Subplan};
use crate::model::kind::Kind;
use crate::model::phrases::{makes_future, some_of};
use crate::model::warning::{Warning, WarningCode};
use crate::plan::{Matches, PlannedProbe, SPAWNED_TASK};
use crate::spec::pattern::Pattern;
use crate::symbols::binaries::OpenFile;
use flat::__private::declared_rust_path;
use flat_recorder::layout::function;
use flat_recorder::script::layout::node;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) struct RecordedProbes {
    pub calibration: RecorderOverhead,
    pub program: Option<Arc<Program>>,
    /// The patterns that have matched nothing so far.
    pub unmatched: BTreeSet<String>,
    /// The functions that were found in the files, by name. They are reported even if they never run.
    known: BTreeMap<String, PlannedProbe>,
    patterns: Vec<String>,
    /// The globs of `--except`.
    excepted: Vec<String>,
    /// The annotated functions that another engine times, which a pattern must not count again.
    left_to_others: BTreeSet<String>,
    /// The totals of each function and group at the end of the last interval.
    reported: BTreeMap<(String, Option<String>), FunctionTotals>,
}

/// What was recorded in one interval.
#[derive(Default)]
pub(super) struct RecordedInterval {
    pub totals: BTreeMap<String, CallTotals>,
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
    pub fn new(
        subplan: &Subplan,
        settings: &Settings,
        excepted: &[String],
        program: Option<Arc<Program>>,
    ) -> Self {
        let own = subplan.probes.iter().map(|index| &subplan.plan.probes[*index]);
        let known = BTreeMap::from_iter(own.map(|probe| (probe.name.clone(), probe.clone())));
        let annotated = subplan.plan.probes.iter().filter(|probe| probe.kind == Kind::Probe);
        let others = annotated.filter(|probe| !known.contains_key(&probe.name));
        let patterns = subplan.plan.name_patterns.iter();
        let awaited = patterns.clone().filter(|pattern| match pattern.matches {
            Matches::OnlyNamed => true,
            Matches::LaterPrograms => known.is_empty(),
            Matches::Known | Matches::KnownAndNamed => false,
        });
        Self {
            calibration: calibrate(settings, program.as_deref()),
            program,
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
        let mut interval = RecordedInterval::default();
        let names = self.known.keys().chain(self.reported.keys().map(|(name, _)| name));
        let mut present = BTreeMap::from_iter(
            names.map(|name| ((name.clone(), None), FunctionTotals::default())),
        );
        let mut unscripted = Vec::new();
        for (text, totals) in &all.functions {
            let path = RecordedName::parse(text).path;
            match self.wants(text) {
                true if self.program.is_some() => unscripted.push(path),
                true => present.entry((path, None)).or_default().merge(totals),
                false => {}
            }
        }
        interval.warnings.extend((!unscripted.is_empty()).then(|| of_earlier_release(unscripted)));
        for (key, totals) in &all.scripted {
            self.note_match(&key.0);
            present.insert(key.clone(), totals.clone());
        }

        for (key @ (name, group), totals) in &present {
            let known = self.known.get(name);
            interval.warnings.extend(caveats(name, totals.flags, known.is_some()));
            if name == SPAWNED_TASK
                && self.program.as_ref().is_some_and(|it| it.mode == Mode::Trees)
            {
                interval.warnings.push(of_stray_tasks());
            }
            let of_probe = interval.totals.entry(name.clone()).or_insert_with(|| {
                let unknown = || PlannedProbe::without_file(name.clone(), Kind::Probe);
                CallTotals::new(known.cloned().unwrap_or_else(unknown), self.calibration.floor)
            });
            of_probe.probe.is_future |= totals.flags & function::FLAG_FUTURE != 0;
            let nothing = FunctionTotals::default();
            let news =
                totals.group_since(self.reported.get(key).unwrap_or(&nothing), settings.clock);
            let calls = [news.tally.calls(), news.tally.polls.count, news.counted];
            interval.timed_calls =
                calls.into_iter().fold(interval.timed_calls, u64::saturating_add);
            interval.shards = interval.shards.max(totals.shards);
            of_probe.add(group.as_deref(), &news);
        }
        self.reported = present;
        interval
    }

    /// The target has picked this function. If no pattern names its path, one names its markers.
    fn note_match(&mut self, path: &str) {
        let names_it = |pattern: &String| Pattern::new(pattern).names_annotated(path, "");
        let is_explained = self.unmatched.is_empty() || self.patterns.iter().any(names_it);
        self.unmatched.retain(|pattern| is_explained && !names_it(pattern));
    }
}

fn of_earlier_release(names: Vec<String>) -> Warning {
    let text = format!(
        "calls of {} are unmeasured, in a program that was built with an earlier flat, whose recorder keeps only one histogram for each function: rebuild it, or name its file and use --engine perf",
        some_of(&names)
    );
    Warning::unmeasured_in(names, WarningCode::MissedProcess, text)
}

fn of_stray_tasks() -> Warning {
    let text = "spawned tasks are not shown inside their parents, since their program was not known beforehand: start it directly, or name it with --probe 'FILE:*'";
    Warning::new(WarningCode::IncompleteTrees, text)
}

/// What the plan has not said already. `flags` are those of the function's block or node.
fn caveats(name: &str, flags: u64, is_known: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if !is_known && flags & function::FLAG_MAKES_FUTURE != 0 {
        warnings.push(Warning::new(WarningCode::MakesFuture, makes_future(name)));
    }
    if !is_known && flags & node::LACKS_ARGUMENT != 0 {
        let text = format!(
            "{name} lacks an argument that --by or --where names: its calls are in the group (none), and are not filtered"
        );
        warnings.push(Warning::new(WarningCode::MissingArgument, text));
    }
    if flags & node::HAS_UNREADABLE != 0 {
        let text = format!(
            "calls of {name} were left out, since --where would have to read a string through a raw pointer: name its file, and use --engine perf"
        );
        warnings.push(Warning::new(WarningCode::UndecidedFilter, text));
    }
    warnings
}
