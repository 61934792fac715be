//! The `hwlat` view.

use crate::support::*;
use flat_latency::hwlat::{Cause, Hwlat};
use serde_json::Value;
use std::time::Duration;

const BRIEF: [&str; 4] = ["--width", "300ms", "--count", "1"];

fn allowed() -> Vec<u64> {
    let set = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).unwrap();
    (0..1024).filter(|cpu| set.is_set(*cpu as usize).unwrap()).collect()
}

fn last_cpu() -> String {
    allowed().pop().unwrap().to_string()
}

fn hwlat(options: &[&str]) -> (Report, Finished) {
    let finished = flat_probe(&[&["hwlat", "--json"], options].concat());
    (
        Report::parse(finished.stdout.lines().last().unwrap_or_else(|| panic!("{finished:?}"))),
        finished,
    )
}

fn number(value: &Value, field: &str) -> u64 {
    value[field].as_u64().unwrap_or_else(|| panic!("no {field} in {value}"))
}

fn gaps(report: &Report) -> &[Value] {
    report.list("cpus")[0]["gaps"].as_array().unwrap()
}

#[harness::test]
fn every_injected_gap_is_found_and_put_down_to_its_thread() {
    needs_host!();
    needs_tracefs_alone!();
    let cpu = last_cpu();
    let mut thief = Running::start(&[&program("thief"), &cpu, "200", "1000", "5000"]);
    // Above ordinary tasks, so that none of them is the first to take over.
    let (report, _) = hwlat(&["-C", &cpu, "--fifo", "1", "--width", "600ms", "--count", "1"]);
    let window = &report.list("cpus")[0]["windows"][0];
    let (origin, [start, width]) =
        (number(&report.0, "start_time_ns"), [0, 1].map(|index| window[index].as_u64().unwrap()));
    let thefts = thief.finish();
    let thefts = thefts.lines().filter_map(|line| {
        Some((value(line, "at").checked_sub(origin)?, value(line, "length"), value(line, "own")))
    });

    let (mut errors, mut sizes) = (Vec::new(), std::collections::BTreeSet::new());
    for (at, length, own) in thefts.filter(|(at, length, _)| {
        *at > start + 1_000_000 && at + length < start + width - 1_000_000
    }) {
        let middle = at + length / 2;
        let holds_it = |gap: &&Value| {
            (number(gap, "at_ns")..number(gap, "at_ns") + number(gap, "duration_ns"))
                .contains(&middle)
        };
        let gap =
            gaps(&report).iter().find(holds_it).unwrap_or_else(|| panic!("no gap at {middle}"));
        let share = gap["causes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|share| share["name"] == "thief")
            .unwrap_or_else(|| panic!("{gap}"));
        assert!(
            share["cause"] == "thread" && number(share, "duration_ns") >= length - length / 100,
            "{length} in {gap}"
        );
        errors.push(
            number(share, "duration_ns").abs_diff(own) as f64 / (own / 20).max(20_000) as f64,
        );
        sizes.insert(length.ilog(5));
    }
    // The thief's clock leaves out what a hypervisor takes from it, so the bound is for the median.
    errors.sort_by(f64::total_cmp);
    assert!(sizes.len() >= 3 && errors[errors.len() / 2] <= 1.0, "{errors:?}");
}

#[harness::test]
fn ticks_are_the_timers_and_each_gap_is_split_whole() {
    needs_tracefs_alone!();
    let (report, _) = hwlat(
        &[
            &[
                "-C",
                &last_cpu(),
                "--fifo",
                "1",
                "--threshold",
                if in_guest() { "20us" } else { "1us" },
            ],
            &BRIEF[..],
        ]
        .concat(),
    );
    let is_tick =
        |gap: &&Value| gap["cause"] == "irq" && gap["name"].as_str().unwrap().contains("timer");
    // No kernel ticks less than 100 times a second.
    assert!(
        gaps(&report).iter().filter(is_tick).count() >= if in_guest() { 1 } else { 15 },
        "{}",
        report.list("cpus")[0]["by_cause"]
    );
    for gap in gaps(&report) {
        let parts = gap["causes"].as_array().unwrap();
        assert!(
            parts.iter().map(|share| number(share, "duration_ns")).sum::<u64>()
                == number(gap, "duration_ns")
                && parts[0]["cause"] == gap["cause"]
        );
    }
    let is_virtual =
        in_guest() || std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" hypervisor");
    assert_eq!(
        [report.0["hypervisor"].is_string(), report.list("cpus")[0]["steal_ns"].is_u64()],
        [is_virtual; 2]
    );
}

#[harness::test]
fn a_limit_exits_with_3_and_a_cause_narrows_it() {
    needs!("root");
    let cpu = last_cpu();
    let _thief = Running::start(&[&program("thief"), &cpu, "5000"]);
    let limited = |cause| {
        hwlat(&[&["-C", &cpu, "--hard-limit", "4ms", "--cause", cause], &BRIEF[..]].concat())
    };
    let (report, finished) = limited("thread");
    assert!(
        finished.code == 3
            && number(&report.0, "over_limit") > 0
            && gaps(&report).iter().all(|gap| gap["cause"] == "thread")
    );
    assert_mentions(&finished.stderr, &["longer than --hard-limit 4.00 ms"]);
    // The same thief breaks no limit on another cause.
    let (report, finished) = limited("nmi");
    assert_eq!((finished.code, number(&report.0, "over_limit")), (0, 0), "{finished:?}");
}

#[harness::test]
fn an_nmi_is_told_from_the_thread_that_also_takes_the_cpu() {
    needs_x86!();
    needs_guest!();
    let cpu = last_cpu();
    let _thief = Running::start(&[&program("thief"), &cpu, "5000"]);
    // This key sends an NMI to every other CPU. Its backtraces are kept off the console.
    let script = "dmesg -n 4; echo ready; while echo l >/proc/sysrq-trigger; do sleep 0.1; done";
    let sender = Running::start(&["taskset", "-c", "0", "sh", "-c", script]);
    let (report, finished) =
        hwlat(&["-C", &cpu, "--cause", "nmi", "--width", "2s", "--count", "1"]);
    drop(sender);
    succeed(&["dmesg", "-n", "5"]);
    let causes = Vec::from_iter(gaps(&report).iter().map(|gap| &gap["cause"]));
    assert!(!causes.is_empty() && causes.iter().all(|cause| *cause == "nmi"), "{finished:?}");
}

#[harness::test]
fn without_privilege_gaps_are_found_and_their_causes_unknown() {
    needs!("root");
    let (scratch, cpu) = (Scratch::new(), last_cpu());
    let _thief = Running::start(&[&program("thief"), &cpu, "2000"]);
    let tool = scratch.copy(FLAT_PROBE, "flat-probe");
    let unprivileged = |options: &[&str]| {
        run(&[&AS_NOBODY[..], &[&tool, "hwlat", "--json", "-C", &cpu], &BRIEF, options].concat())
    };
    let report = Report::parse(&unprivileged(&[]).stdout);
    assert!(
        number(&report.list("cpus")[0], "max_ns") >= 2_000_000
            && gaps(&report).iter().all(|gap| gap["cause"] == "unknown")
    );
    assert_mentions(&report.warnings(), &["every cause is unknown", "sudo"]);
    assert_mentions(&unprivileged(&["--cause", "irq"]).stderr, &["--cause needs"]);
    assert_mentions(&unprivileged(&["--fifo", "5"]).stderr, &["CAP_SYS_NICE"]);
}

#[harness::test]
fn cpus_take_turns_or_go_at_once_and_watching_streams_the_same_gaps() {
    // A guest's test takes a CPU offline, and must wait for this one.
    needs!("sh");
    let (cpus, count) = (allowed(), allowed().len().to_string());
    let windows = |report: &Report| {
        Vec::from_iter(
            report
                .list("cpus")
                .iter()
                .map(|cpu| (number(cpu, "cpu"), cpu["windows"].as_array().unwrap().len())),
        )
    };
    let (report, finished) =
        hwlat(&["--width", "20ms", "--window", "30ms", "--count", &count, "--watch"]);
    assert_eq!(windows(&report), Vec::from_iter(cpus.iter().map(|cpu| (*cpu, 1))));
    let mut streamed = Lines::parse(&finished.stdout).0;
    streamed.pop();
    let listed = report.list("cpus").iter().flat_map(|cpu| cpu["gaps"].as_array().unwrap());
    assert!(streamed.iter().map(|gap| &gap["at_ns"]).eq(listed.map(|gap| &gap["at_ns"])));
    let (report, _) =
        hwlat(&["--width", "20ms", "--window", "30ms", "--count", "3", "--all-at-once"]);
    assert_eq!(windows(&report), Vec::from_iter(cpus.iter().map(|cpu| (*cpu, 3))));
}

#[harness::test]
fn an_interrupt_ends_a_long_window_with_a_report() {
    needs!("sh");
    let tool =
        Tool::start(&[FLAT_PROBE, "hwlat", "-C", &last_cpu(), "--width", "1h", "--count", "1"]);
    let is_spinning = || {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", tool.process.pid())).unwrap().flatten();
        let mut stats =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        // Its time in user code, in ticks.
        stats.any(|stat| {
            stat.contains("(flat-hwlat")
                && stat.split(' ').nth(13).unwrap().parse::<u64>().unwrap() > 5
        })
    };
    eventually("it spins", is_spinning);
    assert!(number(&tool.interrupt().list("cpus")[0], "loops") > 0);
}

#[harness::test]
fn a_distrusted_counter_gives_way_to_the_monotonic_clock() {
    needs!("root");
    let script = "cd /sys/devices/system/clocksource; mount -t tmpfs none clocksource0; echo hpet >clocksource0/current_clocksource; exec \"$@\"";
    let text = succeed(
        &[
            &[
                "unshare",
                "--mount",
                "sh",
                "-ec",
                script,
                "sh",
                FLAT_PROBE,
                "hwlat",
                "-C",
                &last_cpu(),
            ],
            &BRIEF[..],
        ]
        .concat(),
    );
    // A gap may carry the window past its end, and a guest's can be long.
    let sampled = if in_guest() { "sampled" } else { "sampled 3" };
    assert_mentions(&text, &["by the monotonic clock", "not invariant", sampled, "The worst gaps"]);
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
}

#[harness::test]
fn an_offline_or_forbidden_cpu_is_an_error() {
    needs_guest!();
    let cgroup = crate::machine::Cgroup::new("first");
    std::fs::write(format!("{}/cpuset.cpus", cgroup.0), "0").unwrap();
    let confined = run(&[
        "sh",
        "-c",
        &format!("echo $$ >{}/cgroup.procs; exec {FLAT_PROBE} hwlat -C 1", cgroup.0),
    ]);
    std::fs::write("/sys/devices/system/cpu/cpu1/online", "0").unwrap();
    let offline = flat_probe(&["hwlat", "-C", "1"]);
    std::fs::write("/sys/devices/system/cpu/cpu1/online", "1").unwrap();
    assert_eq!([confined.code, offline.code], [1, 1]);
    assert_mentions(
        &(confined.stderr + &offline.stderr),
        &["cpuset forbids it", "CPU 1 is offline"],
    );
}

#[harness::test]
fn mistakes_say_what_to_change() {
    for (options, phrase) in [
        (&["--width", "2s", "--window", "1s"][..], "widen --window"),
        (&["--threshold", "10"], "ns, us, ms"),
        (&["--threshold", "1ms", "--hard-limit", "10us"], "would go unseen"),
        (&["--fifo", "100"], "from 1 to 99"),
        (&["--count", "0"], "at least one window"),
        (&["--cause", "smi"], "unattributed"),
    ] {
        let finished = flat_probe(&[&["hwlat"], options].concat());
        assert_eq!(finished.code, 2, "{finished:?}");
        assert_mentions(&finished.stderr, &[phrase]);
    }
}

#[harness::test]
fn the_library_does_the_same() {
    needs_tracefs_alone!();
    let cpu = last_cpu();
    let _thief = Running::start(&[&program("thief"), &cpu, "3000"]);
    let hwlat = Hwlat::new()
        .cpus([cpu.parse().unwrap()])
        .fifo(1)
        .width(Duration::from_millis(200))
        .count(1);
    let report = hwlat.cause(Cause::Thread).hard_limit(Duration::from_millis(2)).run().unwrap();
    assert!(
        report.over_limit > 0
            && report.cpus[0].by_cause.iter().any(|total| total.name.as_deref() == Some("thief")),
        "{report:?}"
    );
}
