//! `why` and `trace --explain`, on programs whose causes are planted.
//!
//! Whatever else runs on the machine is a true cause of slow calls too, so most of these run alone.

use crate::machine::Cgroup;
use crate::support::*;
use serde_json::Value;

/// Each cause of `tests/sources/why/planted.c`: its argument, its state, a function on its stack, and its wait.
const PLANTED: [(&str, &str, &str, &str); 7] = [
    ("loop", "running", "rehash_table", ""),
    ("other-loop", "running", "compact_log", ""),
    ("lock", "blocked", "book_entry", "mutex ledger_lock"),
    ("io", "blocked", "fetch_rates", "rates.fifo"),
    ("faults", "running", "fill_cache", "page faults"),
    ("nap", "blocked", "back_off", "timer"),
    ("neighbour", "preempted", "", "hog"),
];

pub struct Planted {
    pub scratch: Scratch,
    program: String,
}

impl Planted {
    pub fn build() -> Self {
        let scratch = Scratch::new();
        let program = scratch.compile(
            "why/planted.c",
            "planted",
            &["-g", "-pthread", "-fomit-frame-pointer"],
        );
        succeed(&["mkfifo", "-m", "666", &scratch.path("rates.fifo")]);
        Self { scratch, program }
    }

    /// Runs flat-probe with these words, and then the program with those.
    pub fn run(&self, words: &[&str], arguments: &[&str]) -> Finished {
        let directory = self.scratch.path("");
        let finished =
            run(&[&["env", "-C", &directory], words, &["--", &self.program], arguments].concat());
        assert_eq!(finished.code, 0, "{finished:#?}");
        finished
    }

    /// The explanation of `serve`, and what the program has printed.
    fn why(&self, options: &[&str], arguments: &[&str]) -> (Value, String) {
        let finished =
            self.run(&[&[FLAT_PROBE, "why", "serve", "--json"], options].concat(), arguments);
        (Report::parse(&finished.stdout).probe("serve")["explain"].clone(), finished.stderr)
    }
}

pub fn causes(explanation: &Value) -> &[Value] {
    explanation["causes"].as_array().unwrap_or_else(|| panic!("no causes in {explanation:#}"))
}

pub fn functions(stack: &Value) -> Vec<&str> {
    stack
        .as_array()
        .into_iter()
        .flatten()
        .map(|frame| frame["function"].as_str().unwrap())
        .collect()
}

pub fn summaries(explanation: &Value) -> String {
    let line = |cause: &Value| format!("{}% {}\n", cause["share_percent"], cause["summary"]);
    String::from_iter(causes(explanation).iter().map(line))
        + explanation["remark"].as_str().unwrap_or_default()
}

/// Finds the planted cause of this name among the first `among`.
#[track_caller]
fn planted<'a>(explanation: &'a Value, name: &str, among: usize) -> &'a Value {
    let (_, state, function, wait) = PLANTED.into_iter().find(|it| it.0 == name).unwrap();
    let is_it = |cause: &&Value| {
        cause["state"] == state
            && (function.is_empty() || functions(&cause["stack"]).contains(&function))
            && cause["wait"].as_str().unwrap_or_default().contains(wait)
    };
    let found = causes(explanation).iter().take(among).find(is_it);
    found.unwrap_or_else(|| {
        panic!("no `{name}` among the first {among} of:\n{}", summaries(explanation))
    })
}

/// The frame of `function` must be at the line of `file` that a comment names after it.
#[track_caller]
fn assert_at_its_line(stack: &Value, function: &str, file: &str) {
    let frames = stack.as_array().unwrap().iter();
    let frame = frames.into_iter().find(|it| it["function"].as_str().unwrap().ends_with(function));
    let frame = frame.unwrap_or_else(|| panic!("no {function} in {stack:#}"));
    let text = std::fs::read_to_string(file).unwrap();
    let line =
        text.lines().position(|line| line.ends_with(&format!("the line of {function}"))).unwrap()
            + 1;
    let name = file.rsplit('/').next().unwrap();
    assert!(frame["line"] == line && frame["file"].as_str().unwrap().ends_with(name), "{frame}");
}

#[harness::test]
fn each_planted_cause_ranks_first_with_its_calls_and_its_time() {
    needs_host!();
    needs_alone!("root");
    let (program, file) = (Planted::build(), source("why/planted.c"));
    for (name, ..) in PLANTED {
        let (explanation, output) = program.why(&[], &["0.6", name]);
        let cause = planted(&explanation, name, 1);
        assert_close(cause["calls"].as_u64().unwrap(), value(&output, name), 10);
        assert_close(
            cause["total_ns"].as_u64().unwrap(),
            value(&output, &format!("{name}_ns")),
            30,
        );
        assert!(cause["example"]["duration_ns"].as_u64().unwrap() >= 7_000_000, "{cause:#}");
        if name == "loop" {
            assert_eq!(
                functions(&cause["stack"])[..5],
                ["churn", "rehash_table", "grow_index", "store", "serve"]
            );
            assert_eq!(cause["stack"][0]["inlined"], true);
            assert_at_its_line(&cause["stack"], "churn", &file);
            assert_at_its_line(&cause["stack"], "rehash_table", &file);
        } else if name == "lock" {
            assert_at_its_line(&cause["stack"], "book_entry", &file);
            assert_at_its_line(&cause["waker_stack"], "audit_ledger", &file);
        }
    }
}

#[harness::test]
fn mixed_causes_come_out_separately_and_the_usual_work_is_none() {
    needs_host!();
    needs_alone!("root");
    let (program, names) = (Planted::build(), PLANTED.map(|it| it.0));
    for options in [&[][..], &["--engine", "perf", "--slower-than", "5ms"], &["--engine", "patch"]]
    {
        let (explanation, output) = program.why(options, &[&["1.5"], &names[..]].concat());
        for name in names {
            let cause = planted(&explanation, name, names.len());
            assert_close(cause["calls"].as_u64().unwrap(), value(&output, name), 15);
        }
        assert!(!summaries(&explanation).contains("parse_request"), "{}", summaries(&explanation));
        let nanos = |value: &Value| value.as_u64().unwrap();
        let explained: u64 =
            causes(&explanation).iter().map(|cause| nanos(&cause["total_ns"])).sum();
        let rest = nanos(&explanation["unexplained_ns"]) + nanos(&explanation["own_ns"]);
        assert_close(explained + rest, nanos(&explanation["excess_ns"]), 2);
    }
}

/// The names come from the kernel's stack, which differs between its versions and architectures.
#[harness::test]
fn waits_are_named_on_every_kernel() {
    needs_alone!("root");
    let (seconds, names) = (if in_guest() { "8" } else { "0.5" }, ["lock", "io", "nap"]);
    let (explanation, _) =
        Planted::build().why(&["--slower-than", "7ms"], &[&[seconds], &names[..]].concat());
    for (function, wait) in
        [("book_entry", "mutex ledger_lock"), ("fetch_rates", "read"), ("back_off", "timer")]
    {
        let stacks = explanation["profile"]["stacks"].as_array().unwrap().iter();
        let mut waits =
            stacks.filter(|stack| stack["wait"].as_str().is_some_and(|it| it.contains(wait)));
        let has_function = |stack: &Value| {
            let mut frames = stack["frames"].as_array().unwrap().iter();
            frames.any(|it| {
                explanation["profile"]["frames"][it.as_u64().unwrap() as usize]["function"]
                    == function
            })
        };
        assert!(waits.any(has_function), "no {wait} in {function}: {}", summaries(&explanation));
    }
}

#[harness::test]
fn a_target_that_switches_too_often_for_stacks_still_has_its_rare_waits_named() {
    needs_host!();
    needs_alone!("root");
    let (explanation, output) =
        Planted::build().why(&["--slower-than", "5ms"], &["2", "chatty", "lock", "io"]);
    for name in ["lock", "io"] {
        assert_close(
            planted(&explanation, name, 2)["calls"].as_u64().unwrap(),
            value(&output, name),
            25,
        );
    }
    assert!(functions(&planted(&explanation, "lock", 2)["waker_stack"]).contains(&"audit_ledger"));
}

#[harness::test]
fn a_program_without_a_tail_gets_no_cause() {
    needs_host!();
    needs_alone!("root");
    let program = Planted::build();
    let (explanation, output) = program.why(&[], &["1", "even"]);
    // The machine may have made a tail of its own, and the program's clock then shows it.
    if value(&output, "longest") < 10_000_000 {
        assert!(causes(&explanation).is_empty(), "{}", summaries(&explanation));
        assert_mentions(&summaries(&explanation), &["no tail"]);
    }
    // In these, the slowest 1% are mostly the calls that a sample has fallen into.
    for options in [&[][..], &["--slower-than", "25us"]] {
        let (explanation, _) = program.why(options, &["1"]);
        assert!(!summaries(&explanation).contains("running in"), "{}", summaries(&explanation));
    }
    let (explanation, _) = program.why(&["--slower-than", "1m"], &["0.1"]);
    assert_eq!((causes(&explanation).len(), &explanation["slow"]["calls"]), (0, &0.into()));
}

#[harness::test]
fn too_few_samples_are_said_to_be_so() {
    needs_host!();
    needs_alone!("root");
    let options = ["--max-overhead", "0.01", "--slower-than", "7ms"];
    let (explanation, _) = Planted::build().why(&options, &["0.03", "loop"]);
    assert!(!summaries(&explanation).contains("running in"), "{}", summaries(&explanation));
    assert_mentions(&summaries(&explanation), &["Too few samples"]);
}

#[harness::test]
fn the_causes_of_an_async_request() {
    needs_host!();
    needs_alone!("root");
    for (planted, state, wait) in [
        ("own", "blocked", "timer"),
        ("other", "suspended", "its turn"),
        ("child", "suspended", "query"),
    ] {
        let (report, finished) =
            measure(&["why", "--slower-than", "5ms"], &[&program("stalls"), planted]);
        let explanation = &report.probe("request")["explain"];
        let cause = &causes(explanation)[0];
        assert!(
            cause["state"] == state && cause["wait"].as_str().unwrap().contains(wait),
            "{cause:#}"
        );
        assert_close(cause["calls"].as_u64().unwrap(), value(&finished.stdout, "slow"), 10);
        let function = if planted == "child" { "stalls::query" } else { "stalls::load_config" };
        assert!(functions(&cause["stack"]).contains(&function), "{cause:#}");
    }
}

#[harness::test(slow)]
fn gos_collector_and_its_locks_are_found_even_in_a_stripped_program() {
    needs_host!();
    needs_alone!("root", "go");
    let (scratch, file) = (Scratch::new(), source("why/collector.go"));
    for flags in ["-ldflags=", "-ldflags=-s -w"] {
        let program = scratch.path(flags);
        build(
            command(&["go", "build", flags, "-o", &program, &file])
                .env("GOCACHE", built("go-cache")),
        );
        let why = |cause| {
            let (report, _) =
                measure(&["why", "main.handle", "--slower-than", "1ms"], &[&program, "1.5", cause]);
            report.probe("main.handle")["explain"].clone()
        };
        let explanation = why("gc");
        let first = causes(&explanation)[0]["summary"].as_str().unwrap();
        assert!(first.contains("garbage collector"), "{}", summaries(&explanation));
        let explanation = why("lock");
        let cause = &causes(&explanation)[0];
        assert!(
            cause["state"] == "suspended"
                && functions(&cause["stack"]).contains(&"sync.(*Mutex).lockSlow"),
            "{cause:#}"
        );
        if !flags.contains("-s") {
            assert_at_its_line(&cause["stack"], "lookUp", &file);
        }
        assert!(
            cause["stack"].as_array().unwrap().iter().all(|frame| frame["line"].is_u64()),
            "{cause:#}"
        );
    }
}

#[harness::test]
fn an_event_loop_is_explained_with_no_function_named_and_its_jit_frames_have_names() {
    needs_host!();
    needs_alone!("root", "node");
    let scratch = Scratch::new();
    // The private /tmp takes the perf map along when it goes.
    let script = "mount -t tmpfs none /tmp && cd /tmp && exec node --perf-basic-prof - <&3";
    let opening = format!("exec \"$@\" 3<{}", scratch.copy(&source("why/loop.js"), "loop.js"));
    let words = [
        "sh", "-c", &opening, "sh", FLAT_PROBE, "why", "--json", "--", "unshare", "--mount", "sh",
        "-c", script,
    ];
    let report = Report::parse(&succeed(&words));
    let explanation = &report.probe("busy period")["explain"];
    let stack = functions(&causes(explanation)[0]["stack"]);
    assert!(stack[0].contains("rebuildIndex") && stack.contains(&"uv_run"), "{stack:?}");
}

#[harness::test]
fn the_frames_of_cpp_and_rust_have_their_names_and_lines() {
    needs_host!();
    needs_alone!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("why/catalog.cpp", "catalog", &["-g"]);
    let (report, _) = measure(&["why", "shop::Catalog::find"], &[&program]);
    let cause = &causes(&report.probe("find")["explain"])[0];
    assert_eq!(cause["function"], "shop::Catalog::reorder", "{cause:#}");
    assert_at_its_line(&cause["stack"], "reorder", &source("why/catalog.cpp"));

    let (file, program) = (source("why/index.rs"), scratch.path("index"));
    let rustc = text(std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
    succeed(&[&rustc, "-O", "-g", &file, "-o", &program]);
    let (report, _) = measure(&["why", "index::look_up"], &[&program]);
    let cause = &causes(&report.probe("look_up")["explain"])[0];
    assert_eq!(cause["function"], "index::rebuild", "{cause:#}");
    assert_at_its_line(&cause["stack"], "digest", &file);
    assert_at_its_line(&cause["stack"], "rebuild", &file);
}

#[harness::test]
fn a_throttled_cgroup_is_the_cause() {
    needs_guest!();
    let cgroup = Cgroup::new("limited");
    std::fs::write(format!("{}/cpu.max", cgroup.0), "20000 100000").unwrap();
    let mut target = cgroup.start(&subject());
    let tool = Tool::start(&[FLAT_PROBE, "why", "--probe", "spin", "-p", &target.pid()]);
    target.ask("spins 600");
    let explanation = tool.interrupt().probe("spin")["explain"].clone();
    assert_mentions(
        causes(&explanation)[0]["summary"].as_str().unwrap(),
        &["throttled by the CPU limit"],
    );
}

#[harness::test]
fn a_trace_explains_each_slow_call_and_its_timeline_has_the_stacks() {
    needs_host!();
    needs_alone!("root");
    let program = Planted::build();
    let trace = |format| {
        let words =
            [FLAT_PROBE, "trace", "serve", "--explain", "--slower-than", "7ms", "--format", format];
        program.run(&words, &["0.5", "loop", "lock"])
    };
    let finished = trace("json");
    let lines = Lines::parse(&finished.stdout).0;
    for (name, function) in [("loop", "rehash_table"), ("lock", "book_entry")] {
        let is_it =
            |line: &&Value| functions(&line["explain"]["causes"][0]["stack"]).contains(&function);
        assert_close(lines.iter().filter(is_it).count() as u64, value(&finished.stderr, name), 15);
    }
    assert_mentions(
        &trace("text").stdout,
        &["why:", "blocked on mutex ledger_lock", "woken by a thread"],
    );

    let timeline: Value = serde_json::from_str(&trace("chrome").stdout).unwrap();
    let (mut open, mut paths) = (Vec::<(&str, f64)>::new(), Vec::new());
    for event in
        timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["cat"] == "explain")
    {
        let (name, time) = (event["name"].as_str().unwrap(), event["ts"].as_f64().unwrap());
        if event["ph"] == "b" {
            open.push((name, time));
            paths.push(Vec::from_iter(open.iter().map(|it| it.0)).join("/"));
        } else {
            assert!(open.pop().is_some_and(|begun| begun.0 == name && begun.1 <= time), "{event}");
        }
    }
    assert!(open.is_empty());
    for path in
        ["why serve/blocked: mutex ledger_lock/", "/serve/store/grow_index/rehash_table/churn"]
    {
        assert!(paths.iter().any(|known| known.contains(path)), "no {path} in {paths:?}");
    }
}

#[harness::test]
fn the_text_and_the_stacks_for_other_tools_come_from_a_saved_result_too() {
    needs_host!();
    needs_alone!("root", "go");
    let program = Planted::build();
    let [saved, folded, again, pprof] =
        ["why.json", "folded", "again", "pprof"].map(|name| program.scratch.path(name));
    program.run(
        &[FLAT_PROBE, "why", "serve", "-o", &saved, "--folded", &folded],
        &["0.6", "loop", "lock"],
    );
    let text = succeed(&[FLAT_PROBE, "report", &saved, "--folded", &again, "--pprof", &pprof]);
    assert_mentions(
        &text,
        &[
            "The slowest 1% take",
            "blocked on mutex ledger_lock",
            "from audit_ledger (planted.c:",
            "is unexplained",
            "To look closer",
        ],
    );
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");

    let stacks = std::fs::read_to_string(folded).unwrap();
    assert_eq!(stacks, std::fs::read_to_string(again).unwrap());
    assert_mentions(
        &stacks,
        &["slow;serve;store;grow_index;rehash_table;churn ", "typical;serve;parse_request;churn "],
    );
    let is_lock =
        |line: &&str| line.starts_with("slow;") && line.contains("[blocked: mutex ledger_lock]");
    let waited: u64 = stacks
        .lines()
        .filter(is_lock)
        .map(|it| it.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum();
    let mut go = command(&["go", "tool", "pprof", "-top", "-unit=ns", &pprof]);
    let top = go.env("HOME", program.scratch.path("")).output().unwrap();
    assert_mentions(
        &String::from_utf8_lossy(&top.stdout),
        &["Type: slow", "rehash_table", &format!("{waited}ns")],
    );

    let refusal = flat_probe(&["report", &saved, "--pprof", &saved]);
    assert!(refusal.code == 2 && refusal.stderr.contains("named twice"), "{refusal:#?}");
    let refusal = flat_probe(&[
        "report",
        &crate::saved::sample("latency"),
        "--folded",
        &program.scratch.path("none"),
    ]);
    assert!(refusal.code == 1 && refusal.stderr.contains("no stacks"), "{refusal:#?}");
}

#[harness::test]
fn without_perf_events_it_gives_the_slowest_calls_and_the_fix() {
    needs_host!();
    needs!("root");
    let program = Planted::build();
    let tool = program.scratch.copy(FLAT_PROBE, "flat-probe");
    let finished = program
        .run(&[&AS_NOBODY[..], &[&tool, "why", "serve", "--json"]].concat(), &["0.1", "nap"]);
    let report = Report::parse(&finished.stdout);
    assert_eq!(report.probe("serve")["slowest"].as_array().unwrap().len(), 5);
    assert!(
        report.probe("serve")["explain"].is_null()
            && report.warning_codes().contains(&"incomplete-causes")
    );
    assert_mentions(&report.warnings(), &["without their causes", "sudo"]);
    let sleeper =
        Running::start(&[&AS_NOBODY[..], &["sh", "-c", "echo ready; read line"]].concat());
    let unnamed = run(&[&AS_NOBODY[..], &[&tool, "why", "-p", &sleeper.pid()]].concat());
    assert!(unnamed.code == 1 && unnamed.stderr.contains("sudo"), "{unnamed:#?}");
}
