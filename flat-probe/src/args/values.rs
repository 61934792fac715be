//! The values of options.

use clap::ValueEnum;
use flat_latency::{Arg, Engine, Interrupt, Point, ReturnProbe, parse_cpus, parse_duration};
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, ValueEnum)]
pub enum EngineChoice {
    /// For each probe, the cheapest that can time it
    Auto,
    /// Kernel probes, for any code; needs root
    Perf,
    /// The recorder in a program with annotated functions
    InProcess,
    /// Jumps written into the running code; needs only the right to debug the process
    Patch,
}

impl From<EngineChoice> for Option<Engine> {
    fn from(choice: EngineChoice) -> Self {
        match choice {
            EngineChoice::Auto => None,
            EngineChoice::Perf => Some(Engine::Perf),
            EngineChoice::InProcess => Some(Engine::InProcess),
            EngineChoice::Patch => Some(Engine::Patch),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Returns {
    /// Probe exits and call sites, and drop those that slow other calls
    Auto,
    /// The same, and keep them whatever they cost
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Context {
    Irq,
    Softirq,
}

impl From<Context> for Interrupt {
    fn from(choice: Context) -> Self {
        match choice {
            Context::Irq => Self::Irq,
            Context::Softirq => Self::Softirq,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// An indented tree
    Text,
    /// One document a line
    Json,
    /// A timeline for Perfetto and chrome://tracing
    Chrome,
}

/// The items in one word of the command line.
#[derive(Clone)]
pub struct Several<T>(pub Vec<T>);

pub type Ids = Several<u32>;

pub fn flatten<T: Clone>(words: &[Several<T>]) -> Vec<T> {
    words.iter().flat_map(|items| items.0.iter().cloned()).collect()
}

pub fn events(text: &str) -> Result<Several<Point>, flat_latency::Error> {
    Point::parse_list(text).map(Several)
}

pub fn cpus(text: &str) -> Result<Ids, flat_latency::Error> {
    parse_cpus(text).map(Several)
}

/// The argument at a span's beginning, and that at its end.
pub fn keys(text: &str) -> Result<[Arg; 2], flat_latency::Error> {
    let (begin, end) = text.split_once(',').unwrap_or((text, text));
    Ok([begin.trim().parse()?, end.trim().parse()?])
}

pub fn ids(text: &str) -> Result<Ids, &'static str> {
    let parts = text
        .split(|letter: char| letter == ',' || letter.is_whitespace())
        .filter(|part| !part.is_empty());
    let ids = parts
        .map(|part| part.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id)))
        .collect::<Option<Vec<_>>>();
    ids.filter(|ids| !ids.is_empty())
        .map(Several)
        .ok_or("expected ids, separated by commas or spaces")
}

pub fn positive(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration.is_zero() { Err("it must be longer than 0".into()) } else { Ok(duration) }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let is_bare = text.trim().chars().all(|letter| letter.is_ascii_digit() || letter == '.');
    positive(&format!("{text}{}", if is_bare { "s" } else { "" }))
}

pub fn interval(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?)
        .filter(|interval| *interval >= SHORTEST_INTERVAL)
        .ok_or_else(|| "the shortest interval is 10ms".into())
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|percent| *percent > 0.0 && *percent <= 100.0)
        .ok_or("expected a number above 0, up to 100")
}

pub fn bytes(text: &str) -> Result<usize, &'static str> {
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

pub fn frames(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|frames| (1..=64).contains(frames))
        .ok_or("expected a number from 1 to 64")
}

pub fn slowest(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|calls| (1..=100).contains(calls))
        .ok_or("expected a number from 1 to 100")
}
