//! What one call costs the target.

use crate::process::{Workload, sibling};
use crate::table::{Goal, row};
use anyhow::{Result, ensure};

pub const ROUNDS: u64 = 21;
pub const FAST_CALLS: u64 = 1_000_000;
pub const SLOW_CALLS: u64 = 20_000;
const BEGIN: &str = "usdt:FILE:bench:begin";
const END: &str = "usdt:FILE:bench:end";

/// One contender: which workload, which function, how many calls and on how many threads.
pub type Entry = (usize, &'static str, u64, u32);

/// Runs the entries in turn, round after round, and returns each one's figures.
pub fn interleaved<const N: usize>(
    workloads: &mut [Workload],
    entries: [Entry; N],
) -> Result<[Vec<f64>; N]> {
    let mut figures = entries.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((workload, kind, calls, threads), figures) in entries.into_iter().zip(&mut figures) {
            figures.push(workloads[workload].run(kind, calls, threads)?);
        }
    }
    Ok(figures)
}

fn workloads<const N: usize>(modes: [&str; N]) -> Result<Vec<Workload>> {
    modes.iter().map(|mode| Workload::start(&[mode])).collect()
}

pub fn idle() -> Result<()> {
    let kinds = [
        "flat_mark",
        "probe_crate_mark",
        "flat_lazy_mark",
        "probe_crate_lazy_mark",
        "annotated",
        "instrumented",
        "plain",
    ];
    let [mark, their_mark, lazy, their_lazy, annotated, instrumented, plain] =
        interleaved(&mut workloads([""])?, kinds.map(|kind| (0, kind, 10 * FAST_CALLS, 1)))?;
    row("mark! / probe!", "ns", &mark, &their_mark, Goal::Within(1.0));
    row("mark_lazy! / probe_lazy!", "ns", &lazy, &their_lazy, Goal::Within(1.0));
    row("#[flat::probe] / tracing::instrument", "ns", &annotated, &instrumented, Goal::Within(1.0));
    row("#[flat::probe] / no attribute", "ns", &annotated, &plain, Goal::None);
    Ok(())
}

pub fn recorded() -> Result<()> {
    let mut workloads = workloads(["", "hotpath", "registry", ""])?;
    let flat = workloads[0].flat_probe(&["--engine", "in-process", "annotated"])?;
    let _bpftrace = workloads[3].bpftrace(BEGIN, END, "span")?;
    let [ours, clock, on_two, clock_on_two, tracing, hotpath, bpftrace] = interleaved(
        &mut workloads,
        [
            (0, "annotated", FAST_CALLS, 1),
            (0, "two_clock_reads", FAST_CALLS, 1),
            (0, "annotated", FAST_CALLS, 2),
            (0, "two_clock_reads", FAST_CALLS, 2),
            (2, "instrumented", FAST_CALLS, 1),
            (1, "measured_by_hotpath", FAST_CALLS, 1),
            (3, "span", SLOW_CALLS, 1),
        ],
    )?;
    flat.expect(3 * ROUNDS * FAST_CALLS)?;
    row("a call / two reads of the clock", "ns", &ours, &clock, Goal::Ratio(1.5));
    row("the same, on two threads each", "ns", &on_two, &clock_on_two, Goal::Ratio(1.5));
    row("on two threads / on one", "ns", &on_two, &ours, Goal::Ratio(1.1));
    row("a call / hotpath::measure", "ns", &ours, &hotpath, Goal::Ratio(0.5));
    row("a call / instrument on a registry", "ns", &ours, &tracing, Goal::Ratio(0.5));
    row("a call / a span under bpftrace", "ns", &ours, &bpftrace, Goal::Ratio(0.01));
    Ok(())
}

pub fn span() -> Result<()> {
    let mut workloads = workloads(["", ""])?;
    let flat = workloads[0].flat_probe(&["--engine", "perf", "--sdt", "bench:begin,end"])?;
    let _bpftrace = workloads[1].bpftrace(BEGIN, END, "span")?;
    let [ours, theirs] =
        interleaved(&mut workloads, [0, 1].map(|workload| (workload, "span", SLOW_CALLS, 1)))?;
    flat.expect(ROUNDS * SLOW_CALLS)?;
    row("--sdt / bpftrace", "ns", &ours, &theirs, Goal::Ratio(1.5));
    Ok(())
}

pub fn uprobe() -> Result<()> {
    let mut workloads = workloads([""; 4])?;
    let probe = |workload: &Workload, method| {
        workload.flat_probe(&[
            "--engine",
            "perf",
            "--uprobe",
            "workload:plain",
            "--return-probe",
            method,
        ])
    };
    let flats = [probe(&workloads[0], "trampoline")?, probe(&workloads[1], "sites")?];
    let _bpftrace = workloads[2].bpftrace("uprobe:FILE:plain", "uretprobe:FILE:plain", "plain")?;
    let (pid, function) = (workloads[3].pid(), ":plain");
    let _funclatency = workloads[3].peer(&["funclatency", "-p", &pid, function], "plain")?;
    let [trampoline, sites, bpftrace, funclatency] = interleaved(
        &mut workloads,
        [0, 1, 2, 3].map(|workload| (workload, "plain", SLOW_CALLS, 1)),
    )?;
    flats.into_iter().try_for_each(|flat| flat.expect(ROUNDS * SLOW_CALLS))?;
    row("trampoline / bpftrace", "ns", &trampoline, &bpftrace, Goal::Ratio(1.5));
    row("trampoline / funclatency", "ns", &trampoline, &funclatency, Goal::Ratio(1.5));
    row("exit sites / bpftrace", "ns", &sites, &bpftrace, Goal::None);
    row("exit sites / funclatency", "ns", &sites, &funclatency, Goal::None);
    Ok(())
}

pub fn syscall() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [report, samples] =
        ["report.json", "perf.data"].map(|name| directory.path().join(name).display().to_string());
    let wrappers: [&[&str]; 4] = [
        &[&sibling("flat-probe"), "--syscall", "*", "-o", &report, "--"],
        &[
            "perf",
            "record",
            "-q",
            "-e",
            "raw_syscalls:sys_enter,raw_syscalls:sys_exit",
            "-o",
            &samples,
            "--",
        ],
        &["strace", "-f", "-c", "-o", "/dev/null"],
        &[],
    ];
    let mut workloads = wrappers
        .iter()
        .map(|wrapper| Workload::start_under(wrapper, &[]))
        .collect::<Result<Vec<_>>>()?;
    let calls = [5 * SLOW_CALLS, 5 * SLOW_CALLS, SLOW_CALLS / 4, 5 * SLOW_CALLS];
    let [ours, perf, strace, plain] = interleaved(
        &mut workloads,
        [0, 1, 2, 3].map(|workload| (workload, "system_call", calls[workload], 1)),
    )?;
    workloads.into_iter().try_for_each(Workload::finish)?;
    let report: serde_json::Value = serde_json::from_str(&std::fs::read_to_string(report)?)?;
    let counted = report["probes"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|probe| probe["name"] == "getppid")
        .map(|probe| &probe["count"]);
    ensure!(counted == Some(&(ROUNDS * calls[0]).into()), "flat-probe counted {counted:?} calls");
    row("--syscall '*' / strace -f -c", "ns", &ours, &strace, Goal::Ratio(0.1));
    row("--syscall '*' / perf record", "ns", &ours, &perf, Goal::Ratio(1.0));
    row("--syscall '*' / no tool of its own", "ns", &ours, &plain, Goal::None);
    Ok(())
}
