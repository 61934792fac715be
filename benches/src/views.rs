//! Groups, slow calls and counts in the target: what a call costs, and how much memory they take.

use crate::calls::{Entry, FAST_CALLS, ROUNDS, SLOW_CALLS};
use crate::process::{Flat, Process, Uftrace, Workload, sibling};
use crate::table::{Goal, row};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

/// An engine, its flags for one function, and the kind of work that calls that.
const ENGINES: [(&str, [&str; 2], &str); 2] = [
    ("in-process", ["--probe", "annotated_order"], "annotated_orders"),
    ("patch", ["--uprobe", "workload:plain_order"], "plain_orders"),
];
const FLIGHT_RECORDER: [&str; 5] = ["trace", "--slower-than", "1s", "--show", "arg0"];

fn attach(workload: &Workload, engine: usize, view: &[&str]) -> Result<Flat> {
    let (name, function, _) = ENGINES[engine];
    workload.flat_probe(&[view, &["--engine", name], &function].concat())
}

/// A figure for each round.
type Figures = Vec<f64>;

/// What a call costs under this view, two reads of the clock, and the peers' calls of the same rounds.
fn measure<const N: usize>(
    workloads: &mut Vec<Workload>,
    engine: usize,
    view: &[&str],
    peers: [Entry; N],
) -> Result<(Figures, Figures, [Figures; N])> {
    workloads.push(Workload::start(&[])?);
    let (index, flat) =
        (workloads.len() - 1, attach(&workloads[workloads.len() - 1], engine, view)?);
    let (mut ours, mut clock, mut theirs) = (Vec::new(), Vec::new(), peers.map(|_| Vec::new()));
    for _ in 0..ROUNDS {
        ours.push(workloads[index].run(ENGINES[engine].2, FAST_CALLS, 1)?);
        clock.push(workloads[index].run("two_clock_reads", FAST_CALLS, 1)?);
        for ((workload, kind, calls, threads), figures) in peers.into_iter().zip(&mut theirs) {
            figures.push(workloads[workload].run(kind, calls, threads)?);
        }
    }
    if view == FLIGHT_RECORDER {
        ensure!(flat.0.interrupt()?.is_empty(), "the flight recorder has let a fast call out");
    } else {
        flat.expect(ROUNDS * FAST_CALLS)?;
    }
    workloads.pop();
    Ok((ours, clock, theirs))
}

pub fn calls() -> Result<()> {
    groups()?;
    trees()?;
    for (engine, (name, ..)) in ENGINES.into_iter().enumerate() {
        let mut workloads = vec![Workload::start(&[])?];
        let (ours, clock, [unprobed]) =
            measure(&mut workloads, engine, &["--count"], [(0, "plain_orders", FAST_CALLS, 1)])?;
        row(&format!("{name}, --count / two clock reads"), "ns", &ours, &clock, Goal::Ratio(0.5));
        row("  / no tool", "ns", &ours, &unprobed, Goal::None);
    }
    Ok(())
}

fn groups() -> Result<()> {
    let mut workloads =
        vec![Workload::start(&[])?, Workload::start(&[])?, Workload::start(&["registry"])?];
    let mut tools = Vec::new();
    for (workload, key) in workloads.iter_mut().zip(["arg0", "str(arg1, arg2 + 1)"]) {
        let probe = format!("probe:{}:plain_order", workload.file);
        let script = format!(
            "u{probe} {{ @start[tid] = nsecs; @key[tid] = {key}; }} uret{probe} /@start[tid]/ {{ @ns[@key[tid]] = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
        );
        tools.push(
            workload
                .peer(&["bpftrace", "-q", "-p", &workload.pid(), "-e", &script], "plain_orders")?,
        );
    }
    // A patch reads no string.
    for (engine, what, key, bpftrace, limit) in [
        (0, "an integer", "arg0", 0, 2.5),
        (1, "an integer", "arg0", 0, 2.5),
        (0, "a string", "region", 1, 4.0),
    ] {
        let peers =
            [(bpftrace, "plain_orders", SLOW_CALLS, 1), (2, "instrumented_orders", FAST_CALLS, 1)];
        let (ours, clock, [bpftrace, tracing]) =
            measure(&mut workloads, engine, &["--by", key], peers)?;
        let name = ENGINES[engine].0;
        row(&format!("{name}, by {what} / two reads"), "ns", &ours, &clock, Goal::Ratio(limit));
        row("  / bpftrace's keyed histogram", "ns", &ours, &bpftrace, Goal::None);
        row("  / instrument, with fields", "ns", &ours, &tracing, Goal::None);
    }
    Ok(())
}

fn trees() -> Result<()> {
    let uftrace = Uftrace::new()?;
    let (mut workloads, mut recorded) = (vec![uftrace.start("plain_order")?], 0);
    for (what, view) in [
        ("--slowest", &["--slowest", "10", "--show", "arg0"][..]),
        ("flight recorder", &FLIGHT_RECORDER),
    ] {
        for (engine, (name, ..)) in ENGINES.into_iter().enumerate() {
            let peers = [(0, "plain_orders", SLOW_CALLS, 1)];
            let (ours, clock, [theirs]) = measure(&mut workloads, engine, view, peers)?;
            row(&format!("{name}, {what} / two reads"), "ns", &ours, &clock, Goal::Ratio(2.5));
            row("  / uftrace record", "ns", &ours, &theirs, Goal::None);
            recorded += ROUNDS * SLOW_CALLS;
        }
    }
    uftrace.expect(workloads.remove(0), recorded)
}

pub fn bounds() -> Result<()> {
    for (engine, (name, ..)) in ENGINES.into_iter().enumerate() {
        let peaks = |view: Option<&[&str]>| -> Result<[f64; 2]> {
            let mut workload = Workload::start(&[])?;
            let others = [["--probe", "annotated"], ["--uprobe", "workload:plain"]][engine];
            let _flat = view
                .map(|view| attach(&workload, engine, &[view, &others].concat()))
                .transpose()?;
            let mut peak_after = |keys, threads| {
                workload.run("endless_keys", keys, 64)?;
                workload.run("new_thread", threads, 1)?;
                workload.process.megabytes("VmHWM")
            };
            Ok([peak_after(100_000, 5000)?, peak_after(1_000_000, 50_000)?])
        };
        let ([before, after], [_, idle]) =
            (peaks(Some(&["--by", "arg0", "--slowest", "100"]))?, peaks(None)?);
        row(
            &format!("{name}, a million keys / idle"),
            "MB",
            &[after],
            &[idle],
            Goal::Within(100.0),
        );
        row("  / a tenth of the keys and threads", "MB", &[after], &[before], Goal::Ratio(1.5));
    }
    let [small, large] = [100_000, 1_000_000].map(report_of_trace);
    row("report of 1,000,000 calls / 100,000", "MB", &[large?], &[small?], Goal::Ratio(1.1));
    Ok(())
}

/// The peak memory of `report`.
fn report_of_trace(calls: u64) -> Result<f64> {
    let file = tempfile::NamedTempFile::with_suffix(".json")?;
    let (path, flat_probe) = (file.path().display().to_string(), sibling("flat-probe"));
    let tool = [&flat_probe, "trace", "--probe", "annotated_order", "-o", &path, "--"];
    let mut workload = Workload::start_under(&tool, &[])?;
    for _ in 0..calls / 10_000 {
        workload.run("annotated_orders", 10_000, 1)?;
        wait_until_still(file.path())?;
    }
    workload.finish()?;
    // It is still there, and past its peak, while its last lines are not read.
    let mut report = Process::start(&[&flat_probe, "report", &path], Stdio::inherit())?;
    for _ in 0..calls - 10_000 {
        report.line().context("the trace lacks calls")?;
    }
    report.megabytes("VmHWM")
}

/// Waits until the file stops growing, so that a tool on a slow machine loses no call to a full ring.
fn wait_until_still(file: &Path) -> Result<()> {
    loop {
        let before = file.metadata()?.len();
        std::thread::sleep(Duration::from_millis(50));
        if file.metadata()?.len() == before {
            return Ok(());
        }
    }
}
