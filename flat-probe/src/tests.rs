//! The views, from their command lines to their output, on the library's fake engine.
//!
//! In each interval that engine makes three rounds of calls. With the two functions here, `outer`
//! takes 300 ns and calls `inner`, which takes 100 ns.

use crate::args::{self, View};
use crate::top::{Key, Line, Terminal};
use crate::{latency, top, trace};
use serde_json::Value;
use std::cell::RefCell;
use std::io;

#[flat::probe]
#[inline(never)]
fn outer() {
    inner();
}

#[flat::probe]
#[inline(never)]
fn inner() {}

/// Runs a view on this process, and returns its exit status and each line of its JSON.
fn run(words: &str, view: impl FnOnce(View) -> anyhow::Result<u8>) -> (u8, Vec<Value>) {
    // The linker keeps only the functions that are called.
    outer();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("result.json");
    let line =
        format!("flat-probe {words} --probe outer --probe inner -p {} -o", std::process::id());
    let words = line.split(' ').map(Into::into).chain([file.clone().into()]);
    let code = view(args::parse(words.collect())).unwrap();
    let json = std::fs::read_to_string(file).unwrap();
    (code, json.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[test]
fn latency_reports_the_calls_and_judges_a_budget() {
    let (code, reports) = run("latency -d 10ms --by thread --budget outer:max<200ns", |view| {
        let View::Latency(arguments) = view else { panic!() };
        latency::run(&arguments)
    });
    let [report] = &reports[..] else { panic!("{reports:?}") };
    let figures = |index: usize| {
        ["count", "max_ns", "floor_ns"].map(|field| report["probes"][index][field].clone())
    };
    assert_eq!([figures(0), figures(1)], [[3, 300, 7], [3, 100, 7]]);
    assert_eq!(report["probes"][0]["groups"][0]["name"], "made-up");
    assert_eq!(code, crate::BROKEN_LIMIT);
}

#[test]
fn trace_nests_the_calls() {
    let (code, lines) = run("trace -d 10ms -i 1m", |view| {
        let View::Trace(arguments) = view else { panic!() };
        trace::run(&arguments)
    });
    let shown =
        |line: &Value| format!("{} {} {}", line["depth"], line["name"], line["duration_ns"]);
    let round = [r#"0 "flat_probe::tests::outer" 300"#, r#"1 "flat_probe::tests::inner" 100"#];
    assert_eq!(Vec::from_iter(lines.iter().map(shown)), round.repeat(3));
    assert_eq!(code, 0);
}

/// Keeps the rows of the probes from the first screen that has any, and then presses `q`.
struct Watcher<'a>(&'a RefCell<Vec<String>>);

impl Terminal for Watcher<'_> {
    fn key(&mut self) -> io::Result<Option<Key>> {
        Ok((!self.0.borrow().is_empty()).then_some(Key::Quit))
    }

    fn show(&mut self, draw: impl FnOnce([usize; 2]) -> Vec<Line>) -> io::Result<()> {
        let lines = draw([120, 40]).into_iter().map(|line| line.text);
        self.0
            .borrow_mut()
            .extend(lines.filter(|text| text.contains("::tests::") && !text.contains("calls")));
        Ok(())
    }
}

#[test]
fn top_shows_an_interval_and_ends_with_the_sum() {
    let rows = RefCell::new(Vec::new());
    let (code, reports) = run("top -i 100ms", |view| {
        let View::Top(arguments) = view else { panic!() };
        top::run_on(&arguments, || Ok(Watcher(&rows)))
    });
    let rows = rows.into_inner();
    assert!(rows[0].contains("outer") && rows[0].contains("300ns"), "{rows:#?}");
    assert!(rows[1].contains("inner") && rows[1].contains("100ns"), "{rows:#?}");
    let intervals = reports[0]["parts"][0]["last"].as_u64().unwrap() + 1;
    assert_eq!((code, &reports[0]["probes"][0]["count"]), (0, &Value::from(3 * intervals)));
}
