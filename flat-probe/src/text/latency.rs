//! Draws a latency report: a table, then a histogram for each of the busiest probes.

use super::table::Table;
use super::{chart, counted, explain, opening, paragraph, slowest, verdicts, warnings};
use flat::__private::{Count, Nanos, Scale};
use flat_latency::report::{Figures, ProbeReport, Report};
use std::fmt::Write;

const MAX_HISTOGRAMS: usize = 10;
/// Up to this many probes without a call keep their line of the table.
const MAX_IDLE_LINES: usize = 5;

/// `shown` has the warnings of earlier intervals.
pub fn draw(report: &Report, scale: Scale, shown: &mut warnings::Shown) -> String {
    let mut out = opening(&report.coverage);
    let probes = by_weight(report);
    let active = probes.iter().filter(|probe| !is_idle(&probe.figures)).count();
    let idle = probes.len() - active;
    table(&mut out, report, &probes[..if idle > MAX_IDLE_LINES { active } else { probes.len() }]);
    if idle > MAX_IDLE_LINES {
        let _ = writeln!(
            out,
            "{} had no calls.",
            counted(idle as u64, if active > 0 { "more probe" } else { "probe" })
        );
    }

    for probe in probes.iter().take(active.min(MAX_HISTOGRAMS)) {
        detail(&mut out, report, probe, scale);
    }
    if active > MAX_HISTOGRAMS {
        let drawn =
            if report.slowest_limit.is_some() { "Histograms and calls" } else { "Histograms" };
        let _ = writeln!(
            out,
            "\n{drawn} are drawn for the {MAX_HISTOGRAMS} greatest totals; --json has them all."
        );
    }
    verdicts(&mut out, &report.budgets);
    shown.draw(&mut out, &report.coverage.warnings);
    out
}

/// The greatest total first, and those without a call last.
pub fn by_weight(report: &Report) -> Vec<&ProbeReport> {
    let mut probes = Vec::from_iter(&report.probes);
    probes.sort_by_key(|probe| {
        (is_idle(&probe.figures), std::cmp::Reverse(probe.figures.times.total_ns))
    });
    probes
}

fn is_idle(figures: &Figures) -> bool {
    [figures.times.count, figures.failed, figures.unwound, figures.unfinished] == [0; 4]
        && figures.running.is_none()
}

pub fn table(out: &mut String, report: &Report, probes: &[&ProbeReport]) {
    let heading = report.by.as_ref().map_or("probe".into(), |by| format!("probe, by {by}"));
    let mut table = Table::new(out, &heading, probes.iter().map(|probe| &probe.figures));
    for probe in probes {
        let mark = if probe.near_floor { " ~" } else { "" };
        table.figures("", &(report.title(probe) + mark), &probe.figures);
        table.groups(&probe.groups);
    }
    if probes.iter().any(|probe| probe.near_floor) {
        out.push_str(
            "~ near the floor: much of this time is the probe's own, which is not subtracted\n",
        );
    }
}

fn detail(out: &mut String, report: &Report, probe: &ProbeReport, scale: Scale) {
    let ProbeReport { kind, engine, figures, .. } = probe;
    out.push('\n');
    paragraph(
        out,
        "",
        &format!(
            "{} ({kind}, {engine} engine, floor {})",
            report.title(probe),
            Nanos(probe.floor_ns)
        ),
    );
    let mut facts = counted(figures.times.count, "call");
    if figures.times.count > 0 {
        let _ = write!(
            facts,
            ", min {}, mean {}",
            Nanos(figures.times.min_ns),
            Nanos(figures.times.mean_ns)
        );
    }
    let _ = write!(facts, "; {}", other_fates(figures));
    paragraph(out, "  ", &facts);
    if let Some(reason) = &probe.engine_reason {
        paragraph(out, "  ", &format!("on the {engine} engine because {reason}"));
    }
    if let Some(polls) = figures.polls.filter(|polls| polls.polls > 0) {
        let (busy, longest) = (Nanos(polls.busy_ns), Nanos(polls.longest_poll_ns));
        paragraph(
            out,
            "  ",
            &format!(
                "a future: busy for {busy} in {}, the longest {longest}",
                counted(polls.polls, "poll")
            ),
        );
    }
    chart(out, &figures.times, scale);
    if !probe.slowest.is_empty() {
        out.push('\n');
        slowest::draw(out, &probe.slowest);
    }
    if let Some(explanation) = &probe.explain {
        explain::draw(out, explanation);
    }
}

/// The calls that have not completed.
pub fn other_fates(figures: &Figures) -> String {
    let [failed, unwound, unfinished] =
        [figures.failed, figures.unwound, figures.unfinished].map(Count);
    let failures = if figures.failed > 0 { format!("{failed} failed, ") } else { String::new() };
    format!("{failures}{unwound} unwound, {unfinished} unfinished")
}
