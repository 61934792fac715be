//! Waits for locks. See [`Locks`](crate::Locks).

use crate::results::report::{Coverage, Figures, Group, hex};
use serde::{Deserialize, Serialize};

/// The waits of one run, or of one interval of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Contention {
    /// The time that it covers, and what was lost.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The locks that were waited for, the greatest total first.
    pub locks: Vec<Lock>,
    /// The waits that are not known to be contention, each with its [`Lock::waiting`], in the same order.
    pub other_waits: Vec<Lock>,
}

/// The waits of one process for one lock. Those still under way count as unfinished.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lock {
    /// Whose lock it is.
    pub kind: LockKind,
    /// The static variable that holds it, or else its chief caller.
    pub name: String,
    /// Whether `name` is a variable's.
    #[serde(rename = "static")]
    pub is_static: bool,
    /// Where it is.
    #[serde(with = "hex")]
    pub address: u64,
    /// Whether these are the waits for several locks of one caller, of which `address` is the first.
    pub has_other_addresses: bool,
    /// The process that waited.
    pub pid: u32,
    /// Its name.
    pub process: Option<String>,
    /// Such as `mutex`, `spinlock` or `rwsem:read`; `futex` if the callers do not tell.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Why this is not listed as contention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
    /// The function outside the locking code that waited longest.
    pub caller: String,
    /// The figures of all the waits.
    #[serde(flatten)]
    pub figures: Figures,
    /// The same waits by caller, the greatest total first.
    pub callers: Vec<Caller>,
    /// The same waits, split into groups.
    pub groups: Vec<Group>,
}

/// Whose lock it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LockKind {
    /// A program's, seen when it sleeps in the kernel.
    Futex,
    /// The kernel's.
    Kernel,
}

/// A wait that is not contention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Waiting {
    /// For a condition variable or a barrier.
    Condition,
    /// For a thread to end.
    Join,
    /// Parked, as on an empty channel.
    Parked,
    /// For a semaphore.
    Semaphore,
    /// For a lock, until a timeout.
    TimedOut,
    /// Neither its callers nor its behaviour show whether it is for a lock.
    Unclassified,
}

/// The waits from one place.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Caller {
    /// The first function outside the locking code, and as many of its callers as were asked for.
    pub stack: Vec<String>,
    /// The figures of these waits.
    #[serde(flatten)]
    pub figures: Figures,
}
