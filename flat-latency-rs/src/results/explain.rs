//! Where the time of calls went. See [`Latency::explain`](crate::Latency::explain).

use crate::results::causes::{Stretch, Why};
use serde::{Deserialize, Serialize};

/// Why a function's slowest calls are slow. It covers the completed calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The cause, in a sentence.
    pub verdict: String,
    /// The state that most of the slowest calls' extra time is spent in.
    pub reason: Reason,
    /// All calls.
    pub all: Split,
    /// The middle half, by duration.
    pub typical: Split,
    /// The slowest 1%, and at least one; or else those from [`Why::slower_than_ns`].
    pub slow: Split,
    /// The few slowest, each by itself.
    pub slowest: Vec<SlowCall>,
    /// The causes, if they were looked for. System calls and locks are then not listed in the sets,
    /// and minor faults are estimated.
    #[serde(flatten)]
    pub why: Option<Why>,
}

/// A state that a call can be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// On a CPU.
    Running,
    /// Able to run, and without a CPU.
    Preempted,
    /// Asleep in the kernel.
    Blocked,
    /// A future between two polls, or a goroutine that is on no thread.
    Suspended,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(out)
    }
}

/// The mean call of a set. The four states add up to `mean_ns`; the lists overlap with them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Split {
    /// How many calls the set has.
    pub calls: u64,
    /// Their mean duration.
    pub mean_ns: u64,
    /// See [`Reason::Running`].
    pub running_ns: u64,
    /// See [`Reason::Preempted`].
    pub preempted_ns: u64,
    /// See [`Reason::Blocked`].
    pub blocked_ns: u64,
    /// See [`Reason::Suspended`].
    pub suspended_ns: u64,
    /// The tasks that took the CPU first, and [`Part::RUN_QUEUE`].
    pub preempted_by: Vec<Part>,
    /// The system calls, the longest first.
    pub syscalls: Vec<Part>,
    /// The waits for locks and conditions.
    pub locks: Vec<Part>,
    /// The page faults that needed no I/O.
    pub minor_faults: f64,
    /// The page faults that needed I/O.
    pub major_faults: f64,
}

/// Something that happens inside calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// A task, a system call or a lock.
    pub name: String,
    /// How often it happens in one call.
    pub count: f64,
    /// The time that it takes of one call.
    pub mean_ns: u64,
}

impl Part {
    /// The name of the wait for a CPU that follows a wake-up.
    pub const RUN_QUEUE: &str = "(run queue)";
}

/// One of the slowest calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlowCall {
    /// When it began, after the start of the run.
    pub at_ns: u64,
    /// Its process.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
    /// The state that most of its extra time was spent in.
    pub reason: Reason,
    /// `reason` in words, with the lock, system call or task.
    pub cause: String,
    /// Its time.
    #[serde(flatten)]
    pub split: Split,
    /// What it did in order of time, if causes were looked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Stretch>,
}
