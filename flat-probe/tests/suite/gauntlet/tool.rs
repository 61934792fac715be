//! Runs the tool under test. It is known only by its command line and its JSON.

use super::judge::{Fault, Kind};
use crate::support::{FLAT_PROBE, Process, Scratch, command};
use serde_json::Value;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

/// Ends a tool that hangs, and the command that it started.
const WITH_DEADLINE: [&str; 3] = ["timeout", "--kill-after=20", "600"];

/// What a program did, as its user sees it.
#[derive(Debug, PartialEq)]
pub struct Behaviour {
    pub status: i32,
    pub output: String,
}

impl Behaviour {
    pub fn unprobed(target: &[&str], directory: &Scratch) -> Self {
        Self::of(command(target).stderr(Stdio::null()), directory)
    }

    fn of(command: &mut Command, directory: &Scratch) -> Self {
        let status = start(command, directory).wait();
        Self { status, output: read(directory, "output") }
    }
}

/// A run under the tool.
pub struct Outcome {
    pub behaviour: Behaviour,
    pub report: Result<Value, Fault>,
}

impl Outcome {
    /// The report, if there is one and the program behaved as `expected`.
    pub fn unharmed(self, expected: &Behaviour) -> Result<Value, Fault> {
        // A tool that refuses never starts the program.
        let was_refused = self.report.is_err() && self.behaviour.output.is_empty();
        if self.behaviour != *expected && !was_refused {
            let detail = format!("{:?}, and unprobed {expected:?}", self.behaviour);
            return Err(Fault { kind: Kind::Harm, detail });
        }
        self.report
    }
}

pub struct Tool {
    binary: String,
    flags: Vec<String>,
}

impl Tool {
    /// One for each of these engines, which other flags may follow, unless the environment gives other flags.
    pub fn for_engines(engines: &[&str]) -> Vec<Self> {
        let all_flags = match std::env::var("GAUNTLET_FLAGS") {
            Ok(flags) => vec![flags],
            Err(_) => engines.iter().map(|engine| format!("--engine {engine}")).collect(),
        };
        let tool = |flags: &String| Self {
            binary: std::env::var("GAUNTLET_TOOL").unwrap_or(FLAT_PROBE.into()),
            flags: flags.split_whitespace().map(String::from).collect(),
        };
        all_flags.iter().map(tool).collect()
    }

    pub fn name(&self) -> String {
        self.flags.join(" ")
    }

    /// How many of each row's slowest calls it is asked for.
    pub fn slowest(&self) -> usize {
        let flag = self.flags.windows(2).find(|pair| pair[0] == "--slowest");
        flag.map_or(0, |pair| pair[1].parse().unwrap())
    }

    /// Whether it has no engine to fall back on.
    pub fn only_patches(&self) -> bool {
        self.flags.iter().any(|flag| flag == "patch")
    }

    pub fn with_flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    /// Has the tool start `target`.
    pub fn launch(&self, probes: &[String], target: &[&str], directory: &Scratch) -> Outcome {
        let mut tool = self.command(probes, &[&["--"], target].concat(), directory);
        Outcome { behaviour: Behaviour::of(&mut tool, directory), report: report(directory) }
    }

    /// Attaches to `target`, which must print a line and then wait until its input ends. It
    /// must end itself if it hangs.
    pub fn attach(&self, probes: &[String], target: &[&str], directory: &Scratch) -> Outcome {
        let mut target = start(command(target).stdin(Stdio::piped()), directory);
        wait_for(&mut target, || !read(directory, "output").is_empty());
        let mut tool = self.command(probes, &["-p", &target.pid()], directory);
        let mut tool = Process(tool.spawn().unwrap());
        wait_for(&mut tool, || read(directory, "remarks").contains("flat-probe: attached"));
        drop(target.0.stdin.take());
        let behaviour = Behaviour { status: target.wait(), output: read(directory, "output") };
        let report = match tool.wait() {
            0 => report(directory),
            status => Err(no_report(&format!("the tool's exit status is {status}"), directory)),
        };
        Outcome { behaviour, report }
    }

    fn command(&self, probes: &[String], target: &[&str], directory: &Scratch) -> Command {
        let report = directory.path("report.json");
        // An earlier run in this directory may have left one.
        fs::remove_file(&report).ok();
        let mut words = vec![&*self.binary, "-o", &report];
        words.extend(self.flags.iter().map(String::as_str));
        words.extend(probes.iter().flat_map(|probe| ["--uprobe", probe]));
        words.extend(target);
        fs::write(directory.path("command"), words.join(" ") + "\n").unwrap();
        let mut tool = command(&[&WITH_DEADLINE[..], &words].concat());
        tool.stderr(File::create(directory.path("remarks")).unwrap());
        tool
    }
}

/// The output goes to a file, since a pipe would stay open in a child that outlives a crash.
fn start(command: &mut Command, directory: &Scratch) -> Process {
    command.current_dir(directory.path("")).stdout(File::create(directory.path("output")).unwrap());
    Process(command.spawn().unwrap())
}

/// Waits until `condition` holds or the process has ended.
fn wait_for(process: &mut Process, condition: impl Fn() -> bool) {
    while !condition() && process.0.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn read(directory: &Scratch, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.path(name)).unwrap_or_default()).into_owned()
}

fn report(directory: &Scratch) -> Result<Value, Fault> {
    serde_json::from_str(&read(directory, "report.json"))
        .map_err(|error| no_report(&format!("the report cannot be read ({error})"), directory))
}

fn no_report(problem: &str, directory: &Scratch) -> Fault {
    let detail = format!("{problem}; the tool said: {}", read(directory, "remarks").trim());
    Fault { kind: Kind::NoReport, detail }
}
