//! Targets and tools as child processes. Each is killed when its handle is dropped.

use super::{FLAT_PROBE, Lines, Report, Scratch, command};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStderr, ChildStdout, ExitStatus, Stdio};

#[derive(Debug)]
pub struct Finished {
    /// 128 + N for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

pub fn run(words: &[&str]) -> Finished {
    let output = command(words).output().unwrap_or_else(|error| panic!("{words:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Finished { code: code(output.status), stdout, stderr }
}

#[track_caller]
pub fn succeed(words: &[&str]) -> String {
    let finished = run(words);
    assert_eq!(finished.code, 0, "{words:?}: {finished:#?}");
    finished.stdout
}

pub fn flat_probe(words: &[&str]) -> Finished {
    run(&[&[FLAT_PROBE], words].concat())
}

/// The number after `KEY=`.
#[track_caller]
pub fn value(output: &str, key: &str) -> u64 {
    let found = output
        .split_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('=')?.parse().ok());
    found.unwrap_or_else(|| panic!("no {key}= in {output}"))
}

/// Runs a command under flat-probe, whatever its exit status.
#[track_caller]
pub fn try_measure(options: &[&str], target: &[&str]) -> (Report, Finished) {
    let scratch = Scratch::new();
    let file = scratch.path("report.json");
    let finished = flat_probe(&[options, &["-o", &file, "--"], target].concat());
    let json = std::fs::read_to_string(file).unwrap_or_else(|_| panic!("no report: {finished:#?}"));
    (Report::parse(&json), finished)
}

/// Runs a command under flat-probe. It must succeed, and nothing may be lost.
#[track_caller]
pub fn measure(options: &[&str], target: &[&str]) -> (Report, Finished) {
    let (report, finished) = try_measure(options, target);
    assert_eq!((finished.code, report.lost()), (0, 0), "{finished:#?}");
    (report, finished)
}

/// Traces a command, which must succeed.
#[track_caller]
pub fn trace(options: &[&str], target: &[&str]) -> Lines {
    let finished = flat_probe(&[&["trace", "--json"], options, &["--"], target].concat());
    assert!(finished.code == 0 && finished.stderr.contains("; 0 events lost"), "{finished:#?}");
    Lines::parse(&finished.stdout)
}

/// For each call of a function, these arguments as JSON with a space between them.
#[track_caller]
pub fn shown(function: &str, arguments: &[&str], target: &[&str]) -> Vec<String> {
    let lines = trace(&["--uprobe", function, "--show", &arguments.join(",")], target);
    let values = |line: &serde_json::Value| {
        let value = |argument: &&str| match line["args"].get(argument.split(':').next().unwrap()) {
            Some(value) => value.to_string(),
            None => refusal(&["trace", "--uprobe", function, "--show", argument], target),
        };
        Vec::from_iter(arguments.iter().map(value)).join(" ")
    };
    lines.0.iter().map(values).collect()
}

/// The error of a run that must not start its command.
#[track_caller]
pub fn refusal(options: &[&str], target: &[&str]) -> String {
    let finished = flat_probe(&[options, &["--"], target].concat());
    assert!([1, 2].contains(&finished.code) && finished.stdout.is_empty(), "{finished:#?}");
    finished.stderr
}

/// Also checks that the command prints and returns what it does without probes.
#[track_caller]
pub fn measure_unchanged(options: &[&str], target: &[&str]) -> Report {
    let (report, finished) = measure(options, target);
    assert_eq!(finished.stdout, succeed(target));
    report
}

/// The reports and output of a program that works once its input ends: started by flat-probe, and
/// then attached to while it waits.
#[track_caller]
pub fn before_and_after_exec(options: &[&str], target: &[&str]) -> [(Report, String); 2] {
    let (report, finished) = measure(options, target);
    let mut running = Running::start(target);
    let tool = running.attach(options);
    let output = running.finish();
    [(report, finished.stdout), (tool.report(), output)]
}

pub struct Process(pub Child);

impl Process {
    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn wait(&mut self) -> i32 {
        code(self.0.wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A target that has said `ready`.
pub struct Running {
    pub process: Process,
    output: BufReader<ChildStdout>,
}

impl Running {
    #[track_caller]
    pub fn start(words: &[&str]) -> Self {
        let mut child =
            command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut running =
            Self { output: BufReader::new(child.stdout.take().unwrap()), process: Process(child) };
        assert_eq!(running.line(), "ready\n");
        running
    }

    pub fn pid(&self) -> String {
        self.process.pid()
    }

    /// The one child of a wrapper such as `unshare --fork`.
    pub fn only_child(&self) -> String {
        let parent = format!("PPid:\t{}\n", self.pid());
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let is_child = |pid: &String| {
            std::fs::read_to_string(format!("/proc/{pid}/status"))
                .is_ok_and(|status| status.contains(&parent))
        };
        pids.into_iter().find(is_child).unwrap()
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line
    }

    pub fn send(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Has the subject carry out a command, and returns its answer.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        let answer = self.line();
        assert!(!answer.is_empty(), "`{line}` ended the target with {}", self.process.wait());
        answer
    }

    #[track_caller]
    pub fn attach(&self, options: &[&str]) -> Tool {
        Tool::start(&[&[FLAT_PROBE], options, &["-p", &self.pid()]].concat())
    }

    /// Ends its input, and returns the rest of its output. It must succeed.
    #[track_caller]
    pub fn finish(&mut self) -> String {
        drop(self.process.0.stdin.take());
        let mut rest = String::new();
        self.output.read_to_string(&mut rest).unwrap();
        assert_eq!(self.process.wait(), 0);
        rest
    }
}

/// A flat-probe that has attached, and writes JSON.
pub struct Tool {
    pub process: Process,
    pub announcement: String,
    reports: BufReader<ChildStdout>,
    remarks: BufReader<ChildStderr>,
}

impl Tool {
    #[track_caller]
    pub fn start(words: &[&str]) -> Self {
        let mut child = command(words)
            .arg("--json")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (reports, mut remarks) = (
            BufReader::new(child.stdout.take().unwrap()),
            BufReader::new(child.stderr.take().unwrap()),
        );
        let (process, mut announcement) = (Process(child), String::new());
        remarks.read_line(&mut announcement).unwrap();
        assert!(announcement.starts_with("flat-probe: attached"), "{announcement}");
        Self { process, announcement, reports, remarks }
    }

    /// The next line of its standard error.
    pub fn remark(&mut self) -> String {
        let mut line = String::new();
        self.remarks.read_line(&mut line).unwrap();
        line
    }

    /// The next interval's report, or the last.
    pub fn next(&mut self) -> Option<Report> {
        let mut line = String::new();
        (self.reports.read_line(&mut line).unwrap() > 0).then(|| Report::parse(&line))
    }

    /// The report of a run that ends by itself.
    #[track_caller]
    pub fn report(mut self) -> Report {
        let report = self.next();
        assert_eq!(self.process.wait(), 0);
        report.unwrap()
    }

    /// Ends a trace.
    pub fn lines(mut self) -> Lines {
        self.process.signal(Signal::SIGINT);
        let lines = Lines(std::iter::from_fn(|| self.next()).map(|line| line.0).collect());
        assert_eq!(self.process.wait(), 0);
        lines
    }

    #[track_caller]
    pub fn interrupt(self) -> Report {
        self.process.signal(Signal::SIGINT);
        self.report()
    }
}
