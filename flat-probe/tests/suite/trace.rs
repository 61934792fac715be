//! The `trace` view.

use crate::support::*;
use serde_json::{Value, json};

const REQUEST: [&str; 5] =
    ["handle_request", "--syscall", "pwrite64,clock_nanosleep", "-e", "sdt:subject:request"];
const SLOW: [&str; 4] = ["handle_request", ".sdt:subject:request", ".pwrite64", ".clock_nanosleep"];

fn span(line: &Value) -> (u64, u64) {
    let start = line["at_ns"].as_u64().unwrap();
    (start, start + line["duration_ns"].as_u64().unwrap())
}

#[harness::test]
fn calls_nest_with_their_arguments() {
    needs!("root");
    let lines = trace(&REQUEST, &[&subject(), "requests 2"]);
    assert_eq!(lines.tree(), [&SLOW[..3], &SLOW[..3]].concat());
    let [.., call, marker, write] = &lines.0[..] else { panic!() };
    assert_eq!(
        [&call["args"], &marker["args"], &write["args"]],
        [&json!({"id": 1, "ret": 2}), &json!({"arg0": 1, "arg1": "fast"}), &json!({"ret": 1})]
    );
    assert!(
        span(call).0 < span(write).0
            && span(write).1 < span(call).1
            && marker.get("duration_ns").is_none()
    );
    assert!(
        call["schema"] == 1
            && call["view"] == "trace"
            && call["pid"] == write["tid"]
            && call["files"][0]["build_id"].is_string()
    );
}

#[harness::test]
fn a_threshold_or_a_filter_keeps_one_call_with_what_is_inside_it() {
    needs!("root");
    for option in [["--slower-than", "290ms"], ["--where", "id=7"]] {
        assert_eq!(
            trace(&[&REQUEST[..], &option].concat(), &[&subject(), "requests 20"]).tree(),
            SLOW
        );
    }
}

#[harness::test]
fn a_slow_call_shows_its_callers_without_frame_pointers() {
    needs!("root");
    let lines = trace(
        &["--syscall", "*sleep", "--slower-than", "290ms", "--stack", "4"],
        &[&subject(), "requests 9"],
    );
    let stack = Vec::from_iter(
        lines.0[0]["stack"].as_array().unwrap().iter().map(|frame| frame.as_str().unwrap()),
    );
    assert!(
        stack.len() == 4
            && stack[0] == "clock_nanosleep"
            && stack.contains(&"subject::kernel::handle_request"),
        "{stack:?}"
    );
}

#[harness::test]
fn every_type_of_argument_and_field_is_decoded() {
    needs!("root");
    let events = "sdt:subject:integers,sdt:subject:texts,sched:sched_process_exec";
    let lines = trace(&["-e", events], &[&subject(), "arguments"]);
    let values = |line: &Value| {
        Value::from_iter(
            (0..12).filter_map(|index| line["args"].get(format!("arg{index}")).cloned()),
        )
    };
    assert_eq!(lines.0[0]["args"]["filename"], subject());
    assert_eq!(
        values(&lines.0[1]),
        json!([
            -1,
            255,
            -300,
            65_000,
            -70_000,
            4_000_000_000_u32,
            i64::MIN,
            u64::MAX,
            true,
            "é",
            1.5,
            -0.25
        ])
    );
    assert_eq!(values(&lines.0[2]), json!(["some", "bytes", "terminated", "0x1234"]));
}

#[harness::test]
fn a_long_string_is_cut_and_a_bad_pointer_is_marked() {
    needs!("root", crate::listing::PYTHON);
    let script = "import ctypes\nfor text in [b'x' * 4090, 8, b'y' * 9000, b'short']: ctypes.CDLL(None).acct(text)";
    let lines = trace(
        &["-e", "uprobe:libc:acct", "--show", "arg0:str,arg0+0:str"],
        &[crate::listing::PYTHON, "-IS", "-c", script],
    );
    let texts = Vec::from_iter(lines.0.iter().map(|line| line["args"]["arg0"].clone()));
    assert_eq!(
        texts,
        [json!("x".repeat(1024) + "…"), Value::Null, json!("y".repeat(1024) + "…"), json!("short")]
    );
    assert!(lines.0.iter().all(|line| line["args"]["arg0+0"].is_null()));
}

#[harness::test]
fn a_future_holds_only_what_happens_in_its_own_polls() {
    needs!("root");
    let mut tree =
        trace(&["--probe", "*", "--syscall", "getppid"], &[&program("neighbours")]).tree();
    let second = tree.iter().position(|line| line == "second").unwrap();
    assert_eq!(Vec::from_iter(tree.drain(second..second + 31))[1..], [".getppid"; 30]);
    assert_eq!(tree, [&["first"][..], &[".step", "..getppid", "..getppid"].repeat(10)].concat());
}

#[harness::test]
fn what_follows_an_exception_or_longjmp_is_not_inside_it() {
    needs!("root");
    let scratch = Scratch::new();
    let lines = trace(
        &["--uprobe", "thrower", "--uprobe", "jumper", "--syscall", "getppid"],
        &[&scratch.compile("landings.cpp", "landings", &[])],
    );
    let round =
        |name| [name, ".getppid", &format!(".{name}"), "..getppid", "getppid"].map(str::to_owned);
    assert_eq!(lines.tree(), vec![[round("thrower"), round("jumper")].concat(); 10].concat());
    assert!(lines.0.iter().all(|line| (line["state"] == "unwound") == (line["kind"] == "uprobe")));
}

#[harness::test]
fn text_is_a_tree_in_which_a_targets_text_stays_text() {
    needs!("root");
    let text = succeed(&[
        FLAT_PROBE,
        "trace",
        "run",
        "-e",
        "uretprobe:work",
        "--by",
        "sql",
        "--",
        &subject(),
        "arguments",
        "calls 1",
    ]);
    assert!(!text.contains(['\x1b', '\u{9b}']), "{text:?}");
    assert_mentions(
        &text,
        &[
            "shapes::run id=7 sql=\"select 1\" ret=-15 [group select 1]",
            "evil\\n\"",
            "uretprobe:subject::work",
            "probe, by sql",
        ],
    );
}

#[harness::test]
fn a_timeline_nests_on_each_track() {
    needs!("root");
    let scratch = Scratch::new();
    let options = [
        "trace",
        "--probe",
        "*",
        "--syscall",
        "getppid,futex",
        "--format",
        "chrome",
        "-o",
        &scratch.path("timeline.json"),
    ];
    succeed(&[&[FLAT_PROBE], &options[..], &["--", &program("neighbours")]].concat());
    let timeline = Report::parse(&std::fs::read_to_string(scratch.path("timeline.json")).unwrap());
    let phase = |phase: &'static str| {
        timeline.list("traceEvents").iter().filter(move |event| event["ph"] == phase)
    };
    let ids = |which| {
        std::collections::BTreeSet::from_iter(phase(which).map(|event| event["id2"].to_string()))
    };
    assert_eq!((ids("b").len(), ids("b")), (12, ids("e")));
    assert_eq!(phase("X").filter(|event| event["name"] == "getppid").count(), 50);
    assert!(
        phase("M")
            .any(|event| event["name"] == "process_name" && event["args"]["name"] == "neighbours")
    );
    let mut slices = Vec::from_iter(
        phase("X").map(|event| ["tid", "ts", "dur"].map(|key| event[key].as_f64().unwrap())),
    );
    slices.sort_by(|one, other| one.partial_cmp(other).unwrap());
    assert!(
        slices
            .windows(2)
            .all(|pair| pair[0][0] != pair[1][0] || pair[0][1] + pair[0][2] <= pair[1][1])
    );
}

#[harness::test]
fn a_loss_is_in_the_trace_itself() {
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let tool = target.attach(&["trace", "--syscall", "getppid", "--buffer-size", "64K"]);
    tool.process.signal(nix::sys::signal::Signal::SIGSTOP);
    target.ask("phases 2000");
    tool.process.signal(nix::sys::signal::Signal::SIGCONT);
    let lines = tool.lines();
    let lost: u64 = lines
        .0
        .iter()
        .filter(|line| line["name"] == "(lost)")
        .map(|line| line["args"]["events"].as_u64().unwrap())
        .sum();
    let seen = lines.0.iter().filter(|line| line["state"] == "completed").count() as u64;
    assert!(
        seen < 10_000 && (2 * seen + lost).abs_diff(20_000) <= 4,
        "{seen} seen and {lost} lost"
    );
}

#[harness::test]
fn a_call_that_is_mostly_the_probes_inside_it_is_named() {
    needs_host!();
    needs!("root");
    let warnings = |probes: &[&str]| {
        let options = [&["--engine", "perf"], probes].concat();
        measure(&options, &[&program("shop"), "500"]).0.warnings()
    };
    assert_mentions(&warnings(&["--probe", "*"]), &["most calls of shop::checkout spend"]);
    assert!(!warnings(&["checkout"]).contains("most calls"));
}

#[harness::test]
fn a_command_that_makes_the_shared_output_non_blocking_loses_no_line() {
    needs_host!();
    needs!("root", crate::listing::PYTHON);
    let program = "import os, time; os.set_blocking(1, False); [os.getppid() for _ in range(5000)]; time.sleep(1)";
    let script =
        "set -o pipefail; $0 trace --syscall getppid -- $1 -c \"$2\" | (sleep 2; grep -c getppid)";
    assert_eq!(
        succeed(&["bash", "-c", script, FLAT_PROBE, crate::listing::PYTHON, program]),
        "5000\n"
    );
}
