//! The `latency` view: start a session, wait, and write its reports.

use crate::output::{Output, say};
use crate::{args, text};
use anyhow::{Context, Result, bail};
use flat::__private::Scale;
use flat_latency::{Latency, Report, Session, Target};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// The longest that a signal goes unnoticed.
const SIGNAL_POLL: Duration = Duration::from_millis(25);
/// How long a command gets to act on a Ctrl-C that reached it too.
const GRACE: Duration = Duration::from_millis(200);

pub fn run(arguments: &args::Latency) -> Result<u8> {
    let mut output = Output::open(&arguments.output)?;
    let target = target(&arguments.target, output.is_json && output.is_stdout());
    let interrupted = catch_signals()?;
    let mut session = options(arguments).start(target)?;
    let child = session.take_child();
    say(format_args!("attached to {}", session.summary()));

    let mut writer = Writer { output: &mut output, arguments, warned: Vec::new() };
    let mut has_exited = follow(&mut session, &mut writer, &interrupted)?;
    if child.is_some() && interrupted.load(Ordering::Relaxed) {
        has_exited = session.wait(GRACE)?;
    }
    let report = session.finish()?;
    writer.write(&report)?;
    match child.map_or(Ok(0), |child| exit_code(child, has_exited))? {
        0 if report.probes.is_empty() => {
            bail!("nothing was measured: no annotated function of that name ran")
        }
        code => Ok(code),
    }
}

fn options(arguments: &args::Latency) -> Latency {
    let mut options = arguments.probes.all.iter().cloned().fold(Latency::new(), Latency::probe);
    options = options.return_probe(arguments.return_probe.into());
    options = Option::from(arguments.engine).into_iter().fold(options, Latency::engine);
    options = arguments.by.clone().into_iter().fold(options, Latency::by);
    options = arguments.max_overhead.into_iter().fold(options, Latency::max_overhead);
    arguments.buffer_size.into_iter().fold(options, Latency::buffer_size)
}

fn target(arguments: &args::Target, keep_stdout_clean: bool) -> Target {
    let target = match &arguments.command[..] {
        [program, words @ ..] => {
            let mut command = Command::new(program);
            command.args(words);
            if keep_stdout_clean {
                command.stdout(std::io::stderr());
            }
            Target::command(command)
        }
        [] if arguments.tids.is_empty() => Target::processes(args::flatten(&arguments.pids)),
        [] => Target::threads(args::flatten(&arguments.tids)),
    };
    if arguments.no_inherit { target.without_descendants() } else { target }
}

fn catch_signals() -> Result<Arc<AtomicBool>> {
    // Under `nohup`, a handler would undo the ignoring for a started command too.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.is_none_or(|mask| mask >> (SIGHUP - 1) & 1 == 0).then_some(SIGHUP);

    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))
            .context("cannot handle signals")?;
    }
    // Past a limit on file sizes, a write should fail rather than kill.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).context("cannot handle signals")?;
    Ok(interrupted)
}

/// Writes the intervals' reports until the run ends, and returns whether the target has exited.
fn follow(session: &mut Session, writer: &mut Writer, interrupted: &AtomicBool) -> Result<bool> {
    let start = Instant::now();
    let end = writer.arguments.duration.unwrap_or(Duration::MAX);
    let interval = writer.arguments.interval.unwrap_or(Duration::MAX);
    let mut next_report = interval;
    loop {
        if session.wait(next_report.min(end).saturating_sub(start.elapsed()).min(SIGNAL_POLL))? {
            return Ok(true);
        }
        if start.elapsed() >= end
            || interrupted.load(Ordering::Relaxed)
            || writer.output.is_closed()
        {
            return Ok(false);
        }
        if start.elapsed() >= next_report {
            writer.write(&session.interval()?)?;
            while next_report <= start.elapsed() {
                next_report += interval;
            }
        }
    }
}

struct Writer<'a> {
    output: &'a mut Output,
    arguments: &'a args::Latency,
    /// The previous report's warnings, which need not be said again.
    warned: Vec<String>,
}

impl Writer<'_> {
    fn write(&mut self, report: &Report) -> Result<()> {
        let args::Buckets { bucket_range, min_latency, max_latency, hide_empty } =
            self.arguments.buckets;
        let [step, min, max] = [bucket_range, min_latency, max_latency]
            .map(|bound| bound.map(|bound| bound.as_nanos() as u64));
        let is_series = self.arguments.interval.is_some();
        self.output.write(report, |report| {
            text::latency::draw(report, Scale { step, min, max, hide_empty })
                + if is_series { "\n" } else { "" }
        })?;
        // Text on standard output has its warnings in it; otherwise nobody may be looking.
        if self.output.is_json || !self.output.is_stdout() {
            let fresh = report.warnings.iter().filter(|warning| !self.warned.contains(warning));
            fresh.for_each(|warning| say(format_args!("warning: {warning}")));
            self.warned.clone_from(&report.warnings);
        }
        Ok(())
    }
}

fn exit_code(mut child: Child, has_exited: bool) -> Result<u8> {
    let status = if has_exited { child.wait().map(Some) } else { child.try_wait() };
    let Some(status) = status.context("cannot wait for the command")? else {
        say(format_args!("detached; the command runs on as process {}", child.id()));
        return Ok(0);
    };
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
