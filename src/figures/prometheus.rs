//! Tallies in Prometheus's text format, for the command and for a service's own endpoint.

use super::{Histogram, Tally};
use std::fmt::Write;

/// The buckets end at each power of two from 64 ns to 137 s, and half-way to the next. Those are
/// edges of the grid, so their counts are exact, and they are the same on every host.
pub fn edges() -> impl Iterator<Item = u64> {
    (6..37).flat_map(|power| [1 << power, 3 << (power - 1)]).chain([1 << 37])
}

/// Labels, ready to stand between braces.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

impl Labels {
    /// A control character becomes its escape, as text, since people read metrics in terminals too.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let escape = |letter: char| match letter {
            '\\' | '"' | '\n' => letter.escape_default().to_string(),
            _ if letter.is_control() => format!("\\{}", letter.escape_unicode()),
            _ => letter.into(),
        };
        let comma = if self.0.is_empty() { "" } else { "," };
        let value = String::from_iter(value.chars().map(escape));
        let _ = write!(self.0, "{comma}{name}=\"{value}\"");
        self
    }
}

/// The calls that are under way.
#[derive(Clone, Copy, Default)]
pub struct UnderWay {
    pub calls: u64,
    pub oldest: u64,
}

/// A page of metrics.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    /// The times and the counts of the calls that have ended.
    pub fn add_ended(&mut self, series: &[(&Labels, &Tally)]) {
        let completed = series.iter().map(|(labels, tally)| (*labels, &tally.completed));
        self.add_histograms(
            "flat_call_duration_seconds",
            "The durations of completed calls.",
            completed,
        );
        let failed = series.iter().map(|(labels, tally)| (*labels, &tally.failed));
        self.add_histograms(
            "flat_failed_call_duration_seconds",
            "The durations of calls that returned an error.",
            failed.filter(|(_, failed)| failed.count() > 0),
        );
        self.add(
            "flat_calls_failed_total",
            "Calls that returned an error, if their probe tells those apart.",
            series.iter().map(|(labels, tally)| (*labels, tally.failed.count() as f64)),
        );
        self.add(
            "flat_calls_unwound_total",
            "Calls left by a panic, an exception, longjmp or cancellation.",
            series.iter().map(|(labels, tally)| (*labels, tally.unwound as f64)),
        );
    }

    pub fn add_under_way(&mut self, series: &[(&Labels, UnderWay)]) {
        let calls = series.iter().map(|(labels, open)| (*labels, open.calls as f64));
        self.add("flat_calls_running", "Calls under way.", calls);
        let ages = series.iter().map(|(labels, open)| (*labels, seconds(open.oldest)));
        self.add("flat_oldest_running_seconds", "The age of the oldest call under way.", ages);
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    pub fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (&'a Labels, f64)>,
    ) {
        self.describe(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (Labels(labels), value) in samples {
            let _ = if labels.is_empty() {
                writeln!(self.0, "{name} {value}")
            } else {
                writeln!(self.0, "{name}{{{labels}}} {value}")
            };
        }
    }

    fn add_histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Iterator<Item = (&'a Labels, &'a Histogram)>,
    ) {
        self.describe(name, "histogram", help);
        for (Labels(labels), histogram) in series {
            let (mut buckets, mut below) = (histogram.buckets().peekable(), 0_u64);
            for edge in edges() {
                while let Some(bucket) = buckets.next_if(|bucket| bucket.high <= edge) {
                    below = below.saturating_add(bucket.count);
                }
                let _ =
                    writeln!(self.0, "{name}_bucket{{{labels},le=\"{}\"}} {below}", seconds(edge));
            }
            let (count, sum) = (histogram.count(), seconds(histogram.total()));
            let _ = writeln!(self.0, "{name}_bucket{{{labels},le=\"+Inf\"}} {count}");
            let _ = writeln!(self.0, "{name}_sum{{{labels}}} {sum}");
            let _ = writeln!(self.0, "{name}_count{{{labels}}} {count}");
        }
    }

    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}
