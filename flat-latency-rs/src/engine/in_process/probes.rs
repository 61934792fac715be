//! From the functions that targets record to the probes of a report.

use super::calibration::{Calibration, calibrate};
use super::settings::Settings;
use super::snapshot::{ArenaSnapshot, FunctionTotals};
use crate::model::kind::{Engine, Kind};
use crate::model::phrases::some_of;
use crate::plan::resolve::makes_future;
use crate::plan::{Plan, PlannedProbe};
use crate::results::report::{Figures, ProbeReport, Report, Running};
use crate::spec::pattern::Pattern;
use flat::__private::{Count, declared_rust_path};
use flat_recorder::layout::{RUNS, function};
use std::collections::{BTreeMap, BTreeSet};

pub(super) struct RecordedProbes {
    /// The functions that were found in the files, which get a probe even if they never run.
    known: Vec<PlannedProbe>,
    patterns: Vec<String>,
    /// The patterns that have matched nothing so far.
    unmatched: BTreeSet<String>,
    floor: u64,
    cost: u64,
    /// The totals at the last report.
    reported: BTreeMap<String, FunctionTotals>,
    reported_lost: u64,
}

fn name_of(text: &str) -> (&str, String) {
    let (stem, path) = text.split_once(' ').unwrap_or(("", text));
    (stem, declared_rust_path(path))
}

impl RecordedProbes {
    pub fn new(plan: &Plan, settings: &Settings) -> Self {
        let Calibration { floor, cost } = calibrate(settings);
        let unmatched =
            plan.recorded_patterns.iter().filter(|_| plan.recorded.is_empty()).cloned().collect();
        let mut known = plan.recorded.clone();
        known.sort_by(|one, other| one.name.cmp(&other.name));
        known.dedup_by(|one, other| one.name == other.name);
        Self {
            known,
            patterns: plan.recorded_patterns.clone(),
            unmatched,
            floor,
            cost,
            reported: BTreeMap::new(),
            reported_lost: 0,
        }
    }

    pub fn summary(&self) -> String {
        match &self.known[..] {
            [] => format!(
                "annotated functions named {} in the programs that the command starts",
                some_of(&self.patterns)
            ),
            known => some_of(&Vec::from_iter(known.iter().map(|probe| &probe.name))),
        }
    }

    pub fn has_known_functions(&self) -> bool {
        !self.known.is_empty()
    }

    fn known(&self, name: &str) -> Option<&PlannedProbe> {
        self.known
            .binary_search_by(|probe| probe.name.as_str().cmp(name))
            .ok()
            .map(|index| &self.known[index])
    }

    /// Whether the function with this text in an arena was asked for.
    pub fn wants(&mut self, text: &str) -> bool {
        let (stem, name) = name_of(text);
        let names_it = |pattern: &String| Pattern::new(pattern).names_annotated(&name, stem);
        self.unmatched.retain(|pattern| !names_it(pattern));
        self.known(&name).is_some() || self.patterns.iter().any(names_it)
    }

    pub fn report(
        &mut self,
        all: &ArenaSnapshot,
        settings: &Settings,
        is_final: bool,
        report: &mut Report,
    ) {
        let rowed = self.known.iter().map(|probe| &probe.name).chain(self.reported.keys());
        let mut totals =
            BTreeMap::from_iter(rowed.map(|name| (name.clone(), FunctionTotals::default())));
        for (text, recorded) in &all.functions {
            if self.wants(text) {
                totals.entry(name_of(text).1).or_default().merge(recorded);
            }
        }

        let (mut calls, mut shards) = (0_u64, 0);
        for (name, total) in &totals {
            let probe = self.known(name);
            let mut tally =
                total.since(self.reported.get(name).unwrap_or(&FunctionTotals::default()));
            let (open, oldest) = (total.open, settings.clock.nanos(total.oldest_open));
            if is_final {
                (tally.unfinished, tally.oldest_unfinished) = (open, oldest);
            }
            (calls, shards) = (
                calls.saturating_add(tally.completed.count()).saturating_add(tally.polls.count),
                shards.max(total.shards),
            );
            let mut figures = Figures::of(
                &tally,
                probe.is_some_and(|probe| probe.is_future)
                    || total.flags & function::FLAG_FUTURE != 0,
            );
            figures.running = (open > 0 && !is_final)
                .then_some(Running { running: open, oldest_running_ns: oldest });
            let file = probe.and_then(|probe| probe.file.as_ref()).map(|file| file.name());
            report.probes.push(ProbeReport {
                file,
                ..ProbeReport::new(name, Kind::Probe, Engine::InProcess, self.floor, figures)
            });
            report.coverage.warnings.extend(
                (probe.is_none() && total.flags & function::FLAG_MAKES_FUTURE != 0)
                    .then(|| makes_future(name)),
            );
        }
        self.reported = totals;
        self.known
            .iter()
            .flat_map(|probe| &probe.file)
            .for_each(|file| report.coverage.add_file(file));
        let busy = report.coverage.duration_ns.saturating_mul(shards.max(1) as u64);
        report.coverage.add_overhead(calls.saturating_mul(self.cost), busy);
        self.report_shortfalls(all, is_final, report);
    }

    fn report_shortfalls(&mut self, all: &ArenaSnapshot, is_final: bool, report: &mut Report) {
        let lost = all.lost.saturating_sub(std::mem::replace(&mut self.reported_lost, all.lost));
        report.coverage.lost_events = report.coverage.lost_events.saturating_add(lost);
        let coverage = &mut report.coverage;
        if lost > 0 {
            coverage.warnings.push(format!(
                "{} calls were lost, since the recorder's memory is full. It is smaller in a process that is already running: name fewer functions, or start the target with `-- CMD`",
                Count(lost)
            ));
        }
        if all.has_turned_away {
            coverage.add_unmeasured_anywhere(format!(
                "a program is unmeasured: it could not map the recorder's memory, or {RUNS} runs were recording it already"
            ));
        }
        if all.is_damaged {
            coverage.add_unmeasured_anywhere("the target or another run has overwritten the recorder's memory: these figures cannot be trusted".into());
        }
        for pattern in self.unmatched.iter().filter(|_| is_final) {
            coverage.warnings.push(format!(
                "no #[flat::probe] function named `{pattern}` ran in the command or in what it started with its environment. For any other function, use --uprobe FILE:FUNC"
            ));
        }
    }
}
