//! What a whole run costs: memory, and the time to attach and detach.

use crate::process::{Process, Workload, bpftrace_script, milliseconds, sibling};
use crate::table::{Goal, row};
use anyhow::{Result, ensure};
use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const BUSY_TIME: Duration = Duration::from_secs(30);

pub fn busy() -> Result<()> {
    let mut workload = Workload::start(&[])?;
    let flat = workload.flat_probe(&["--engine", "perf", "--sdt", "bench:begin,end"])?;
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < BUSY_TIME {
        workload.run("span", 200_000, 1)?;
        calls += 200_000;
    }
    let ours = flat.0.peak_megabytes()?;
    let (counted, lost) = flat.finish()?;
    let bpftrace = workload.bpftrace("usdt:FILE:bench:begin", "usdt:FILE:bench:end", "span")?;
    workload.run("span", 200_000, 1)?;
    row(
        "peak memory with rings / bpftrace",
        "MB",
        &[ours],
        &[bpftrace.peak_megabytes()?],
        Goal::Below(30.0),
    );
    println!(
        "  {counted} of {calls} spans counted in 30 s, {lost} events lost{}",
        if (counted, lost) == (calls, 0) { "" } else { "  MISSED" }
    );
    Ok(())
}

pub fn memory() -> Result<()> {
    let peak = |is_recorded: bool| -> Result<[f64; 2]> {
        let mut workload = Workload::start(&[])?;
        let flat =
            is_recorded.then(|| workload.flat_probe(&["--engine", "in-process"])).transpose()?;
        // This completes the attach, which 64 busy threads would drag out until calls were lost.
        workload.run("new_thread", 1, 1)?;
        workload.run("hundred", 140, 64)?;
        workload.run("new_thread", 100, 1)?;
        let before = workload.process.megabytes("VmHWM")?;
        workload.run("new_thread", 100_000, 1)?;
        let after = workload.process.megabytes("VmHWM")?;
        flat.map(|flat| flat.expect(64 * 140 * 100 + 100_101)).transpose()?;
        Ok([before, after])
    };
    let ([before, after], [idle, _]) = (peak(true)?, peak(false)?);
    row("64 threads x 100 functions / idle", "MB", &[before], &[idle], Goal::Below(64.0));
    row("after 100,000 more threads / before", "MB", &[after], &[before], Goal::Within(1.0));
    Ok(())
}

/// A program that calls `many_0` ... once each, beside `others` functions of 2,000 bytes.
pub fn many_functions(directory: &Path, called: usize, others: usize) -> Result<String> {
    let mut source =
        String::from("volatile int sink;\n__attribute__((noipa)) void touch(void) { sink++; }\n");
    (0..called).try_for_each(|index| {
        writeln!(source, "__attribute__((noipa)) void many_{index}(void) {{ touch(); sink++; }}")
    })?;
    source += "int main(void) {\n";
    (0..called).try_for_each(|index| writeln!(source, "many_{index}();"))?;
    source += "}\n";
    let mut ballast = String::from(".section .note.GNU-stack\n.text\n");
    (0..others).try_for_each(|index| {
        writeln!(
            ballast,
            ".type other_{index}, %function\nother_{index}: .skip 2000\n.size other_{index}, 2000"
        )
    })?;
    std::fs::write(directory.join("many.c"), source)?;
    std::fs::write(directory.join("ballast.s"), ballast)?;
    let status = Command::new("gcc")
        .args(["-O1", "many.c", "ballast.s", "-o", "many"])
        .current_dir(directory)
        .status()?;
    ensure!(status.success(), "gcc failed");
    Ok(directory.join("many").display().to_string())
}

pub fn attach() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let program = many_functions(directory.path(), 100, 0)?;
    let ours = (0..9)
        .map(|_| {
            milliseconds(&[
                &sibling("flat-probe"),
                "--engine",
                "perf",
                "--uprobe",
                "many_*",
                "--",
                &program,
            ])
        })
        .collect::<Result<Vec<_>>>()?;
    // Once, since some versions take many seconds.
    let script = bpftrace_script(
        &format!("uprobe:{program}:many_*"),
        &format!("uretprobe:{program}:many_*"),
    );
    let theirs = milliseconds(&["bpftrace", "-e", &script, "-c", &program])?;
    row("100 functions, start to end / bpftrace", "ms", &ours, &[theirs; 9], Goal::Below(300.0));
    Ok(())
}

pub fn list() -> Result<()> {
    let jvm = format!(
        "/usr/lib/jvm/java-17-openjdk-{}/lib/server/libjvm.so",
        if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
    );
    for (name, file) in [
        ("python3.11", "/usr/bin/python3.11"),
        ("postgres", "/usr/lib/postgresql/15/bin/postgres"),
        ("libjvm.so", &jvm),
    ] {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..201 {
            ours.push(milliseconds(&[&sibling("flat-probe"), "list", file])?);
            theirs.push(milliseconds(&["readelf", "-n", file])?);
        }
        row(&format!("{name} / readelf -n"), "ms", &ours, &theirs, Goal::Ratio(1.0));
    }
    Ok(())
}

/// Milliseconds and megabytes.
type Cost = [f64; 2];

fn cost_of_workload(mode: &[&str], children: u64) -> Result<Cost> {
    let mut workload = Workload::start(mode)?;
    let start = Instant::now();
    let flat = workload.flat_probe(&["--engine", "perf", "--sdt", "bench:begin,end"])?;
    workload.run("new_process", children, 1)?;
    let memory = flat.0.peak_megabytes()?;
    flat.expect(children)?;
    Ok([start.elapsed().as_secs_f64() * 1e3, memory])
}

fn cost_of_program(called: usize, others: usize) -> Result<Cost> {
    let directory = tempfile::tempdir()?;
    let program = many_functions(directory.path(), called, others)?;
    let (flat_probe, probe) = (sibling("flat-probe"), format!("{program}:many_*"));
    let time =
        milliseconds(&[&flat_probe, "--engine", "perf", "--uprobe", &probe, "--", &program])?;
    // The shell outlives the program, so that the tool's peak can be read.
    let mut tool = Process::start(
        &[
            &flat_probe,
            "--engine",
            "perf",
            "--uprobe",
            &probe,
            "--",
            "sh",
            "-c",
            "$0; echo; exec cat",
            &program,
        ],
        Stdio::null(),
    )?;
    tool.line()?;
    Ok([time, tool.peak_megabytes()?])
}

/// Ten times the work, against the smaller run as its peer.
pub fn scale() -> Result<()> {
    for (what, large, small) in [
        (
            "1,000 threads / 100",
            cost_of_workload(&["threads", "1000"], 1)?,
            cost_of_workload(&["threads", "100"], 1)?,
        ),
        ("1,000 children / 100", cost_of_workload(&[], 1000)?, cost_of_workload(&[], 100)?),
        ("5,000 functions / 500", cost_of_program(5000, 0)?, cost_of_program(500, 0)?),
        ("a 1 GB binary / 100 MB", cost_of_program(1, 500_000)?, cost_of_program(1, 50_000)?),
    ] {
        row(&format!("{what}, time"), "ms", &large[..1], &small[..1], Goal::Ratio(10.0));
        row(&format!("{what}, memory"), "MB", &large[1..], &small[1..], Goal::Ratio(10.0));
    }
    Ok(())
}
