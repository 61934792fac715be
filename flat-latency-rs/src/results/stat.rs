//! How often events happen. See [`Stat`](crate::Stat).

use crate::model::kind::Kind;
use crate::results::report::Coverage;
use serde::{Deserialize, Serialize};

/// The counts of one run, or of one interval of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// The time that it covers, and what was lost.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// How often the gate opened, in all threads; `None` without a gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openings: Option<u64>,
    /// The events, in the order in which they were named.
    pub events: Vec<EventCount>,
}

impl Counts {
    /// The event of this name.
    pub fn event(&self, name: &str) -> Option<&EventCount> {
        self.events.iter().find(|event| event.name == name)
    }
}

/// One event's counts. What could not be counted is `None`, never 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventCount {
    /// The event's name as it is typed, without its file.
    pub name: String,
    /// What was probed.
    pub kind: Kind,
    /// While the gate was open.
    pub count: Option<u64>,
    /// Whether it was open or not.
    pub total: Option<u64>,
    /// `count` for each time that the gate opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_opening: Option<f64>,
    /// `ns` for a clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Why a count is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// If it had to share the hardware, the share of the time from which it is estimated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted_percent: Option<f64>,
    /// The same counts, split into groups, the greatest first.
    pub groups: Vec<GroupCount>,
}

/// The events that share a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupCount {
    /// The group's key, like [`Group::key`](crate::report::Group::key).
    pub key: String,
    /// The process's or thread's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// While the gate was open.
    pub count: u64,
    /// Whether it was open or not.
    pub total: u64,
}
