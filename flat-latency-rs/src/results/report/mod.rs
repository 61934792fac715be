//! Results as plain data. Serialised, these are the JSON documents of `docs/json.md`.

mod coverage;
mod figures;
mod parts;
mod slowest;

pub use crate::model::kind::{Engine, Kind};
pub use crate::model::value::Value;
pub use crate::model::warning::WarningCode;
pub(crate) use coverage::SCHEMA;
pub use coverage::{Coverage, Header, ProbedFile, Unmeasured};
pub use figures::{Figures, Polls, Running, Times};
pub(crate) use parts::Parts;
pub use slowest::SlowCall;
pub(crate) use slowest::{DEEPEST_CALL, Origin, is_zero};

use crate::results::budget::Verdict;
use crate::results::explain::Explanation;
use flat::__private::{Summary, doubt, warn};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The latencies of one run, or of one interval of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The time that it covers, and what was lost.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// One entry for each function or span.
    pub probes: Vec<ProbeReport>,
    /// If calls were explained, the target's cgroups that their CPU limits held back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub throttled: Vec<Throttling>,
    /// What [`Budget::check`](crate::budget::Budget::check) found, for whoever puts it here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Verdict>,
    /// How many of each probe's slowest calls are kept, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowest_limit: Option<usize>,
    /// The runs and intervals that it is made of.
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    pub(crate) parts: Parts,
}

/// So that `report.warnings` and `report.lost_events` read as they do in JSON.
impl std::ops::Deref for Report {
    type Target = Coverage;

    fn deref(&self) -> &Coverage {
        &self.coverage
    }
}

/// A cgroup that ran out of CPU time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Throttling {
    /// The cgroup's directory.
    pub cgroup: String,
    /// In how many of its limit's periods it was throttled.
    pub periods: u64,
    /// How long it was throttled in all, summed over CPUs.
    pub throttled_ns: u64,
}

impl Report {
    pub(crate) fn new(coverage: Coverage, probes: Vec<ProbeReport>) -> Self {
        Self {
            coverage,
            probes,
            throttled: Vec::new(),
            budgets: Vec::new(),
            slowest_limit: None,
            parts: Parts::default(),
        }
    }

    /// A probe's name, with what tells it from another of the same name.
    pub fn title(&self, probe: &ProbeReport) -> String {
        let namesakes = || self.probes.iter().filter(|other| other.name == probe.name);
        match namesakes().count() {
            0 | 1 => probe.name.clone(),
            _ if namesakes().any(|other| other.kind != probe.kind) => {
                format!("{} ({})", probe.name, probe.kind)
            }
            _ if probe.kind != Kind::Uprobe => {
                format!("{} by {}", probe.name, probe.paired_by.as_deref().unwrap_or("thread"))
            }
            _ => format!("{}:{}", probe.identity().file, probe.name),
        }
    }

    /// The first entry that `name` names: in full, by a tail of its path, or as a glob.
    pub fn probe(&self, name: &str) -> Option<&ProbeReport> {
        let exact = self.probes.iter().find(|probe| probe.name == name);
        exact.or_else(|| {
            self.probes.iter().find(|probe| flat::__private::names_function(name, &probe.name))
        })
    }

    /// Asserts that this percentile, from 0 to 100, is below `limit` for every probe. It warns and
    /// treats a quantile as [`flat::Stats::assert_below`] does.
    ///
    /// # Panics
    /// With the histogram, if it is not; if a probe has no completed call; if a call that failed, was
    /// unwound or is unfinished ran past the limit; or if events were lost, or part of the run is
    /// [unmeasured](Coverage::unmeasured).
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        let is_whole = |probe: &ProbeReport| self.shortfall(&probe.name).is_none();
        assert!(
            self.probes.iter().all(is_whole) && !self.probes.is_empty(),
            "the report is incomplete: {:?}",
            self.warnings
        );
        for probe in &self.probes {
            let (name, tally) = (&probe.name, crate::results::budget::tally(probe));
            if let Some(breach) = (Summary { name, tally: &tally }).breach(percentile, limit) {
                panic!("{breach}");
            }
            if let Some(doubt) = doubt(percentile, tally.completed.count()) {
                warn(name, &doubt);
            }
        }
    }
}

/// The calls of one function or span.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeReport {
    /// The demangled path, or `PROVIDER:BEGIN,END`.
    pub name: String,
    /// What was probed.
    pub kind: Kind,
    /// How it was measured.
    pub engine: Engine,
    /// The argument that a span is paired by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paired_by: Option<String>,
    /// Why a function did not get a cheaper engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_reason: Option<String>,
    /// The file that holds it, if that is known.
    pub file: Option<String>,
    /// What an empty function measures, probed the same way. It is never subtracted.
    pub floor_ns: u64,
    /// Whether the median is within three times the floor, and so is much the probe's own cost.
    pub near_floor: bool,
    /// The figures of all its calls.
    #[serde(flatten)]
    pub figures: Figures,
    /// The same calls, split by [`Coverage::by`], the greatest total first.
    pub groups: Vec<Group>,
    /// Where their time went, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<Explanation>,
    /// Its slowest calls that returned, the slowest first, if those were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slowest: Vec<SlowCall>,
}

/// What makes two entries, of any two runs, the same probe.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Identity {
    pub name: String,
    pub kind: Kind,
    pub paired_by: Option<String>,
    /// For a plain function, its file's name without the directory.
    pub file: String,
}

impl ProbeReport {
    /// Whether `other`, of any report, is the same function or span.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.identity() == other.identity()
    }

    pub(crate) fn identity(&self) -> Identity {
        let file = self
            .file
            .as_deref()
            .filter(|_| self.kind == Kind::Uprobe)
            .and_then(|path| path.rsplit('/').next());
        Identity {
            name: self.name.clone(),
            kind: self.kind,
            paired_by: self.paired_by.clone(),
            file: file.unwrap_or_default().into(),
        }
    }

    pub(crate) fn new(
        name: &str,
        kind: Kind,
        engine: Engine,
        floor_ns: u64,
        figures: Figures,
    ) -> Self {
        let near_floor = figures.times.is_near(floor_ns);
        Self {
            name: name.into(),
            kind,
            engine,
            paired_by: None,
            engine_reason: None,
            file: None,
            floor_ns,
            near_floor,
            figures,
            groups: Vec::new(),
            explain: None,
            slowest: Vec::new(),
        }
    }
}

/// The calls that share a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// An id or an argument's value; or `(other)`, `(none)` or `(unreadable)`.
    pub key: String,
    /// The process's or thread's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The figures of these calls.
    #[serde(flatten)]
    pub figures: Figures,
}

/// An address as a hex string.
pub(crate) mod hex {
    use crate::model::value::parse_address;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{address:#x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        let text = String::deserialize(deserializer)?;
        parse_address(&text).ok_or_else(|| D::Error::custom(format!("`{text}` is not an address")))
    }
}
