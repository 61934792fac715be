//! Saved results: `report`, `diff` and budgets.

use crate::support::*;
use std::fs;

/// One file of each view, as schema 1 first wrote it. They never change.
const VIEWS: [(&str, &str); 10] = [
    ("slowest", "checkouts::pay id=77"),
    ("count", "10,000"),
    ("latency", "The slowest 1% take"),
    ("trace", "neighbours::step [busy"),
    ("stat", "not counted: this machine does not have it"),
    ("locks", "in contention::read_prices"),
    ("hwlat", "The worst gaps"),
    ("list", "shop:parse__entry"),
    ("doctor", "ok kernel-probes"),
    ("diff", "p99:10% is kept by shop::book"),
];

pub fn sample(view: &str) -> String {
    text(workspace().join(format!("flat-probe/tests/saved/{view}.json")))
}

fn record(scratch: &Scratch, name: &str, options: &[&str], work: &str) -> (String, Finished) {
    let file = scratch.path(name);
    (file.clone(), flat_probe(&[options, &["-o", &file, "--", &subject(), work]].concat()))
}

#[harness::test]
fn schema_1_of_every_view_opens_whole() {
    for (view, phrase) in VIEWS {
        assert_mentions(&succeed(&[FLAT_PROBE, "report", &sample(view)]), &[phrase]);
        let again = Lines::parse(&succeed(&[FLAT_PROBE, "report", "--json", &sample(view)]));
        let saved = Lines::parse(&fs::read_to_string(sample(view)).unwrap());
        assert_eq!(again.0.len(), saved.0.len());
        again.0.iter().zip(&saved.0).for_each(|(again, saved)| assert_holds(again, saved));
    }
}

/// A later version may add fields.
#[track_caller]
fn assert_holds(again: &serde_json::Value, saved: &serde_json::Value) {
    use serde_json::Value::*;
    match (again, saved) {
        (_, Object(fields)) => {
            fields.iter().for_each(|(name, value)| assert_holds(&again[name], value))
        }
        (Array(again), Array(saved)) if again.len() == saved.len() => {
            again.iter().zip(saved).for_each(|(again, saved)| assert_holds(again, saved))
        }
        _ => assert_eq!(again, saved),
    }
}

#[harness::test]
fn a_file_reads_the_same_however_it_was_saved_again() {
    needs!("jq");
    let scratch = Scratch::new();
    for (view, _) in VIEWS {
        let (expected, indented) = (
            succeed(&[FLAT_PROBE, "report", &sample(view)]),
            succeed(&["jq", "--tab", ".", &sample(view)]),
        );
        let windows = format!("\u{feff}{}", indented.replace('\n', "\r\n"));
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in
            [windows.into_bytes(), wide, succeed(&["jq", "-s", ".", &sample(view)]).into_bytes()]
        {
            fs::write(scratch.path("again"), bytes).unwrap();
            assert_eq!(
                succeed(&[FLAT_PROBE, "report", &scratch.path("again")]),
                expected,
                "{view}"
            );
        }
    }
}

#[harness::test]
fn a_wrong_file_gets_its_cause() {
    let (scratch, good) = (Scratch::new(), fs::read_to_string(sample("latency")).unwrap());
    for (contents, phrase) in [
        (String::new(), "holds no result"),
        ("probe count p50".into(), "not JSON"),
        ("{\"name\": \"package\"}".into(), "not a result of flat's"),
        ("{\"traceEvents\": []}".into(), "Perfetto"),
        (good[..200].into(), "cut short"),
        (good.clone() + &good[..200], "after 1 whole"),
        (good.replace("\"schema\":1", "\"schema\":2"), "schema 2"),
        (good.replace("\"view\":\"latency\"", "\"view\":\"flame\""), "`flame`"),
        (good.replace("\"lost_events\":0,", ""), "missing field `lost_events`"),
        (good.replacen("\"count\":", "\"count\":1", 1), "do not hold its count"),
    ] {
        fs::write(scratch.path("bad.json"), contents).unwrap();
        let finished = flat_probe(&["report", &sample("stat"), &scratch.path("bad.json")]);
        assert_eq!((finished.code, &*finished.stdout), (1, ""));
        assert_mentions(&finished.stderr, &["bad.json", phrase]);
    }
    assert_mentions(
        &flat_probe(&["diff", &sample("stat"), &sample("latency")]).stderr,
        &["no latency result"],
    );
}

#[harness::test]
fn runs_and_intervals_merge_exactly_and_once() {
    let scratch = Scratch::new();
    let (first, second) = (
        record(&scratch, "1.json", &["nap"], "naps 30").0,
        record(&scratch, "2.json", &["nap", "-i", "10ms"], "naps 50").0,
    );
    let parts = Vec::from_iter(
        [&first, &second]
            .iter()
            .flat_map(|file| Lines::parse(&fs::read_to_string(file).unwrap()).0)
            .map(Report),
    );
    let finished = flat_probe(&["report", "--json", &first, &second, &first]);
    let (merged, each) = (Report::parse(&finished.stdout), |field| {
        parts.iter().map(move |part| part.get("nap", field))
    });
    assert!(parts.len() > 2 && finished.stderr.contains("given twice"));
    assert_eq!(
        ["count", "total_ns", "max_ns"].map(|field| merged.get("nap", field)),
        [80, each("total_ns").sum(), each("max_ns").max().unwrap()]
    );
}

#[harness::test]
fn a_budget_exits_with_3_and_names_what_broke_live_and_saved() {
    let scratch = Scratch::new();
    for (budget, work, code, phrase) in [
        ("nap:p50<1m", "naps 20", 0, ""),
        ("nap:p99<1m", "naps 20", 0, "20 calls are too few for p99"),
        ("nap:p50<1ms", "naps 20", 3, "nap:p50<1ms is broken by subject::nap: p50 is"),
        ("work:max<1m", "naps 1", 3, "no probe named `work` fired"),
        ("hang:max<1m", "hang", 3, "no call completed"),
    ] {
        for interval in [&[][..], &["-i", "10ms"]] {
            let (file, live) =
                record(&scratch, "run.json", &[&["--budget", budget], interval].concat(), work);
            for finished in [live, flat_probe(&["report", &file, "--budget", budget])] {
                assert_eq!(finished.code, code, "{finished:?}");
                assert_mentions(&finished.stderr, &[phrase]);
            }
        }
    }
    assert_eq!(record(&scratch, "run.json", &["--budget", "nap:p50<1ns"], "exit 7").1.code, 7);
    assert_eq!(flat_probe(&["--budget", "nap:p99", "--", "true"]).code, 2);
}

#[harness::test]
fn a_diff_says_what_grew_and_when_it_cannot_tell() {
    needs!("root");
    let scratch = Scratch::new();
    let [fast, slow] = ["in-process", "perf"].map(|engine| {
        record(
            &scratch,
            &format!("{engine}.json"),
            &["--probe", "work", "--engine", engine],
            "calls 1000",
        )
        .0
    });
    let grown = flat_probe(&["diff", &fast, &slow, "--fail-above", "p50:10%"]);
    assert_eq!(grown.code, 3);
    assert_mentions(
        &grown.stdout,
        &[
            "slower",
            "too few samples to tell",
            "the engines differ",
            "FAILED p50:10% is broken by subject::work",
        ],
    );
    assert!(grown.stdout.lines().all(|line| line.chars().count() <= 80));
    assert_mentions(
        &succeed(&[FLAT_PROBE, "diff", &slow, &fast, "--fail-above", "work:p50:10%"]),
        &["faster", "is kept"],
    );
}

#[harness::test]
fn a_diff_of_several_runs_takes_files_or_directories() {
    needs_host!();
    let scratch = Scratch::new();
    let [old, new, empty] = ["old", "new", "empty"].map(|name| scratch.path(name));
    succeed(&["mkdir", &old, &new, &empty]);
    let runs = |side: &str, work: &str| {
        [1, 2, 3].map(|run| record(&scratch, &format!("{side}/{run}.json"), &["nap"], work).0)
    };
    let (before, after) = (runs("old", "naps 2"), runs("new", "naps 3"));
    let files = |runs: &[String; 3]| runs.each_ref().map(String::as_str).join(" ");
    let script =
        format!("$0 diff --json --old {} {} --new {}", files(&before), before[0], files(&after));
    for json in [
        succeed(&["sh", "-c", &script, FLAT_PROBE]),
        succeed(&[FLAT_PROBE, "diff", "--json", &old, &new]),
    ] {
        let pair = &Report::parse(&json).0["probes"][0];
        assert_eq!([&pair["old"]["count"], &pair["new"]["count"]], [6, 9]);
        let (change, medians) = (&pair["changes"][0], ["old_ns", "new_ns"]);
        for (runs, median) in ["old_runs_ns", "new_runs_ns"].into_iter().zip(medians) {
            assert_eq!(
                (change[runs].as_array().unwrap().len(), &change[runs][1]),
                (3, &change[median])
            );
        }
    }
    let drawn = succeed(&[FLAT_PROBE, "diff", &old, &new]);
    assert_mentions(&drawn, &["runs 3 3"]);
    assert!(drawn.lines().all(|line| line.chars().count() <= 80), "{drawn}");
    assert_mentions(&flat_probe(&["diff", &old, &empty]).stderr, &["holds no .json file"]);
    assert_eq!(
        [flat_probe(&["diff", "--old", &old]).code, flat_probe(&["diff", &old]).code],
        [2, 2]
    );
}

#[harness::test]
fn a_merged_result_beside_its_parts_counts_once_and_no_input_is_overwritten() {
    needs_host!();
    let scratch = Scratch::new();
    let [one, other, all] = ["one.json", "other.json", "all.json"].map(|name| scratch.path(name));
    for file in [&one, &other] {
        succeed(&[FLAT_PROBE, "work", "-o", file, "--", &subject(), "calls 2"]);
    }
    succeed(&[FLAT_PROBE, "report", &one, &other, "-o", &all]);
    succeed(&[FLAT_PROBE, "report", &all, &one, &other, "-o", &all]);
    let merged = std::fs::read_to_string(&all).unwrap();
    assert_eq!(Report::parse(&merged).fates("work"), [4, 0, 0]);

    for words in [["report", &all, "--html", &all].as_slice(), &["diff", &one, &all, "-o", &all]] {
        let refused = flat_probe(words);
        assert_eq!((refused.code, std::fs::read_to_string(&all).unwrap()), (2, merged.clone()));
        assert_mentions(&refused.stderr, &["is an input"]);
    }
}

#[harness::test]
fn a_file_that_is_replaced_keeps_its_owner() {
    use std::os::unix::fs::{MetadataExt, chown};
    needs!("root");
    let scratch = Scratch::new();
    let file = scratch.path("theirs.json");
    std::fs::write(&file, "old").unwrap();
    chown(&file, Some(1234), Some(5678)).unwrap();
    succeed(&[FLAT_PROBE, "work", "-o", &file, "--", &subject(), "calls 2"]);
    let found = std::fs::metadata(&file).unwrap();
    assert_eq!((found.uid(), found.gid(), found.len() > 3), (1234, 5678, true));
}

#[harness::test]
fn a_warning_keeps_its_code_beside_those_that_were_saved_without_one() {
    let scratch = Scratch::new();
    let (new, _) = record(&scratch, "new.json", &[], "calls 1");
    let mut old = Report::parse(&fs::read_to_string(sample("latency")).unwrap()).0;
    old["warnings"] = serde_json::json!(["as the first release wrote it"]);
    fs::write(scratch.path("old.json"), old.to_string()).unwrap();
    let merged =
        Report::parse(&succeed(&[FLAT_PROBE, "report", "--json", &scratch.path("old.json"), &new]));
    assert_eq!(merged.list("warnings")[0], old["warnings"][0]);
    assert_eq!(merged.warning_codes()[..2], ["other", "left-out-of-merge"]);

    // A later version's code is no reason to refuse the file.
    old["warning_codes"] = serde_json::json!(["not-yet-invented"]);
    fs::write(scratch.path("later.json"), old.to_string()).unwrap();
    assert_mentions(
        &succeed(&[FLAT_PROBE, "report", &scratch.path("later.json")]),
        &["as the first release"],
    );
}
