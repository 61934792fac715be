//! What every view of a target does: start a session, wait, and hand over its results.

use crate::args::{self, Streams};
use crate::output::{Output, say};
use anyhow::{Context, Result};
use flat_latency::report::Coverage;
use flat_latency::{Measurement, Session};
use serde::Serialize;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// The longest that a signal goes unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(25);
/// How long a command gets to act on a Ctrl-C that reached it too.
const GRACE: Duration = Duration::from_millis(200);

/// What a view is told as a run goes on.
pub enum Progress<'a, R> {
    /// Every few hundredths of a second, from the moment that it has attached.
    Tick,
    Interval(&'a R),
    Last(&'a R),
}

/// Measures until the run ends, or `follower` returns false. Returns the exit status.
pub fn follow<R: 'static>(
    options: Measurement<R>,
    arguments: &args::Run,
    interval: Option<Duration>,
    streams: Streams,
    mut follower: impl FnMut(Progress<R>) -> Result<bool>,
) -> Result<u8> {
    let target = arguments.target.build(streams);
    let interrupted = catch_signals()?;
    let options = arguments.apply(options);
    // This crate's unit tests drive the views without a kernel.
    #[cfg(test)]
    let options = options.with_fake_engine();
    let mut session: Session<R> = options.start(target)?;
    let child = session.take_child();
    say(format_args!("attached to {}", session.summary()));
    if arguments.verbose {
        session.details().iter().for_each(say);
    }

    let start = Instant::now();
    let [end, interval] =
        [arguments.duration, interval].map(|length| length.unwrap_or(Duration::MAX));
    let mut next_report = interval;
    let mut has_exited = loop {
        if session.wait(next_report.min(end).saturating_sub(start.elapsed()).min(SIGNAL_POLL))? {
            break true;
        }
        if start.elapsed() >= end
            || interrupted.load(Ordering::Relaxed)
            || !follower(Progress::Tick)?
        {
            break false;
        }
        if start.elapsed() >= next_report {
            follower(Progress::Interval(&session.interval()?))?;
            while next_report <= start.elapsed() {
                next_report += interval;
            }
        }
    };
    if child.is_some() && interrupted.load(Ordering::Relaxed) {
        has_exited = session.wait(GRACE)?;
    }
    follower(Progress::Last(&session.finish()?))?;
    child.map_or(Ok(0), |child| exit_code(child, has_exited))
}

/// As [`follow`], for a view whose results are written as they are: one, or one for each interval.
pub fn report<R: Serialize + 'static>(
    options: Measurement<R>,
    arguments: &args::Run,
    coverage: fn(&R) -> &Coverage,
    draw: fn(&R) -> String,
) -> Result<u8> {
    let mut output = Output::open(&arguments.output)?;
    let gap = if arguments.interval.is_some() { "\n" } else { "" };
    let code = follow(options, arguments, arguments.interval, output.streams(), |progress| {
        if let Progress::Interval(result) | Progress::Last(result) = progress {
            output.write(result, |result| draw(result) + gap)?;
            output.warn(&coverage(result).warnings);
        }
        Ok(!output.is_closed())
    })?;
    output.finish(None).map(|()| code)
}

pub fn catch_signals() -> Result<Arc<AtomicBool>> {
    // Under `nohup`, the run must outlast a hangup.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.is_none_or(|mask| mask >> (SIGHUP - 1) & 1 == 0).then_some(SIGHUP);

    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))
            .context("cannot handle signals")?;
    }
    // Past a limit on file sizes, a write should fail rather than kill. And if SIGCHLD stayed
    // ignored, the command's exit status would be lost.
    for signal in [SIGXFSZ, SIGCHLD] {
        signal_hook::flag::register(signal, Arc::default()).context("cannot handle signals")?;
    }
    Ok(interrupted)
}

fn exit_code(mut child: Child, has_exited: bool) -> Result<u8> {
    let status = if has_exited { child.wait().map(Some) } else { child.try_wait() };
    let Some(status) = status.context("cannot wait for the command")? else {
        say(format_args!("detached; the command runs on as process {}", child.id()));
        return Ok(0);
    };
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
