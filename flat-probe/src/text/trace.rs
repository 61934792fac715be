//! Draws a trace: a line for each call or event, indented under the call that it is in.

use super::table::compact;
use super::{Safe, causes, counted, latency};
use flat_latency::report::{Polls, Value};
use flat_latency::trace::{Batch, Entry, State};
use std::fmt::{self, Write};

/// Deeper calls show their depth as a number.
const DEEPEST_INDENT: u32 = 32;
/// The columns before the call.
const MARGIN: usize = 42;
/// The columns before the causes of a call.
const WHY_MARGIN: usize = 11;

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
    arguments(out, &entry.args);
    let remarks = Remarks {
        group: entry.group.as_deref(),
        interrupt: entry.interrupt.as_deref(),
        polls: entry.polls,
        state: entry.state,
        omitted_calls: entry.omitted_calls,
    };
    let _ = writeln!(out, "{remarks}");
    for (index, frame) in entry.stack.iter().enumerate() {
        let _ = writeln!(
            out,
            "{:MARGIN$}  {} {}",
            "",
            if index == 0 { "  at" } else { "from" },
            Safe(frame)
        );
    }
    if let Some(explanation) = &entry.explain {
        // The stacks of a slow call inside another have been shown with that.
        causes::of_call(out, WHY_MARGIN + indent, &explanation.causes, entry.depth == 0);
    }
}

pub fn arguments(out: &mut String, arguments: &[(String, Value)]) {
    for (name, value) in arguments {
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
}

/// What stands in brackets after a call.
pub struct Remarks<'a> {
    pub group: Option<&'a str>,
    pub interrupt: Option<&'a str>,
    pub polls: Option<Polls>,
    pub state: State,
    pub omitted_calls: u64,
}

impl fmt::Display for Remarks<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notes = [
            self.group.map(|group| format!("group {group}")),
            self.interrupt.map(|context| format!("in {context}")),
            self.polls.map(|polls| {
                format!("busy {} in {}", compact(polls.busy_ns), counted(polls.polls, "poll"))
            }),
            match self.state {
                State::Failed => Some("failed".into()),
                State::Unwound => Some("unwound".into()),
                State::Unfinished => Some("unfinished".into()),
                State::Lost => Some("its end was lost".into()),
                State::Running => Some("still running".into()),
                _ => None,
            },
            (self.omitted_calls > 0)
                .then(|| format!("{} inside not kept", counted(self.omitted_calls, "call"))),
        ];
        notes.iter().flatten().try_for_each(|note| write!(out, " [{}]", Safe(note)))
    }
}
