//! The options that several views take.

use super::values::*;
use clap::{ArgGroup, ArgMatches, Args};
use flat_latency::{Arg, By, Filter, Measurement, Point, Probe};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

#[derive(Args)]
#[command(
    next_help_heading = "Probes (repeatable, with globs; by default every annotated function)"
)]
pub struct Probes {
    /// The first kind that has it: annotated function, user function, system call, kernel function
    #[arg(value_name = "NAME", value_parser = Probe::named)]
    named: Vec<Probe>,
    /// Functions with #[flat::probe]
    #[arg(long, value_name = "NAME", value_parser = Probe::annotated)]
    probe: Vec<Probe>,
    /// Any function. FILE is a path or a library's short name; FUNC may be 0xADDR
    #[arg(long, value_name = "[FILE:]FUNC", value_parser = Probe::uprobe)]
    uprobe: Vec<Probe>,
    /// From the entry of one function to that of another, on the same thread unless it has a --key
    #[arg(long, value_name = "[FILE:]BEGIN,END", value_parser = Probe::span)]
    span: Vec<Probe>,
    /// From one marker to another, on the same thread
    #[arg(long, value_name = "[FILE:]PROVIDER:BEGIN,END", value_parser = Probe::sdt)]
    sdt: Vec<Probe>,
    /// System calls
    #[arg(long, value_name = "NAMES", value_parser = Probe::syscall)]
    syscall: Vec<Probe>,
    /// Kernel functions
    #[arg(short = 'T', long, value_name = "[MODULE:]FUNC", value_parser = Probe::kprobe)]
    kprobe: Vec<Probe>,
    /// From one tracepoint to another, on the same thread
    #[arg(long, value_name = "SYS:BEGIN,SYS:END", value_parser = Probe::tracepoint)]
    tracepoint: Vec<Probe>,
    /// Pair the ends of the span before it by this argument or field, across threads (AT_BEGIN,AT_END
    /// where they differ)
    #[arg(long, value_name = "ARG", value_parser = keys)]
    key: Vec<[Arg; 2]>,
    /// All of these, in the order typed, with their keys.
    #[arg(skip)]
    pub all: Vec<Probe>,
}

impl Probes {
    pub(super) fn bind_keys(&mut self, matches: &ArgMatches) -> Result<(), String> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let kinds = [
            ("named", &self.named),
            ("probe", &self.probe),
            ("uprobe", &self.uprobe),
            ("span", &self.span),
            ("sdt", &self.sdt),
            ("syscall", &self.syscall),
            ("kprobe", &self.kprobe),
            ("tracepoint", &self.tracepoint),
        ];
        let mut all: Vec<_> = kinds
            .into_iter()
            .flat_map(|(id, probes)| positions(id).zip(probes.iter().cloned()))
            .collect();
        all.sort_by_key(|(position, _)| *position);
        for (position, [at_begin, at_end]) in positions("key").zip(self.key.iter().cloned()) {
            let (_, probe) = all.iter_mut().rfind(|(at, _)| *at < position).ok_or(
                "--key binds to the probe before it: put it after --span, --sdt or --tracepoint",
            )?;
            *probe = probe.clone().keys(at_begin, at_end).map_err(|error| error.to_string())?;
        }
        self.all = all.into_iter().map(|(_, probe)| probe).collect();
        Ok(())
    }
}

// What every view of a target takes.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    gate: Gate,

    /// Detach after this long; a started command runs on (250ms, 2s, 1m; a bare number is seconds)
    #[arg(short, long, value_parser = seconds, help_heading = "Measuring")]
    pub duration: Option<Duration>,
    /// Report this often, each time on that interval alone
    #[arg(short, long, value_parser = interval, help_heading = "Measuring")]
    pub interval: Option<Duration>,
    /// Leave out the names that this glob matches (repeatable)
    #[arg(long, value_name = "GLOB", help_heading = "Measuring")]
    except: Vec<String>,
    /// Split by process, thread, cpu or an argument: arg0, ret, 'c->name', arg0+8:str, with :int, :hex,
    /// :fd or :sql. PROBE@ARG is for those probes alone (repeatable)
    #[arg(long, value_name = "WHAT", help_heading = "Measuring")]
    by: Vec<By>,
    /// Keep only what passes: ARG=VALUE, or with != < <= > >=; a string takes a glob (repeatable)
    #[arg(long = "where", value_name = "ARG=VALUE", help_heading = "Measuring")]
    filters: Vec<Filter>,
    /// What does the measuring
    #[arg(long, default_value = "auto", help_heading = "Measuring")]
    engine: EngineChoice,
    /// How --uprobe sees a function return
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "Measuring")]
    return_probe: Returns,
    /// Detach the hottest kernel probes while they take more than this of the target's CPU time. For
    /// `why`, the share that sampling keeps to
    #[arg(long, value_name = "PERCENT", value_parser = percent, help_heading = "Measuring")]
    max_overhead: Option<f64>,
    /// The size of each CPU's ring in the kernel (64K to 1G) [default: 4M, less with over 16 CPUs]. A
    /// ring in the target is no larger
    #[arg(long, value_name = "SIZE", value_parser = bytes, help_heading = "Measuring")]
    buffer_size: Option<usize>,
    /// Say what each name was resolved to, which engine took it, and why
    #[arg(short, long, help_heading = "Measuring")]
    pub verbose: bool,

    #[command(flatten)]
    pub output: Output,
}

impl Run {
    pub(super) fn check(&self) -> Result<(), String> {
        let typed = Vec::from_iter(self.by.iter().map(By::to_string));
        let probes = HashSet::<_>::from_iter(
            typed.iter().map(|by| by.rsplit_once('@').map(|(probe, _)| probe)),
        );
        if probes.len() < typed.len() {
            return Err("a probe takes one --by: to give each its own, write --by PROBE@ARG".into());
        }
        Ok(())
    }

    pub fn apply<R>(&self, mut options: Measurement<R>) -> Measurement<R> {
        options = options.return_probe(self.return_probe.into()).gate(self.gate.build());
        options = self.by.iter().cloned().fold(options, Measurement::by);
        options = self.except.iter().fold(options, Measurement::except);
        for filter in &self.filters {
            options = options.filter(filter.clone());
        }
        if let Some(engine) = self.engine.into() {
            options = options.engine(engine);
        }
        if let Some(percent) = self.max_overhead {
            options = options.max_overhead(percent);
        }
        if let Some(bytes) = self.buffer_size {
            options = options.buffer_size(bytes);
        }
        options
    }
}

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Target", group = ArgGroup::new("target").required(true))]
pub struct Target {
    /// Running processes, with their threads and descendants (commas or spaces)
    #[arg(short = 'p', long = "pid", value_name = "PIDS", group = "target", value_parser = ids)]
    pids: Vec<Ids>,
    /// These threads only
    #[arg(short = 't', long = "tid", value_name = "TIDS", group = "target", value_parser = ids)]
    tids: Vec<Ids>,
    /// A cgroup, by its path or a container's id
    #[arg(short = 'G', long, value_name = "CGROUP", group = "target")]
    cgroup: Option<String>,
    /// Whatever runs on these CPUs (0,2-5); user probes then need FILE
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", group = "target", value_parser = cpus)]
    cpus: Vec<Ids>,
    /// The whole machine; user probes then need FILE
    #[arg(short, long, group = "target")]
    all: bool,
    /// Leave descendant processes out
    #[arg(long)]
    no_inherit: bool,
    /// A command to start, probed from its first instruction
    #[arg(last = true, value_name = "CMD", group = "target")]
    command: Vec<OsString>,
}

/// Where a started command reads and writes.
#[derive(Clone, Copy)]
pub enum Streams {
    Inherited,
    /// Its output goes to standard error.
    OffStdout,
    /// It neither takes the keys nor writes over the screen.
    OffTerminal,
}

impl Streams {
    fn apply(self, command: &mut Command) {
        let unless_terminal =
            |is_terminal| if is_terminal { Stdio::null() } else { Stdio::inherit() };
        match self {
            Self::Inherited => command,
            Self::OffStdout => command.stdout(io::stderr()),
            Self::OffTerminal => command
                .stdin(unless_terminal(io::stdin().is_terminal()))
                .stdout(Stdio::null())
                .stderr(unless_terminal(io::stderr().is_terminal())),
        };
    }
}

impl Target {
    pub fn build(&self, streams: Streams) -> flat_latency::Target {
        use flat_latency::Target;
        let target = match (&self.command[..], &self.cgroup) {
            ([program, words @ ..], _) => {
                let mut command = Command::new(program);
                command.args(words);
                streams.apply(&mut command);
                Target::command(command)
            }
            (_, Some(cgroup)) => Target::cgroup(cgroup),
            _ if self.all => Target::everything(),
            _ if !self.cpus.is_empty() => Target::cpus(flatten(&self.cpus)),
            _ if !self.tids.is_empty() => Target::threads(flatten(&self.tids)),
            _ => Target::processes(flatten(&self.pids)),
        };
        if self.no_inherit { target.without_descendants() } else { target }
    }
}

#[derive(Args)]
#[command(
    next_help_heading = "Gate (each thread has its own; only what begins while it is open counts)"
)]
struct Gate {
    /// Open at this event (repeatable; `flat-probe stat --help` lists the forms)
    #[arg(long, value_name = "EVENT", value_parser = events)]
    on: Vec<Several<Point>>,
    /// Close at this event (repeatable)
    #[arg(long, value_name = "EVENT", value_parser = events)]
    off: Vec<Several<Point>>,
    /// The first state [default: off if there is an --on]
    #[arg(long, value_name = "STATE")]
    start: Option<Switch>,
    /// Open only inside this function, named as a bare NAME is; for an async one, during its polls
    #[arg(long, value_name = "FUNC", value_parser = Probe::named)]
    within: Vec<Probe>,
    /// Closed inside this function
    #[arg(long, value_name = "FUNC", value_parser = Probe::named)]
    outside: Vec<Probe>,
    /// Leave out what happens in these contexts, and take their time out of durations
    #[arg(long, value_name = "CONTEXTS", value_delimiter = ',')]
    exclude: Vec<Context>,
}

impl Gate {
    fn build(&self) -> flat_latency::Gate {
        use flat_latency::Gate;
        let mut gate = flatten(&self.on).into_iter().fold(Gate::new(), Gate::on);
        gate = flatten(&self.off).into_iter().fold(gate, Gate::off);
        if let Some(state) = self.start {
            gate = gate.start_open(state == Switch::On);
        }
        gate = self.within.iter().cloned().fold(gate, Gate::within);
        gate = self.outside.iter().cloned().fold(gate, Gate::outside);
        self.exclude.iter().map(|context| (*context).into()).fold(gate, Gate::exclude)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write JSON
    #[arg(long)]
    pub json: bool,
    /// Write to this file; a name that ends in .json or .html implies that format
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}
