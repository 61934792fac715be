//! The `hwlat` view. It writes only between windows, when no CPU is being sampled.

use crate::output::{Output, json_line, say};
use crate::{BROKEN_LIMIT, args, html, run, text};
use anyhow::{Result, bail};
use flat::__private::{Count, Nanos};
use flat_latency::hwlat::{Gap, Hwlat, Window};
use flat_latency::report::Header;
use serde::Serialize;
use std::io::{IsTerminal, Write};

/// `--watch` prints this line of JSON for each gap, before the report's.
#[derive(Serialize)]
struct Found<'a> {
    #[serde(flatten)]
    header: &'a Header,
    #[serde(flatten)]
    gap: &'a Gap,
}

pub fn run(arguments: &args::Hwlat) -> Result<u8> {
    let mut output = Output::open(&arguments.output)?;
    let mut sampling = options(arguments).stop_on(run::catch_signals()?).start()?;
    say(format_args!("attached to {}", sampling.summary()));

    let mut progress = Progress { is_shown: std::io::stderr().is_terminal(), gaps: 0, longest: 0 };
    while let Some(window) = sampling.next_window()?.filter(|_| !output.is_closed()) {
        progress.clear();
        if arguments.watch {
            let line = |gap| json_line(&Found { header: sampling.header(), gap });
            output.write_either(
                || window.gaps.iter().map(line).collect(),
                || window.gaps.iter().map(text::hwlat::gap).collect(),
            )?;
        }
        progress.show(&window);
    }
    progress.clear();

    let report = sampling.finish();
    let gap = if arguments.watch { "\n" } else { "" };
    output.write(&report, |report| {
        gap.to_owned() + &text::hwlat::draw(report, arguments.buckets.scale())
    })?;
    output.warn(&report.warnings);
    let charts = output.has_page().then(|| html::hwlat::draw(&report));
    output.finish(charts)?;
    if report.cpus.is_empty() {
        bail!("nothing was sampled");
    }
    let Some(limit) = report.hard_limit_ns.filter(|_| report.over_limit > 0) else { return Ok(0) };
    say(format_args!(
        "{} longer than --hard-limit {}; the longest is {}",
        text::counted(report.over_limit, "gap"),
        Nanos(limit),
        Nanos(progress.longest)
    ));
    Ok(BROKEN_LIMIT)
}

fn options(arguments: &args::Hwlat) -> Hwlat {
    let mut options = arguments.causes.iter().copied().fold(Hwlat::new(), Hwlat::cause);
    if !arguments.cpus.is_empty() {
        options = options.cpus(args::flatten(&arguments.cpus));
    }
    if arguments.all_at_once {
        options = options.all_at_once();
    }
    if let Some(threshold) = arguments.threshold {
        options = options.threshold(threshold);
    }
    if let Some(width) = arguments.width {
        options = options.width(width);
    }
    if let Some(window) = arguments.window {
        options = options.window(window);
    }
    if let Some(duration) = arguments.duration {
        options = options.duration(duration);
    }
    if let Some(count) = arguments.count {
        options = options.count(count);
    }
    if let Some(priority) = arguments.fifo {
        options = options.fifo(priority);
    }
    if let Some(limit) = arguments.hard_limit {
        options = options.hard_limit(limit);
    }
    options
}

/// One line on a terminal, redrawn after each window.
struct Progress {
    is_shown: bool,
    gaps: u64,
    longest: u64,
}

impl Progress {
    fn show(&mut self, window: &Window) {
        self.gaps += window.gaps.len() as u64;
        self.longest = window.gaps.iter().map(|gap| gap.duration_ns).fold(self.longest, u64::max);
        let longest = if self.gaps > 0 {
            format!(", the longest {}", Nanos(self.longest))
        } else {
            String::new()
        };
        self.write(&format!(
            "window {} of {}: {}{longest}",
            Count(window.number),
            Count(window.of),
            text::counted(self.gaps, "gap")
        ));
    }

    fn clear(&self) {
        self.write("\r\x1b[K");
    }

    fn write(&self, text: &str) {
        if self.is_shown {
            let _ = std::io::stderr().write_all(text.as_bytes());
        }
    }
}
