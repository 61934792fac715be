//! What every result says of itself: when and where it was measured, and what it lacks.

use crate::model::phrases::share_of_time;
use crate::model::warning::{Warning, WarningCode};
use crate::symbols::binaries::OpenFile;
use flat::__private::Count;
use serde::{Deserialize, Serialize};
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
    /// `overhead_ns` as a share of the target's CPU time.
    pub overhead_percent: f64,
    /// The longest that a thread had to wait for flat, if any did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_pause_ns: Option<u64>,
    /// What the groups are keyed by, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// What a reader of the figures must know.
    pub warnings: Vec<String>,
    /// The kind of each warning, in the same order. The first release saved none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warning_codes: Vec<WarningCode>,
    /// The files that were probed.
    pub files: Vec<ProbedFile>,
    /// The parts of the run in which calls may have gone uncounted. Each is also a warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmeasured: Vec<Unmeasured>,
}

/// A part of the target, or of the run, that some probes did not see. Their figures lack an unknown
/// number of calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unmeasured {
    /// The names of those probes. If it is empty, any probe may lack calls.
    pub probes: Vec<String>,
    /// What was missed, why, and the way round.
    pub reason: String,
}

impl Unmeasured {
    fn covers(&self, probe: &str) -> bool {
        self.probes.is_empty() || self.probes.iter().any(|name| name == probe)
    }

    fn explains(&self, warning: &str) -> bool {
        Coverage::is_same_warning(&self.reason, warning)
    }
}

impl Coverage {
    pub(crate) fn new(header: Header, duration_ns: u64) -> Self {
        Self {
            header,
            duration_ns,
            lost_events: 0,
            overhead_ns: 0,
            overhead_percent: 0.0,
            longest_pause_ns: None,
            by: None,
            warnings: Vec::new(),
            warning_codes: Vec::new(),
            files: Vec::new(),
            unmeasured: Vec::new(),
        }
    }

    pub(crate) fn add_pause(&mut self, pause: Duration) {
        self.longest_pause_ns = self.longest_pause_ns.max(Some(pause.as_nanos() as u64));
    }

    /// Why this probe's figures may lack calls, if they may.
    pub(crate) fn shortfall(&self, probe: &str) -> Option<String> {
        if self.lost_events > 0 {
            return Some(format!(
                "{} events were lost, and long calls are the likeliest to be among them",
                Count(self.lost_events)
            ));
        }
        let part = self.unmeasured.iter().find(|part| part.covers(probe));
        // The first release said this only as a warning.
        let is_detachment = |warning: &&String| {
            warning.starts_with("detached ")
                && !self.unmeasured.iter().any(|part| part.explains(warning))
        };
        let reason = part.map(|part| &part.reason).or(self.warnings.iter().find(is_detachment));
        reason.map(|reason| format!("the run is incomplete: {reason}"))
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        warning.add_to(&mut self.warnings, &mut self.warning_codes);
        if let Some(probes) = warning.unmeasured_probes {
            let part = Unmeasured { probes, reason: warning.text };
            if !self.unmeasured.contains(&part) {
                self.unmeasured.push(part);
            }
        }
    }

    pub(crate) fn add_file(&mut self, file: &OpenFile) {
        if self
            .files
            .iter()
            .all(|known| known.build_id != file.build_id || known.path != file.name())
        {
            self.files.push(ProbedFile { path: file.name(), build_id: file.build_id.clone() });
        }
    }

    /// `cost` is a part of `cpu_time`.
    pub(crate) fn add_overhead(&mut self, cost: u64, cpu_time: u64) {
        let (cost, percent) = (cost.min(cpu_time), share_of_time(cost, cpu_time));
        self.overhead_ns = self.overhead_ns.saturating_add(cost);
        self.overhead_percent =
            ((self.overhead_percent + percent).min(100.0) * 100.0).round() / 100.0;
    }
}

/// A file that holds probed code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbedFile {
    /// The file's path, as the target sees it.
    pub path: String,
    /// The GNU build id, in hexadecimal.
    pub build_id: Option<String>,
}

/// A tool that holds numbers as doubles, as `jq` does, writes a date back with an exponent.
pub(super) fn date<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    Ok(number.as_u64().unwrap_or_else(|| number.as_f64().unwrap_or_default() as u64))
}
