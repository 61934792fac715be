//! The whole of the target, each call once, and nothing else.

use crate::support::*;
use nix::sys::signal::Signal;

fn work(engine: &str) -> [&str; 4] {
    ["--probe", "work", "--engine", engine]
}

#[harness::test]
fn threads_and_children_from_before_and_after_and_no_stranger() {
    needs!("root");
    for engine in engines() {
        let (mut target, mut stranger) =
            (Running::start(&[&subject()]), Running::start(&[&subject()]));
        target.ask("waiting-child");
        target.ask("waiting-threads 3");
        target.ask("calls 5000");
        stranger.ask("busy 1");
        let tool = target.attach(&[&work(engine)[..], &["--probe", "split"]].concat());
        for command in ["forks 3 10", "wake 100", "threads 4 1000", "calls 1"] {
            target.ask(command);
        }
        target.finish();
        let report = tool.report();
        assert_eq!(
            [report.fates("work"), report.fates("split")],
            [[4431, 0, 0], [3, 0, 0]],
            "{engine}: {}",
            report.warnings()
        );
    }
}

#[harness::test]
fn a_command_is_followed_through_wrappers_and_execs() {
    needs!("root");
    let script = format!(
        "{0} 'calls 1' 'spawn calls 10' & {0} 'forks 2 100' 'exec calls 1000'; wait",
        subject()
    );
    let probe = format!("{}:work", subject());
    for engine in engines() {
        let (report, _) = measure(&["--probe", &probe, "--engine", engine], &["sh", "-c", &script]);
        assert_whole_or_warned(&report, 1211);
    }
}

#[harness::test]
fn no_inherit_keeps_threads_and_leaves_children() {
    needs!("root");
    for engine in engines() {
        let options = [&work(engine)[..], &["--no-inherit"]].concat();
        let commands = ["threads 2 10", "forks 2 100", "spawn calls 1000", "calls 1"];
        assert_eq!(
            measure(&options, &[&[&*subject()][..], &commands].concat()).0.fates("work"),
            [21, 0, 0],
            "{engine}"
        );
        let mut target = Running::start(&[&subject()]);
        let tool = target.attach(&options);
        for command in commands.iter() {
            drop(target.ask(command));
        }
        assert_eq!(tool.interrupt().fates("work"), [21, 0, 0], "{engine}");
    }
}

#[harness::test]
fn a_thread_alone_and_groups() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let tid = value(&target.ask("waiting-threads 3"), "tid").to_string();
    let alone = Tool::start(&[FLAT_PROBE, "work", "-t", &tid]);
    let [by_thread, by_process, by_cpu] =
        ["thread", "process", "cpu"].map(|by| target.attach(&["work", "--by", by]));
    let engine = if cfg!(target_arch = "x86_64") { "in-process engine" } else { "perf engine" };
    assert_mentions(&by_cpu.announcement, &[engine]);
    target.ask("wake 100");
    target.ask("forks 1 7");
    assert_eq!(alone.report().fates("work"), [100, 0, 0]);

    let report = by_thread.interrupt();
    assert!(report.groups("work").len() == 4 && report.groups("work").contains(&(&tid, 100)));
    assert!(
        report.probe("work")["groups"]
            .as_array()
            .unwrap()
            .iter()
            .any(|group| group["name"] == "waiter")
    );
    let report = by_process.interrupt();
    assert!(
        report.groups("work").len() == 2 && report.groups("work").contains(&(&target.pid(), 300))
    );
    assert_eq!(by_cpu.interrupt().groups("work").iter().map(|(_, count)| count).sum::<u64>(), 307);
}

#[harness::test]
fn several_processes_at_once() {
    needs!("root");
    for engine in engines() {
        let mut targets = [(); 2].map(|()| Running::start(&[&subject()]));
        let tool = Tool::start(&[
            FLAT_PROBE,
            "-p",
            &targets[0].pid(),
            &targets[1].pid(),
            "work",
            "--engine",
            engine,
        ]);
        for target in &mut targets {
            target.ask("calls 50");
            target.finish();
        }
        assert_eq!(tool.report().fates("work"), [100, 0, 0]);
    }
}

#[harness::test]
fn threads_made_while_attaching_count_once() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    target.ask("waiting-threads 50");
    target.ask("churn 4");
    // A duplicate beginning would displace the first, and show as unfinished or unwound.
    let tool = target.attach(&["--sdt", "subject:begin,end", "--uprobe", "work"]);
    target.ask("thread-series 300");
    let rounds = value(&target.ask("stop"), "rounds");
    let report = tool.interrupt();
    for name in ["work", "subject:begin,end"] {
        let [count, unwound, unfinished] = report.fates(name);
        assert!(
            (300..=300 + rounds).contains(&count) && (unwound, unfinished) == (0, 0),
            "{report:?}"
        );
    }
}

#[harness::test]
fn siblings_keep_their_probes_when_others_exit() {
    needs!("root");
    // They pause before their calls, so even an old kernel's probes are back in time.
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", "work"];
        assert_eq!(measure(&options, &[&subject(), "siblings 100"]).0.fates("work"), [400, 0, 0]);
    }
}

#[harness::test]
fn attaching_to_a_hot_loop_makes_no_phantom() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    target.ask(if in_guest() { "busy 1" } else { "busy 3" });
    let plain = PLAIN_ENGINES.map(|engine| ["--uprobe", "work", "--engine", engine]);
    for options in [&plain[0][..], &plain[1], &work("perf"), &work("in-process")] {
        let tool = target.attach(options);
        target.ask("naps 100");
        // The others may have had no CPU in that time.
        target.ask("calls 1");
        let report = tool.interrupt();
        let [count, unwound, unfinished] = report.fates("work");
        assert!(count > 0 && unwound == 0 && unfinished <= 3, "{report:?}");
        assert_fits(report.get("work", "total_ns"), 4, &report);
    }
    target.ask("stop");
}

/// Threads cannot spend more time than passes. The hundredth is for the drift between clocks.
#[track_caller]
fn assert_fits(spent: u64, threads: u64, report: &Report) {
    let passed = threads * report.0["duration_ns"].as_u64().unwrap();
    assert!(spent > 0 && spent <= passed + passed / 100, "{spent} ns in {report:?}");
}

#[harness::test]
fn a_slow_tool_counts_nothing_outside_the_time_that_it_reports() {
    needs_host!();
    needs!("root", "strace");
    let mut target = Running::start(&[&subject()]);
    let pid = target.pid();
    // Each of these calls is on the way to switching an engine on or off, or to reading it.
    let slowly = |calls: &str, delay: &str, options: &[&str]| {
        let delay = format!("inject={calls}:delay_enter={delay}:delay_exit={delay}");
        let tool = ["strace", "-o", "/dev/null", "-e", &delay, FLAT_PROBE];
        Tool::start(&[&tool, options, &["-d", "0.1", "-p", &pid]].concat()).report()
    };
    target.ask("drowsy 1");
    for engine in engines() {
        let report = slowly("getdents64,ioctl,pwrite64", "20ms", &["nap", "--engine", engine]);
        assert_fits(report.get("nap", "total_ns"), 1, &report);
    }
    target.ask("stop");
    target.ask("busy 1");
    let report = slowly("ioctl", "300ms", &["stat", "-e", "task-clock"]);
    assert_fits(report.list("events")[0]["total"].as_u64().unwrap(), 1, &report);
    target.ask("stop");
}

#[harness::test]
fn overlapping_runs_are_each_exact() {
    needs!("root");
    for engine in engines() {
        let mut target = Running::start(&[&subject()]);
        let first = target.attach(&work(engine));
        target.ask("calls 1");
        let second = target.attach(&work(engine));
        target.ask("calls 10");
        let first = first.interrupt();
        target.ask("calls 100");
        second.process.signal(Signal::SIGTERM);
        assert_eq!(
            [first.fates("work"), second.report().fates("work")],
            [[11, 0, 0], [110, 0, 0]],
            "{engine}"
        );
    }
}

#[harness::test]
fn intervals_add_up_and_a_hung_call_shows_its_age() {
    needs!("root");
    for engine in engines() {
        let mut target = Running::start(&[&subject()]);
        let mut tool = target.attach(&["work", "nap", "hang", "--engine", engine, "-i", "50ms"]);
        target.ask("hang");
        let mut reports = Vec::new();
        for total in [100, 200] {
            target.ask("calls 100");
            while reports.iter().map(|report: &Report| report.get("work", "count")).sum::<u64>()
                < total
            {
                reports.extend(tool.next());
            }
        }
        assert_eq!(reports.last().unwrap().get("hang", "running"), 1);
        target.finish();
        reports.extend(std::iter::from_fn(|| tool.next()));
        let sum = |name, field| reports.iter().map(|report| report.get(name, field)).sum::<u64>();
        assert_eq!(
            [sum("work", "count"), sum("nap", "count"), sum("hang", "unfinished")],
            [200, 0, 1],
            "{engine}"
        );
        assert!(sum("hang", "oldest_unfinished_ns") >= 40_000_000);
    }
}

/// Linux 6.1 may drop the probes of a grandchild for a moment, and the report must then say so.
#[track_caller]
fn assert_whole_or_warned(report: &Report, calls: u64) {
    let is_excused = report.warnings().contains("can lose its user probes")
        && succeed(&[FLAT_PROBE, "doctor"]).contains("limited child-processes");
    assert!(report.fates("work") == [calls, 0, 0] || is_excused, "{report:?}");
}
