//! A latency report as a page: a table, percentile curves, and each probe's histogram and course.

use super::plot::{COLOURS, Decades, Plot, histogram, time_ticks};
use super::{TIME_HEADINGS, Text, heading, table, time_cells, verbatim};
use crate::text;
use crate::text::latency::by_weight;
use crate::text::table::group_label;
use flat::__private::{Count, Nanos};
use flat_latency::budget::Verdict;
use flat_latency::report::{Figures, ProbeReport, Times};
use flat_latency::{Report, Series};
use std::fmt::Write;

const MAX_CHARTED: usize = 30;
const MAX_GROUPS: usize = 100;

pub fn draw(series: &Series, verdicts: &[Verdict]) -> String {
    let mut out = String::new();
    let Some(report) = series.total() else { return out };
    heading(&mut out, "Latency", &report.header, &text::opening(report), &report.warnings);
    let mut judged = String::new();
    text::verdicts(&mut judged, if verdicts.is_empty() { &report.budgets } else { verdicts });
    if !judged.is_empty() {
        out += &verbatim(&judged);
    }

    let mut probes = by_weight(report);
    let title =
        |probe: &ProbeReport| report.title(probe) + if probe.near_floor { " ~" } else { "" };
    figures_table(&mut out, "probe", probes.iter().map(|probe| (title(probe), &probe.figures)));
    if probes.iter().any(|probe| probe.near_floor) {
        out.push_str("<p>~ near the floor: much of this time is the probe's own, which is not subtracted.</p>\n");
    }
    probes.retain(|probe| probe.figures.times.count > 0);
    curves(&mut out, report, &probes[..probes.len().min(COLOURS)]);
    probes
        .iter()
        .take(MAX_CHARTED)
        .for_each(|probe| detail(&mut out, report, probe, series.steps()));
    if probes.len() > MAX_CHARTED {
        let _ = writeln!(out, "<p>Charts are drawn for the {MAX_CHARTED} greatest totals.</p>");
    }
    out
}

fn figures_table<'a>(
    out: &mut String,
    first: &str,
    rows: impl Iterator<Item = (String, &'a Figures)>,
) {
    let row = |(name, figures): (String, &Figures)| {
        let fate = |count, longest| {
            if longest > 0 {
                format!("{} (to {})", Count(count), Nanos(longest))
            } else {
                Count(count).to_string()
            }
        };
        let longest = |times: &Option<Times>| times.as_ref().map_or(0, |times| times.max_ns);
        let fates = vec![
            fate(figures.failed, longest(&figures.failed_times)),
            fate(figures.unwound, longest(&figures.unwound_times)),
            fate(figures.unfinished, figures.oldest_unfinished_ns),
        ];
        [time_cells(name, &figures.times), fates].concat()
    };
    table(
        out,
        [first].into_iter().chain(TIME_HEADINGS).chain(["failed", "unwound", "unfinished"]),
        rows.map(row),
    );
}

/// The axis is stretched so that each further nine takes as much room as the one before.
fn curves(out: &mut String, report: &Report, probes: &[&ProbeReport]) {
    let times = || probes.iter().map(|probe| &probe.figures.times);
    let Some(most_calls) = times().map(|times| times.count).max() else { return };
    let lengths = Decades::around(
        times().map(|times| times.min_ns).min().unwrap_or(0),
        times().map(|times| times.max_ns).max().unwrap_or(0),
    );
    let nines = Decades::around(1, most_calls.saturating_sub(1));
    let mut ticks = nines.ticks(|one_in| format!("p{}", (1e8 - 1e8 / one_in as f64).round() / 1e6));
    ticks.dedup_by(|one, other| one.1 == other.1);
    let mut plot = Plot::new(240.0, &ticks, &lengths.durations());
    for (colour, probe) in probes.iter().enumerate() {
        let (times, mut below) = (&probe.figures.times, 0);
        let place = |below: u64| {
            nines.place_ratio(times.count as f64 / times.count.saturating_sub(below).max(1) as f64)
        };
        let steps = times.buckets.iter().flat_map(|&[low, high, count]| {
            let (from, up) = (below, lengths.place(low.midpoint(high)));
            below += count;
            [(place(from), up), (place(below), up)]
        });
        plot.curve(steps, colour, &report.title(probe));
    }
    plot.finish(
        out,
        "Percentiles",
        &Vec::from_iter(probes.iter().map(|probe| report.title(probe)).enumerate()),
    );
}

fn detail(out: &mut String, report: &Report, probe: &ProbeReport, steps: &[Report]) {
    let ProbeReport { kind, engine, floor_ns, figures, .. } = probe;
    let _ = write!(
        out,
        "<h2>{}</h2>\n<p>{kind}, {engine} engine, floor {}; min {}, mean {}",
        Text(&report.title(probe)),
        Nanos(*floor_ns),
        Nanos(figures.times.min_ns),
        Nanos(figures.times.mean_ns)
    );
    out.extend(figures.polls.map(|polls| {
        format!("; busy for {} in {}", Nanos(polls.busy_ns), text::counted(polls.polls, "poll"))
    }));
    out.push_str("</p>\n");
    histogram(out, &figures.times, "calls");
    if steps.len() > 1 {
        heat_map(out, probe, steps);
    }
    if let Some(by) = report.by.as_ref().filter(|_| !probe.groups.is_empty()) {
        let groups = probe
            .groups
            .iter()
            .take(MAX_GROUPS)
            .map(|group| (group_label(&group.key, group.name.as_deref()), &group.figures));
        figures_table(out, &format!("by {by}"), groups);
    }
    if !probe.slowest.is_empty() {
        let mut drawn = String::new();
        text::slowest::draw(&mut drawn, &probe.slowest);
        out.push_str(&verbatim(&drawn));
    }
    if let Some(explanation) = &probe.explain {
        let mut drawn = String::new();
        text::explain::draw(&mut drawn, explanation);
        out.push_str(&verbatim(&drawn));
        super::why::draw(out, probe, explanation);
    }
}

/// The steps lie end to end, so time in which nothing was measured takes no room.
fn heat_map(out: &mut String, probe: &ProbeReport, steps: &[Report]) {
    const ROWS: usize = 32;
    let lengths = Decades::around(probe.figures.times.min_ns, probe.figures.times.max_ns);
    let bins = |step: &Report| {
        step.probes
            .iter()
            .find(|other| other.is_same(probe))
            .map(|found| lengths.bins(&found.figures.times, ROWS))
            .unwrap_or_default()
    };
    let columns = Vec::from_iter(steps.iter().map(bins));
    let most =
        columns.iter().flat_map(|column| column.values()).max().map_or(1.0, |most| *most as f64);
    let (whole, mut start) =
        (steps.iter().fold(1_u64, |sum, step| sum.saturating_add(step.duration_ns)), 0_u64);
    let mut plot = Plot::new(160.0, &time_ticks(whole), &lengths.durations());
    for (step, column) in steps.iter().zip(columns) {
        let end = start.saturating_add(step.duration_ns);
        for (row, count) in column {
            let (edges, range) = lengths.bin(row, ROWS);
            let strength = 0.15 + 0.85 * libm::log(count as f64) / libm::log(most).max(1.0);
            plot.block(
                [start, end].map(|time| time as f64 / whole as f64),
                edges,
                strength,
                &format!("at {}, {range}: {}", Nanos(start), Count(count)),
            );
        }
        start = end;
    }
    plot.finish(
        out,
        "Heat map: durations over the time measured; a stronger colour is more calls",
        &[],
    );
}
