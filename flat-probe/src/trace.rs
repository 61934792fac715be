//! The `trace` view: batches of entries, written as they come.

use crate::args::{self, Format};
use crate::chrome::Timeline;
use crate::output::{Output, json_line, say};
use crate::run::{self, Progress};
use crate::text;
use anyhow::Result;
use flat::__private::Nanos;
use flat_latency::Trace;
use flat_latency::report::{Header, ProbedFile};
use flat_latency::trace::{Batch, Entry, State};
use serde::Serialize;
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
    if let Some(threshold) = arguments.slower_than {
        options = options.slower_than(threshold);
    }
    if arguments.explain {
        options = options.explain();
    }
    if let Some(frames) = arguments.stack {
        options = options.stack(frames);
    }

    let mut output = Output::open(&arguments.run.output)?;
    let format =
        arguments.format.unwrap_or(if output.is_json { Format::Json } else { Format::Text });
    output.is_json = format != Format::Text;
    let (mut timeline, mut tally) = (Timeline::default(), Tally::default());
    let interval = arguments.run.interval.or(Some(BATCH_EVERY));
    let code = run::follow(options, &arguments.run, interval, output.streams(), |progress| {
        let is_last = matches!(progress, Progress::Last(_));
        if let Progress::Interval(batch) | Progress::Last(batch) = progress {
            if is_last || !batch.entries.is_empty() {
                let (header, files) = (&batch.coverage.header, &batch.coverage.files);
                let json = || match format {
                    Format::Chrome => timeline.draw(batch, is_last),
                    _ => finished(batch).map(|entry| line(header, entry, files)).collect(),
                };
                output.write_either(json, || text::trace::draw(batch, tally.entries == 0))?;
            }
            output.warn_aloud(&batch.coverage.warnings);
            tally.add(batch, is_last);
        }
        Ok(!output.is_closed())
    })?;
    output.finish(None).map(|()| code)
}

/// A call that is still running comes again when it ends, and a script should see it once.
pub fn finished(batch: &Batch) -> impl Iterator<Item = &Entry> {
    batch.entries.iter().filter(|entry| entry.state != State::Running)
}

fn line(header: &Header, entry: &Entry, files: &[ProbedFile]) -> Result<String> {
    json_line(&Line { header, entry, files })
}

#[derive(Default)]
struct Tally {
    entries: u64,
    lost: u64,
    duration: u64,
}

impl Tally {
    fn add(&mut self, batch: &Batch, is_last: bool) {
        self.entries += finished(batch).count() as u64;
        self.lost += batch.coverage.lost_events;
        self.duration += batch.coverage.duration_ns;
        if is_last {
            let (lines, lost) =
                (text::counted(self.entries, "line"), text::counted(self.lost, "event"));
            say(format_args!("traced {lines} in {}; {lost} lost", Nanos(self.duration)));
        }
    }
}
