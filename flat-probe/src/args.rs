//! The command line.

use clap::error::ErrorKind;
use clap::{
    ArgGroup, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum,
};
use flat_latency::{Arg, By, Engine, Probe, ReturnProbe, parse_duration};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// The most rows that `--bucket-range` may make.
const MAX_ROWS: u128 = 1000;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

const EXAMPLES: &str = "\
Examples:
  flat-probe -p $(pidof shop) -d 10         every #[flat::probe] function, for 10 s
  flat-probe --uprobe libc:malloc -- ls     any function, in a command
  flat-probe --sdt postgresql:query__start,query__done -p 812 -i 1
  flat-probe list /usr/bin/python3          the markers of a file";

/// How long does this function take, here, right now?
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, arg_required_else_help = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    view: View,
}

#[derive(Subcommand)]
pub enum View {
    /// Histograms and percentiles of functions and spans (the default view)
    #[command(after_help = EXAMPLES, override_usage = "flat-probe [latency] [PROBES] [OPTIONS] <-p PIDS | -t TIDS | -- CMD...>")]
    Latency(Box<Latency>),
    /// The markers and functions of files or of running processes
    List(List),
    /// What works on this machine for this user, and the fix for what does not
    Doctor(Output),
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
    /// Only what matches: PROVIDER:NAME, a provider, a name or a function
    #[arg(long = "match", value_name = "GLOB")]
    pub pattern: Option<String>,
    /// List functions too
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
    pub probes: Probes,
    #[command(flatten)]
    pub target: Target,

    /// Detach after this long; a started command runs on (250ms, 2s, 1m; a bare number is seconds)
    #[arg(short, long, value_parser = seconds, help_heading = "Measuring")]
    pub duration: Option<Duration>,
    /// Report this often, each time on that interval alone
    #[arg(short, long, value_parser = interval, help_heading = "Measuring")]
    pub interval: Option<Duration>,
    /// Split the calls by process, thread, cpu or an argument (arg0, arg1:str, a parameter's name)
    #[arg(long, value_name = "WHAT", help_heading = "Measuring")]
    pub by: Option<By>,
    /// What does the measuring
    #[arg(long, default_value = "auto", help_heading = "Measuring")]
    pub engine: EngineChoice,
    /// How --uprobe sees a function return
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "Measuring")]
    pub return_probe: Returns,
    /// Detach the hottest kernel probes while they cost the target more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent, help_heading = "Measuring")]
    pub max_overhead: Option<f64>,
    /// The size of each CPU's ring (64K to 1G) [default: 4M, less with over 16 CPUs]
    #[arg(long, value_name = "SIZE", value_parser = bytes, help_heading = "Measuring")]
    pub buffer_size: Option<usize>,

    #[command(flatten)]
    pub buckets: Buckets,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(
    next_help_heading = "Probes (repeatable, with globs; by default every annotated function)"
)]
pub struct Probes {
    /// An annotated function, or else any function
    #[arg(value_name = "NAME", value_parser = Probe::named)]
    named: Vec<Probe>,
    /// Functions with #[flat::probe]
    #[arg(long, value_name = "NAME", value_parser = Probe::annotated)]
    probe: Vec<Probe>,
    /// Any function. FILE is a path or a library's short name; FUNC may be 0xADDR
    #[arg(long, value_name = "[FILE:]FUNC", value_parser = Probe::uprobe)]
    uprobe: Vec<Probe>,
    /// From one marker to another, on the same thread
    #[arg(long, value_name = "[FILE:]PROVIDER:BEGIN,END", value_parser = Probe::sdt)]
    sdt: Vec<Probe>,
    /// Pair the markers of the --sdt before it by this argument, across threads
    #[arg(long, value_name = "ARG")]
    key: Vec<Arg>,
    /// All of these, in the order typed, with their keys.
    #[arg(skip)]
    pub all: Vec<Probe>,
}

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Target", group = ArgGroup::new("target").required(true))]
pub struct Target {
    /// Running processes, with their threads and descendants (commas or spaces)
    #[arg(short = 'p', long = "pid", value_name = "PIDS", group = "target", value_parser = ids)]
    pub pids: Vec<Ids>,
    /// These threads only
    #[arg(short = 't', long = "tid", value_name = "TIDS", group = "target", value_parser = ids)]
    pub tids: Vec<Ids>,
    /// Leave descendant processes out
    #[arg(long)]
    pub no_inherit: bool,
    /// A command to start, probed from its first instruction
    #[arg(last = true, value_name = "CMD", group = "target")]
    pub command: Vec<OsString>,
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

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    /// Write to this file; a name that ends in .json implies --json
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum EngineChoice {
    /// For each probe, the cheapest that can time it
    Auto,
    /// Kernel probes, for any code; needs root
    Perf,
    /// The recorder in a program with annotated functions
    InProcess,
}

impl From<EngineChoice> for Option<Engine> {
    fn from(choice: EngineChoice) -> Self {
        match choice {
            EngineChoice::Auto => None,
            EngineChoice::Perf => Some(Engine::Perf),
            EngineChoice::InProcess => Some(Engine::InProcess),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Returns {
    /// The trampoline where it is provably safe, otherwise the exits
    Auto,
    /// Probe the function's exits
    Sites,
    /// Replace the return address: this kills a program that unwinds through it
    Trampoline,
}

impl From<Returns> for ReturnProbe {
    fn from(choice: Returns) -> Self {
        match choice {
            Returns::Auto => Self::Auto,
            Returns::Sites => Self::Sites,
            Returns::Trampoline => Self::Trampoline,
        }
    }
}

/// The ids in one word of the command line.
#[derive(Clone)]
pub struct Ids(pub Vec<u32>);

pub fn flatten(words: &[Ids]) -> Vec<u32> {
    words.iter().flat_map(|ids| ids.0.iter().copied()).collect()
}

/// Exits with 2 on a mistake.
pub fn parse() -> View {
    let mut command = Cli::command();
    let words = normalize(std::env::args_os().collect(), &command);
    let matches = command.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit());
    let mut view = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).view;
    if let (View::Latency(latency), Some((name, matches))) = (&mut view, matches.subcommand())
        && let Err(message) =
            latency.probes.bind_keys(matches).and_then(|()| latency.buckets.check())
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
        normal.extend((!list.is_empty()).then(|| list.join(",".as_ref())));
    }
    normal.extend(words);
    normal
}

impl Probes {
    fn bind_keys(&mut self, matches: &ArgMatches) -> Result<(), String> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let kinds = [
            ("named", &self.named),
            ("probe", &self.probe),
            ("uprobe", &self.uprobe),
            ("sdt", &self.sdt),
        ];
        let mut all: Vec<_> = kinds
            .into_iter()
            .flat_map(|(id, probes)| positions(id).zip(probes.iter().cloned()))
            .collect();
        all.sort_by_key(|(position, _)| *position);
        for (position, key) in positions("key").zip(&self.key) {
            let (_, probe) = all
                .iter_mut()
                .rfind(|(at, _)| *at < position)
                .ok_or("--key binds to the probe before it: put it after --sdt")?;
            *probe = probe.clone().key(key.clone()).map_err(|error| error.to_string())?;
        }
        self.all = all.into_iter().map(|(_, probe)| probe).collect();
        Ok(())
    }
}

impl Buckets {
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

fn ids(text: &str) -> Result<Ids, &'static str> {
    let parts = text
        .split(|letter: char| letter == ',' || letter.is_whitespace())
        .filter(|part| !part.is_empty());
    let ids = parts
        .map(|part| part.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id)))
        .collect::<Option<Vec<_>>>();
    ids.filter(|ids| !ids.is_empty()).map(Ids).ok_or("expected ids, separated by commas or spaces")
}

fn positive(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration.is_zero() { Err("it must be longer than 0".into()) } else { Ok(duration) }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let is_bare = text.trim().chars().all(|letter| letter.is_ascii_digit() || letter == '.');
    positive(&format!("{text}{}", if is_bare { "s" } else { "" }))
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?)
        .filter(|interval| *interval >= SHORTEST_INTERVAL)
        .ok_or_else(|| "the shortest interval is 10ms".into())
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|percent| *percent > 0.0 && *percent <= 100.0)
        .ok_or("expected a number above 0, up to 100")
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let lower = text.to_lowercase();
    let stem = lower.trim_end_matches("ib").trim_end_matches('b');
    let unit = [('k', 10), ('m', 20), ('g', 30)]
        .into_iter()
        .find_map(|(unit, shift)| Some((stem.strip_suffix(unit)?, shift)));
    let (number, shift) = unit.unwrap_or((stem, 0));
    let size =
        number.trim().parse::<usize>().ok().and_then(|number| number.checked_mul(1 << shift));
    size.filter(|size| (64 << 10..=1 << 30).contains(size))
        .ok_or("expected a size from 64K to 1G, such as 16M")
}
