//! Latencies as metrics that Prometheus scrapes.

mod server;

pub use server::Server;

use crate::results::report::{Figures, ProbeReport, Report};
use std::collections::BTreeMap;
use std::fmt::Write;

/// The buckets end at each power of two from 64 ns to 137 s, and half-way to the next. Those are
/// edges of the grid, so their counts are exact, and they are the same on every host.
fn edges() -> impl Iterator<Item = u64> {
    (6..37).flat_map(|power| [1 << power, 3 << (power - 1)]).chain([1 << 37])
}

type MetricFamily = (&'static str, &'static str, &'static str, fn(&Figures) -> f64);

const OF_EACH_SERIES: [MetricFamily; 2] = [
    (
        "flat_calls_unwound_total",
        "counter",
        "Calls left by a panic, an exception, longjmp or cancellation.",
        |figures| figures.unwound as f64,
    ),
    ("flat_calls_unfinished_total", "counter", "Calls of which no end was seen.", |figures| {
        figures.unfinished as f64
    }),
];

const OF_EACH_PROBE: [MetricFamily; 2] = [
    ("flat_calls_running", "gauge", "Calls under way.", |figures| {
        figures.running.map_or(0.0, |running| running.running as f64)
    }),
    ("flat_oldest_running_seconds", "gauge", "The age of the oldest call under way.", |figures| {
        figures.running.map_or(0.0, |running| seconds(running.oldest_running_ns))
    }),
];

/// Everything since the start, in the text format. Make `report` by [merging](Report::merge) each
/// interval into the first.
pub fn render(report: &Report) -> String {
    let (mut wholes, mut series, mut floors) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for probe in &report.probes {
        let labels = labels(probe);
        if report.by.is_none() {
            add(&mut series, labels.clone(), &probe.figures);
        }
        for group in &probe.groups {
            let name = group.name.as_ref().map(|name| label("name", name)).unwrap_or_default();
            add(
                &mut series,
                format!("{labels}{}{name}", label("group", &group.key)),
                &group.figures,
            );
        }
        add(&mut wholes, labels.clone(), &probe.figures);
        floors.insert(labels, probe.floor_ns);
    }

    let mut out = String::new();
    describe(
        &mut out,
        "flat_call_duration_seconds",
        "histogram",
        "The durations of completed calls.",
    );
    for (labels, Figures { times, .. }) in &series {
        let (labels, mut buckets, mut below) = (&labels[1..], times.buckets.iter().peekable(), 0);
        for edge in edges() {
            below += std::iter::from_fn(|| buckets.next_if(|[_, high, _]| *high <= edge))
                .map(|[.., count]| count)
                .sum::<u64>();
            let _ = writeln!(
                out,
                "flat_call_duration_seconds_bucket{{{labels},le=\"{}\"}} {below}",
                seconds(edge)
            );
        }
        let _ = writeln!(
            out,
            "flat_call_duration_seconds_bucket{{{labels},le=\"+Inf\"}} {}",
            times.count
        );
        let _ =
            writeln!(out, "flat_call_duration_seconds_sum{{{labels}}} {}", seconds(times.total_ns));
        let _ = writeln!(out, "flat_call_duration_seconds_count{{{labels}}} {}", times.count);
    }
    for (families, members) in [(OF_EACH_SERIES, &series), (OF_EACH_PROBE, &wholes)] {
        for (name, kind, help, value) in families {
            describe(&mut out, name, kind, help);
            out.extend(members.iter().map(|(labels, figures)| {
                format!("{name}{{{}}} {}\n", &labels[1..], value(figures))
            }));
        }
    }
    describe(
        &mut out,
        "flat_floor_seconds",
        "gauge",
        "What an empty function measures, probed the same way.",
    );
    out.extend(floors.iter().map(|(labels, floor)| {
        format!("flat_floor_seconds{{{}}} {}\n", &labels[1..], seconds(*floor))
    }));
    for (name, kind, help, value) in [
        (
            "flat_lost_events_total",
            "counter",
            "Hits that were dropped. Their calls are in no histogram.",
            report.lost_events as f64,
        ),
        (
            "flat_overhead_seconds_total",
            "counter",
            "An estimate of the time that the target spent in probes.",
            seconds(report.overhead_ns),
        ),
        (
            "flat_unmeasured",
            "gauge",
            "The kinds of gap so far, in which an unknown number of calls went uncounted.",
            report.unmeasured.len() as f64,
        ),
        (
            "flat_warnings",
            "gauge",
            "The kinds of warning so far. The log has their text.",
            report.warnings.len() as f64,
        ),
    ] {
        describe(&mut out, name, kind, help);
        let _ = writeln!(out, "{name} {value}");
    }
    out
}

/// Different texts may give the same labels. Their figures are then added up.
fn add(series: &mut BTreeMap<String, Figures>, labels: String, figures: &Figures) {
    series
        .entry(labels)
        .and_modify(|known| known.merge(figures))
        .or_insert_with(|| figures.clone());
}

fn describe(out: &mut String, name: &str, kind: &str, help: &str) {
    let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}");
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// Returns the probe's labels, each after a comma.
fn labels(probe: &ProbeReport) -> String {
    let identity = probe.identity();
    let all = [
        ("probe", identity.name),
        ("kind", identity.kind.to_string()),
        ("engine", probe.engine.to_string()),
        ("file", identity.file),
        ("paired_by", identity.paired_by.unwrap_or_default()),
    ];
    all.iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| label(name, value))
        .collect()
}

/// A control character becomes its escape, as text, since people read metrics in terminals too.
fn label(name: &str, value: &str) -> String {
    let escape = |letter: char| match letter {
        '\\' | '"' | '\n' => letter.escape_default().to_string(),
        _ if letter.is_control() => format!("\\{}", letter.escape_unicode()),
        _ => letter.into(),
    };
    format!(",{name}=\"{}\"", value.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::merge::tests::report;

    #[test]
    fn every_edge_counts_exactly_the_calls_below_it() {
        let lengths = Vec::from_iter(edges().flat_map(|edge| [edge - 1, edge]));
        let text = render(&report(lengths));
        let counts = text
            .lines()
            .filter(|line| line.contains("_bucket"))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
        assert!(
            counts.eq((0..edges().count()).map(|index| 2 * index + 1).chain([2 * edges().count()]))
        );
    }
}
