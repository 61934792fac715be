//! The views that read saved results: `report` and `diff`.

use crate::latency::{Results, judge};
use crate::output::{Output, json_line, say};
use crate::{args, html, text, trace};
use anyhow::{Context, Result, bail};
use flat_latency::saved::{self, Document};
use flat_latency::{Error, Report, Series};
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

/// Takes the latency reports out of `documents`, and adds each once, in order of time.
fn merge(documents: &mut Vec<Document>, series: &mut Series) {
    let latencies = documents.extract_if(.., |document| matches!(document, Document::Latency(_)));
    let mut reports = Vec::from_iter(latencies.filter_map(|document| {
        if let Document::Latency(report) = document { Some(report) } else { None }
    }));
    let (given, moment) = (reports.len(), |report: &Report| {
        (report.header.start_time_ns, report.header.host.clone(), report.duration_ns)
    });
    reports.sort_by_key(moment);
    reports.dedup_by_key(|report| moment(report));
    if reports.len() < given {
        say("warning: a result that was given twice counts once");
    }
    reports.iter().for_each(|report| _ = series.add(report));
}

pub fn report(arguments: &args::Report) -> Result<u8> {
    let mut documents = Vec::new();
    for path in &arguments.files {
        documents.append(&mut read(path)?);
    }
    let mut results =
        Results::new(Output::open(&arguments.output)?, &arguments.budgets, &arguments.buckets);
    merge(&mut documents, &mut results.series);
    if results.series.total().is_none() && !arguments.budgets.limits.is_empty() {
        bail!(Error::Usage("--budget applies to latency results, and there is none here".into()));
    }
    results.conclude(None)?;

    let (mut charts, code) = (results.charts().unwrap_or_default(), judge(results.verdicts()));
    let (mut output, scale) = (results.output, arguments.buckets.scale());
    let mut is_first = results.series.total().is_none();
    let is_line = |document: &Document| matches!(document, Document::Trace(..));
    for run in documents.chunk_by(|one, other| is_line(one) && is_line(other)) {
        let drawn = match &run[0] {
            Document::Trace(..) => text::trace::entries(
                run.iter().filter_map(|line| {
                    if let Document::Trace(_, entry, _) = line { Some(entry) } else { None }
                }),
                true,
            ),
            Document::Stat(counts) => text::stat::draw(counts),
            Document::Locks(waits) => text::locks::draw(waits),
            Document::Hwlat(gaps) => text::hwlat::draw(gaps, scale),
            Document::Gap(_, gap) => text::hwlat::gap(gap),
            Document::List(listing) => text::list::draw(
                listing,
                text::list::Style { check: false, hide_empty_files: false },
            ),
            Document::Doctor(diagnosis) => text::doctor::draw(diagnosis),
            Document::Diff(comparison) => text::diff::draw(comparison),
            _ => continue,
        };
        charts += &match &run[0] {
            Document::Gap(..) => String::new(),
            _ if !output.has_page() => String::new(),
            Document::Hwlat(gaps) => html::hwlat::draw(gaps),
            _ => html::verbatim(&drawn),
        };
        let gap = if std::mem::take(&mut is_first) || matches!(run[0], Document::Gap(..)) {
            ""
        } else {
            "\n"
        };
        output.write_either(|| run.iter().map(json).collect(), || gap.to_owned() + &drawn)?;
    }
    output.finish(Some(charts)).map(|()| code)
}

fn json(document: &Document) -> Result<String> {
    match document {
        Document::Trace(header, entry, files) => trace::line(header, entry, files),
        Document::Stat(counts) => json_line(counts),
        Document::Locks(waits) => json_line(waits),
        Document::Hwlat(gaps) => json_line(gaps),
        Document::Gap(header, gap) => crate::hwlat::line(header, gap),
        Document::List(listing) => json_line(listing),
        Document::Doctor(diagnosis) => json_line(diagnosis),
        Document::Diff(comparison) => json_line(comparison),
        _ => Ok(String::new()),
    }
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
    let mut output = Output::open(&arguments.output)?;
    output.write(&comparison, text::diff::draw)?;
    output.warn(&comparison.warnings);
    output.finish(None).map(|()| judge(&comparison.verdicts))
}
