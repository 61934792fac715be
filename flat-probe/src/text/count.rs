//! Draws how often each function was called.

use super::table::{MAX_GROUPS, group_label, more};
use super::{Safe, counted, fraction, opening, paragraph, warnings};
use flat::__private::Count;
use flat_latency::count::{CallCounts, ProbeCount};
use std::fmt::Write;

/// Up to this many probes without a call keep their line.
const MAX_IDLE_LINES: usize = 5;

pub fn draw(counts: &CallCounts) -> String {
    let mut out = opening(&counts.coverage);
    let by = counts.coverage.by.as_ref().map_or(String::new(), |by| format!(", by {by}"));
    let _ = writeln!(out, "{:>15} {:>13}  probe{}", "calls", "calls/s", Safe(&by));
    let line = |out: &mut String, count: u64, name: &str| {
        let rate = fraction(count as f64 * 1e9 / counts.coverage.duration_ns.max(1) as f64);
        let _ = writeln!(out, "{:>15} {rate:>13}  {}", Count(count).to_string(), Safe(name));
    };

    let idle = counts.probes.iter().filter(|probe| probe.count == 0).count();
    for probe in counts.probes.iter().filter(|probe| probe.count > 0 || idle <= MAX_IDLE_LINES) {
        line(&mut out, probe.count, &title(counts, probe));
        for group in probe.groups.iter().take(MAX_GROUPS) {
            let label = group_label(&group.key, group.name.as_deref());
            line(&mut out, group.count, &format!("  {label}"));
        }
        more(&mut out, probe.groups.len(), MAX_GROUPS, "group");
    }
    if idle > MAX_IDLE_LINES {
        let noun = if idle < counts.probes.len() { "more probe" } else { "probe" };
        let _ = writeln!(out, "{} had no calls.", counted(idle as u64, noun));
    }
    fallbacks(&mut out, counts);
    warnings::draw(&mut out, &counts.coverage.warnings);
    out
}

/// A probe's name, with what tells it from another of the same name.
fn title(counts: &CallCounts, probe: &ProbeCount) -> String {
    let namesakes = || counts.probes.iter().filter(|other| other.name == probe.name);
    match &probe.file {
        _ if namesakes().any(|other| other.kind != probe.kind) => {
            format!("{} ({})", probe.name, probe.kind)
        }
        Some(file) if namesakes().count() > 1 => format!("{file}:{}", probe.name),
        _ => probe.name.clone(),
    }
}

/// A kernel probe costs a hundred times as much, which a survey must not hide.
fn fallbacks(out: &mut String, counts: &CallCounts) {
    let called = counts.probes.iter().filter(|probe| probe.count > 0);
    let mut fallen = called.filter_map(|probe| Some((probe, probe.engine_reason.as_ref()?)));
    let Some((probe, reason)) = fallen.next() else { return };
    let others = match fallen.count() as u64 {
        0 => String::new(),
        others => format!(". So are {}, whose reasons --json gives", counted(others, "more probe")),
    };
    out.push('\n');
    let sentence = format!("{} is on the {} engine because {reason}", probe.name, probe.engine);
    paragraph(out, "", &(sentence + &others));
}
