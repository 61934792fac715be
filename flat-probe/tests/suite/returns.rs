//! Every way in which a call can end: the counts are right, and the program behaves as before.

use crate::support::*;

const ARM_PROTECTION: &str = "-mbranch-protection=standard";

#[harness::test]
fn c_functions() {
    needs!("root");
    let scratch = Scratch::new();
    if builds_for_arm64() {
        scratch.cross_compile("returns.c", &[ARM_PROTECTION]);
    }
    let names = "leaf* cloned empty inner outer deep jumper swapper with_* chooser through_pointer countdown libc:swapcontext libc:_setjmp";
    for flags in [
        &["-fcf-protection=none"][..],
        &["-fno-plt", "-fno-omit-frame-pointer"],
        &["-O0"],
        &[if cfg!(target_arch = "x86_64") { "-fcf-protection=full" } else { ARM_PROTECTION }],
    ] {
        let program = scratch.compile("returns.c", "returns", flags);
        let specs = Vec::from_iter(names.split(' ').map(|name| {
            if name.contains(':') { name.into() } else { format!("{program}:{name}") }
        }));
        for (engine, method) in [("perf", "auto"), ("perf", "sites"), ("auto", "auto")] {
            let options = Vec::from_iter(specs.iter().flat_map(|spec| ["--uprobe", spec]).chain([
                "--engine",
                engine,
                "--return-probe",
                method,
            ]));
            let report = measure_unchanged(&options, &[&program]);
            let whole = [
                ("leaf", 20),
                ("empty", 20),
                ("inner", 21),
                ("outer", 20),
                ("deep", 1000),
                ("swapper", 2),
                ("with_cold_part", 20),
                ("with_data", 20),
                ("chooser", 20),
                ("countdown", 20),
                ("through_pointer", 20),
            ];
            for (name, count) in whole {
                assert_eq!(
                    report.fates(name),
                    [count, 0, 0],
                    "{name} with {flags:?}, {engine} and {method}"
                );
            }
            // Only a later call in its place shows that the last one is gone.
            assert!(matches!(report.fates("jumper"), [10, 9, 1] | [10, 10, 0]), "{report:?}");
            assert!(
                report.get("outer", "min_ns") >= 2_000_000,
                "a tail call's time is its caller's too"
            );
            if flags != ["-O0"] {
                assert_eq!(report.fates("cloned"), [40, 0, 0]);
            }
        }
    }
}

#[harness::test]
fn the_trampoline_sees_what_decoding_cannot() {
    needs!("root");
    let scratch = Scratch::new();
    let program = &*scratch.compile("returns.c", "returns", &[]);
    let report = measure_unchanged(
        &["--uprobe", "through_pointer", "--return-probe", "trampoline"],
        &[program],
    );
    assert_eq!(report.fates("through_pointer"), [20, 0, 0]);
}

#[harness::test]
fn each_level_of_a_recursion_has_its_own_time() {
    needs!("root");
    let scratch = Scratch::new();
    let (report, finished) =
        measure(&["--uprobe", "levels"], &[&scratch.compile("returns.c", "returns", &[])]);
    assert_eq!(report.fates("levels"), [3, 0, 0]);
    for (depth, field) in ["min_ns", "p50_ns", "max_ns"].into_iter().enumerate() {
        let [inside, around] =
            ["inside", "around"].map(|clock| value(&finished.stderr, &format!("{clock}{depth}")));
        // The hundredth is a bucket's width.
        assert!(
            (inside - inside / 100..around + around / 100).contains(&report.get("levels", field)),
            "{field}: {inside} to {around} {report:?}"
        );
    }
}

#[harness::test]
fn cpp_exceptions() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("exceptions.cpp", "exceptions", &[]);
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", "thrower", "--uprobe", "shop::catcher"];
        let report = measure_unchanged(&options, &[&program]);
        assert_eq!([report.fates("thrower"), report.fates("catcher")], [[15, 5, 0], [20, 0, 0]]);
    }
}

#[harness::test]
fn rust_panics() {
    needs!("root");
    let target = [&*subject(), "panics", "recurse 1000"];
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", "fragile", "--uprobe", "recurse"];
        let report = measure_unchanged(&options, &target);
        assert_eq!([report.fates("fragile"), report.fates("recurse")], [[20, 10, 0], [1000, 0, 0]]);
    }

    for engine in ["perf", "auto"] {
        let report = measure_unchanged(&["--engine", engine], &target);
        let fates =
            ["fragile", "fragile_ungated", "drop", "recurse"].map(|name| report.fates(name));
        assert_eq!(fates, [[20, 10, 0], [20, 10, 0], [30, 0, 0], [1000, 0, 0]], "{engine}");
        assert_eq!(report.probe("fragile")["unwound_times"]["count"], 10);
    }
}

#[harness::test]
fn go_stacks_that_grow_and_change_threads() {
    needs!("root", if in_guest() { "sh" } else { "go" });
    let program = go_program("goroutines.go");
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", "main.grow", "--uprobe", "(*Worker).Run"];
        let report = measure_unchanged(&options, &[&program]);
        assert_eq!(
            [report.fates("main.grow"), report.fates("main.(*Worker).Run")],
            [[1600, 0, 0], [16, 0, 0]]
        );
        assert!(report.get("main.grow", "min_ns") >= 1_000_000);
    }
    assert_mentions(
        &flat_probe(&["--uprobe", "grow", "--return-probe", "trampoline", "--", &program]).stderr,
        &["kills Go programs"],
    );
}

#[harness::test]
fn go_assembly_that_overwrites_the_goroutines_register() {
    needs_host!();
    needs_x86!();
    needs!("root", "go");
    let scratch = Scratch::new();
    let program = scratch.path("assembly");
    let mut go = command(&["go", "build", "-buildvcs=false", "-o", &program]);
    build(go.current_dir(source("assembly")).env("GOCACHE", built("go-cache")));
    let report = measure_unchanged(
        &["--engine", "perf", "--uprobe", "main.scratch*", "--uprobe", "main.coldStart"],
        &[&program],
    );
    assert_eq!(
        [report.fates("main.scratch.abi0"), report.fates("main.coldStart")],
        [[20, 0, 0]; 2]
    );
}

#[harness::test]
fn a_sleep_reads_as_the_programs_own_clock_reads_it() {
    needs!("root");
    for (options, name) in [
        (&["--uprobe", "nap", "--engine", "perf"][..], "nap"),
        (&["--uprobe", "nap", "--engine", "patch"], "nap"),
        (&["--sdt", "subject:asleep,awake"], "subject:asleep,awake"),
        (&["--probe", "nap", "--engine", "perf"], "nap"),
        (&["--probe", "nap", "--engine", "in-process"], "nap"),
    ] {
        let (report, finished) = measure(options, &[&subject(), "naps 101"]);
        assert_close(report.get(name, "p50_ns"), value(&finished.stdout, "p50"), 5);
        assert!(
            report.get(name, "floor_ns") < report.get(name, "min_ns")
                && report.probe(name)["near_floor"] == false
        );
    }
}
