//! Adding reports together. Every histogram has the same grid, so nothing is lost.

mod saved;

pub(crate) use saved::distinct;

use crate::model::warning::{Warning, WarningCode};
use crate::results::report::{Coverage, Figures, Group, ProbeReport, Report, Running, Unmeasured};
use std::collections::HashMap;

/// A run of days must not collect warnings, groups or hosts without end.
const MAX_WARNINGS: usize = 100;
const MAX_GROUPS: usize = 16 * 1024;
const MAX_STEPS: usize = 200;
const MAX_NAMES: usize = 8;
const MORE: &str = "…";
const COUNTED_TWICE: &str = "some of the merged results hold the same run, so its calls count twice: merge the original results instead";
const LIKEWISE: &str = " (and the like in other parts)";

/// Reports that follow one another: their sum, and their course over time, in bounded memory.
#[derive(Clone, Debug, Default)]
pub struct Series {
    total: Option<Report>,
    steps: Vec<Report>,
    /// How many reports make a step, and how many the last step has.
    stride: usize,
    in_last: usize,
}

impl Series {
    /// Keeps the sum alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps [`steps`](Self::steps) too.
    pub fn with_steps() -> Self {
        Self { stride: 1, ..Self::default() }
    }

    /// Adds the next report, and returns the sum so far.
    pub fn add(&mut self, report: &Report) -> &Report {
        if self.stride > 0 {
            self.add_step(report);
        }
        if let Some(total) = &mut self.total {
            total.merge(report);
        }
        self.total.get_or_insert_with(|| report.clone())
    }

    /// Adds saved reports in order of time. One that is among them twice counts once, as does one
    /// beside a merged report that holds it. The number of those left out is returned.
    pub fn add_all(&mut self, reports: impl IntoIterator<Item = Report>) -> usize {
        let reports = Vec::from_iter(reports);
        let given = reports.len();
        let distinct = distinct(reports);
        for report in &distinct {
            self.add(report);
        }
        given - distinct.len()
    }

    fn add_step(&mut self, report: &Report) {
        if let Some(last) = self.steps.last_mut().filter(|_| self.in_last < self.stride) {
            self.in_last += 1;
            last.merge(report);
            return;
        }
        if self.steps.len() == MAX_STEPS {
            let mut steps = std::mem::take(&mut self.steps).into_iter();
            while let Some((mut first, second)) = steps.next().zip(steps.next()) {
                first.merge(&second);
                self.steps.push(first);
            }
            self.stride *= 2;
        }
        self.steps.push(report.clone());
        self.in_last = 1;
    }

    /// The sum; `None` before the first report.
    pub fn total(&self) -> Option<&Report> {
        self.total.as_ref()
    }

    /// The reports in order. Past 200, neighbours are merged.
    pub fn steps(&self) -> &[Report] {
        &self.steps
    }
}

impl Report {
    /// Adds another interval, run or host to this one, exactly. Explanations and budgets are
    /// dropped. Of two intervals of one run, the calls under way are those of the later.
    pub fn merge(&mut self, other: &Self) {
        // The first release did not name its runs.
        let is_unnamed_run = self.parts.is_empty()
            && other.parts.is_empty()
            && self.header.host == other.header.host;
        let is_later = other.header.start_time_ns >= self.header.start_time_ns;
        let ours_have_gone_on = other.parts.goes_on_from(&self.parts) || is_unnamed_run && is_later;
        let theirs_have_gone_on =
            self.parts.goes_on_from(&other.parts) || is_unnamed_run && !is_later;
        if self.parts.overlaps(&other.parts) {
            self.coverage.warn(counted_twice());
        }
        self.parts.add(&other.parts);
        let is_grouped_alike = self.by == other.by;
        self.coverage.merge(&other.coverage);
        self.budgets.clear();
        if self.slowest_limit.is_some() != other.slowest_limit.is_some() {
            self.coverage.merge_warning(
                WarningCode::LeftOutOfMerge,
                "only some of the reports have kept their slowest calls, so slower ones may be missing from the lists",
            );
        }
        // Past the shorter list, a slower call may not have been kept.
        self.slowest_limit = self.slowest_limit.into_iter().chain(other.slowest_limit).min();
        for limit in &other.throttled {
            match self.throttled.iter_mut().find(|known| known.cgroup == limit.cgroup) {
                Some(known) => {
                    known.periods = known.periods.saturating_add(limit.periods);
                    known.throttled_ns = known.throttled_ns.saturating_add(limit.throttled_ns);
                }
                None => self.throttled.push(limit.clone()),
            }
        }

        let places: HashMap<_, _> =
            self.probes.iter().map(ProbeReport::identity).zip(0..).collect();
        if ours_have_gone_on {
            self.forget_running();
        }
        for probe in &other.probes {
            let running = probe.figures.running.filter(|_| !theirs_have_gone_on);
            let Some(known) =
                places.get(&probe.identity()).map(|place: &usize| &mut self.probes[*place])
            else {
                let figures = Figures { running, ..probe.figures.clone() };
                self.probes.push(ProbeReport { figures, ..probe.clone() });
                continue;
            };
            if known.engine != probe.engine {
                self.coverage.merge_warning(
                    WarningCode::MixedEngines,
                    &format!("{} was measured by both engines, whose floors differ", probe.name),
                );
            }
            known.merge(probe, running);
        }
        for probe in &mut self.probes {
            probe.groups.retain(|_| is_grouped_alike);
            probe.slowest.truncate(self.slowest_limit.unwrap_or(usize::MAX));
            if probe.explain.take().is_some() {
                self.coverage.merge_warning(
                    WarningCode::LeftOutOfMerge,
                    "explanations are left out, since those of several reports cannot be merged",
                );
            }
        }
        if !is_grouped_alike {
            self.coverage.by = None;
            self.coverage.merge_warning(
                WarningCode::LeftOutOfMerge,
                "groups are left out, since the reports are not all split by the same thing",
            );
        }
    }

    fn forget_running(&mut self) {
        for probe in &mut self.probes {
            probe.figures.running = None;
        }
    }
}

impl Coverage {
    fn merge(&mut self, other: &Self) {
        let duration = self.duration_ns.saturating_add(other.duration_ns);
        let weighted =
            |part: &Self| part.overhead_percent * part.duration_ns as f64 / duration.max(1) as f64;
        (self.overhead_percent, self.duration_ns) = (weighted(self) + weighted(other), duration);
        self.lost_events = self.lost_events.saturating_add(other.lost_events);
        self.overhead_ns = self.overhead_ns.saturating_add(other.overhead_ns);
        self.header.start_time_ns = self.header.start_time_ns.min(other.header.start_time_ns);
        add_name(&mut self.header.host, &other.header.host);
        add_name(&mut self.header.kernel, &other.header.kernel);
        self.longest_pause_ns = self.longest_pause_ns.max(other.longest_pause_ns);
        for warning in Warning::all_of(&other.warnings, &other.warning_codes) {
            self.merge_warning(warning.code, &warning.text);
        }
        other.unmeasured.iter().for_each(|part| self.merge_unmeasured(part));
        for file in &other.files {
            if !self.files.contains(file) {
                if self.files.iter().any(|known| known.path == file.path) {
                    self.merge_warning(
                        WarningCode::MixedBuilds,
                        &format!("these are the figures of several builds of {}", file.path),
                    );
                }
                self.files.push(file.clone());
            }
        }
    }

    fn merge_unmeasured(&mut self, part: &Unmeasured) {
        let is_alike = |known: &Unmeasured| Self::is_same_warning(&known.reason, &part.reason);
        match self.unmeasured.iter().position(is_alike) {
            Some(index) if !part.probes.is_empty() && !self.unmeasured[index].probes.is_empty() => {
                let probes = &mut self.unmeasured[index].probes;
                probes.extend_from_slice(&part.probes);
                probes.sort_unstable();
                probes.dedup();
            }
            Some(index) => self.unmeasured[index].probes.clear(),
            None if self.unmeasured.len() < MAX_WARNINGS => self.unmeasured.push(part.clone()),
            // There is no room for the reason, so the last one stands for every probe.
            None => self.unmeasured[MAX_WARNINGS - 1].probes.clear(),
        }
    }

    /// Warnings that differ only in their figures become one.
    fn merge_warning(&mut self, code: WarningCode, warning: &str) {
        let has_room = self.warnings.len() < MAX_WARNINGS;
        match self.warnings.iter_mut().find(|known| {
            Self::is_same_warning(
                known.trim_end_matches(LIKEWISE),
                warning.trim_end_matches(LIKEWISE),
            )
        }) {
            Some(known) if known != warning && !known.ends_with(LIKEWISE) => {
                known.push_str(LIKEWISE)
            }
            None if has_room => self.warn(Warning::new(code, warning)),
            _ => {}
        }
    }

    /// Whether two warnings differ in their figures at most, as those of two intervals do.
    pub fn is_same_warning(one: &str, other: &str) -> bool {
        fn words(text: &str) -> impl Iterator<Item = &str> {
            let words = text.split(' ').map(|word| word.trim_matches(['(', ')', '.', ',', ':']));
            words.filter(|word| {
                !word.starts_with(|first: char| first.is_ascii_digit())
                    && !["ns", "µs", "ms", "s"].contains(word)
            })
        }
        words(one).eq(words(other))
    }
}

fn counted_twice() -> Warning {
    Warning::unmeasured(WarningCode::CountedTwice, COUNTED_TWICE)
}

fn add_name(list: &mut String, names: &str) {
    for name in names.split(", ") {
        let name = if list.split(", ").count() >= MAX_NAMES
            && !list.split(", ").any(|known| known == name)
        {
            MORE
        } else {
            name
        };
        if !list.split(", ").any(|known| known == name) {
            *list = format!("{list}, {name}");
        }
    }
}

impl ProbeReport {
    /// `running` are those of the other's calls that are still under way.
    fn merge(&mut self, other: &Self, running: Option<Running>) {
        self.figures.merge(&other.figures);
        self.figures.running = match (self.figures.running, running) {
            (Some(ours), Some(theirs)) => Some(Running {
                running: ours.running.saturating_add(theirs.running),
                oldest_running_ns: ours.oldest_running_ns.max(theirs.oldest_running_ns),
            }),
            (ours, theirs) => ours.or(theirs),
        };
        self.floor_ns = self.floor_ns.max(other.floor_ns);
        self.near_floor = self.figures.times.is_near(self.floor_ns);
        self.explain = self.explain.take().or_else(|| other.explain.clone());
        self.slowest.extend_from_slice(&other.slowest);
        self.slowest.sort_by_key(|call| std::cmp::Reverse(call.duration_ns));
        let mut places: HashMap<_, _> = self
            .groups
            .iter()
            .map(|group| (group.key.clone(), group.name.clone()))
            .zip(0..)
            .collect();
        for group in &other.groups {
            let mut id = (group.key.clone(), group.name.clone());
            if self.groups.len() >= MAX_GROUPS && !places.contains_key(&id) {
                id = ("(other)".into(), None);
            }
            let place = *places.entry(id.clone()).or_insert(self.groups.len());
            match self.groups.get_mut(place) {
                Some(known) => known.figures.merge(&group.figures),
                None => self.groups.push(Group {
                    key: id.0,
                    name: id.1,
                    figures: group.figures.clone(),
                }),
            }
        }
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.figures.times.total_ns));
    }
}

impl Figures {
    /// It keeps its own calls under way.
    pub(crate) fn merge(&mut self, other: &Self) {
        let mut tally = self.tally();
        tally.merge(&other.tally());
        *self = Self {
            running: self.running,
            ..Self::of(&tally, self.polls.or(other.polls).is_some())
        };
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::model::kind::{Engine, Kind};
    use crate::results::report::Header;
    use flat::__private::Tally;
    use proptest::prelude::*;

    /// Makes a report of one function, `shop::parse`, with calls of these lengths.
    pub fn report(lengths: impl IntoIterator<Item = u64>) -> Report {
        let mut tally = Tally::default();
        lengths.into_iter().for_each(|length| tally.completed.record(length));
        let header = Header::new("latency", std::time::UNIX_EPOCH);
        let coverage = Coverage::new(header, 1);
        Report::new(
            coverage,
            vec![ProbeReport::new(
                "shop::parse",
                Kind::Probe,
                Engine::Perf,
                10,
                Figures::of(&tally, false),
            )],
        )
    }

    proptest! {
        #[test]
        fn saved_parts_merge_into_what_one_run_would_have_said(parts in prop::collection::vec(prop::collection::vec((0..40_u32, 0..1000_u64).prop_map(|(shift, length)| length << shift), 0..50), 1..5)) {
            let saved = |part: &Vec<u64>| match crate::tools::saved::read(&serde_json::to_vec(&report(part.clone())).unwrap()).unwrap().pop() {
                Some(crate::tools::saved::Document::Latency(report)) => report,
                other => panic!("{other:?}"),
            };
            let mut merged = saved(&parts[0]);
            parts[1..].iter().for_each(|part| merged.merge(&saved(part)));
            prop_assert_eq!(serde_json::to_value(&merged.probes).unwrap(), serde_json::to_value(&report(parts.concat()).probes).unwrap());
        }
    }

    #[test]
    fn a_long_series_has_few_even_steps_that_hold_every_call() {
        let mut series = Series::with_steps();
        (0..1000).for_each(|length| _ = series.add(&report([length])));
        let count = |report: &Report| report.probes[0].figures.times.count;
        assert_eq!(
            (Vec::from_iter(series.steps().iter().map(count)), series.total().map(count)),
            (vec![8; 125], Some(1000))
        );
    }

    #[test]
    fn warnings_and_hosts_stay_few() {
        let mut merged = report([]);
        for index in 0..1000 {
            let mut part = report([index]);
            part.coverage.warnings.push(format!(
                "probes took {index}% ({index} {}).",
                if index < 5 { "µs" } else { "ms" }
            ));
            part.coverage.header.host = format!("host{index}");
            merged.merge(&part);
        }
        assert_eq!(merged.warnings, [format!("probes took 0% (0 µs).{LIKEWISE}")]);
        assert!(merged.header.host.ends_with("host6, …"));
    }
}
