//! A probe's slowest calls, each with the calls inside it.

use super::coverage::date;
use super::{Polls, Value};
use crate::model::call::{Call, State};
use crate::results::trace::{as_map, in_order};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// JSON readers limit how deeply a document may nest, so deeper calls are only counted.
pub(crate) const DEEPEST_CALL: u32 = 32;

/// One of a probe's slowest calls, or a timed call inside such a one.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlowCall {
    /// The function or span.
    pub name: Arc<str>,
    /// How long it took. Only a call inside another can lack this, if its end was not seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ns: Option<u64>,
    /// The part of that which it spent in no timed call, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_ns: Option<u64>,
    /// When it began, after the start of its run.
    pub at_ns: u64,
    /// When it began, in nanoseconds since 1970.
    #[serde(deserialize_with = "date")]
    pub start_time_ns: u64,
    /// The process; 0 if it has no id that is known here.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
    /// That thread's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// Its arguments, by name.
    #[serde(serialize_with = "as_map", deserialize_with = "in_order")]
    pub args: Vec<(String, Value)>,
    /// What became of it.
    pub state: State,
    /// Its group's key, if the run is split into groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// For a future, its polls.
    #[serde(flatten)]
    pub polls: Option<Polls>,
    /// The timed calls directly inside it, in order of time.
    pub children: Vec<SlowCall>,
    /// How many further calls were inside it, for which there was no room.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_calls: u64,
}

pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The start of a run, on the monotonic clock and since 1970.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub monotonic: u64,
    pub wall: u64,
}

impl SlowCall {
    /// `tree` is a call, followed by those inside it. `None` if it is empty.
    pub(crate) fn of(tree: &[Call], origin: Origin) -> Option<Self> {
        let (call, inside) = tree.split_first()?;
        let at_ns = call.start.saturating_sub(origin.monotonic);
        let (mut children, mut omitted_calls) = (Vec::new(), call.omitted);
        if call.depth < DEEPEST_CALL {
            let trees = inside.chunk_by(|_, next| next.depth > call.depth + 1);
            children.extend(trees.filter_map(|tree| Self::of(tree, origin)));
            // A future joins the tree as it ends.
            children.sort_by_key(|child| child.at_ns);
        } else {
            let counts = inside.iter().map(|call| call.omitted.saturating_add(1));
            omitted_calls = counts.fold(omitted_calls, u64::saturating_add);
        }
        Some(Self {
            name: Arc::clone(&call.name),
            duration_ns: call.duration,
            self_ns: call.duration.zip(call.inside).map(|(all, inside)| all.saturating_sub(inside)),
            at_ns,
            start_time_ns: origin.wall.saturating_add(at_ns),
            pid: call.task.shown_pid(),
            tid: call.task.shown_tid(),
            thread: call.thread.clone(),
            args: call.args.clone(),
            state: call.state,
            group: call.group.clone(),
            polls: call.polls.map(Polls::of),
            children,
            omitted_calls,
        })
    }
}
