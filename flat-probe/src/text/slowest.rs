//! Draws a probe's slowest calls, each as a tree of the timed calls inside it.

use super::table::compact;
use super::trace::{Remarks, arguments};
use super::{Safe, counted};
use flat_latency::report::SlowCall;
use std::cmp::Reverse;
use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

/// Of the calls directly inside one, so many of the longest get a line.
const MAX_CHILDREN: usize = 8;
/// Of all the calls inside a slow one, so many of the longest get a line.
const MAX_LINES: usize = 24;

pub fn draw<'a>(out: &mut String, calls: impl IntoIterator<Item = &'a SlowCall>) {
    for (index, call) in calls.into_iter().enumerate() {
        if index == 0 {
            let _ = writeln!(out, "  {:>8} {:>8}  the slowest calls", "duration", "self");
        }
        let date = UNIX_EPOCH + Duration::from_nanos(call.start_time_ns);
        let place = format!("{} {}", call.tid, call.thread.as_deref().unwrap_or_default());
        let _ = writeln!(
            out,
            "  {}. {} (+{:.3} s), thread {}",
            index + 1,
            humantime::format_rfc3339_micros(date),
            call.at_ns as f64 / 1e9,
            Safe(place.trim_end())
        );
        tree(out, call, 0, shortest_shown(call));
    }
}

fn length(call: &SlowCall) -> u64 {
    call.duration_ns.unwrap_or(0)
}

/// The duration below which a call inside `root` gets no line.
fn shortest_shown(root: &SlowCall) -> u64 {
    let (mut lengths, mut to_visit) = (Vec::new(), vec![root]);
    while let Some(call) = to_visit.pop() {
        lengths.extend(call.children.iter().map(length));
        to_visit.extend(&call.children);
    }
    lengths.sort_unstable_by_key(|length| Reverse(*length));
    lengths.get(MAX_LINES).map_or(0, |first_hidden| first_hidden.saturating_add(1))
}

fn tree(out: &mut String, call: &SlowCall, depth: usize, shortest: u64) {
    let time = |nanos: Option<u64>| nanos.map_or("?".into(), compact);
    let _ = write!(out, "  {:>8} {:>8}  ", time(call.duration_ns), time(call.self_ns));
    let _ = write!(out, "{}{}", "  ".repeat(depth), Safe(&call.name));
    arguments(out, &call.args);
    let remarks = Remarks {
        group: call.group.as_deref().filter(|_| depth == 0),
        interrupt: None,
        polls: call.polls,
        state: call.state,
        omitted_calls: call.omitted_calls,
    };
    let _ = writeln!(out, "{remarks}");

    let mut shown = Vec::from_iter(&call.children);
    shown.sort_by_key(|child| Reverse(length(child)));
    let kept = shown.iter().take(MAX_CHILDREN).filter(|child| length(child) >= shortest).count();
    let rest = shown.split_off(kept);
    shown.sort_by_key(|child| child.at_ns);
    for child in shown {
        tree(out, child, depth + 1, shortest);
    }
    if !rest.is_empty() {
        let total = rest.iter().map(|child| length(child)).fold(0, u64::saturating_add);
        let calls =
            counted(rest.len() as u64, if kept > 0 { "shorter call" } else { "short call" });
        let indent = "  ".repeat(depth + 1);
        let _ = writeln!(
            out,
            "  {:>8} {:8}  {indent}({calls}, which --json lists)",
            compact(total),
            ""
        );
    }
}
