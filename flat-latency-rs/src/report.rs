//! Results as plain data. Serialised, these are the JSON documents of `docs/json.md`.

pub use crate::value::Value;

use crate::binaries::OpenFile;
use crate::budget::Verdict;
use crate::explain::Explanation;
use flat::__private::{Histogram, Summary, Tally, bucket_index};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) const SCHEMA: u32 = 1;

/// What every document starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    /// The version of the JSON format.
    pub schema: u32,
    /// The view that made it, such as `latency`.
    pub view: String,
    /// When it began, in nanoseconds since 1970.
    #[serde(deserialize_with = "date")]
    pub start_time_ns: u64,
    /// The machine's name.
    pub host: String,
    /// The kernel's release.
    pub kernel: String,
}

impl Header {
    pub(crate) fn new(view: &str, start: SystemTime) -> Self {
        let system = nix::sys::utsname::uname().ok();
        let text = |value: Option<&std::ffi::OsStr>| {
            value.unwrap_or_default().to_string_lossy().into_owned()
        };
        Self {
            schema: SCHEMA,
            view: view.into(),
            start_time_ns: start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
            host: text(system.as_ref().map(|system| system.nodename())),
            kernel: text(system.as_ref().map(|system| system.release())),
        }
    }
}

/// What a result covers, what it lacks, and what it cost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// When and where it was measured.
    #[serde(flatten)]
    pub header: Header,
    /// The time that it covers.
    pub duration_ns: u64,
    /// Hits that were dropped. The calls that they belonged to are in no figure.
    pub lost_events: u64,
    /// An estimate of the time that the target spent in probes.
    pub overhead_ns: u64,
    /// That, as a share of the time of the threads that hit them.
    pub overhead_percent: f64,
    /// What the groups are keyed by, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// What a reader of the figures must know.
    pub warnings: Vec<String>,
    /// The files that were probed.
    pub files: Vec<ProbedFile>,
}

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
    /// Its directory.
    pub cgroup: String,
    /// In how many of its limit's periods.
    pub periods: u64,
    /// For how long in all, summed over CPUs.
    pub throttled_ns: u64,
}

impl Report {
    pub(crate) fn new(coverage: Coverage, probes: Vec<ProbeReport>) -> Self {
        Self { coverage, probes, throttled: Vec::new(), budgets: Vec::new() }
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

    /// Asserts that this percentile, from 0 to 100, is below `limit` for every probe.
    ///
    /// # Panics
    /// With the histogram, if it is not; if a probe has no completed call; if a call that was
    /// unwound or is unfinished ran past the limit; or if events were lost.
    #[track_caller]
    pub fn assert_below(&self, percentile: f64, limit: Duration) {
        assert!(
            self.lost_events == 0 && !self.probes.is_empty(),
            "the report is incomplete: {:?}",
            self.warnings
        );
        for ProbeReport { name, figures, .. } in &self.probes {
            let tally = figures.tally();
            if let Some(breach) = (Summary { name, tally: &tally }).breach(percentile, limit) {
                panic!("{breach}");
            }
        }
    }
}

impl Coverage {
    pub(crate) fn add_file(&mut self, file: &OpenFile) {
        if self
            .files
            .iter()
            .all(|known| known.build_id != file.build_id || *known.path != file.path)
        {
            self.files.push(ProbedFile { path: file.name(), build_id: file.build_id.clone() });
        }
    }

    /// `cost` was shared among this many threads.
    pub(crate) fn add_overhead(&mut self, cost: u64, threads: usize) -> f64 {
        let percent = share_of_time(cost, self.duration_ns, threads);
        self.overhead_ns = self.overhead_ns.saturating_add(cost);
        self.overhead_percent =
            ((self.overhead_percent + percent).min(100.0) * 100.0).round() / 100.0;
        percent
    }
}

/// In percent.
pub(crate) fn share_of_time(cost: u64, duration: u64, threads: usize) -> f64 {
    (100.0 * cost as f64 / (duration.max(1) as f64 * threads.max(1) as f64)).min(100.0)
}

/// A file that holds probed code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbedFile {
    /// As the target sees it.
    pub path: String,
    /// The GNU build id, in hexadecimal.
    pub build_id: Option<String>,
}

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
}

impl fmt::Display for Engine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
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
    /// Why an annotated function was not recorded in process.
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

/// What became of a set of calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// The completed calls.
    #[serde(flatten)]
    pub times: Times,
    /// Calls left by a panic, an exception, `longjmp` or cancellation.
    pub unwound: u64,
    /// Those of them whose time is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwound_times: Option<Times>,
    /// Calls that were entered, and of which no end was seen.
    pub unfinished: u64,
    /// How long the oldest of those had run when it was given up.
    pub oldest_unfinished_ns: u64,
    /// For futures, the polls of the completed calls.
    #[serde(flatten)]
    pub polls: Option<Polls>,
    /// At the end of an interval, the calls under way. A later report counts them.
    #[serde(flatten)]
    pub running: Option<Running>,
}

impl Figures {
    /// The reverse of [`of`](Self::of).
    pub(crate) fn tally(&self) -> Tally {
        let polls = self.polls.map(|polls| flat::__private::Polls {
            count: polls.polls,
            busy: polls.busy_ns,
            longest: polls.longest_poll_ns,
        });
        Tally {
            completed: self.times.histogram(),
            unwound: self.unwound,
            unwound_times: self.unwound_times.as_ref().map(Times::histogram).unwrap_or_default(),
            unfinished: self.unfinished,
            oldest_unfinished: self.oldest_unfinished_ns,
            polls: polls.unwrap_or_default(),
        }
    }

    pub(crate) fn of(tally: &Tally, is_future: bool) -> Self {
        Self {
            times: Times::of(&tally.completed),
            unwound: tally.unwound,
            unwound_times: (tally.unwound_times.count() > 0)
                .then(|| Times::of(&tally.unwound_times)),
            unfinished: tally.unfinished,
            oldest_unfinished_ns: tally.oldest_unfinished,
            polls: is_future.then(|| Polls::of(tally.polls)),
            running: None,
        }
    }
}

/// A distribution of durations. The percentiles are within 0.4% of the exact ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Times {
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub p999_ns: u64,
    pub max_ns: u64,
    /// `[low, high, count]` for each bucket `low..high` that is not empty, in order.
    pub buckets: Vec<[u64; 3]>,
}

impl Times {
    /// Any percentile, from 0 to 100; 0 if there is no call.
    pub fn percentile(&self, percent: f64) -> u64 {
        self.histogram().percentile(percent)
    }

    pub(crate) fn histogram(&self) -> Histogram {
        let counts = self.buckets.iter().map(|&[low, _, count]| (bucket_index(low), count));
        let excess = self.buckets.iter().fold(self.total_ns, |rest, &[low, _, count]| {
            rest.saturating_sub(low.saturating_mul(count))
        });
        Histogram::from_counts(counts, excess, self.min_ns, self.max_ns)
    }

    pub(crate) fn is_near(&self, floor: u64) -> bool {
        self.count > 0 && self.p50_ns < floor.saturating_mul(3)
    }

    /// Whether the buckets are on the grid, and hold the count.
    pub(crate) fn is_whole(&self) -> bool {
        let again = Self::of(&self.histogram());
        (again.count, &again.buckets) == (self.count, &self.buckets)
    }

    pub(crate) fn of(histogram: &Histogram) -> Self {
        Self {
            count: histogram.count(),
            total_ns: histogram.total(),
            min_ns: histogram.min(),
            mean_ns: histogram.mean(),
            p50_ns: histogram.percentile(50.0),
            p90_ns: histogram.percentile(90.0),
            p99_ns: histogram.percentile(99.0),
            p999_ns: histogram.percentile(99.9),
            max_ns: histogram.max(),
            buckets: histogram
                .buckets()
                .map(|bucket| [bucket.low, bucket.high, bucket.count])
                .collect(),
        }
    }
}

/// The time that futures spent being polled, as opposed to waiting.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Polls {
    /// The time of all polls together.
    pub busy_ns: u64,
    /// How many there were.
    pub polls: u64,
    /// The longest, during which its thread ran no other task.
    pub longest_poll_ns: u64,
}

impl Polls {
    pub(crate) fn of(polls: flat::__private::Polls) -> Self {
        Self { busy_ns: polls.busy, polls: polls.count, longest_poll_ns: polls.longest }
    }
}

/// Calls that have begun and not yet ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Running {
    /// How many.
    pub running: u64,
    /// The age of the oldest.
    pub oldest_running_ns: u64,
}

/// An address as a hex string.
pub(crate) mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{address:#x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        let text = String::deserialize(deserializer)?;
        parse(&text).ok_or_else(|| D::Error::custom(format!("`{text}` is not an address")))
    }

    pub fn parse(text: &str) -> Option<u64> {
        u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
    }
}

/// A tool that holds numbers as doubles, as `jq` does, writes a date back with an exponent.
fn date<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    Ok(number.as_u64().unwrap_or_else(|| number.as_f64().unwrap_or_default() as u64))
}
