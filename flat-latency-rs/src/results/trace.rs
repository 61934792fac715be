//! Each call and event as it happens. See [`Trace`](crate::Trace).

pub use crate::model::call::State;

use crate::model::call::Call;
use crate::model::kind::Kind;
use crate::results::causes::CallExplanation;
use crate::results::report::{Coverage, Polls, Report, Value, is_zero};
use serde::{Deserialize, Serialize, Serializer};
use std::sync::Arc;

/// What has been traced since the start or the last batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The time that it covers, and what was lost. Its start time is the run's.
    pub coverage: Coverage,
    /// Tree after tree, as each ended. In a tree, a call comes before those inside it. If events
    /// were lost, the last entry is named `(lost)`, and has their number.
    pub entries: Vec<Entry>,
    /// In the last batch of a run that is split into groups, the figures of all its calls.
    pub totals: Option<Report>,
}

/// A call or a single event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// The function, span or event.
    pub name: Arc<str>,
    /// What was probed.
    pub kind: Kind,
    /// The process; 0 for an idle task, and outside this PID namespace.
    pub pid: u32,
    /// The thread on which it began.
    pub tid: u32,
    /// That thread's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The CPU on which it began. On aarch64 only the perf engine knows that, and the others give `u32::MAX`.
    pub cpu: u32,
    /// When it began, after the start of the run.
    pub at_ns: u64,
    /// How long it took, or had run when it was given up, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ns: Option<u64>,
    /// How many calls it is inside.
    pub depth: u32,
    /// Its arguments, by name.
    #[serde(serialize_with = "as_map", deserialize_with = "in_order")]
    pub args: Vec<(String, Value)>,
    /// What became of it.
    pub state: State,
    /// `irq`, `softirq` or `nmi`, if it ran in an interrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<String>,
    /// Whether other calls of its thread may overlap it without being inside it.
    #[serde(rename = "async", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_async: bool,
    /// For a future, its polls.
    #[serde(flatten)]
    pub polls: Option<Polls>,
    /// Its group's key, if the run is split into groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// At depth 0, if that was asked for: where in user code it began, and the callers of that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
    /// How many calls inside it are not in the trace, since the flight recorder had no room for them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub omitted_calls: u64,
    /// Why it was slow, if it was and that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<Box<CallExplanation>>,
}

impl Entry {
    /// `origin` is the start of the run.
    pub(crate) fn of(call: Call, origin: u64) -> Self {
        Self {
            name: call.name,
            kind: call.kind,
            pid: call.task.shown_pid(),
            tid: call.task.shown_tid(),
            thread: call.thread,
            cpu: call.cpu,
            at_ns: call.start.saturating_sub(origin),
            duration_ns: call.duration,
            depth: call.depth,
            args: call.args,
            state: call.state,
            interrupt: None,
            is_async: call.is_future,
            polls: call.polls.map(Polls::of),
            group: call.group,
            stack: Vec::new(),
            omitted_calls: call.omitted,
            explain: None,
        }
    }

    /// Says in the trace itself that events are missing before this time.
    pub(crate) fn of_loss(at_ns: u64, events: u64) -> Self {
        Self {
            name: "(lost)".into(),
            kind: Kind::Counter,
            pid: 0,
            tid: 0,
            thread: None,
            cpu: 0,
            at_ns,
            duration_ns: None,
            depth: 0,
            args: vec![("events".into(), Value::Unsigned(events))],
            state: State::Instant,
            interrupt: None,
            is_async: false,
            polls: None,
            group: None,
            stack: Vec::new(),
            omitted_calls: 0,
            explain: None,
        }
    }
}

pub(crate) fn as_map<S: Serializer>(
    pairs: &[(String, Value)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

pub(crate) fn in_order<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, Value)>, D::Error> {
    struct Pairs;
    impl<'de> serde::de::Visitor<'de> for Pairs {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a map of arguments")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(
            self,
            mut map: A,
        ) -> Result<Self::Value, A::Error> {
            let pairs = std::iter::from_fn(|| map.next_entry().transpose());
            pairs.map(|pair| pair.map(|(name, value)| (name, Value::of_json(value)))).collect()
        }
    }
    deserializer.deserialize_map(Pairs)
}
