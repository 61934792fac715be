//! Workloads, and the tools that are attached to them.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// A program of the same build as this one.
pub fn sibling(name: &str) -> String {
    std::env::current_exe().expect("/proc is mounted").with_file_name(name).display().to_string()
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(words: &[&str], stderr: Stdio) -> Result<Self> {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env("HOTPATH_METRICS_SERVER_OFF", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", words[0]))?;
        Ok(Self { output: BufReader::new(child.stdout.take().context("a pipe")?), child })
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "process {} has ended", self.child.id());
        Ok(line)
    }

    /// A line of its `status`, in MB.
    pub fn megabytes(&self, key: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kilobytes = status
            .split_once(key)
            .and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse::<f64>().ok());
        Ok(kilobytes.with_context(|| format!("no {key}"))? * 1024.0 / 1e6)
    }

    /// Its peak resident memory, and the perf rings that the kernel does not count in that.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let maps = std::fs::read_to_string(format!("/proc/{}/smaps", self.child.id()))?;
        let field = |mapping: &str, key| {
            mapping
                .split_once(key)
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok())
                .unwrap_or(0.0)
        };
        let uncounted: f64 = maps
            .split("[perf_event]")
            .skip(1)
            .map(|mapping| field(mapping, "Size:") - field(mapping, "Rss:"))
            .sum();
        Ok(self.megabytes("VmHWM")? + uncounted * 1024.0 / 1e6)
    }

    /// Sends Ctrl-C, and returns the rest of its output.
    pub fn interrupt(mut self) -> Result<String> {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT)?;
        let mut rest = String::new();
        self.output.read_to_string(&mut rest)?;
        Ok(rest)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A running copy of the workload, in a file of its own so that no other tool's probes are in it.
pub struct Workload {
    pub process: Process,
    pub file: String,
    _directory: TempDir,
}

impl Workload {
    pub fn start(mode: &[&str]) -> Result<Self> {
        Self::start_under(&[], mode)
    }

    /// As the command of `wrapper`.
    pub fn start_under(wrapper: &[&str], mode: &[&str]) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let file = directory.path().join("workload").display().to_string();
        std::fs::copy(sibling("workload"), &file)?;
        let mut process = Process::start(
            &[wrapper, &[&*file], mode].concat(),
            if wrapper.is_empty() { Stdio::inherit() } else { Stdio::null() },
        )?;
        process.line()?;
        Ok(Self { process, file, _directory: directory })
    }

    pub fn pid(&self) -> String {
        self.process.pid()
    }

    /// Ends its input, and waits for it and its wrapper.
    pub fn finish(mut self) -> Result<()> {
        drop(self.process.child.stdin.take());
        ensure!(self.process.child.wait()?.success(), "the workload failed");
        Ok(())
    }

    /// Nanoseconds a call.
    pub fn run(&mut self, kind: &str, calls: u64, threads: u32) -> Result<f64> {
        writeln!(self.process.child.stdin.as_ref().context("a pipe")?, "{kind} {calls} {threads}")?;
        Ok(self.process.line()?.trim().parse()?)
    }

    pub fn flat_probe(&self, options: &[&str]) -> Result<Flat> {
        Flat::attach(&self.pid(), options)
    }

    /// A histogram of the time from `begin` to `end`, in which `FILE` stands for the workload.
    pub fn bpftrace(&mut self, begin: &str, end: &str, kind: &str) -> Result<Process> {
        let script = bpftrace_script(begin, end).replace("FILE", &self.file);
        self.peer(&["bpftrace", "-q", "-p", &self.pid(), "-e", &script], kind)
    }

    /// Starts a tool, and waits until its probes slow `kind` down.
    pub fn peer(&mut self, words: &[&str], kind: &str) -> Result<Process> {
        let tool = Process::start(words, Stdio::null())?;
        for _ in 0..100 {
            std::thread::sleep(Duration::from_millis(500));
            if self.run(kind, 1000, 1)? > 200.0 {
                std::thread::sleep(Duration::from_millis(500));
                return Ok(tool);
            }
        }
        bail!("{words:?} did not attach")
    }
}

pub fn bpftrace_script(begin: &str, end: &str) -> String {
    format!(
        "{begin} {{ @start[tid] = nsecs; }} {end} /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
    )
}

/// A recording of uftrace's.
pub struct Uftrace(TempDir);

impl Uftrace {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    fn data(&self) -> String {
        self.0.path().join("uftrace.data").display().to_string()
    }

    pub fn start(&self, function: &str) -> Result<Workload> {
        let (pattern, data) = (format!("^{function}$"), self.data());
        Workload::start_under(
            &["uftrace", "record", "--no-libcall", "--no-event", "-P", &pattern, "-d", &data],
            &[],
        )
    }

    pub fn expect(self, workload: Workload, calls: u64) -> Result<()> {
        workload.finish()?;
        let report =
            Command::new("uftrace").args(["report", "-f", "call", "-d", &self.data()]).output()?;
        ensure!(
            String::from_utf8_lossy(&report.stdout).contains(&calls.to_string()),
            "uftrace missed calls"
        );
        Ok(())
    }
}

pub struct Flat(pub Process);

impl Flat {
    pub fn attach(pid: &str, options: &[&str]) -> Result<Self> {
        let mut process = Process::start(
            &[&[&*sibling("flat-probe")], options, &["--json", "-p", pid]].concat(),
            Stdio::piped(),
        )?;
        let mut remark = String::new();
        BufReader::new(process.child.stderr.as_mut().context("a pipe")?).read_line(&mut remark)?;
        ensure!(remark.starts_with("flat-probe: attached"), "{remark}");
        Ok(Self(process))
    }

    /// Ends the run.
    pub fn report(self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.0.interrupt()?)?)
    }

    /// Ends the run, and returns the calls that it counted and the events that it lost.
    pub fn finish(self) -> Result<(u64, u64)> {
        let report = self.report()?;
        let counts = report["probes"]
            .as_array()
            .context("no probes")?
            .iter()
            .filter_map(|probe| probe["count"].as_u64());
        Ok((counts.sum(), report["lost_events"].as_u64().context("no lost_events")?))
    }

    /// A figure is worth nothing unless the calls were really measured.
    pub fn expect(self, calls: u64) -> Result<()> {
        let found = self.finish()?;
        ensure!(found == (calls, 0), "flat-probe counted and lost {found:?} of {calls} calls");
        Ok(())
    }
}

/// The milliseconds that a command takes. It must succeed.
pub fn milliseconds(words: &[&str]) -> Result<f64> {
    let start = Instant::now();
    let status = Command::new(words[0])
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()?;
    ensure!(status.success(), "{words:?} failed");
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
