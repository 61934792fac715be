//! How often each function is called. See [`CallCount`](crate::CallCount).

use crate::model::kind::{Engine, Kind};
use crate::results::report::Coverage;
use serde::{Deserialize, Serialize};

/// The calls of one run, or of one interval of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallCounts {
    /// The time that it covers, and what was lost.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// One entry for each function or span, the greatest count first.
    pub probes: Vec<ProbeCount>,
}

/// The calls of one function or span. A call counts as it begins, whatever becomes of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeCount {
    /// The demangled path, or `PROVIDER:BEGIN,END`.
    pub name: String,
    /// What was probed.
    pub kind: Kind,
    /// How it was counted.
    pub engine: Engine,
    /// Why a function did not get a cheaper engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_reason: Option<String>,
    /// The file that holds it, if that is known.
    pub file: Option<String>,
    /// How many calls began.
    pub count: u64,
    /// The same calls, split by [`Coverage::by`], the greatest count first.
    pub groups: Vec<GroupCount>,
}

/// The calls that share a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupCount {
    /// An id or an argument's value; or `(other)`, `(none)` or `(unreadable)`.
    pub key: String,
    /// The process's or thread's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// How many calls began.
    pub count: u64,
}
