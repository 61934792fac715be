//! A measurement from start to finish.

mod engines;
mod perf_run;
mod reader;
mod start;

use crate::error::{Context, Result};
use crate::report::{Engine, Report};
use crate::spec::{By, Probe, ReturnProbe};
use crate::target::{Target, Watch};
use engines::Ending;
use reader::Reader;
use std::process::Child;
use std::time::Duration;

/// What to measure, and how.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Latency {
    probes: Vec<Probe>,
    engine: Option<Engine>,
    by: Option<By>,
    return_probe: ReturnProbe,
    buffer_size: Option<usize>,
    max_overhead: Option<f64>,
}

impl Latency {
    /// With no probe added, it measures every annotated function of the target.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds functions or spans to time.
    pub fn probe(mut self, probe: Probe) -> Self {
        self.probes.push(probe);
        self
    }

    /// Uses this engine alone. By default, each probe gets the cheapest that can time it.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// Splits each probe's calls into groups.
    pub fn by(self, by: By) -> Self {
        Self { by: Some(by), ..self }
    }

    /// Chooses how ordinary functions are seen to return.
    pub fn return_probe(self, return_probe: ReturnProbe) -> Self {
        Self { return_probe, ..self }
    }

    /// Sets the bytes of each CPU's ring, rounded up to a power of two from 64 KiB to 1 GiB.
    pub fn buffer_size(self, bytes: usize) -> Self {
        Self { buffer_size: Some(bytes.min(1 << 30)), ..self }
    }

    /// Detaches the hottest kernel probes while they cost the target more than this share.
    pub fn max_overhead(self, percent: f64) -> Self {
        Self { max_overhead: Some(percent), ..self }
    }

    /// Attaches, and starts the target if it is a command. Every probe is live when this returns.
    /// On an error, nothing has been started and nothing stays attached.
    pub fn start(&self, target: Target) -> Result<Session> {
        start::start(self, target)
    }

    /// Measures until the target exits.
    pub fn run(&self, target: Target) -> Result<Report> {
        let mut session = self.start(target)?;
        session.wait(Duration::MAX)?;
        if let Some(mut child) = session.take_child() {
            child.wait().or_cannot("wait for the command")?;
        }
        session.finish()
    }
}

/// A measurement under way. A thread of its own collects the results.
///
/// Dropping it detaches. A started command runs on.
pub struct Session {
    reader: Reader,
    watch: Watch,
    child: Option<Child>,
    summary: String,
}

impl Session {
    /// One line that says what was attached to what, with which engine.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The started command, for its pipes and its exit status. The session does not reap it.
    pub fn take_child(&mut self) -> Option<Child> {
        self.child.take()
    }

    /// Waits for at most `timeout`, and returns whether every named process or thread has exited.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        self.watch.wait(timeout)
    }

    /// The calls that have ended since the start or the last interval.
    pub fn interval(&mut self) -> Result<Report> {
        self.reader.with_engines(|engines| engines.report(Ending::Interval))
    }

    /// Detaches, and reports on the time since the start or the last interval.
    pub fn finish(mut self) -> Result<Report> {
        let ending =
            if self.watch.wait(Duration::ZERO)? { Ending::TargetExited } else { Ending::Detached };
        self.reader.with_engines(|engines| engines.report(ending))
    }
}
