//! Results as text for a terminal of 80 columns.

pub mod causes;
pub mod count;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod hwlat;
pub mod latency;
pub mod list;
pub mod locks;
pub mod slowest;
pub mod stat;
pub mod table;
pub mod trace;
pub mod warnings;

use flat::__private::{Bucket, Chart, Count, Nanos, Scale};
use flat_latency::budget::Verdict;
use flat_latency::report::{Coverage, Times};
use std::fmt::{self, Write};

const WIDTH: usize = 80;

/// Whether a terminal would act on this character: controls, and those that reorder or break text.
pub fn is_unsafe(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text from a target, shown so that it stays text.
pub struct Safe<'a>(pub &'a str);

impl fmt::Display for Safe<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            return out.pad(self.0);
        }
        let mut escaped = String::new();
        for letter in self.0.chars() {
            if is_unsafe(letter) {
                escaped.extend(letter.escape_default())
            } else {
                escaped.push(letter)
            }
        }
        out.pad(&escaped)
    }
}

/// Appends `text` after `prefix`, broken at spaces, with later lines indented to match.
fn paragraph(out: &mut String, prefix: &str, text: &str) {
    let indent = prefix.chars().count();
    let mut column = indent;
    out.push_str(prefix);
    for word in Safe(text).to_string().split(' ') {
        let length = word.chars().count();
        if column > indent && column + 1 + length > WIDTH {
            let _ = write!(out, "\n{:indent$}", "");
            column = indent;
        } else if column > indent {
            out.push(' ');
            column += 1;
        }
        out.push_str(word);
        column += length;
    }
    out.push('\n');
}

/// A report's first line, and an empty one.
pub fn opening(coverage: &Coverage) -> String {
    let overhead = match coverage.overhead_percent {
        ..0.1 => "under 0.1%".into(),
        percent => format!("about {percent:.1}%"),
    };
    let (duration, lost) = (Nanos(coverage.duration_ns), counted(coverage.lost_events, "event"));
    let pause = coverage.longest_pause_ns.map_or(String::new(), |pause| {
        format!("The longest that a thread waited for flat-probe is {}.\n", Nanos(pause))
    });
    let gaps = if coverage.unmeasured.is_empty() {
        ""
    } else {
        "Part of the run is unmeasured: the warnings say which.\n"
    };
    format!(
        "Measured for {duration}; {lost} lost; probing cost the target {overhead}.\n{pause}{gaps}\n"
    )
}

pub fn chart(out: &mut String, times: &Times, scale: Scale) {
    let buckets =
        Vec::from_iter(times.buckets.iter().map(|&[low, high, count]| Bucket { low, high, count }));
    let _ = write!(out, "{}", Chart { buckets: &buckets, scale });
}

pub fn verdicts(out: &mut String, verdicts: &[Verdict]) {
    out.push_str(if verdicts.is_empty() { "" } else { "\n" });
    for verdict in verdicts {
        let doubt =
            verdict.warning.as_ref().map(|warning| format!("; but {warning}")).unwrap_or_default();
        paragraph(
            out,
            if verdict.passed { "ok      " } else { "FAILED  " },
            &format!("{verdict}{doubt}"),
        );
    }
}

/// A mean of counts: `0.02`, `1.5`, `1,200`.
pub fn fraction(value: f64) -> String {
    match value {
        100.0.. => Count(value.round() as u64).to_string(),
        _ if value > 0.0 && value < 0.005 => "<0.01".into(),
        _ => format!("{value:.2}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}

/// `1 call`, `2,000 calls`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}
