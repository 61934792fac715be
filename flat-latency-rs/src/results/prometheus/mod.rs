//! Latencies as metrics that Prometheus scrapes.

mod server;

pub use server::Server;

use crate::results::report::{ProbeReport, Report};
use flat::__private::Tally;
use flat::__private::prometheus::{Labels, Page, UnderWay, seconds};
use std::collections::BTreeMap;

/// Everything since the start, in the text format. Make `report` by [merging](Report::merge) each
/// interval into the first.
pub fn render(report: &Report) -> String {
    // Different texts may give the same labels. Their figures are then added up.
    let mut series = BTreeMap::<Labels, Tally>::new();
    let (mut under_way, mut floors) = (BTreeMap::<Labels, UnderWay>::new(), BTreeMap::new());
    for probe in &report.probes {
        let labels = labels(probe);
        if report.by.is_none() {
            series.entry(labels.clone()).or_default().merge(&probe.figures.tally());
        }
        for group in &probe.groups {
            let mut labels = labels.clone().with("group", &group.key);
            if let Some(name) = &group.name {
                labels = labels.with("name", name);
            }
            series.entry(labels).or_default().merge(&group.figures.tally());
        }
        let open = under_way.entry(labels.clone()).or_default();
        if let Some(running) = probe.figures.running {
            open.calls = open.calls.saturating_add(running.running);
            open.oldest = open.oldest.max(running.oldest_running_ns);
        }
        floors.insert(labels, probe.floor_ns);
    }

    let mut page = Page::default();
    page.add_ended(&Vec::from_iter(&series));
    page.add(
        "flat_calls_unfinished_total",
        "Calls of which no end was seen.",
        series.iter().map(|(labels, tally)| (labels, tally.unfinished as f64)),
    );
    page.add_under_way(&Vec::from_iter(under_way.iter().map(|(labels, open)| (labels, *open))));
    page.add(
        "flat_floor_seconds",
        "What an empty function measures, probed the same way.",
        floors.iter().map(|(labels, floor)| (labels, seconds(*floor))),
    );
    for (name, help, value) in [
        (
            "flat_lost_events_total",
            "Hits that were dropped. Their calls are in no histogram.",
            report.lost_events as f64,
        ),
        (
            "flat_overhead_seconds_total",
            "An estimate of the time that the target spent in probes.",
            seconds(report.overhead_ns),
        ),
        (
            "flat_unmeasured",
            "The kinds of gap so far, in which an unknown number of calls went uncounted.",
            report.unmeasured.len() as f64,
        ),
        (
            "flat_warnings",
            "The kinds of warning so far. The log has their text.",
            report.warnings.len() as f64,
        ),
    ] {
        page.add(name, help, [(&Labels::default(), value)]);
    }
    page.0
}

fn labels(probe: &ProbeReport) -> Labels {
    let identity = probe.identity();
    let all = [
        ("probe", identity.name),
        ("kind", identity.kind.to_string()),
        ("engine", probe.engine.to_string()),
        ("file", identity.file),
        ("paired_by", identity.paired_by.unwrap_or_default()),
    ];
    let present = all.iter().filter(|(_, value)| !value.is_empty());
    present.fold(Labels::default(), |labels, (name, value)| labels.with(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::merge::tests::report;
    use flat::__private::prometheus::edges;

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
