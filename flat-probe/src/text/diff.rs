//! Draws two latency reports side by side.

use super::table::compact;
use super::{Safe, verdicts, warnings};
use flat::__private::Count;
use flat_latency::diff::{Comparison, Finding, Pair, Side};
use std::fmt::Write;

pub fn draw(comparison: &Comparison) -> String {
    let mut out = String::new();
    line(&mut out, "", ["old", "new", "change"].map(String::from), "");
    comparison.probes.iter().for_each(|pair| probe(&mut out, pair));
    verdicts(&mut out, &comparison.verdicts);
    warnings::draw(&mut out, &comparison.warnings);
    out
}

fn line(out: &mut String, label: &str, [old, new, change]: [String; 3], remark: &str) {
    let line = format!("  {:12}{old:>14}{new:>14}{change:>11}  {remark}", Safe(label));
    let _ = writeln!(out, "{}", line.trim_end());
}

fn probe(out: &mut String, pair: &Pair) {
    let _ = writeln!(out, "{}", Safe(&pair.name));
    let sides = [pair.old, pair.new];
    type Count = fn(Side) -> u64;
    let counts: [(_, Count); 4] = [
        ("calls", |side| side.count),
        ("failed", |side| side.failed),
        ("unwound", |side| side.unwound),
        ("unfinished", |side| side.unfinished),
    ];
    for (label, count) in counts {
        if label == "calls" || sides.into_iter().flatten().any(|side| count(side) > 0) {
            let [old, new] = sides.map(|side| {
                side.map_or("not probed".into(), |side| Count(count(side)).to_string())
            });
            line(out, label, [old, new, String::new()], "");
        }
    }
    if let [Some(old), Some(new)] = sides
        && old.engine != new.engine
    {
        line(
            out,
            "engine",
            [old.engine.to_string(), new.engine.to_string(), String::new()],
            "not comparable",
        );
    }
    if let Some(change) = pair.changes.first().filter(|change| !change.old_runs_ns.is_empty()) {
        let [old, new] = [&change.old_runs_ns, &change.new_runs_ns].map(|it| it.len().to_string());
        line(out, "runs", [old, new, String::new()], "medians, with their range");
    }
    for change in &pair.changes {
        let remark = match change.finding {
            Finding::Slower => "slower",
            Finding::Faster => "faster",
            Finding::WithinNoise => "within noise",
            _ if change.statistic == "max" => "one call each",
            _ => "too few samples to tell",
        };
        line(
            out,
            &change.statistic,
            [compact(change.old_ns), compact(change.new_ns), format!("{:+.1}%", change.percent)],
            remark,
        );
        if !change.old_runs_ns.is_empty() {
            let [old, new] = [&change.old_runs_ns, &change.new_runs_ns].map(|runs| range(runs));
            line(out, "", [old, new, String::new()], "");
        }
    }
}

/// The figures are sorted.
fn range(runs: &[u64]) -> String {
    match runs {
        [least, .., most] => format!("{}-{}", compact(*least), compact(*most)),
        _ => String::new(),
    }
}
