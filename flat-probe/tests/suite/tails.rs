//! Calls that end in another function are timed, and calls of other functions do not pay for that.

use crate::support::*;

fn tails(scratch: &Scratch) -> String {
    scratch.compile("tails.c", "tails", &["-fno-builtin"])
}

#[harness::test]
fn a_sibling_with_the_same_caller_and_callee_ends_no_call() {
    needs!("root");
    let scratch = Scratch::new();
    for engine in PLAIN_ENGINES {
        let options = ["--engine", engine, "--uprobe", "escapes", "--uprobe", "strays"];
        let report = measure_unchanged(&options, &[&tails(&scratch), "siblings"]);
        assert_eq!([report.fates("escapes"), report.fates("strays")], [[0, 5, 0], [5, 0, 0]]);
        assert!(report.unmeasured().is_empty(), "{report:?}");
    }
}

#[harness::test]
fn a_tail_call_to_an_ifunc_is_timed() {
    needs!("root");
    let scratch = Scratch::new();
    for flag in ["-fplt", "-fno-plt", "-static"] {
        let program = scratch.compile("tails.c", "tails", &["-fno-builtin", flag]);
        for engine in PLAIN_ENGINES {
            let options = ["--engine", engine, "--uprobe", "snapshot"];
            let report = measure_unchanged(&options, &[&program, "copies"]);
            assert_eq!(report.fates("snapshot"), [20, 0, 0], "{flag} {engine}");
        }
    }
}

#[harness::test]
fn a_caller_that_shows_only_at_run_time_is_learnt_and_what_was_missed_is_said() {
    needs!("root");
    let scratch = Scratch::new();
    let program = tails(&scratch);
    let mut target = Running::start(&[&program]);
    let mut tool = target.attach(&[
        "--engine",
        "perf",
        "--uprobe",
        &format!("{program}:compare"),
        "-i",
        "50ms",
    ]);
    let (mut made, mut ended, mut was_flagged) = (0, [0; 2], false);
    while ended[0] == 0 {
        target.ask("s1");
        made += 1;
        let report = tool.next().unwrap();
        let [count, unwound, unfinished] = report.fates("compare");
        assert_eq!((unwound, report.get("compare", "oldest_unfinished_ns")), (0, 0));
        was_flagged |= report.unmeasured().contains("was not seen");
        ended = [ended[0] + count, ended[1] + unfinished];
        assert!(made < 1000, "the call site was never probed");
    }
    target.ask("s100");
    target.finish();
    while let Some(report) = tool.next() {
        let [count, _, unfinished] = report.fates("compare");
        ended = [ended[0] + count, ended[1] + unfinished];
    }
    assert!(was_flagged && ended[0] > 100 && ended[0] + ended[1] == made + 100, "{ended:?}");
}

#[harness::test]
fn patched_calls_keep_their_order_among_the_kernels_events_while_a_caller_is_learnt() {
    needs!("root");
    let scratch = Scratch::new();
    let options = ["--uprobe", "asks", "--uprobe", "compare", "--syscall", "getpgid"];
    let mut tree = trace(&options, &[&tails(&scratch), "questions"]).tree();
    tree.retain(|line| !line.contains("compare"));
    // Until its caller is learnt, a call of `compare` seems to hold what comes after it.
    let is_nested = |pair: &[String]| pair[1] == pair[0].replace("asks", ".getpgid");
    let misplaced =
        tree.chunks(2).filter(|pair| !pair[0].ends_with("asks") || !is_nested(pair)).count();
    assert_eq!((tree.len(), misplaced), (4000, 0));
}

#[harness::test]
fn probes_in_a_callee_that_is_busy_for_others_are_dropped() {
    needs!("root");
    let scratch = Scratch::new();
    let mut target = Running::start(&[&tails(&scratch)]);
    let mut tool = target.attach(&["--engine", "perf", "--uprobe", "sibling", "-i", "50ms"]);
    target.ask("b10000");
    while !tool.next().unwrap().warnings().contains("dropped the probes that follow") {}
    // With the probes in place, this would take many minutes and fill the rings.
    target.ask("b100000000");
    target.finish();
    while let Some(report) = tool.next() {
        assert_mentions(&report.warnings(), &["tail calls of sibling", "--return-probe sites"]);
    }
}

#[harness::test]
fn a_jump_through_a_register_is_followed_or_flagged() {
    needs!("root");
    let scratch = Scratch::new();
    let large = if cfg!(target_arch = "x86_64") { "-mcmodel=large" } else { "-fpie" };
    if builds_for_arm64() {
        scratch.cross_compile("jumps.c", &["-fpie"]);
    }
    for flags in [&["-fpie"][..], &["-fno-pie", "-no-pie"], &[large]] {
        let program = scratch.compile("jumps.c", "jumps", flags);
        for engine in ["perf", "auto", "patch"] {
            let report =
                measure_unchanged(&["--engine", engine, "--uprobe", "jump_to_*"], &[&program]);
            for name in ["jump_to_label", "jump_to_case", "jump_to_start", "jump_to_sum"] {
                let is_exact = report.counts().iter().any(|it| it.0 == name)
                    && report.fates(name) == [60, 0, 0];
                assert!(
                    is_exact || report.warnings().contains(name),
                    "{name} {flags:?} {engine}: {report:?}"
                );
            }
        }
    }
}
