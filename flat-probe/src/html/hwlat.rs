//! Gaps as a page: a table, and each CPU's gaps over time, histogram and causes.

use super::plot::{Decades, Plot, histogram, time_ticks};
use super::{TIME_HEADINGS, Text, heading, table, time_cells};
use crate::text::hwlat::{causes, facts, label, opening};
use crate::text::table::compact;
use flat::__private::{Count, Nanos};
use flat_latency::hwlat::{Cause, CauseTotal, CpuReport, Report};
use std::collections::BTreeSet;
use std::fmt::Write;

/// A page with more dots than this is slow to open. The longest gaps are drawn.
const MAX_DOTS: usize = 30_000;

pub fn draw(report: &Report) -> String {
    let mut out = String::new();
    heading(&mut out, "Gaps in time", &report.header, &opening(report), &report.warnings);
    if let Some(limit) = report.hard_limit_ns {
        let _ = writeln!(
            out,
            "<p>{} longer than the limit of {}.</p>",
            crate::text::counted(report.over_limit, "gap"),
            Nanos(limit)
        );
    }
    table(
        &mut out,
        ["gaps"].into_iter().chain(TIME_HEADINGS),
        report.cpus.iter().map(|cpu| time_cells(format!("CPU {}", cpu.cpu), &cpu.times)),
    );
    for cpu in &report.cpus {
        let _ = writeln!(out, "<h2>CPU {}</h2>\n<p>{}</p>", cpu.cpu, Text(&facts(cpu)));
        if !cpu.gaps.is_empty() {
            course(&mut out, report, cpu);
            histogram(&mut out, &cpu.times, "gaps");
            let row = |total: &CauseTotal| {
                vec![
                    label(total.cause, &total.name),
                    Count(total.count).to_string(),
                    compact(total.total_ns),
                    compact(total.max_ns),
                ]
            };
            table(&mut out, ["cause", "in gaps", "total", "max"], cpu.by_cause.iter().map(row));
        }
    }
    out
}

fn colour(cause: Cause) -> usize {
    [Cause::Irq, Cause::Softirq, Cause::Thread, Cause::Unattributed, Cause::Nmi]
        .iter()
        .position(|known| *known == cause)
        .unwrap_or(7)
}

fn course(out: &mut String, report: &Report, cpu: &CpuReport) {
    let (lengths, whole) =
        (Decades::around(cpu.times.min_ns, cpu.times.max_ns), report.duration_ns.max(1) as f64);
    let mut plot = Plot::new(200.0, &time_ticks(report.duration_ns), &lengths.durations());
    for &[start, length] in &cpu.windows {
        plot.block(
            [start, start.saturating_add(length)].map(|time| time as f64 / whole),
            [0.0, 1.0],
            0.07,
            "sampled",
        );
    }
    let mut gaps = Vec::from_iter(&cpu.gaps);
    gaps.sort_by_key(|gap| std::cmp::Reverse(gap.duration_ns));
    gaps.truncate(MAX_DOTS / report.cpus.len());
    for gap in &gaps {
        plot.dot(
            gap.at_ns as f64 / whole,
            lengths.place(gap.duration_ns),
            colour(gap.cause),
            &format!("{}: {}", Nanos(gap.duration_ns), causes(gap)),
        );
    }
    let legend =
        BTreeSet::from_iter(gaps.iter().map(|gap| (colour(gap.cause), gap.cause.to_string())));
    let which = if (gaps.len() as u64) < cpu.times.count {
        format!("The {} longest gaps", Count(gaps.len() as u64))
    } else {
        "Gaps".into()
    };
    plot.finish(
        out,
        &format!("{which} over time; the shaded times were sampled"),
        &Vec::from_iter(legend),
    );
}
