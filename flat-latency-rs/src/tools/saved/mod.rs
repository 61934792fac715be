//! Reading results back from their JSON.

mod stream;

use crate::model::error::{Error, Result};
use crate::results::report::{Header, ProbedFile, Report, SCHEMA};
use crate::results::{count, diff, locks, stat, trace};
use crate::tools::doctor::Diagnosis;
use crate::tools::hwlat;
use crate::tools::list::Listing;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::from_str;
use std::io::Read;

/// One saved result. Serialised, it is that JSON again.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its view")]
pub enum Document {
    Latency(Report),
    /// One line of a trace, with the files that were probed.
    #[non_exhaustive]
    Trace {
        #[serde(flatten)]
        header: Header,
        #[serde(flatten)]
        entry: trace::Entry,
        files: Vec<ProbedFile>,
    },
    Stat(stat::Counts),
    Locks(locks::Contention),
    Hwlat(hwlat::Report),
    /// A gap that `hwlat --watch` wrote before its report.
    #[non_exhaustive]
    Gap {
        #[serde(flatten)]
        header: Header,
        #[serde(flatten)]
        gap: hwlat::Gap,
    },
    List(Listing),
    Doctor(Diagnosis),
    Diff(Box<diff::Comparison>),
    Count(count::CallCounts),
}

/// Every document of a file: one, one after another, or an array of them. Any indentation, line
/// ending and byte order mark will do.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    read_each(bytes, |document| {
        documents.push(document);
        Ok::<(), Error>(())
    })?;
    Ok(documents)
}

/// As [`read`], but holds only one document at a time, so that a trace of any length can be read.
/// It stops at the first error, whether its own or that of `take`.
pub fn read_each<E: From<Error>>(
    source: impl Read,
    mut take: impl FnMut(Document) -> Result<(), E>,
) -> Result<(), E> {
    stream::for_each_value(source, |json| take(Document::of(json).map_err(Error::Unreadable)?))
}

/// What tells one kind of document from another.
#[derive(Default, Deserialize)]
struct DocumentLabel {
    schema: Option<u64>,
    view: Option<String>,
    cause: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    timeline: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Files {
    files: Vec<ProbedFile>,
}

impl Document {
    fn of(json: &str) -> Result<Self, String> {
        let label: DocumentLabel = from_str(json).unwrap_or_default();
        let view = match (label.schema, label.view.as_deref()) {
            _ if label.timeline.is_some() => {
                return Err("it is a timeline: open it in Perfetto".into());
            }
            (Some(schema), _) if schema > SCHEMA.into() => {
                return Err(format!(
                    "it has schema {schema}, and this version reads up to {SCHEMA}: upgrade flat"
                ));
            }
            (Some(1..), Some(view)) => view,
            _ => {
                return Err(
                    "it is JSON, but not a result of flat's: it has no `view` with a whole number as its `schema`".into(),
                );
            }
        };
        let document = match view {
            "latency" => from_str(json).map(Self::Latency),
            "trace" => from_str(json).and_then(|header| {
                let files = from_str::<Files>(json)?.files;
                Ok(Self::Trace { header, entry: from_str(json)?, files })
            }),
            "count" => from_str(json).map(Self::Count),
            "stat" => from_str(json).map(Self::Stat),
            "locks" => from_str(json).map(Self::Locks),
            "hwlat" if label.cause.is_some() => {
                from_str(json).and_then(|header| Ok(Self::Gap { header, gap: from_str(json)? }))
            }
            "hwlat" => from_str(json).map(Self::Hwlat),
            "list" => from_str(json).map(Self::List),
            "doctor" => from_str(json).map(Self::Doctor),
            "diff" => from_str(json).map(Self::Diff),
            _ => {
                return Err(format!(
                    "it is from the view `{view}`, which this version lacks: upgrade flat"
                ));
            }
        };
        let document = document.map_err(|cause| {
            format!("its {view} result is damaged, or from a later version: {cause}")
        })?;
        let Self::Latency(report) = &document else { return Ok(document) };
        for probe in &report.probes {
            let figures = probe.groups.iter().map(|group| &group.figures).chain([&probe.figures]);
            if !figures
                .flat_map(|it| it.unwound_times.iter().chain(&it.failed_times).chain([&it.times]))
                .all(|times| times.is_whole())
            {
                return Err(format!(
                    "the buckets of {} do not hold its count, so it has been edited or damaged",
                    probe.name
                ));
            }
        }
        Ok(document)
    }
}
