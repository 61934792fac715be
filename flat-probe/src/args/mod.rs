//! The command line.

mod examples;
mod shared;
mod values;

pub use shared::{Output, Run, Streams};
pub use values::{Format, flatten};

use clap::error::ErrorKind;
use clap::{ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use examples::*;
use flat::__private::Scale;
use flat_latency::budget::Budget;
use flat_latency::diff::Tolerance;
use flat_latency::{Arg, Point, parse_duration};
use shared::Probes;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use values::*;

/// The most rows that `--bucket-range` may make.
const MAX_ROWS: u128 = 1000;

/// Times the functions of running programs, and finds why their slow calls are slow
#[derive(Parser)]
#[command(name = "flat-probe", version, after_help = EXAMPLES, arg_required_else_help = true, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    view: View,
}

// Building every view's options would take a tenth of the time of `list`. Deferred, a doc comment on a
// struct of options would replace its view's description.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum View {
    /// Histograms and percentiles of functions and spans (the default view)
    #[command(after_help = EXAMPLES, override_usage = "flat-probe [latency] [PROBES] [OPTIONS] <TARGET>")]
    Latency(Box<Latency>),
    /// The causes of the slow calls, down to the line of code
    #[command(after_help = WHY_EXAMPLES, override_usage = "flat-probe why [PROBES] [OPTIONS] <TARGET>")]
    Why(Box<Why>),
    /// Each call or event as it happens, nested, with durations
    #[command(after_help = TRACE_EXAMPLES, override_usage = "flat-probe trace [PROBES] [-e EVENTS] [OPTIONS] <TARGET>")]
    Trace(Box<Trace>),
    /// A live table of the same figures as latency, with the selected probe's histogram
    #[command(after_help = TOP_EXAMPLES, override_usage = "flat-probe top [PROBES] [OPTIONS] <TARGET>")]
    Top(Box<Timing>),
    /// How often events happen, in all and while a gate is open
    #[command(after_help = STAT_EXAMPLES, override_usage = "flat-probe stat -e EVENTS [OPTIONS] <TARGET>")]
    Stat(Box<Stat>),
    /// Waits for locks, user and kernel, by lock and caller
    #[command(after_help = LOCKS_EXAMPLES, override_usage = "flat-probe locks [OPTIONS] <TARGET>")]
    Locks(Box<Locks>),
    /// Gaps in time on a CPU, and who took them
    #[command(after_help = HWLAT_EXAMPLES)]
    Hwlat(Box<Hwlat>),
    /// The markers and functions of files or of running processes, or what the kernel has
    #[command(after_help = LIST_EXAMPLES)]
    List(List),
    /// Draws saved results again, and merges the latencies of several runs or hosts
    #[command(after_help = REPORT_EXAMPLES)]
    Report(Report),
    /// Compares saved latency results: two, or several runs on each side
    #[command(after_help = DIFF_EXAMPLES)]
    Diff(Diff),
    /// What works on this machine for this user, and the fix for what does not
    Doctor(Output),
    /// Prints a shell's completions
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Prints the manual page: read it with `flat-probe man | man -l -`
    Man,
}

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct List {
    /// ELF files, of any architecture
    #[arg(value_name = "FILE", group = "source")]
    pub files: Vec<PathBuf>,
    /// Running processes, with their libraries
    #[arg(short = 'p', long = "pid", value_name = "PIDS", group = "source", num_args = 1.., value_parser = ids)]
    pub pids: Vec<Ids>,
    /// The kernel's system calls and tracepoints; with --match or --functions, its functions too
    #[arg(long, group = "source", conflicts_with = "check")]
    pub kernel: bool,
    /// Only what matches: PROVIDER:NAME, a provider, a name or a function
    #[arg(long = "match", value_name = "GLOB")]
    pub pattern: Option<String>,
    /// List functions too, with their lines and signatures where there is debug information
    #[arg(long)]
    pub functions: bool,
    /// Explain the markers that cannot fire, and exit with 1 if there are any
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Latency {
    #[command(flatten)]
    pub timing: Timing,
    /// Split each function's time into running, preempted and blocked, and say why its slowest calls
    /// are slow
    #[arg(long, help_heading = "Measuring")]
    pub explain: bool,
    /// Only count calls. No clock is read, so thousands of functions can be surveyed at once
    #[arg(long, conflicts_with_all = ["explain", "slowest", "show", "prometheus", "limits"], help_heading = "Measuring")]
    pub count: bool,
    /// Serve metrics at /metrics: PORT for loopback, or HOST:PORT
    #[arg(long, value_name = "ADDR", conflicts_with = "explain", help_heading = "Output")]
    pub prometheus: Option<String>,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    pub timing: Timing,
    /// Explain the calls that take at least this long [default: the slowest 1%]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Measuring")]
    pub slower_than: Option<Duration>,
    #[command(flatten)]
    pub profiles: Profiles,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Profiles {
    /// Also write the stacks of slow and typical calls, folded, as flame graph tools take them
    #[arg(long, value_name = "FILE")]
    pub folded: Option<PathBuf>,
    /// Also write those stacks as a profile for pprof
    #[arg(long, value_name = "FILE")]
    pub pprof: Option<PathBuf>,
}

// What `latency`, `why` and `top` all take.
#[derive(Args)]
pub struct Timing {
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub run: Run,
    /// Keep each probe's N slowest calls: when, on which thread, and the timed calls inside them
    #[arg(long, value_name = "N", value_parser = slowest, help_heading = "Measuring")]
    pub slowest: Option<usize>,
    /// Keep these arguments of the slowest calls (as for --by) [default: those of markers and
    /// tracepoints]
    #[arg(long, value_name = "ARG", value_delimiter = ',', help_heading = "Measuring")]
    pub show: Vec<Arg>,
    #[command(flatten)]
    pub budgets: Budgets,
    #[command(flatten)]
    pub buckets: Buckets,
}

#[derive(Args)]
pub struct Budgets {
    /// Exit with 3 unless this holds: 'parse:p99<2ms', with any percentile, max or mean (repeatable)
    #[arg(long = "budget", value_name = "LIMIT", help_heading = "Output")]
    pub limits: Vec<Budget>,
}

#[derive(Args)]
pub struct Report {
    /// Results that were saved as JSON; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub budgets: Budgets,
    #[command(flatten)]
    pub buckets: Buckets,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub profiles: Profiles,
}

#[derive(Args)]
pub struct Diff {
    /// The earlier result, as JSON; or a directory with a .json file for each of several runs
    #[arg(value_name = "OLD", required_unless_present = "old", requires = "later")]
    pub earlier: Option<PathBuf>,
    /// The later one
    #[arg(value_name = "NEW")]
    pub later: Option<PathBuf>,
    /// Several earlier runs, one in each file. A change then counts only beyond the noise between runs
    #[arg(long, value_name = "FILES", num_args = 1.., requires = "new", conflicts_with = "earlier")]
    pub old: Vec<PathBuf>,
    /// The later runs
    #[arg(long, value_name = "FILES", num_args = 1.., requires = "old", conflicts_with = "earlier")]
    pub new: Vec<PathBuf>,
    /// Exit with 3 if a figure has grown by more: p99:10%, or NAME:p99:10% (repeatable)
    #[arg(long, value_name = "LIMIT")]
    pub fail_above: Vec<Tolerance>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Trace {
    #[command(flatten)]
    pub probes: Probes,
    /// Single events (`flat-probe stat --help` lists the forms)
    #[arg(short, long = "event", value_name = "EVENTS", value_parser = events)]
    pub events: Vec<Several<Point>>,
    #[command(flatten)]
    pub run: Run,
    /// Keep only calls that take at least this long, with what happened inside them
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Measuring")]
    pub slower_than: Option<Duration>,
    /// Say why each slow call is slow, as `why` does of all together
    #[arg(long, help_heading = "Measuring")]
    pub explain: bool,
    /// Print these arguments (as for --by) [default: those of markers
    /// and tracepoints]
    #[arg(long, value_name = "ARG", value_delimiter = ',', help_heading = "Output")]
    pub show: Vec<Arg>,
    /// Print this many callers of each outermost call
    #[arg(long, value_name = "N", value_parser = frames, help_heading = "Output")]
    pub stack: Option<usize>,
    /// How to write it
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct Stat {
    /// The events to count, separated by commas (repeatable, with globs)
    #[arg(short, long = "event", value_name = "EVENTS", value_parser = events, required = true)]
    pub events: Vec<Several<Point>>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Locks {
    /// Tell waits apart by this many callers
    #[arg(long, value_name = "N", value_parser = frames)]
    pub stack: Option<usize>,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Args)]
pub struct Hwlat {
    /// The CPUs to sample (0,2-5) [default: all that are allowed]
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = cpus)]
    pub cpus: Vec<Ids>,
    /// Sample all of them in each window, rather than one after another
    #[arg(long, visible_alias = "parallel")]
    pub all_at_once: bool,
    /// A longer step of the clock is a gap [default: 10us]
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub threshold: Option<Duration>,
    /// How long to spin in each window [default: half of it]
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub width: Option<Duration>,
    /// From one window's start to the next [default: 1s, or less so that each CPU has a turn]
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub window: Option<Duration>,
    /// End after this long (a bare number is seconds) [default: 10s, unless there is a --count]
    #[arg(short, long, value_parser = seconds)]
    pub duration: Option<Duration>,
    /// End after this many windows
    #[arg(long, value_name = "N")]
    pub count: Option<u64>,
    /// Spin under SCHED_FIFO at this priority (1 to 99), so that ordinary tasks wait
    #[arg(long, value_name = "PRIO")]
    pub fifo: Option<u8>,
    /// Exit with 3 if a gap is longer
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub hard_limit: Option<Duration>,
    /// Narrow the report and the limit to these: irq, softirq, nmi, thread, unattributed
    #[arg(long = "cause", value_name = "CAUSES", value_delimiter = ',')]
    pub causes: Vec<flat_latency::hwlat::Cause>,
    /// Print the gaps of each window as it ends
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub buckets: Buckets,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Histogram")]
pub struct Buckets {
    /// Linear rows of this width (10us)
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub bucket_range: Option<Duration>,
    /// One row for everything below this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub min_latency: Option<Duration>,
    /// One row for everything from this on
    #[arg(long, value_name = "DURATION", value_parser = positive)]
    pub max_latency: Option<Duration>,
    /// Leave out rows that are empty
    #[arg(long)]
    pub hide_empty: bool,
}

/// Exits with 2 on a mistake.
pub fn parse(words: Vec<OsString>) -> View {
    let mut command = Cli::command();
    let words = normalize(words, &command);
    let matches = command.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit());
    let mut view = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).view;
    if let Some((name, matches)) = matches.subcommand()
        && let Err(message) = match &mut view {
            View::Latency(latency) => latency.timing.check(matches),
            View::Why(why) => why.timing.check(matches),
            View::Top(timing) => timing.check(matches),
            View::Report(report) => report.buckets.check(),
            View::Trace(trace) => trace.probes.bind_keys(matches).and_then(|()| trace.run.check()),
            View::Stat(stat) => stat.run.check(),
            View::Locks(locks) => locks.run.check(),
            View::Hwlat(hwlat) => hwlat.buckets.check(),
            _ => Ok(()),
        }
    {
        let mut command = command.find_subcommand(name).cloned().unwrap_or(command);
        command.error(ErrorKind::ArgumentConflict, message).exit();
    }
    view
}

/// Supplies the default view, and joins the ids of `-p 1 2 3`, so that a NAME may follow them.
fn normalize(words: Vec<OsString>, command: &clap::Command) -> Vec<OsString> {
    let is_own = |word: &OsString| {
        command.find_subcommand(word).is_some()
            || ["help", "-h", "--help", "-V", "--version"].iter().any(|own| word == own)
    };
    let mut words = words.into_iter().peekable();
    let mut normal = Vec::from_iter(words.next());
    normal.extend(words.peek().filter(|word| !is_own(word)).map(|_| "latency".into()));
    while let Some(word) = words.next_if(|word| word != "--") {
        let takes_ids = ["-p", "--pid", "-t", "--tid"].iter().any(|flag| word == *flag);
        normal.push(word);
        let is_ids =
            |word: &OsString| takes_ids && word.to_str().is_some_and(|word| ids(word).is_ok());
        let list: Vec<_> = std::iter::from_fn(|| words.next_if(is_ids)).collect();
        if !list.is_empty() {
            normal.push(list.join(",".as_ref()));
        }
    }
    normal.extend(words);
    normal
}

impl Timing {
    fn check(&mut self, matches: &clap::ArgMatches) -> Result<(), String> {
        self.probes.bind_keys(matches)?;
        self.run.check()?;
        self.buckets.check()
    }
}

impl Buckets {
    pub fn scale(&self) -> Scale {
        let [step, min, max] = [self.bucket_range, self.min_latency, self.max_latency]
            .map(|bound| bound.map(|bound| bound.as_nanos() as u64));
        Scale { step, min, max, hide_empty: self.hide_empty }
    }

    fn check(&self) -> Result<(), String> {
        let Some(max) = self.max_latency else { return Ok(()) };
        let span = max.saturating_sub(self.min_latency.unwrap_or_default());
        match self.bucket_range.map(|range| span.as_nanos().div_ceil(range.as_nanos())) {
            _ if span.is_zero() => Err("--max-latency must be above --min-latency".into()),
            Some(rows) if rows > MAX_ROWS => Err(format!(
                "that makes {rows} rows, and the limit is {MAX_ROWS}: widen --bucket-range"
            )),
            _ => Ok(()),
        }
    }
}
