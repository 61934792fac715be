//! When something goes wrong, the target is unhurt and the numbers are right or flagged.

use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

#[harness::test]
fn a_stopped_reader_loses_events_and_says_so_and_no_pair_spans_the_loss() {
    needs!("root");
    // The marker that both spans have is one event for the kernel, and two for a patch.
    for (engine, events_per_call) in [("perf", 2), ("patch", 3)] {
        lose_events(engine, events_per_call);
    }
}

fn lose_events(engine: &str, events_per_call: u64) {
    let mut target = Running::start(&[&subject()]);
    let spans = ["--sdt", "subject:begin,end", "--sdt", "subject:end,asleep"];
    let tool = target.attach(&[&spans[..], &["--buffer-size", "64K", "--engine", engine]].concat());
    target.ask("calls 10");
    tool.process.signal(Signal::SIGSTOP);
    eventually("the tool has stopped", || {
        fs::read_to_string(format!("/proc/{}/stat", tool.process.pid())).unwrap().contains(") T ")
    });
    target.ask("calls 20000");
    tool.process.signal(Signal::SIGCONT);
    let report = tool.interrupt();
    let [count, _, unfinished] = report.fates("subject:begin,end");
    assert!(
        count >= 10
            && unfinished == 0
            && (count + report.lost() / events_per_call).abs_diff(20_010) <= 2,
        "{engine}: {count} and {} lost",
        report.lost()
    );
    assert_mentions(&report.warnings(), &["events were lost", "--buffer-size"]);
}

#[harness::test]
fn max_overhead_detaches_the_hot_probe_and_the_others_miss_nothing() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let mut tool = target.attach(&[
        "--uprobe",
        "work",
        "--uprobe",
        "nap",
        "--max-overhead",
        if in_guest() { "20" } else { "3" },
        "-i",
        "50ms",
    ]);
    target.ask("busy 1");
    let (mut reports, mut naps) = (Vec::<Report>::new(), 0);
    while !reports.last().is_some_and(|last| {
        last.warnings().contains("detached subject::work") && last.get("work", "count") == 0
    }) {
        naps += 20;
        target.ask("naps 20");
        reports.extend(tool.next());
    }
    target.ask("naps 5");
    target.ask("stop");
    target.finish();
    reports.extend(std::iter::from_fn(|| tool.next()));
    assert_eq!(reports.iter().map(|report| report.get("nap", "count")).sum::<u64>(), naps + 5);
    assert!(
        reports.iter().any(|report| report.warnings().contains("#[flat::probe]")),
        "a high overhead is warned of"
    );
}

#[harness::test]
fn a_full_disk_leaves_the_earlier_file_whole() {
    needs!("root");
    let scratch = Scratch::new();
    let script = format!(
        "mount -t tmpfs -o size=4k none {0}; cd {0}; echo earlier >out.json
         {FLAT_PROBE} -o out.json -- {1} 'calls 5' >/dev/null || echo code=$?; cat out.json; ls -A",
        scratch.path(""),
        subject()
    );
    let finished = run(&["unshare", "--mount", "sh", "-c", &script]);
    assert_eq!(finished.stdout, "code=1\nearlier\nout.json\n");
    assert_mentions(&finished.stderr, &["cannot write", "No space left", "\"count\":5"]);
}

#[harness::test]
fn a_closed_pipe_ends_the_run_quietly() {
    let mut target = Running::start(&[&subject()]);
    let mut tool = command(&[FLAT_PROBE, "work", "-i", "10ms", "-p", &target.pid()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(tool.stdout.take());
    let output = tool.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), String::from_utf8_lossy(&output.stderr).lines().count()),
        (Some(0), 1)
    );
    target.ask("calls 1");
}

#[harness::test]
fn a_target_that_exits_or_execs_while_being_attached() {
    needs!("root");
    for (delay, ending) in (0..12).zip(["exit 0", "exec exit 0"].into_iter().cycle()) {
        let mut target = Running::start(&[&subject()]);
        let words = [FLAT_PROBE, "--json", "work", "--uprobe", "nap", "-p", &target.pid()]
            .map(str::to_owned);
        let tool = std::thread::spawn(move || run(&words.each_ref().map(String::as_str)));
        std::thread::sleep(Duration::from_millis(delay * delay));
        target.send(ending);
        target.finish();
        let finished = tool.join().unwrap();
        let is_explained =
            ["exited", "no process"].iter().any(|cause| finished.stderr.contains(cause));
        assert!(
            finished.code == 0 && finished.stdout.contains("\"count\":0")
                || finished.code == 1 && is_explained,
            "{finished:#?}"
        );
    }
}

#[harness::test]
fn a_reused_pid_is_not_followed() {
    needs!("root");
    let scratch = Scratch::new();
    let script = format!(
        "mkfifo input ready said; exec 5<>ready
         {0} <input >ready & first=$!; {0} <input >ready & second=$!; exec 3>input; read <&5; read <&5
         {FLAT_PROBE} --json -p $first,$second work --uprobe nap 2>said 3>&- & tool=$!; exec 4<said; read <&4
         kill $first; wait $first
         {1} $first {0} 'naps 150' 'calls 10' </dev/null >/dev/null || exit
         exec 3>&-; wait $tool",
        subject(),
        scratch.compile("with_pid.c", "with_pid", &[])
    );
    let output = succeed(&[
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "--wd",
        &scratch.path(""),
        "bash",
        "-c",
        &script,
    ]);
    assert_eq!(Report::parse(&output).counts(), [("subject::nap", 0), ("subject::work", 0)]);
}

#[harness::test]
fn each_refusal_gives_the_cause_the_setting_and_the_fix() {
    needs!("root");
    let scratch = Scratch::new();
    let flat = scratch.copy(FLAT_PROBE, "flat-probe");
    let malloc = [&*flat, "--engine", "perf", "--uprobe", "libc:malloc"];
    let refusal = |wrapper: &[&str], rest: &[&str]| {
        let finished = run(&[wrapper, &malloc, rest].concat());
        assert_eq!((finished.code, &*finished.stdout), (1, ""), "{finished:#?}");
        finished.stderr
    };
    assert_mentions(
        &refusal(&AS_NOBODY, &["--", "echo", "ran"]),
        &["user 65534 without CAP_SYS_ADMIN", "perf_event_paranoid is", "sudo"],
    );
    let locked = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"];
    assert_mentions(
        &refusal(&locked, &["--buffer-size", "64M", "--", "echo", "ran"]),
        &["`ulimit -l` is 64", "--buffer-size"],
    );
    let mut target = Running::start(&[&subject()]);
    target.ask("waiting-threads 40");
    assert_mentions(
        &refusal(&["prlimit", "--nofile=64"], &["-p", &target.pid()]),
        &["`ulimit -Hn` is 64", "raise it"],
    );
}

#[harness::test]
fn kills_leave_the_target_right_and_tracefs_as_it_was() {
    kill_the_tool_at_random_moments(if in_guest() { 8 } else { 30 });
}

#[harness::test(slow)]
fn so_do_two_hundred_kills() {
    kill_the_tool_at_random_moments(200);
}

fn kill_the_tool_at_random_moments(kills: u32) {
    needs_tracefs_alone!();
    let definitions =
        || succeed(&[&WITH_TRACEFS[..], &["cat", "/sys/kernel/tracing/uprobe_events"]].concat());
    let sweep = || drop(measure(&["--engine", "perf", "--uprobe", "work"], &[&subject()]));
    let mut bystander = Running::start(&[&subject()]);
    let other_run = bystander.attach(&["--engine", "perf", "--uprobe", "work"]);
    sweep();
    let before = definitions();

    let mut target = Running::start(&[&subject()]);
    target.ask(if in_guest() { "busy 1" } else { "busy 2" });
    target.ask("churn 1");
    let probes = [
        FLAT_PROBE,
        "-p",
        &target.pid(),
        "--uprobe",
        "work",
        "--sdt",
        "subject:begin,end",
        "--probe",
        "work",
    ];
    let (mut random, mut left_behind) = (7_u64, 0);
    let attaching = std::time::Instant::now();
    drop(Tool::start(&[&probes[..], &["--engine", "perf"]].concat()));
    let span = attaching.elapsed().as_micros() as u64;
    for engine in ["auto", "perf"].into_iter().cycle().take(kills as usize) {
        let mut tool = command(&probes);
        let tool = Process(
            tool.args(["--engine", engine])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        std::thread::sleep(Duration::from_micros((random >> 33) % span));
        drop(tool);
        left_behind += u32::from(left_behind == 0 && definitions() != before);
    }
    assert!(left_behind > 0, "no kill came late enough to leave anything");
    eventually("the recorder is off", || crate::in_process::enable_mask(&target.pid()) == 0);
    assert!(value(&target.ask("stop"), "rounds") > 0);
    target.finish();

    sweep();
    assert_eq!(definitions(), before);
    bystander.ask("calls 10");
    assert_eq!(other_run.interrupt().fates("work"), [10, 0, 0]);
}
