//! The views `latency` and `why`, and how any latency result is concluded.

use crate::output::{Output, say};
use crate::profiles::Profiles;
use crate::run::{self, Progress};
use crate::{BROKEN_LIMIT, args, html, text};
use anyhow::{Result, bail};
use flat::__private::Scale;
use flat_latency::budget::{Budget, Verdict};
use flat_latency::prometheus::Server;
use flat_latency::{Latency, Report, Series};
use std::time::Duration;

/// How fresh the metrics are, unless `-i` says.
const PUBLISH_EVERY: Duration = Duration::from_secs(1);

pub fn options(arguments: &args::Timing) -> Latency {
    let options = arguments.probes.all.iter().cloned().fold(Latency::new(), Latency::probe);
    let options = arguments.show.iter().cloned().fold(options, Latency::show);
    options.slowest(arguments.slowest.unwrap_or(0))
}

pub fn run(args::Latency { timing, explain, prometheus, .. }: &args::Latency) -> Result<u8> {
    let options = if *explain { options(timing).explain() } else { options(timing) };
    measure(options, timing, prometheus.as_deref(), &args::Profiles::default())
}

pub fn why(args::Why { timing, slower_than, profiles }: &args::Why) -> Result<u8> {
    measure(options(timing).why(*slower_than), timing, None, profiles)
}

fn measure(
    options: Latency,
    timing: &args::Timing,
    prometheus: Option<&str>,
    profiles: &args::Profiles,
) -> Result<u8> {
    let mut profiles = Profiles::open(profiles, &timing.run.output, &[])?;
    let mut results =
        Results::new(Output::open(&timing.run.output)?, &timing.budgets, &timing.buckets);
    let server = prometheus.map(Server::bind).transpose()?;
    let is_series = timing.run.interval.is_some();
    let interval = timing.run.interval.or(server.as_ref().map(|_| PUBLISH_EVERY));
    let mut to_announce = server.as_ref().map(Server::address);
    let code = run::follow(options, &timing.run, interval, results.output.streams(), |progress| {
        if let Some(address) = to_announce.take() {
            say(format_args!("serving http://{address}/metrics"));
        }
        if let Progress::Interval(report) | Progress::Last(report) = progress {
            profiles.add(report);
        }
        match progress {
            Progress::Tick => {}
            Progress::Interval(report) => {
                let total = results.series.add(report);
                if let Some(server) = &server {
                    server.publish(total);
                }
                if is_series {
                    results.write(report, "\n")?
                } else {
                    results.output.warn_aloud(&report.warnings)
                }
            }
            Progress::Last(report) => {
                results.series.add(report);
                results.conclude(is_series.then_some(report))?;
            }
        }
        Ok(!results.output.is_closed())
    })?;
    let outcome = results.finish(code);
    profiles.finish().and(outcome)
}

/// Latency reports on their way out, with the budgets that their sum is held to.
pub struct Results<'a> {
    pub output: Output,
    pub series: Series,
    budgets: &'a [Budget],
    verdicts: Vec<Verdict>,
    scale: Scale,
    shown: text::warnings::Shown,
}

impl<'a> Results<'a> {
    pub fn new(output: Output, budgets: &'a args::Budgets, buckets: &args::Buckets) -> Self {
        let series = if output.has_page() { Series::with_steps() } else { Series::new() };
        Self {
            output,
            series,
            budgets: &budgets.limits,
            verdicts: Vec::new(),
            scale: buckets.scale(),
            shown: text::warnings::Shown::default(),
        }
    }

    fn write(&mut self, report: &Report, gap: &str) -> Result<()> {
        self.output.write(report, |report| {
            text::latency::draw(report, self.scale, &mut self.shown) + gap
        })?;
        self.output.warn(&report.warnings);
        Ok(())
    }

    /// Writes the verdicts, with the sum or with the last of the intervals that were written.
    pub fn conclude(&mut self, last_interval: Option<&Report>) -> Result<()> {
        let Some(total) = self.series.total() else { return Ok(()) };
        self.verdicts = self.budgets.iter().flat_map(|budget| budget.check(total)).collect();
        let mut report = last_interval.unwrap_or(total).clone();
        if !self.budgets.is_empty() {
            report.budgets.clone_from(&self.verdicts);
        }
        self.write(&report, "")
    }

    pub fn charts(&self) -> Option<String> {
        self.output.has_page().then(|| html::latency::draw(&self.series, &self.verdicts))
    }

    /// `code` is a started command's, which outranks the budgets'.
    pub fn finish(self, code: u8) -> Result<u8> {
        let charts = self.charts();
        self.output.finish(charts)?;
        match (code, judge(&self.verdicts)) {
            (0, 0) if self.series.total().is_some_and(|total| total.probes.is_empty()) => {
                bail!("nothing was measured: no annotated function of that name ran")
            }
            (0, judged) => Ok(judged),
            _ => Ok(code),
        }
    }

    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }
}

/// Names what broke, and returns the exit status.
pub fn judge(verdicts: &[Verdict]) -> u8 {
    for verdict in verdicts {
        if let Some(warning) = &verdict.warning {
            say(format_args!("warning: {}: {warning}", verdict.limit));
        }
        if !verdict.passed {
            say(verdict);
        }
    }
    if verdicts.iter().all(|verdict| verdict.passed) { 0 } else { BROKEN_LIMIT }
}
