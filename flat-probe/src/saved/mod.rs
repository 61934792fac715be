//! The views that read saved results: `report` and `diff`.

mod spool;

use crate::latency::{Results, judge};
use crate::output::{Output, say};
use crate::profiles::Profiles;
use crate::{args, html, text};
use anyhow::{Context, Result, bail, ensure};
use flat::__private::Scale;
use flat_latency::saved::{self, Document};
use flat_latency::{Error, Report, Series};
use spool::Spool;
use std::fs::File;
use std::path::{Path, PathBuf};

fn read(path: &Path, take: impl FnMut(Document) -> Result<()>) -> Result<()> {
    let outcome = match path.to_str() {
        Some("-") => saved::read_each(std::io::stdin(), take),
        _ => File::open(path).map_err(Into::into).and_then(|file| saved::read_each(file, take)),
    };
    outcome.with_context(|| format!("cannot read {}", path.display()))
}

fn merge(reports: Vec<Report>, series: &mut Series) {
    if series.add_all(reports) > 0 {
        say(
            "warning: a result that was given twice, or beside a merged one that holds it, counts once",
        );
    }
}

/// What is drawn by itself, after the merged latencies.
enum Part {
    Document(Box<Document>),
    /// Lines of a trace that follow one another.
    Trace(Spool),
}

/// Nothing is written before every input has been read, since one may be wrong, or be the output.
fn read_all(paths: &[impl AsRef<Path>], output: &Output) -> Result<(Vec<Report>, Vec<Part>)> {
    let (mut reports, mut parts) = (Vec::new(), Vec::new());
    for path in paths {
        read(path.as_ref(), |document| {
            match document {
                Document::Latency(report) => reports.push(report),
                Document::Trace { ref entry, .. } => {
                    if !matches!(parts.last(), Some(Part::Trace(_))) {
                        parts.push(Part::Trace(Spool::new(output)));
                    }
                    if let Some(Part::Trace(spool)) = parts.last_mut() {
                        spool.add(&document, entry)?;
                    }
                }
                _ => parts.push(Part::Document(Box::new(document))),
            }
            Ok(())
        })?;
    }
    Ok((reports, parts))
}

pub fn report(arguments: &args::Report) -> Result<u8> {
    let output = Output::open_apart(&arguments.output, &arguments.files, true)?;
    let mut profiles = Profiles::open(&arguments.profiles, &arguments.output, &arguments.files)?;
    let (reports, parts) = read_all(&arguments.files, &output)?;
    for report in &reports {
        profiles.add(report);
    }
    profiles.finish()?;
    let mut results = Results::new(output, &arguments.budgets, &arguments.buckets);
    merge(reports, &mut results.series);
    if results.series.total().is_none() && !arguments.budgets.limits.is_empty() {
        bail!(Error::Usage("--budget applies to latency results, and there is none here".into()));
    }
    results.conclude(None)?;

    let (mut charts, code) = (results.charts().unwrap_or_default(), judge(results.verdicts()));
    let mut output = results.output;
    let mut is_first = results.series.total().is_none();
    for part in parts {
        let mut gap = if std::mem::take(&mut is_first) || output.is_json { "" } else { "\n" };
        let document = match part {
            Part::Trace(spool) => {
                charts += &spool.write(gap, &mut output)?;
                continue;
            }
            Part::Document(document) => *document,
        };
        let drawn = draw(&document, arguments.buckets.scale());
        match &document {
            Document::Gap { .. } => gap = "",
            _ if !output.has_page() => {}
            Document::Hwlat(gaps) => charts += &html::hwlat::draw(gaps),
            _ => charts += &html::verbatim(&drawn),
        }
        output.write(&document, |_| gap.to_owned() + &drawn)?;
    }
    output.finish(Some(charts)).map(|()| code)
}

fn draw(document: &Document, scale: Scale) -> String {
    match document {
        Document::Count(counts) => text::count::draw(counts),
        Document::Stat(counts) => text::stat::draw(counts),
        Document::Locks(waits) => text::locks::draw(waits),
        Document::Hwlat(gaps) => text::hwlat::draw(gaps, scale),
        Document::Gap { gap, .. } => text::hwlat::gap(gap),
        Document::List(listing) => {
            text::list::draw(listing, text::list::Style { check: false, hide_empty_files: false })
        }
        Document::Doctor(diagnosis) => text::doctor::draw(diagnosis),
        Document::Diff(comparison) => text::diff::draw(comparison),
        _ => String::new(),
    }
}

/// A directory stands for the JSON files in it.
fn files_of_runs<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries =
            std::fs::read_dir(path).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let entries = entries.with_context(|| format!("cannot read {}", path.display()))?;
        let mut inside = Vec::from_iter(entries.iter().map(std::fs::DirEntry::path));
        inside.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")));
        ensure!(
            !inside.is_empty(),
            "{} holds no .json file: save each run there with -o",
            path.display()
        );
        inside.sort();
        files.append(&mut inside);
    }
    Ok(files)
}

/// All the latencies in one file, merged.
fn read_run(path: &Path) -> Result<Report> {
    let (mut series, mut reports) = (Series::new(), Vec::new());
    read(path, |document| {
        if let Document::Latency(report) = document {
            reports.push(report);
        }
        Ok(())
    })?;
    merge(reports, &mut series);
    series.total().cloned().with_context(|| {
        format!("{} holds no latency result, and only those can be compared", path.display())
    })
}

pub fn diff(arguments: &args::Diff) -> Result<u8> {
    let old = files_of_runs(arguments.earlier.iter().chain(&arguments.old))?;
    let new = files_of_runs(arguments.later.iter().chain(&arguments.new))?;
    let runs =
        |files: &[PathBuf]| files.iter().map(|file| read_run(file)).collect::<Result<Vec<_>>>();
    let comparison =
        flat_latency::diff::compare_runs(&runs(&old)?, &runs(&new)?, &arguments.fail_above)?;
    let mut output = Output::open_apart(&arguments.output, &[old, new].concat(), false)?;
    output.write(&comparison, text::diff::draw)?;
    output.warn(&comparison.warnings);
    output.finish(None).map(|()| judge(&comparison.verdicts))
}
