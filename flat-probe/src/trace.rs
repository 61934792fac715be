//! The `trace` view: batches of entries, written as they come.

use crate::args::{self, Format};
use crate::chrome::Timeline;
use crate::output::{Output, json_line, say};
use crate::{run, text};
use anyhow::Result;
use flat::__private::Nanos;
use flat_latency::Trace;
use flat_latency::report::{Header, ProbedFile};
use flat_latency::trace::{Batch, Entry, State};
use serde::Serialize;
use std::collections::HashSet;
use std::time::Duration;

const BATCH_EVERY: Duration = Duration::from_millis(100);

/// Each line of JSON stands by itself.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    header: &'a Header,
    #[serde(flatten)]
    entry: &'a Entry,
    files: &'a [ProbedFile],
}

pub fn run(arguments: &args::Trace) -> Result<u8> {
    let mut options = arguments.probes.all.iter().cloned().fold(Trace::new(), Trace::probe);
    options = args::flatten(&arguments.events).into_iter().fold(options, Trace::event);
    options = arguments.show.iter().cloned().fold(options, Trace::show);
    options = arguments.slower_than.into_iter().fold(options, Trace::slower_than);
    options = arguments.stack.into_iter().fold(options, Trace::stack);

    let mut output = Output::open(&arguments.run.output)?;
    let format =
        arguments.format.unwrap_or(if output.is_json { Format::Json } else { Format::Text });
    output.is_json = format != Format::Text;
    let (mut timeline, mut progress) = (Timeline::default(), Progress::default());
    let interval = arguments.run.interval.or(Some(BATCH_EVERY));
    run::follow(options, &arguments.run, interval, &mut output, |output, batch, is_last| {
        let text = match format {
            Format::Text => text::trace::draw(batch, progress.entries == 0),
            Format::Json => json_lines(batch)?,
            Format::Chrome => timeline.draw(batch, is_last)?,
        };
        if is_last || !text.is_empty() {
            output.write_text(&text)?;
        }
        progress.remark(batch, is_last);
        Ok(())
    })
}

/// A call that is still running comes again when it ends, and a script should see it once.
pub fn finished(batch: &Batch) -> impl Iterator<Item = &Entry> {
    batch.entries.iter().filter(|entry| entry.state != State::Running)
}

fn json_lines(batch: &Batch) -> Result<String> {
    let (header, files) = (&batch.coverage.header, &batch.coverage.files);
    finished(batch).map(|entry| json_line(&Line { header, entry, files })).collect()
}

#[derive(Default)]
struct Progress {
    entries: u64,
    lost: u64,
    duration: u64,
    /// How each warning begins, without its figures, which change from batch to batch.
    warned: HashSet<String>,
}

impl Progress {
    fn remark(&mut self, batch: &Batch, is_last: bool) {
        self.entries += finished(batch).count() as u64;
        self.lost += batch.coverage.lost_events;
        self.duration += batch.coverage.duration_ns;
        for warning in &batch.coverage.warnings {
            let words = warning
                .split(' ')
                .filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
            if self.warned.insert(words.filter(|word| !word.ends_with("s).")).collect()) {
                say(format_args!("warning: {warning}"));
            }
        }
        if is_last {
            let (lines, lost) =
                (text::counted(self.entries, "line"), text::counted(self.lost, "event"));
            say(format_args!("traced {lines} in {}; {lost} lost", Nanos(self.duration)));
        }
    }
}
