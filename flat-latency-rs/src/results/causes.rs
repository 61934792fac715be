//! What made slow calls slow. See [`Latency::why`](crate::Latency::why).

use crate::results::explain::Reason;
use serde::{Deserialize, Serialize};

/// The causes of some slow calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Causes {
    /// The one that explains the most time comes first.
    pub causes: Vec<Cause>,
    /// How much longer the slow calls took in all than so many typical ones.
    pub excess_ns: u64,
    /// The part of that which no cause explains.
    pub unexplained_ns: u64,
    /// The part for which flat's own threads had the calls' CPU. It is in no cause, and not unexplained.
    #[serde(default)]
    pub own_ns: u64,
    /// How many samples of a running stack fell into the slow calls.
    pub samples: u64,
    /// Why there is no cause, or why much is unexplained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
}

/// Something that slow calls spend their time on, and typical ones do not.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// The state that the calls were in.
    pub state: Reason,
    /// The cause in a few words.
    pub summary: String,
    /// In how many slow calls it was seen.
    pub calls: u64,
    /// The time that it took of them, less what it takes of so many typical calls.
    pub total_ns: u64,
    /// That as a share of [`Causes::excess_ns`].
    pub share_percent: f64,
    /// Where it happened, the innermost frame first. If a call waited for its turn on a thread, it is
    /// what that thread was doing.
    pub stack: Vec<Frame>,
    /// What the calls waited for: a lock, a file, a timer, another task. For a running call, what
    /// the kernel was doing for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// Where the thread was that ended the wait. For a lock, that is its holder letting go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waker_stack: Vec<Frame>,
    /// The kernel's functions inside `stack`, the innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_stack: Vec<String>,
    /// The outermost function of `stack` that typical calls were not seen in. It is the one to time next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The call of which it took the most.
    pub example: Example,
}

/// A function on a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// Its name, or else `FILE+0xADDRESS`.
    pub function: String,
    /// Its source file, if there is debug information.
    pub file: Option<String>,
    /// The line that it has reached.
    pub line: Option<u32>,
    /// Whether it was inlined into the next frame.
    #[serde(rename = "inlined", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inlined: bool,
    /// Whether it is part of the C library, or of a language's standard library.
    #[serde(rename = "library", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_library: bool,
}

impl Frame {
    /// Such as `shop.rs:12`.
    pub fn short_place(&self) -> Option<String> {
        let name = self.file.as_deref()?.rsplit('/').next()?;
        Some(self.line.map_or(name.into(), |line| format!("{name}:{line}")))
    }
}

/// One slow call.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Example {
    /// When it began, after the start of the run.
    pub at_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
    /// Its process.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
}

/// A part of one call. Between two of them, the call was running and no sample fell.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stretch {
    /// When it began, after the beginning of the call.
    pub offset_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// The state that the call was in.
    pub state: Reason,
    /// As [`Cause::wait`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// The functions that it was in, the innermost first.
    pub functions: Vec<String>,
}

/// Why one call of a trace was slow.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallExplanation {
    /// Its causes, against the typical calls up to then.
    #[serde(flatten)]
    pub causes: Causes,
    /// What it did, in order of time.
    pub timeline: Vec<Stretch>,
}

/// All that the search for a probe's causes has found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Why {
    /// The causes of its slow calls.
    #[serde(flatten)]
    pub causes: Causes,
    /// From how long a call counts as slow, if that was not left to the slowest 1%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slower_than_ns: Option<u64>,
    /// How much running time a sample stands for.
    pub sample_period_ns: u64,
    /// The stacks of slow and typical calls.
    pub profile: Profile,
    /// The durations of all calls over time.
    pub heat_map: HeatMap,
}

/// Stacks, with the time that calls spend in them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// Each frame that the stacks have.
    pub frames: Vec<Frame>,
    /// The stacks, as many of the longest as there is room for.
    pub stacks: Vec<ProfiledStack>,
}

/// One stack of a [`Profile`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProfiledStack {
    /// Indices into [`Profile::frames`], the innermost first.
    pub frames: Vec<usize>,
    /// The state that calls were in there.
    pub state: Reason,
    /// As [`Cause::wait`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// The time that all slow calls spent there.
    pub slow_ns: u64,
    /// The time that so many typical calls spend there.
    pub typical_ns: u64,
}

/// How many calls of each duration began in each step of time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeatMap {
    /// When the first step begins, after the start of the run.
    pub at_ns: u64,
    /// How long each step is.
    pub step_ns: u64,
    /// For each step, its buckets as `[low, high, count]`.
    pub steps: Vec<Vec<[u64; 3]>>,
}
