//! What to measure, as it is typed.

mod arg;
mod duration;
mod gate;
mod options;
pub(crate) mod pattern;
mod point;
mod probe;

pub use arg::{Arg, By, Filter};
pub use duration::parse_duration;
pub use gate::{Gate, Interrupt};
pub use point::Point;
pub use probe::{Probe, ReturnProbe};

pub(crate) use arg::{ArgName, Cast};
pub(crate) use options::{Options, ViewKind};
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
