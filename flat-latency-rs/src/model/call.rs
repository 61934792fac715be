//! Single calls, with the calls inside them.

use super::event::Task;
use super::kind::Kind;
use super::value::Value;
use flat::__private::Polls;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What became of a call, or that it is a single event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    /// It is a single event.
    Instant,
    /// It returned.
    Completed,
    /// It was left by a panic, an exception, `longjmp` or cancellation.
    Unwound,
    /// No end was seen.
    Unfinished,
    /// Events were lost while it ran.
    Lost,
    /// It is here only to hold the entries inside it so far, and comes again when it ends.
    Running,
    /// It returned an error, and its probe has the option `err`.
    Failed,
}

/// Times are nanoseconds.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub name: Arc<str>,
    pub kind: Kind,
    /// Where it began.
    pub task: Task,
    pub thread: Option<String>,
    pub cpu: u32,
    /// On the monotonic clock.
    pub start: u64,
    pub duration: Option<u64>,
    /// The time of the calls directly inside it, if that is known.
    pub inside: Option<u64>,
    /// How many calls inside it are not in its tree, apart from those that a listed call stands for.
    pub omitted: u64,
    pub depth: u32,
    pub state: State,
    pub args: Vec<(String, Value)>,
    pub is_future: bool,
    pub polls: Option<Polls>,
    pub group: Option<String>,
}

/// A call, followed by those inside it. Each comes before its own, and after its earlier siblings.
pub(crate) type CallTree = Vec<Call>;

/// The longest calls of one probe, the longest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct SlowestCalls(pub Vec<CallTree>);

impl SlowestCalls {
    /// Where a call of this length belongs, if it is among the `limit` longest.
    pub fn place_for(&self, duration: u64, limit: usize) -> Option<usize> {
        let is_as_long =
            |tree: &CallTree| tree.first().and_then(|it| it.duration) >= Some(duration);
        Some(self.0.partition_point(is_as_long)).filter(|place| *place < limit)
    }

    /// `make` is called only if the call is kept.
    pub fn offer(&mut self, duration: u64, limit: usize, make: impl FnOnce() -> CallTree) {
        if let Some(place) = self.place_for(duration, limit) {
            self.0.insert(place, make());
            self.0.truncate(limit);
        }
    }
}

/// Adds the arguments at a call's end to those at its beginning.
pub(crate) fn add_end_arguments(
    args: &mut Vec<(String, Value)>,
    at_end: impl IntoIterator<Item = (String, Value)>,
) {
    for (name, value) in at_end {
        // The two ends of a span may both have an `arg0`.
        match args.iter().find(|(known, _)| *known == name) {
            None => args.push((name, value)),
            Some((_, known)) if *known != value => args.push((format!("end.{name}"), value)),
            Some(_) => {}
        }
    }
}
