//! What the perf engine gives the analysis, in time order.

use crate::plan::{Step, Style};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Event<'a> {
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
    pub task: Task,
    pub kind: EventKind<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventKind<'a> {
    Hit(Hit<'a>),
    Started {
        parent: Task,
    },
    Named(&'a [u8]),
    /// The process runs a new program, of this name.
    Executed(&'a [u8]),
    Exited,
    /// Hits may be missing from here on, so no open call can be trusted.
    Gap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hit<'a> {
    pub row: usize,
    pub step: Step,
    pub call: CallId,
    pub cpu: u32,
    pub argument: Option<Reading<'a>>,
    pub return_address: Option<u64>,
}

/// Which call of a row a hit belongs to. See [`Pairing`](crate::plan::Pairing).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallId {
    Thread,
    Nested,
    Key(u64),
    Frame { stack: u64, position: u64 },
}

/// An argument's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reading<'a> {
    Number(u64, Style),
    Text { bytes: &'a [u8], is_cut: bool },
    Unreadable,
}
