//! Draws where a function's time went: its typical calls beside its slowest.

use super::table::compact;
use super::{Safe, causes, fraction, paragraph};
use flat::__private::{Count, Nanos};
use flat_latency::explain::{Explanation, Part, Split};
use std::fmt::Write;

const LABEL: usize = 46;
const COLUMN: usize = 16;
const MAX_PARTS: usize = 4;

pub fn draw(out: &mut String, explanation: &Explanation) {
    if let Some(why) = &explanation.why {
        return causes::draw(out, explanation, why);
    }
    let Explanation { typical, slow, .. } = explanation;
    out.push('\n');
    paragraph(out, "  ", &explanation.verdict);
    out.push('\n');
    line(out, "the mean call", ["typical".into(), "slowest 1%".into()]);
    let both = |cell: &dyn Fn(&Split) -> String| [typical, slow].map(cell);
    line(out, "calls", both(&|split| Count(split.calls).to_string()));
    line(out, "time", both(&|split| time(split.mean_ns)));
    for (index, (state, _)) in states(slow).into_iter().enumerate() {
        if state != "suspended" || explanation.all.suspended_ns > 0 {
            line(out, &format!("  {state}"), both(&|split| time(states(split)[index].1)));
        }
        if state == "preempted" {
            parts(out, explanation, "    by ", |split| &split.preempted_by);
        }
    }
    parts(out, explanation, "system call ", |split| &split.syscalls);
    parts(out, explanation, "", |split| &split.locks);
    for (label, counts) in [
        ("page faults", [typical.minor_faults, slow.minor_faults]),
        ("page faults with I/O", [typical.major_faults, slow.major_faults]),
    ] {
        if counts.iter().any(|count| *count > 0.0) {
            line(out, label, counts.map(fraction));
        }
    }

    out.push_str("\n  The slowest calls:\n");
    for call in &explanation.slowest {
        let states = states(&call.split).into_iter().filter(|(_, nanos)| *nanos > 0);
        let states =
            Vec::from_iter(states.map(|(state, nanos)| format!("{} {state}", compact(nanos))))
                .join(", ");
        let text = format!(
            "{}; thread {}, {} into the run ({states})",
            call.cause,
            call.tid,
            Nanos(call.at_ns)
        );
        paragraph(out, &format!("  {:>8}  ", compact(call.split.mean_ns)), &text);
    }
}

fn states(split: &Split) -> [(&'static str, u64); 4] {
    [
        ("running", split.running_ns),
        ("preempted", split.preempted_ns),
        ("blocked", split.blocked_ns),
        ("suspended", split.suspended_ns),
    ]
}

fn time(nanos: u64) -> String {
    if nanos == 0 { "-".into() } else { compact(nanos) }
}

fn line(out: &mut String, label: &str, [typical, slow]: [String; 2]) {
    let mut label = Safe(label).to_string();
    if label.chars().count() > LABEL {
        let _ = writeln!(out, "  {}", std::mem::take(&mut label));
    }
    let _ = writeln!(out, "  {label:LABEL$}{typical:>COLUMN$}{slow:>COLUMN$}");
}

/// The longest of either set, each as its time and how often it happens in a call.
fn parts(out: &mut String, explanation: &Explanation, prefix: &str, list: fn(&Split) -> &[Part]) {
    let splits = [&explanation.typical, &explanation.slow];
    let mut longest = Vec::from_iter(splits.into_iter().flat_map(list));
    longest.sort_by_key(|part| std::cmp::Reverse(part.mean_ns));
    let mut shown = Vec::new();
    for Part { name, .. } in longest {
        if shown.len() < MAX_PARTS && !shown.contains(&name) {
            shown.push(name);
            let cell = |split| {
                list(split).iter().find(|part| part.name == *name).map_or("-".into(), |part| {
                    format!("{}× {}", fraction(part.count), time(part.mean_ns))
                })
            };
            let label = if name == Part::RUN_QUEUE {
                "    waiting for a CPU after a wake-up".into()
            } else {
                format!("{prefix}{name}")
            };
            line(out, &label, splits.map(cell));
        }
    }
}
