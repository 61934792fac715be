//! The kinds of probe, and the names of the engines.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What was probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// A function with `#[flat::probe]`.
    Probe,
    /// Any function, by its symbol.
    Uprobe,
    /// A marker, or a span between two.
    Sdt,
    /// A system call.
    Syscall,
    /// A kernel function.
    Kprobe,
    /// A tracepoint, or a span between two.
    Tracepoint,
    /// A software or hardware counter.
    Counter,
    /// A span from the entry of one function to that of another.
    Span,
    /// The time for which a thread is busy between two idle waits.
    Busy,
}

impl Kind {
    /// Whether it is a place in a program's code that has no recorder of its own.
    pub(crate) fn is_in_plain_code(self) -> bool {
        matches!(self, Self::Uprobe | Self::Sdt | Self::Span)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// How it was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Engine {
    /// Kernel probes, through perf events.
    Perf,
    /// The recorder inside a program that uses `flat`.
    InProcess,
    /// Jumps that are written into the target's code, and lead to a recorder.
    Patch,
}

impl fmt::Display for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
