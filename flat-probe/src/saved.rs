//! The views that read saved results: `report` and `diff`.

use crate::latency::{Results, judge};
use crate::output::{Output, json_line, say};
use crate::{args, html, text};
use anyhow::{Context, Result, bail};
use flat_latency::saved::{self, Document};
use flat_latency::{Error, Series};
use std::io::Read;
use std::path::Path;

fn read(path: &Path) -> Result<Vec<Document>> {
    let mut bytes = Vec::new();
    let outcome = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    let documents = outcome.map_err(anyhow::Error::from).and_then(|_| Ok(saved::read(&bytes)?));
    documents.with_context(|| format!("cannot read {}", path.display()))
}

/// Moves the latency reports from `documents` to `series`.
fn merge(documents: &mut Vec<Document>, series: &mut Series) {
    let latencies = documents.extract_if(.., |document| matches!(document, Document::Latency(_)));
    let reports = latencies.filter_map(|document| {
        if let Document::Latency(report) = document { Some(report) } else { None }
    });
    if series.add_all(reports) > 0 {
        say(
            "warning: a result that was given twice, or beside a merged one that holds it, counts once",
        );
    }
}

pub fn report(arguments: &args::Report) -> Result<u8> {
    let mut documents = Vec::new();
    for path in &arguments.files {
        documents.append(&mut read(path)?);
    }
    let output = Output::open_apart(&arguments.output, &arguments.files, true)?;
    let mut results = Results::new(output, &arguments.budgets, &arguments.buckets);
    merge(&mut documents, &mut results.series);
    if results.series.total().is_none() && !arguments.budgets.limits.is_empty() {
        bail!(Error::Usage("--budget applies to latency results, and there is none here".into()));
    }
    results.conclude(None)?;

    let (mut charts, code) = (results.charts().unwrap_or_default(), judge(results.verdicts()));
    let (mut output, scale) = (results.output, arguments.buckets.scale());
    let mut is_first = results.series.total().is_none();
    let is_line = |document: &Document| matches!(document, Document::Trace { .. });
    for run in documents.chunk_by(|one, other| is_line(one) && is_line(other)) {
        let drawn = match &run[0] {
            Document::Trace { .. } => text::trace::entries(
                run.iter().filter_map(|line| {
                    if let Document::Trace { entry, .. } = line { Some(entry) } else { None }
                }),
                true,
            ),
            Document::Stat(counts) => text::stat::draw(counts),
            Document::Locks(waits) => text::locks::draw(waits),
            Document::Hwlat(gaps) => text::hwlat::draw(gaps, scale),
            Document::Gap { gap, .. } => text::hwlat::gap(gap),
            Document::List(listing) => text::list::draw(
                listing,
                text::list::Style { check: false, hide_empty_files: false },
            ),
            Document::Doctor(diagnosis) => text::doctor::draw(diagnosis),
            Document::Diff(comparison) => text::diff::draw(comparison),
            _ => continue,
        };
        charts += &match &run[0] {
            Document::Gap { .. } => String::new(),
            _ if !output.has_page() => String::new(),
            Document::Hwlat(gaps) => html::hwlat::draw(gaps),
            _ => html::verbatim(&drawn),
        };
        let gap = if std::mem::take(&mut is_first) || matches!(run[0], Document::Gap { .. }) {
            ""
        } else {
            "\n"
        };
        output.write_either(|| run.iter().map(json_line).collect(), || gap.to_owned() + &drawn)?;
    }
    output.finish(Some(charts)).map(|()| code)
}

pub fn diff(arguments: &args::Diff) -> Result<u8> {
    let total = |path: &Path| {
        let mut series = Series::new();
        merge(&mut read(path)?, &mut series);
        series.total().cloned().with_context(|| {
            format!("{} holds no latency result, and only those can be compared", path.display())
        })
    };
    let comparison = flat_latency::diff::compare(
        &total(&arguments.old)?,
        &total(&arguments.new)?,
        &arguments.fail_above,
    );
    let mut output =
        Output::open_apart(&arguments.output, &[&arguments.old, &arguments.new], false)?;
    output.write(&comparison, text::diff::draw)?;
    output.warn(&comparison.warnings);
    output.finish(None).map(|()| judge(&comparison.verdicts))
}
