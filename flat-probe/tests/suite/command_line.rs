//! Options, output and exit codes.

use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[harness::test]
fn mistakes_exit_with_2_and_say_what_to_write() {
    for (words, advice) in [
        ("work", "required"),
        ("-p 1 -t 2", "cannot be used with"),
        ("-p x", "expected ids"),
        ("-d 5x -- true", "one of ns, us, ms, s"),
        ("--bucket-range 10 -- true", "one of ns, us, ms, s"),
        ("--bucket-range 1ns --max-latency 1s -- true", "widen --bucket-range"),
        ("--min-latency 2ms --max-latency 1ms -- true", "must be above"),
        ("--sdt a:b -- true", "PROVIDER:BEGIN,END"),
        ("--key arg0 --sdt a:b,c -- true", "after --span, --sdt"),
        ("--sdt a:b,c --uprobe f --key arg0 -- true", "after --span, --sdt"),
        ("--engine in-process --uprobe malloc -- true", "only #[flat::probe] functions"),
        ("list", "required"),
    ] {
        let finished = flat_probe(&Vec::from_iter(words.split(' ')));
        assert_eq!((finished.code, &*finished.stdout), (2, ""), "{words}");
        assert_mentions(&finished.stderr, &[advice]);
    }
}

#[harness::test]
fn failures_exit_with_1_before_anything_runs() {
    let subject = subject();
    for (words, cause) in [
        (&["-p", "2147483647"][..], "no process 2147483647"),
        (&["--", "no-such-program"], "no such program"),
        (&["--", &source("host.c")], "Permission denied"),
        (&["-o", "/no/such/place.json", "--", &subject], "cannot write /no/such/place.json"),
    ] {
        let finished = flat_probe(words);
        assert_eq!((finished.code, &*finished.stdout), (1, ""), "{words:?}");
        assert_mentions(&finished.stderr, &[cause]);
    }
}

#[harness::test]
fn a_commands_failure_is_passed_on_and_json_has_standard_output_to_itself() {
    let finished = flat_probe(&["--json", "work", "--", &subject(), "calls 300", "exit 7"]);
    assert_eq!(finished.code, 7);
    assert_mentions(&finished.stderr, &["flat-probe: attached", "ready"]);

    let Report(document) = Report::parse(&finished.stdout);
    let keys = |object: &serde_json::Value| {
        Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str)).join(" ")
    };
    assert_eq!((&document["schema"], &document["view"]), (&1.into(), &"latency".into()));
    assert_eq!(
        keys(&document),
        "duration_ns files host kernel lost_events overhead_ns overhead_percent parts probes schema start_time_ns view warnings"
    );
    let probe = &document["probes"][0];
    assert_eq!(
        keys(probe),
        "buckets count engine failed file floor_ns groups kind max_ns mean_ns min_ns name near_floor oldest_unfinished_ns \
         p50_ns p90_ns p999_ns p99_ns total_ns unfinished unwound"
    );
    assert_eq!(
        probe["buckets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|bucket| bucket[2].as_u64().unwrap())
            .sum::<u64>(),
        300
    );
    assert!(
        succeed(&["readelf", "-n", &subject()])
            .contains(document["files"][0]["build_id"].as_str().unwrap())
    );
}

#[harness::test]
fn after_a_duration_the_command_runs_on() {
    let scratch = Scratch::new();
    let script = format!(
        "cd {}; mkfifo input; exec 3<>input; {FLAT_PROBE} -d 0.1 work -- {} <input >out 2>log; cat log",
        scratch.path(""),
        subject()
    );
    let log = succeed(&["sh", "-c", &script]);
    let pid = log.split_once("runs on as process ").unwrap().1.trim().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGKILL).expect("it is still running");
}

#[harness::test]
fn the_text_fits_80_columns_and_tells_what_is_missing() {
    needs!("root");
    let options =
        ["work", "fragile", "hang", "weigh", "--engine", "perf", "--sdt", "subject:begin,end"];
    let text = flat_probe(
        &[&options[..], &["--", &subject(), "calls 2000", "panics", "hang", "names"]].concat(),
    )
    .stdout;
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert_mentions(
        &text,
        &[
            "0 events lost",
            "count p50 p90 p99 p99.9 max total",
            "2,000",
            "+ unwound 10",
            "+ unfinished 1 the oldest for",
            "~ near the floor",
            "floor ",
            "█",
        ],
    );
}

#[harness::test]
fn doctor_says_what_works_and_the_fix_for_the_rest() {
    needs!("root");
    let scratch = Scratch::new();
    let doctor = [&*scratch.copy(FLAT_PROBE, "flat-probe"), "doctor"];
    assert_mentions(&succeed(&doctor), &["ok kernel-probes --sdt costs", "ok running-processes"]);
    let unprivileged = succeed(&[&AS_NOBODY[..], &doctor].concat());
    assert_mentions(
        &unprivileged,
        &[
            "NO kernel-probes",
            "run it with sudo",
            "in-process #[flat::probe] functions cost",
            "limited running-processes",
        ],
    );
}

#[harness::test]
fn linear_buckets() {
    let words = ["nap", "--bucket-range", "500us", "--min-latency", "1ms", "--max-latency", "2MS"];
    let text = |more: &[&str]| {
        flat_probe(&[&words[..], more, &["--", &subject(), "naps 5"]].concat()).stdout
    };
    assert_mentions(&text(&[]), &["1 ms .. 1.5 ms 0 1.5 ms .. 2 ms 0 >= 2 ms 5 100.0%"]);
    assert_mentions(&text(&["--hide-empty"]), &["0 unfinished >= 2 ms 5 100.0%"]);
}

#[harness::test]
fn the_example_shows_its_histograms_without_privilege() {
    needs!("root");
    let scratch = Scratch::new();
    let [flat, shop] = [(FLAT_PROBE, "flat-probe"), (&program("shop"), "shop")]
        .map(|(file, name)| scratch.copy(file, name));
    let text = succeed(&[&AS_NOBODY[..], &[&flat, "--", &shop, "2500"]].concat());
    assert_mentions(
        &text,
        &[
            "shop::checkout (probe, in-process engine",
            "5,000 calls",
            "4,998 calls",
            "2 unwound",
            "█",
        ],
    );
}

#[harness::test]
fn verbose_says_what_was_resolved_and_which_engine_took_it() {
    needs!("root");
    let said = |options: &[&str]| measure(options, &[&subject(), "calls 1"]).1.stderr;
    assert_mentions(
        &said(&["-v", "--probe", "work", "--uprobe", "libc:getpid"]),
        &[
            &format!(
                "subject::work (probe in {}, ",
                text(std::fs::canonicalize(subject()).unwrap())
            ),
            "sites): in-process engine, which is the cheapest",
            "getpid (uprobe in /",
            "libc.so.6): patch engine, because the in-process engine times only #[flat::probe] functions",
        ],
    );
    // The markers may share a page with `work`, which older kernels would keep free for uprobes.
    let of_markers = said(&["-v", "--sdt", "subject:begin,end"]);
    assert_mentions(&of_markers, &["sites): patch engine, because"]);
}
