//! Draws the gaps of each CPU: a table, then a histogram, the causes and the worst.

use super::table::{Table, compact, more};
use super::{Safe, chart, counted, paragraph, warnings};
use flat::__private::{Count, Nanos, Scale};
use flat_latency::hwlat::{Cause, CpuReport, Gap, Report};
use std::fmt::Write;

const MAX_CAUSES: usize = 8;
const WORST_GAPS: usize = 5;

/// What was looked for, and how.
pub fn opening(report: &Report) -> String {
    let only = Vec::from_iter(report.only.iter().map(Cause::to_string)).join(" or ");
    let only = if only.is_empty() { only } else { format!(", counting only what is {only}") };
    let clock = match &*report.clock {
        "monotonic" => "the monotonic clock".into(),
        counter => format!("the {counter} counter at {:.3} GHz", report.clock_hz as f64 / 1e9),
    };
    let machine = report.hypervisor.as_ref().map(|name| {
        format!(" This is a virtual machine ({name}): what its host takes is unattributed.")
    });
    let (duration, threshold) = (Nanos(report.duration_ns), Nanos(report.threshold_ns));
    format!("Gaps over {threshold} in {duration}, by {clock}{only}.{}", machine.unwrap_or_default())
}

pub fn draw(report: &Report, scale: Scale) -> String {
    let mut out = String::new();
    paragraph(&mut out, "", &opening(report));
    out.push('\n');
    let mut table =
        Table::for_counts(&mut out, "gaps", report.cpus.iter().map(|cpu| cpu.times.count));
    report.cpus.iter().for_each(|cpu| {
        table.times(&format!("CPU {}", cpu.cpu), cpu.times.count, Some(&cpu.times))
    });
    report.cpus.iter().for_each(|cpu| detail(&mut out, cpu, scale));
    if let Some(limit) = report.hard_limit_ns {
        let _ = writeln!(
            out,
            "\n{} longer than the limit of {}.",
            counted(report.over_limit, "gap"),
            Nanos(limit)
        );
    }
    warnings::draw(&mut out, &report.warnings);
    out
}

pub fn facts(cpu: &CpuReport) -> String {
    let mut facts = format!(
        "sampled {} ({:.1}% of the run), every {}; lost {:.3}% of that",
        Nanos(cpu.sampled_ns),
        cpu.sampled_percent,
        Nanos(cpu.loop_ns),
        cpu.lost_percent
    );
    facts.extend(cpu.smi_count.map(|count| format!("; {}", counted(count, "SMI"))));
    facts.extend(cpu.steal_ns.map(|steal| {
        if steal == 0 {
            "; steal time under 10 ms".into()
        } else {
            format!("; steal time {}", Nanos(steal))
        }
    }));
    facts
}

fn detail(out: &mut String, cpu: &CpuReport, scale: Scale) {
    out.push('\n');
    paragraph(out, &format!("CPU {}: ", cpu.cpu), &facts(cpu));
    if cpu.gaps.is_empty() {
        return;
    }
    chart(out, &cpu.times, scale);

    let _ = writeln!(
        out,
        "\n  {:40}{:>11}{:>9}{:>9}{:>9}",
        "cause", "in gaps", "total", "share", "max"
    );
    for total in cpu.by_cause.iter().take(MAX_CAUSES) {
        let share = 100.0 * total.total_ns as f64 / cpu.times.total_ns as f64;
        let (label, count) = (label(total.cause, &total.name), Count(total.count));
        let _ = writeln!(
            out,
            "  {:40}{count:>11}{:>9}{share:>8.1}%{:>9}",
            Safe(&label),
            compact(total.total_ns),
            compact(total.max_ns)
        );
    }
    more(out, cpu.by_cause.len(), MAX_CAUSES, "cause");

    out.push_str("\n  The worst gaps:\n");
    let mut worst = Vec::from_iter(&cpu.gaps);
    worst.sort_by_key(|gap| std::cmp::Reverse(gap.duration_ns));
    for gap in worst.iter().take(WORST_GAPS) {
        paragraph(
            out,
            &format!("  {:>8} at {:.6} s  ", compact(gap.duration_ns), seconds(gap)),
            &causes(gap),
        );
    }
}

/// One line, for `--watch`.
pub fn gap(gap: &Gap) -> String {
    format!(
        "{:11.6} s  CPU {:<3} {:>8}  {}\n",
        seconds(gap),
        gap.cpu,
        compact(gap.duration_ns),
        Safe(&causes(gap))
    )
}

fn seconds(gap: &Gap) -> f64 {
    gap.at_ns as f64 / 1e9
}

pub fn label(cause: Cause, name: &Option<String>) -> String {
    name.as_ref().map_or(cause.to_string(), |name| format!("{cause} {name}"))
}

pub fn causes(gap: &Gap) -> String {
    match &gap.causes[..] {
        [only] => label(only.cause, &only.name),
        several => Vec::from_iter(several.iter().map(|share| {
            format!("{} {}", label(share.cause, &share.name), compact(share.duration_ns))
        }))
        .join(", "),
    }
}
