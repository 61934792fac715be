//! What an optimiser or the loader has made of a function is said, never hidden.

use crate::arguments::rust_program;
use crate::support::*;

/// The count of a function, and its warnings with this code.
#[track_caller]
fn warned(function: &str, code: &str, target: &[&str]) -> (u64, String) {
    let (report, _) = measure(&["--uprobe", function], target);
    let (warnings, codes) = (report.warnings(), report.warning_codes());
    let chosen = warnings.lines().zip(codes).filter(|(_, other)| *other == code);
    (report.counts().iter().map(|(_, count)| count).sum(), chosen.map(|(text, _)| text).collect())
}

#[harness::test]
fn inlined_split_and_folded_functions() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("names/caveats.c", "caveats", &["-g"]);
    for (function, code, calls, phrase) in [
        ("score", "inlined", 1, "it is in order (caveats.c:31)"),
        ("drain", "split-function", 1, "they return early or call drain.part.0"),
        ("save_order", "shared-code", 10, "the same address as save_audit, whose calls"),
    ] {
        let (count, text) = warned(function, code, &[&program]);
        assert_eq!(count, calls, "{function}");
        assert_mentions(&text, &[phrase]);
        assert_eq!(warned("refund", code, &[&program]), (5, String::new()));
    }
    assert_mentions(
        &refusal(&["save_audit", "--by", "micros"], &[&program]),
        &["is folded with save_order"],
    );
    assert_eq!(warned("drain.part.0", "split-function", &[&program]).1, "");
    assert_mentions(
        &refusal(&["--uprobe", "reprice"], &[&program]),
        &["always inlined, and it is in order (caveats.c:30)"],
    );
    assert_mentions(&refusal(&["--uprobe", "flush"], &[&program]), &["the rest is flush.part.0"]);
}

#[harness::test]
fn an_ifunc_stands_for_the_implementation_in_use() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("names/copies.c", "copies", &["-fno-builtin"]);
    let options = ["--uprobe", "libc:memmove", "--where", "arg2=7777"];
    for (report, _) in before_and_after_exec(&options, &[&program]) {
        assert_eq!(report.fates("memmove"), [20, 0, 0]);
        // On aarch64, the C library has no slot of its own that shows the choice.
        let choice =
            if cfg!(target_arch = "x86_64") { "which the process uses" } else { "the process" };
        assert_mentions(&report.warnings(), &["memmove is an IFUNC, and stands for", choice]);
    }
    let [(started, _), (attached, _)] = before_and_after_exec(&["--uprobe", "pick"], &[&program]);
    assert_eq!([started.fates("pick"), attached.fates("pick")], [[20, 0, 0]; 2]);
    assert_mentions(
        &started.warnings(),
        &["pick_plain", "pick_wide", "among which the process picks"],
    );
    assert_mentions(&attached.warnings(), &["stands for pick_wide, which the process uses"]);
    if cfg!(target_arch = "x86_64") {
        assert_mentions(
            &refusal(&["--uprobe", "libc:time"], &[&program]),
            &["time cannot be timed: it is an IFUNC"],
        );
    }
}

#[harness::test]
fn one_instance_of_a_generic() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let program = rust_program(&scratch, &["-O", "-Csymbol-mangling-version=v0"]);
    for (typed, name, count) in [
        ("pass::<u8>", "arguments::pass::<u8>", 3),
        ("pass<u64>", "arguments::pass::<u64>", 6),
        ("pass::<T>", "arguments::pass", 9),
    ] {
        assert_eq!(measure(&["--uprobe", typed], &[&program]).0.counts(), [(name, count)]);
    }
    assert_mentions(
        &refusal(&["--uprobe", "pass::<i8>"], &[&program]),
        &["no function `pass::<i8>`", "`arguments::pass::<u8>`"],
    );
    let (count, text) = warned("pass::<u8>", "shared-code", &[&rust_program(&scratch, &["-O"])]);
    // A later compiler may make v0 its default.
    assert!(count == 3 || count == 9 && text.contains("every instance"), "{count} {text}");
}

#[harness::test]
fn except_leaves_names_out() {
    needs!("root");
    for engine in engines() {
        let options =
            ["--engine", engine, "--probe", "get", "--except", "left::*", "--except", "Shelf::get"];
        assert_eq!(
            measure(&options, &[&subject(), "names"]).0.counts(),
            [("subject::shapes::right::get", 2)]
        );
    }
    let scratch = Scratch::new();
    let program = scratch.compile("names/relay.c", "relay", &["-g"]);
    let options = [
        "--uprobe",
        "job_*",
        "--syscall",
        "exit*",
        "--except",
        "*_finish",
        "--except",
        "exit_group",
    ];
    assert_eq!(measure(&options, &[&program]).0.counts(), [("exit", 0), ("job_accept", 4)]);
    assert_mentions(
        &refusal(&["tick", "--except", "*"], &[&program]),
        &["--except leaves nothing"],
    );
}

#[harness::test]
fn a_function_that_has_moved_is_pointed_to() {
    assert_mentions(
        &refusal(&["--uprobe", "libpthread:pthread_create"], &["true"]),
        &["write libc.so.6:pthread_create"],
    );
}
