//! The attribute's options from outside, and what it does to a build.

use crate::support::*;
use std::fs;

#[harness::test]
fn failures_are_apart_in_every_engine_and_view() {
    needs!("root");
    let failures = program("failures");
    for engine in engines() {
        let with = |options: &[&str]| {
            measure(&[&["attempt", "inside", "--engine", engine], options].concat(), &[&failures])
        };
        for options in [&[][..], &["--by", "kind"], &["--slowest", "1"], &["--within", "attempt"]] {
            let (report, _) = with(options);
            let failed = &report.probe("attempt")["failed_times"];
            assert_eq!(
                (report.fates("attempt"), report.get("attempt", "failed")),
                ([20, 0, 0], 10)
            );
            assert!(failed["min_ns"].as_u64() >= Some(900_000), "{engine} {options:?}: {failed}");
            assert_eq!(
                (report.fates("check::inside"), report.get("inside", "failed")),
                ([30, 0, 0], 0)
            );
        }
        let (report, _) = with(&["--by", "kind", "--slowest", "1"]);
        let groups = report.probe("attempt")["groups"].as_array().unwrap();
        assert!(
            groups.len() == 2 && groups.iter().all(|it| it["count"] == 10 && it["failed"] == 5)
        );
        let slowest = &report.probe("attempt")["slowest"][0];
        assert_eq!((&slowest["state"], &slowest["args"]["number"]), (&"failed".into(), &9.into()));
        assert_eq!(slowest["children"][0]["args"]["number"], 9);

        for options in [&[][..], &["--slower-than", "900us"]] {
            let lines = trace(&[&["attempt", "--engine", engine], options].concat(), &[&failures]);
            assert_eq!(lines.0.iter().filter(|line| line["state"] == "failed").count(), 10);
        }
    }
    let (report, _) = measure(&["ungated"], &[&failures]);
    assert_eq!((report.fates("ungated"), report.get("ungated", "failed")), ([20, 0, 0], 10));
}

#[harness::test]
fn failures_are_drawn_merged_compared_and_held_to_a_budget() {
    needs_host!();
    let scratch = Scratch::new();
    let [one, other, page] = ["one.json", "other.json", "page.html"].map(|name| scratch.path(name));
    for file in [&one, &other] {
        succeed(&[FLAT_PROBE, "attempt", "-o", file, "--", &program("failures")]);
    }
    let merged = flat_probe(&["report", &one, &other, "--html", &page, "--budget", "p50<100ms"]);
    assert_eq!(merged.code, 3);
    assert_mentions(
        &merged.stdout,
        &["+ failed 20 ", "20 failed, 0 unwound", "a call failed after"],
    );
    assert_mentions(&fs::read_to_string(page).unwrap(), &[">failed<", "20 (to "]);
    assert_mentions(&succeed(&[FLAT_PROBE, "diff", &one, &other]), &["failed 10 10"]);
}

#[harness::test]
fn an_expression_is_evaluated_only_for_a_run_that_reads_arguments() {
    needs_host!();
    let evaluated =
        |options: &[&str]| value(&measure(options, &[&program("failures")]).1.stdout, "evaluated");
    assert_eq!(evaluated(&["attempt"]), 0);
    assert_eq!(evaluated(&["inside", "--by", "number"]), 0);
    assert_eq!(evaluated(&["attempt", "--by", "kind"]), 30);
}

/// Builds one file of `tests/sources/attribute` as a package of its own, without optimising.
fn build_package(name: &str, features: &str, tables: &str) {
    let scratch = Scratch::new();
    let (root, file) = (text(workspace()), source(&format!("attribute/{name}.rs")));
    let manifest = format!(
        "[package]\nname = '{name}'\nedition = '2024'\n\
         [dependencies]\nflat-sdt = {{ path = '{root}', features = [{features}] }}\n\
         {tables}\nname = '{name}'\npath = '{file}'\n"
    );
    fs::write(scratch.path("Cargo.toml"), manifest).unwrap();
    scratch.copy(&format!("{root}/Cargo.lock"), "Cargo.lock");
    build(users_cargo(&["build", "--offline"]).current_dir(scratch.path("")));
}

#[harness::test]
fn with_off_a_library_needs_no_std() {
    needs_host!();
    build_package(
        "bare",
        "'off'",
        "[profile.dev]\npanic = 'abort'\n[lib]\ncrate-type = ['staticlib']",
    );
}

#[harness::test]
fn a_debug_frame_grows_by_little_more_than_its_guard() {
    needs_host!();
    build_package("frames", "", "[[bin]]");
    let sizes = succeed(&[&built("user/debug/frames")]);
    assert!(value(&sizes, "probed") <= value(&sizes, "plain") + 320, "{sizes}");
}
