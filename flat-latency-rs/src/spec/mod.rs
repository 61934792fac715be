//! What to measure, as it is typed.

mod arg;
mod by;
mod duration;
mod filter;
mod gate;
mod options;
pub(crate) mod pattern;
mod point;
mod probe;

pub use arg::Arg;
pub use by::By;
pub use duration::parse_duration;
pub use filter::Filter;
pub use gate::{Gate, Interrupt};
pub use point::Point;
pub use probe::{Probe, ReturnProbe};

pub(crate) use arg::{ArgName, Cast, MAX_LOADS, PathStep};
pub(crate) use filter::Comparand;
pub(crate) use options::{Options, ViewKind, WantedArguments};
pub(crate) use point::PointKind;
pub(crate) use probe::{ProbeKind, Span};

use crate::model::error::Error;

fn usage(text: &str, form: &str) -> Error {
    Error::Usage(format!("`{text}` is not {form}"))
}

/// `[FILE:]NAME`. FILE ends at the last colon that is not part of `::`.
fn split_file(spec: &str) -> Option<(Option<String>, String)> {
    let is_single = |at: usize| !spec[..at].ends_with(':') && !spec[at + 1..].starts_with(':');
    let colon = spec.rmatch_indices(':').map(|(at, _)| at).find(|at| is_single(*at));
    let (file, name) = colon.map_or((None, spec), |at| (Some(&spec[..at]), &spec[at + 1..]));
    (file != Some("") && !name.trim().is_empty())
        .then(|| (file.map(str::to_owned), name.trim().to_owned()))
}

/// Splits at the commas that are in no brackets. A C++ signature has commas of its own.
fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |letter| {
        match letter {
            '(' | '<' | '[' => depth += 1,
            ')' | '>' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        letter == ',' && depth == 0
    })
}
