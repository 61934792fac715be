//! Single events.

use super::{Probe, split_file, split_list, usage};
use crate::model::error::{Error, Result};
use crate::os::sys::counter::Counter;
use std::str::FromStr;

const FORMS: &str = "an event: write sdt:[FILE:]PROVIDER:NAME, uprobe:[FILE:]FUNC, uretprobe:[FILE:]FUNC, \
    kprobe:FUNC, kretprobe:FUNC, a tracepoint SYS:NAME, or a counter such as page-faults or cycles";

/// A single event, to count, to trace, or to open or close a [`Gate`](crate::Gate). Names take
/// globs. Made with [`str::parse`].
///
/// | Form | Event |
/// |---|---|
/// | `sdt:[FILE:]PROVIDER:NAME` | A marker |
/// | `uprobe:[FILE:]FUNC`, `uretprobe:[FILE:]FUNC` | A function is entered, or returns |
/// | `kprobe:FUNC`, `kretprobe:FUNC` | The same in the kernel |
/// | `SYS:NAME` | A tracepoint |
/// | `page-faults`, `cycles` ... | A counter, by perf's name |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point(pub(crate) PointKind);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PointKind {
    Marker {
        file: Option<String>,
        provider: String,
        name: String,
    },
    Entry(Probe),
    Return(Probe),
    /// `SYS:NAME`.
    Tracepoint(String),
    /// A counter, with the name that was typed, since some have two.
    Counter(Counter, String),
}

impl Point {
    /// Parses events that are separated by commas.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        split_list(text).map(str::parse).collect()
    }
}

impl FromStr for Point {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let wrong = || usage(text, FORMS);
        Ok(Self(match text.split_once(':') {
            None => PointKind::Counter(Counter::named(text).ok_or_else(wrong)?, text.into()),
            Some(("sdt", rest)) => {
                let (rest, name) =
                    rest.rsplit_once(':').filter(|(_, name)| !name.is_empty()).ok_or_else(wrong)?;
                let (file, provider) = split_file(rest).ok_or_else(wrong)?;
                PointKind::Marker { file, provider, name: name.into() }
            }
            Some(("uprobe", rest)) => PointKind::Entry(Probe::uprobe(rest)?),
            Some(("uretprobe", rest)) => PointKind::Return(Probe::uprobe(rest)?),
            Some(("kprobe", rest)) => PointKind::Entry(Probe::kprobe(rest)?),
            Some(("kretprobe", rest)) => PointKind::Return(Probe::kprobe(rest)?),
            Some((system, name))
                if system.is_empty()
                    || name.is_empty()
                    || name.contains(':')
                    || text.contains('/') =>
            {
                return Err(wrong());
            }
            Some(_) => PointKind::Tracepoint(text.into()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_between_events_only() {
        let points =
            Point::parse_list("uprobe:a:f(int, char), sdt:/x:y:db:flush,irq:*,cs").unwrap();
        let marker = PointKind::Marker {
            file: Some("/x:y".into()),
            provider: "db".into(),
            name: "flush".into(),
        };
        assert_eq!(points[0].0, PointKind::Entry(Probe::uprobe("a:f(int, char)").unwrap()));
        assert_eq!([&points[1].0, &points[2].0], [&marker, &PointKind::Tracepoint("irq:*".into())]);
        assert_eq!(points[3].0, PointKind::Counter(Counter::SWITCHES, "cs".into()));
        for text in ["", "malloc", "sdt:flush", "kprobe:", "a:b:c", "../a:b", "cs,"] {
            assert!(Point::parse_list(text).is_err(), "{text}");
        }
    }
}
