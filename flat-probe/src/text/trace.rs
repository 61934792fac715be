//! Draws a trace: a line for each call or event, indented under the call that it is in.

use super::table::compact;
use super::{Safe, counted, latency};
use flat_latency::report::Value;
use flat_latency::trace::{Batch, Entry, State};
use std::fmt::Write;

/// Deeper calls show their depth as a number.
const DEEPEST_INDENT: u32 = 32;
/// The columns before the call.
const MARGIN: usize = 42;

pub fn draw(batch: &Batch, is_first: bool) -> String {
    let mut out = entries(&batch.entries, is_first);
    if let Some(totals) = batch.totals.as_ref().filter(|totals| !totals.probes.is_empty()) {
        out.push('\n');
        latency::table(&mut out, totals, &Vec::from_iter(&totals.probes));
    }
    out
}

pub fn entries<'a>(entries: impl IntoIterator<Item = &'a Entry>, is_first: bool) -> String {
    let mut out = String::new();
    for entry in entries {
        if is_first && out.is_empty() {
            let _ = writeln!(
                out,
                "{:>10} {:>7} {:12} {:>8}  call",
                "seconds", "thread", "", "duration"
            );
        }
        line(&mut out, entry);
    }
    out
}

fn line(out: &mut String, entry: &Entry) {
    let duration = match (entry.duration_ns, entry.state) {
        (Some(length), State::Unfinished) => format!(">{}", compact(length)),
        (Some(length), _) => compact(length),
        (None, State::Instant) => String::new(),
        (None, _) => "?".into(),
    };
    let thread: String =
        Safe(entry.thread.as_deref().unwrap_or_default()).to_string().chars().take(12).collect();
    let (seconds, micros) = (entry.at_ns / 1_000_000_000, entry.at_ns % 1_000_000_000 / 1000);
    let indent = 2 * entry.depth.min(DEEPEST_INDENT) as usize;
    let _ = write!(
        out,
        "{seconds:3}.{micros:06} {:7} {thread:12} {duration:>8}  {:indent$}",
        entry.tid, ""
    );
    if entry.depth > DEEPEST_INDENT {
        let _ = write!(out, "[{}] ", entry.depth);
    }
    let _ = write!(out, "{}", Safe(&entry.name));
    for (name, value) in &entry.args {
        let _ = match value {
            Value::Text(text) => write!(
                out,
                " {}=\"{}\"",
                Safe(name),
                Safe(&text.replace('\\', "\\\\").replace('"', "\\\""))
            ),
            value => write!(out, " {}={value}", Safe(name)),
        };
    }
    let notes = [
        entry.group.as_ref().map(|group| format!("group {group}")),
        entry.interrupt.as_ref().map(|context| format!("in {context}")),
        entry.polls.map(|polls| {
            format!("busy {} in {}", compact(polls.busy_ns), counted(polls.polls, "poll"))
        }),
        match entry.state {
            State::Unwound => Some("unwound".into()),
            State::Unfinished => Some("unfinished".into()),
            State::Lost => Some("its end was lost".into()),
            State::Running => Some("still running".into()),
            _ => None,
        },
    ];
    out.extend(notes.iter().flatten().map(|note| format!(" [{}]", Safe(note))));
    out.push('\n');
    for (index, frame) in entry.stack.iter().enumerate() {
        let _ = writeln!(
            out,
            "{:MARGIN$}  {} {}",
            "",
            if index == 0 { "  at" } else { "from" },
            Safe(frame)
        );
    }
}
