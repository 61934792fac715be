//! What `why` costs a target, beside `perf record` with stacks.

use crate::cost::Redis;
use crate::patching::cpu_nanoseconds;
use crate::process::{Flat, Process, Workload};
use crate::table::{Goal, figure, row};
use anyhow::{Context, Result};
use std::process::Stdio;
use std::time::Duration;

const ROUNDS: usize = 9;

pub fn cost() -> Result<()> {
    let mut workload = Workload::start(&[])?;
    let pid = workload.pid();
    compare("a busy thread, a call", &pid, &["--uprobe", "workload:request"], || {
        workload.run("request", 10_000, 1)
    })?;

    let redis = Redis::start()?;
    let pid = redis.server.pid();
    let loads = [
        ("Redis's CPU, pipelines of 128", 500_000, "128"),
        ("Redis's CPU, single requests", 30_000, "1"),
    ];
    for (what, requests, pipeline) in loads {
        compare(what, &pid, &[], || {
            let before = cpu_nanoseconds(&pid)?;
            redis.get(&requests.to_string(), pipeline)?;
            Ok((cpu_nanoseconds(&pid)? - before) / f64::from(requests))
        })?;
    }

    let flat = Flat::attach(&workload.pid(), &["why", "--uprobe", "workload:request"])?;
    let mut peaks = Vec::new();
    for calls in [30_000, 270_000] {
        workload.run("request", calls, 1)?;
        peaks.push(flat.0.peak_megabytes()?);
    }
    row("memory after ten times the calls", "MB", &peaks[1..], &peaks[..1], Goal::Ratio(1.2));
    Ok(())
}

/// `work` returns the nanoseconds of one request.
fn compare(
    what: &str,
    pid: &str,
    probes: &[&str],
    mut work: impl FnMut() -> Result<f64>,
) -> Result<()> {
    let [mut alone, mut ours, mut theirs, mut stated] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        alone.push(work()?);
        let flat = Flat::attach(pid, &[&["why"], probes].concat())?;
        ours.push(work()?);
        stated.push(flat.report()?["overhead_percent"].as_f64().context("no overhead")?);

        let record = [
            "perf",
            "record",
            "-q",
            "-N",
            "-B",
            "--call-graph",
            "dwarf",
            "-o",
            "/dev/null",
            "-p",
            pid,
        ];
        let perf = Process::start(&record, Stdio::inherit())?;
        std::thread::sleep(Duration::from_millis(500));
        theirs.push(work()?);
        perf.interrupt()?;
    }
    row(&format!("{what} / no tool"), "ns", &ours, &alone, Goal::Ratio(1.05));
    row("  perf record with stacks / no tool", "ns", &theirs, &alone, Goal::None);
    figure("  the cost that why states", "%", &stated, Goal::None);
    Ok(())
}
