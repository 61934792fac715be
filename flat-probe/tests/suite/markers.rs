//! Spans between markers, and their arguments.

use crate::support::*;

#[harness::test]
fn sys_sdt_h_counts_the_same_wherever_it_is_loaded() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    let host = scratch.path("empty.c");
    std::fs::write(&host, "").unwrap();
    let library = scratch.compile(
        "markers.c",
        "libhigh.so",
        &["-shared", "-fPIC", "-Wl,-Ttext-segment=0x7000000000,-Bsymbolic"],
    );
    for executable in [
        scratch.compile("markers.c", "pie", &["-pie", "-fPIE"]),
        scratch.compile("markers.c", "fixed", &["-no-pie", "-fno-PIE"]),
        scratch.compile("markers.c", "static", &["-static"]),
        scratch.compile(&host, "host", &[&library]),
    ] {
        for (report, _) in
            before_and_after_exec(&["--sdt", "c:begin,end", "--by", "arg0"], &[&executable])
        {
            assert_eq!(report.groups("c:begin,end"), [("-5", 50), ("11", 50)], "{executable}");
        }
    }
}

fn argument(span: &str, argument: &str, target: &[&str]) -> String {
    let (report, _) = measure(&["--sdt", span, "--by", argument], target);
    report.groups(span)[0].0.to_owned()
}

#[harness::test]
fn every_kind_of_operand_is_read() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("markers.c", "markers", &[]);
    let values = [0, 1, 2, 3, 4, 5, 6, 8]
        .map(|index| argument("c:operands,end", &format!("arg{index}"), &[&program]));
    assert_eq!(values, ["11", "-12", "-1", "77", "255", "2.5", "66", "-2"]);
    let refused = flat_probe(&["--sdt", "c:operands,end", "--by", "arg7", "--", &program]);
    assert_mentions(&refused.stderr, &["arg7 at `8@%fs:x@tpoff`", "cannot read"]);
}

#[harness::test]
fn rust_values_keep_their_size_sign_and_type() {
    needs!("root");
    let target = [&*subject(), "arguments"];
    let integers = Vec::from_iter(
        (0..12).map(|index| argument("subject:integers,after", &format!("arg{index}"), &target)),
    );
    assert_eq!(
        integers.join(" "),
        "-1 255 -300 65000 -70000 4000000000 -9223372036854775808 18446744073709551615 true é 1.5 -0.25"
    );
    let texts = ["arg0:str", "arg1", "arg2:str", "arg4:str", "arg5", "arg5:str"]
        .map(|which| argument("subject:texts,after", which, &target));
    assert_eq!(texts, ["some", "4", "bytes", "terminated", "0x1234", "(unreadable)"]);
    assert_eq!(argument("db:query__return,query__entry", "arg0", &target), "-15");
}

#[harness::test]
fn a_targets_text_stays_text() {
    needs!("root");
    let options = ["--probe", "query", "--by", "sql"];
    let (report, _) = measure(&options, &[&subject(), "arguments"]);
    assert_eq!(report.groups("run"), [("\x1b[2J\u{9b}evil\n", 1), ("select 1", 2)]);
    for format in ["--json", "--hide-empty"] {
        let output =
            flat_probe(&[&options[..], &[format, "--", &subject(), "arguments"]].concat()).stdout;
        assert!(output.contains("evil") && !output.contains(['\x1b', '\u{9b}']), "{output}");
    }
}

#[harness::test]
fn a_key_pairs_markers_across_threads_for_the_probe_before_it() {
    needs!("root");
    let options =
        ["--sdt", "subject:sent,received", "--key", "arg2", "--sdt", "subject:s*t,received"];
    let (report, _) = measure(&options, &[&subject(), "relay 500"]);
    let fates = |index: usize| {
        ["count", "unfinished"].map(|field| report.0["probes"][index][field].as_u64().unwrap())
    };
    assert_eq!([fates(0), fates(1)], [[500, 0], [0, 500]]);
}

#[harness::test]
fn a_faulty_site_is_skipped_and_named() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    let faulty = scratch.compile("faulty.c", "faulty", &[]);
    let (report, _) = measure(&["--sdt", "faulty:begin,shifted"], &[&faulty]);
    assert_eq!(report.fates("faulty:begin,shifted"), [1, 0, 0]);
    assert_mentions(&report.warnings(), &["skipped a site of faulty:begin", "outside the code"]);
    for (name, cause) in [
        ("junk", "outside the code"),
        ("code", "not hold a NOP"),
        ("odd", "odd address"),
        ("shiftde", "Did you mean `faulty:shifted`"),
    ] {
        let refused = flat_probe(&["--sdt", &format!("faulty:begin,{name}"), "--", &faulty]);
        assert_eq!(refused.code, 1);
        assert_mentions(&refused.stderr, &[cause]);
    }
}

#[harness::test]
fn version_1_of_the_format_is_read_and_a_later_one_is_named() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("format_1.c", "old", &[]);
    let (report, _) = measure(&[], &[&program]);
    assert_eq!(report.fates("old::work"), [2, 1, 0]);
    assert_mentions(report.probe("work")["engine_reason"].as_str().unwrap(), &["has no recorder"]);
    assert_eq!(measure(&["--by", "label"], &[&program]).0.groups("work"), [("key", 2)]);
    assert_mentions(
        &flat_probe(&["list", "--check", &program]).stdout,
        &["old:from_the_future", "(version 9) is newer"],
    );
}

#[harness::test]
fn the_probe_crates_markers_fire() {
    needs!("root");
    for marker in crate::listing::markers_of(&program("other_producer")).iter() {
        assert_eq!(marker["provider"], "other");
    }
    for (report, _) in before_and_after_exec(
        &["--sdt", "other:begin,end", "--by", "arg0"],
        &[&program("other_producer")],
    ) {
        assert_eq!(report.groups("other:begin,end"), [("-1", 50), ("0", 50)]);
    }
}

#[harness::test]
fn a_semaphore_on_relros_page_is_worked_round() {
    needs_x86!();
    needs!("root", "ld.lld");
    let scratch = Scratch::new();
    let program = scratch.compile("markers.c", "markers", &["-fuse-ld=lld"]);
    assert_mentions(
        &flat_probe(&["list", "--check", &program]).stdout,
        &["shares a file page with RELRO"],
    );
    for (report, _) in before_and_after_exec(&["--sdt", "c:begin,end"], &[&program]) {
        assert_eq!(report.fates("c:begin,end"), [100, 0, 0]);
        assert_mentions(&report.warnings(), &["RELRO"]);
    }
    let cured = scratch.compile(
        "markers.c",
        "cured",
        &["-fuse-ld=lld", "-Wl,-z,separate-loadable-segments"],
    );
    assert!(!flat_probe(&["list", "--check", &cured]).stdout.contains("RELRO"));
}

#[harness::test]
fn on_aarch64_relros_page_is_as_large_as_the_file_allows() {
    needs_host!();
    needs!("clang", "ld.lld");
    let scratch = Scratch::new();
    let (source, file) = (source("far_semaphore.S"), scratch.path("linked"));
    let is_reported = |architecture: &str, page: u32| {
        let target = format!("--target={architecture}-linux-gnu");
        let page = format!("-Wl,-z,max-page-size={page}");
        succeed(&["clang", &target, &page, "-nostdlib", "-fuse-ld=lld", &source, "-o", &file]);
        let listing = flat_probe(&["list", "--check", &file]).stdout;
        assert_mentions(&listing, &["marker"]);
        listing.contains("RELRO")
    };
    assert!(is_reported("aarch64", 65_536));
    assert!(!is_reported("aarch64", 4096));
    assert!(!is_reported("x86_64", 65_536));
}
