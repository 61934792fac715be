//! The patch engine: what a call costs, what attaching costs, and how much can be patched.

use crate::calls::{FAST_CALLS, ROUNDS, SLOW_CALLS, interleaved};
use crate::cost::Redis;
use crate::process::{Flat, Process, Uftrace, Workload, milliseconds, sibling};
use crate::runs::many_functions;
use crate::table::{Goal, figure, row};
use anyhow::{Context, Result, ensure};
use std::process::{Command, Stdio};

const SOURCES: &str = env!("CARGO_MANIFEST_DIR");
const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/tools");

pub fn patched() -> Result<()> {
    let uftrace = Uftrace::new()?;
    let mut workloads = vec![Workload::start(&[])?, Workload::start(&[])?];
    workloads.extend([uftrace.start("plain")?, Workload::start(&[])?]);
    let flat = workloads[0].flat_probe(&["--engine", "patch", "--uprobe", "workload:plain"])?;
    let _bpftrace = workloads[1].bpftrace("uprobe:FILE:plain", "uretprobe:FILE:plain", "plain")?;
    let (python, script) =
        (format!("{TOOLS}/frida/bin/python"), format!("{SOURCES}/frida_peer.py"));
    let mut frida = Process::start(&[&python, &script, &workloads[3].pid()], Stdio::inherit())?;
    frida.line()?;
    let [ours, clock, on_two, bpftrace, recorded, frida] = interleaved(
        &mut workloads,
        [
            (0, "plain", FAST_CALLS, 1),
            (0, "two_clock_reads", FAST_CALLS, 1),
            (0, "plain", FAST_CALLS, 2),
            (1, "plain", SLOW_CALLS, 1),
            (2, "plain", 5 * SLOW_CALLS, 1),
            (3, "plain", 5 * SLOW_CALLS, 1),
        ],
    )?;
    flat.expect(3 * ROUNDS * FAST_CALLS)?;
    uftrace.expect(workloads.swap_remove(2), 5 * SLOW_CALLS * ROUNDS)?;
    row("a call / two reads of the clock", "ns", &ours, &clock, Goal::Ratio(2.0));
    row("a call / bpftrace", "ns", &ours, &bpftrace, Goal::Ratio(0.01));
    row("a call / uftrace", "ns", &ours, &recorded, Goal::Ratio(0.25));
    row("a call / frida", "ns", &ours, &frida, Goal::Ratio(0.25));
    row("on two threads / on one", "ns", &on_two, &ours, Goal::Ratio(1.1));
    redis()
}

fn redis() -> Result<()> {
    const REQUESTS: u64 = 640_000;
    let redis = Redis::start()?;
    let pid = redis.server.pid();
    let nanos_a_request = || {
        let before = cpu_nanoseconds(&pid)?;
        redis.get(&REQUESTS.to_string(), "32")?;
        anyhow::Ok((cpu_nanoseconds(&pid)? - before) / REQUESTS as f64)
    };
    let (mut probed, mut unprobed) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        unprobed.push(nanos_a_request()?);
        let flat = Flat::attach(&pid, &["--engine", "patch", "--uprobe", "call"])?;
        probed.push(nanos_a_request()?);
        // The client first asks for two settings.
        flat.expect(REQUESTS + 2)?;
    }
    row("Redis's CPU a request / unprobed", "ns", &probed, &unprobed, Goal::Ratio(1.15));
    Ok(())
}

/// Of a process's first thread.
pub fn cpu_nanoseconds(pid: &str) -> Result<f64> {
    let times = std::fs::read_to_string(format!("/proc/{pid}/schedstat"))?;
    Ok(times.split(' ').next().context("no time")?.parse()?)
}

pub fn patching() -> Result<()> {
    let workload = Workload::start(&["threads", "7"])?;
    let mut pauses = Vec::new();
    for _ in 0..ROUNDS {
        let report =
            workload.flat_probe(&["--engine", "patch", "--uprobe", "workload::m0::?"])?.report()?;
        ensure!(report["probes"].as_array().map(Vec::len) == Some(10), "not ten functions");
        pauses.push(report["longest_pause_ns"].as_f64().context("no pause")? / 1e6);
    }
    figure("the pause, 10 functions and 8 threads", "ms", &pauses, Goal::Below(1.0));

    let directory = tempfile::tempdir()?;
    let program = many_functions(directory.path(), 10_000, 0)?;
    let run = |engine| {
        milliseconds(&[
            &sibling("flat-probe"),
            "--engine",
            engine,
            "--uprobe",
            "many_*",
            "--",
            &program,
        ])
    };
    let ours = (0..5).map(|_| run("patch")).collect::<Result<Vec<_>>>()?;
    row(
        "10,000 functions, start to end / perf",
        "ms",
        &ours,
        &[run("perf")?; 5],
        Goal::Below(3000.0),
    );

    let go = directory.path().join("pipeline").display().to_string();
    let source = format!("{SOURCES}/../tests/sources/gauntlet/real/pipeline.go");
    ensure!(
        Command::new("go").args(["build", "-o", &go, &source]).status()?.success(),
        "go failed"
    );
    for (name, file, least) in [
        ("libc", format!("/usr/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH), 95.0),
        ("Redis", "/usr/bin/redis-check-rdb".into(), 95.0),
        ("nginx", format!("{TOOLS}/nginx/usr/sbin/nginx"), 95.0),
        ("PostgreSQL", "/usr/lib/postgresql/15/bin/postgres".into(), 95.0),
        ("a Go program", go, 95.0),
        ("python3.11", "/usr/bin/python3.11".into(), 85.0),
    ] {
        let Coverage { patchable, by_default } = coverage(&file)?;
        figure(&format!("can be patched in {name}"), "%", &[patchable], Goal::AtLeast(least));
        figure("  and auto does so", "%", &[by_default], Goal::None);
    }
    Ok(())
}

/// Percentages of the functions that have a name and a size. Aliases count once.
struct Coverage {
    patchable: f64,
    by_default: f64,
}

fn coverage(file: &str) -> Result<Coverage> {
    let output = Command::new(sibling("flat-probe"))
        .args(["list", "--functions", "--json", file])
        .output()?;
    let listing: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut functions =
        listing["files"][0]["functions"].as_array().context("no functions")?.clone();
    functions.retain(|function| function["size"] != 0 && function["ifunc"] == false);
    functions.dedup_by_key(|function| function["address"].clone());
    let percent = |field: &str, value: serde_json::Value| {
        100.0 * functions.iter().filter(|function| function[field] == value).count() as f64
            / functions.len() as f64
    };
    Ok(Coverage {
        patchable: percent("patchable", true.into()),
        by_default: percent("engine", "patch".into()),
    })
}
