//! What hooks are told.

use crate::Value;
use core::time::Duration;

/// What a hook is told.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// What happened.
    pub kind: EventKind,
    /// The function's full path, or the marker's `PROVIDER:NAME`.
    pub name: &'a str,
    /// The `args` of an entry, the `ret` of a return, or a marker's arguments.
    pub args: &'a [Value<'a>],
    /// The same in a call's entry and end, and in no other call under way. 0 for a marker.
    pub call: u64,
    /// At a call's end, how long it took.
    pub duration: Option<Duration>,
    /// At a return, whether the function has the option `err` and returns an error.
    pub failed: bool,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A call begins; for a future, at its first poll.
    Entry,
    /// A call returns.
    Return,
    /// A call ends in a panic, or a future is dropped.
    Unwind,
    /// A [`mark_lazy!`](crate::mark_lazy) fires.
    Marker,
}
