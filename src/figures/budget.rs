//! Holding a tally to a limit.

use super::{Chart, Count, Nanos, Scale, Tally};
use std::fmt;
use std::io::Write;
use std::panic::Location;
use std::time::Duration;

/// A tally in a line of figures and a histogram.
pub struct Summary<'a> {
    pub name: &'a str,
    pub tally: &'a Tally,
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { completed, failed, unwound, unfinished, .. } = self.tally;
        let [p50, p99, max] =
            [50.0, 99.0, 100.0].map(|percent| Nanos(completed.percentile(percent)));
        let [count, unwound, unfinished] = [completed.count(), *unwound, *unfinished].map(Count);
        writeln!(
            out,
            "{}: {count} completed, {unwound} unwound, {unfinished} unfinished",
            self.name.escape_debug()
        )?;
        if completed.count() > 0 {
            writeln!(out, "  p50 {p50}, p99 {p99}, max {max}")?;
        }
        if failed.count() > 0 {
            let [p50, max] = [50.0, 100.0].map(|percent| Nanos(failed.percentile(percent)));
            writeln!(out, "  and {} failed: p50 {p50}, max {max}", Count(failed.count()))?;
        }
        write!(
            out,
            "{}",
            Chart { buckets: &Vec::from_iter(completed.buckets()), scale: Scale::default() }
        )
    }
}

impl Summary<'_> {
    /// Why this percentile is not below `limit`, with the histogram. A call that ran past the limit
    /// and then did not complete breaks it too: a timeout must not improve the figures.
    pub fn breach(&self, percent: f64, limit: Duration) -> Option<String> {
        let limit = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        let completed = &self.tally.completed;
        let cause = match completed.percentile(percent) {
            _ if !(0.0..=100.0).contains(&percent) => {
                format!("{percent} is not a percentile from 0 to 100")
            }
            _ if completed.count() == 0 => "no call completed".into(),
            nanos if nanos >= limit => format!("p{percent} is {}", Nanos(nanos)),
            _ => match as_quantile(percent).map(|meant| (meant, completed.percentile(meant))) {
                Some((meant, nanos)) if nanos >= limit => format!(
                    "{percent} looks like a quantile, and p{meant} is {}. Percentiles go from 0 to 100: write {meant:?}",
                    Nanos(nanos)
                ),
                _ => self.tally.overrun(limit)?,
            },
        };
        Some(format!("p{percent} must be below {}, but {cause}\n{self}", Nanos(limit)))
    }
}

/// The percentile that was probably meant by a number between 0 and 1.
fn as_quantile(percent: f64) -> Option<f64> {
    (percent > 0.0 && percent < 1.0).then(|| (percent * 1e6).round() / 1e4)
}

/// Enough calls that five lie on the percentile's thinner side. One is enough for an extreme.
pub fn fewest_calls(percent: f64) -> u64 {
    let thinner = percent.min(100.0 - percent);
    if thinner > 0.0 { (500.0 / thinner).round() as u64 } else { 1 }
}

/// Why this percentile of so many calls may not say what its author thinks.
pub fn doubt(percent: f64, calls: u64) -> Option<String> {
    if let Some(meant) = as_quantile(percent) {
        return Some(format!(
            "p{percent} is the time of the fastest calls: percentiles go from 0 to 100, so the quantile {percent} is p{meant}"
        ));
    }
    let fewest = fewest_calls(percent);
    (1..fewest).contains(&calls).then(|| {
        let subject =
            if calls == 1 { "1 call is".into() } else { format!("{} calls are", Count(calls)) };
        format!("{subject} too few for p{percent}, which takes {}", Count(fewest))
    })
}

/// Tells the author of an assertion that has passed. The test harness would hide `eprintln!` there.
#[track_caller]
pub fn warn(name: &str, text: &str) {
    let line = format!("warning: {}: {}: {text}\n", Location::caller(), name.escape_debug());
    let _ = std::io::stderr().write_all(line.as_bytes());
}

impl Tally {
    /// Tells of a call that reached `limit` and did not complete.
    pub fn overrun(&self, limit: u64) -> Option<String> {
        let longest = [
            ("failed", self.failed.max()),
            ("unwound", self.unwound_times.max()),
            ("is unfinished", self.oldest_unfinished),
        ];
        let (fate, nanos) = longest.into_iter().find(|(_, nanos)| *nanos >= limit.max(1))?;
        Some(format!("a call {fate} after {}", Nanos(nanos)))
    }
}
