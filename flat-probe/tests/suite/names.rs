//! Functions are found by the names in their source.

use crate::support::*;

const SHAPES: [(&str, u64); 4] = [
    ("<subject::shapes::Crate as subject::shapes::Weigh>::weigh", 4),
    ("subject::shapes::Shelf::get", 3),
    ("subject::shapes::left::get", 1),
    ("subject::shapes::right::get", 2),
];

fn counts(options: &[&str], target: &[&str]) -> Vec<(String, u64)> {
    measure_unchanged(options, target)
        .counts()
        .into_iter()
        .map(|(name, count)| (name.into(), count))
        .collect()
}

fn owned(rows: &[(&str, u64)]) -> Vec<(String, u64)> {
    rows.iter().map(|(name, count)| (name.to_string(), *count)).collect()
}

#[harness::test]
fn rust_under_both_manglings_and_every_engine() {
    needs!("root");
    build(&mut cargo_in(
        "v0",
        &["rustc", "-p", "programs", "--bin", "subject", "--", "-Csymbol-mangling-version=v0"],
    ));
    for file in [subject(), built("v0/debug/subject")]
        .into_iter()
        .take(if cfg!(target_arch = "x86_64") { 2 } else { 1 })
    {
        let target = [&*file, "names"];
        for engine in engines() {
            assert_eq!(
                counts(&["--engine", engine, "--probe", "get", "--probe", "Crate::weigh"], &target),
                owned(&SHAPES),
                "{file}"
            );
        }
        let conversion =
            |from| format!("<subject::shapes::Crate as core::convert::From<{from}>>::from");
        for engine in engines() {
            assert_eq!(
                counts(&["--engine", engine, "Crate::from"], &target),
                [(conversion("&str"), 2), (conversion("u8"), 1)],
                "{file}"
            );
        }
        assert_eq!(
            counts(&["--uprobe", "shapes::*::get", "--uprobe", "<Crate as Weigh>::weigh"], &target),
            owned(&SHAPES),
            "{file}"
        );
    }
    assert_eq!(
        counts(&["--uprobe", "Shelf<u8>::get", "left::get"], &[&subject(), "names"]),
        owned(&SHAPES[1..3])
    );
}

#[harness::test]
fn cpp_with_and_without_a_signature() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("exceptions.cpp", "exceptions", &[]);
    let overloads = [("shop::price(char const*, double)", 1), ("shop::price(int)", 2)];
    for (name, rows) in [
        ("price", &overloads[..]),
        ("shop::price(int)", &overloads[1..]),
        ("price(char const *,double)", &overloads[..1]),
        ("Box::get", &[("shop::Box::get", 3)]),
        ("Box<long>::get", &[("shop::Box<long>::get() const", 2)]),
    ] {
        assert_eq!(counts(&["--uprobe", name], &[&program]), owned(rows), "{name}");
    }
}

#[harness::test]
fn symbol_versions() {
    needs_x86!();
    needs!("root");
    let scratch = Scratch::new();
    std::fs::write(
        scratch.path("map"),
        "V1 { global: step; copy; local: *; }; V2 { global: step; } V1;",
    )
    .unwrap();
    let library = scratch.compile(
        "versions.c",
        "libsteps.so",
        &[
            "-DLIBRARY",
            "-shared",
            "-fPIC",
            &format!("-Wl,--version-script={}", scratch.path("map")),
        ],
    );
    let program = scratch.compile("versions.c", "caller", &[&library]);
    assert_eq!(
        counts(&["--uprobe", "libsteps:step"], &[&program]),
        owned(&[("step", 3), ("step@V1", 1)])
    );
    assert_eq!(counts(&["--uprobe", "step@@V2"], &[&program]), owned(&[("step", 3)]));
    assert_eq!(counts(&["--uprobe", "fast_copy"], &[&program]), owned(&[("fast_copy", 1)]));
    assert_mentions(
        &measure_unchanged(&["--uprobe", "libsteps:*copy"], &[&program]).warnings(),
        &["skipped copy"],
    );
}

#[harness::test]
fn a_stripped_file_takes_names_from_its_debug_file() {
    needs!("root", "xz");
    let scratch = Scratch::new();
    let script = |text: &str| succeed(&["sh", "-ec", &format!("cd {}; {text}", scratch.path(""))]);
    for build_id in ["-Wl,--build-id=none", "-Wl,--build-id=0xabcdef0123"] {
        scratch.compile("returns.c", "full", &[build_id]);
        script(
            "objcopy --only-keep-debug full names; strip full -o bare; objcopy --add-gnu-debuglink=names bare linked",
        );
        assert_eq!(
            counts(&["--uprobe", "leaf"], &[&scratch.path("linked")]),
            owned(&[("leaf", 20)])
        );
    }
    script(
        "xz -k names; objcopy --add-section .gnu_debugdata=names.xz bare mini; install -D names root/.build-id/ab/cdef0123.debug",
    );
    assert_eq!(counts(&["--uprobe", "leaf"], &[&scratch.path("mini")]), owned(&[("leaf", 20)]));
    let by_id = script(&format!(
        "unshare --mount sh -ec 'mount --bind root /usr/lib/debug; {FLAT_PROBE} --json --uprobe leaf -- ./bare'"
    ));
    assert_eq!(Report::parse(&by_id).counts(), [("leaf", 20)]);

    // The debug file of another build would put probes inside instructions.
    scratch.compile("returns.c", "names", &["-O0"]);
    assert_mentions(
        &flat_probe(&["--uprobe", "leaf", "--", &scratch.path("linked")]).stderr,
        &["is stripped", "FILE:0xADDR"],
    );
}

#[harness::test]
fn an_address_must_be_the_start_of_a_function() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("returns.c", "returns", &[]);
    let symbols = succeed(&["nm", &program]);
    let start = u64::from_str_radix(
        symbols.lines().find_map(|line| line.strip_suffix(" T with_cold_part")).unwrap(),
        16,
    )
    .unwrap();
    succeed(&["strip", &program]);
    assert_eq!(
        counts(&["--uprobe", &format!("{program}:{start:#x}")], &[&program]),
        [(format!("{start:#x}"), 20)]
    );
    let refused = flat_probe(&["--uprobe", &format!("{program}:{:#x}", start + 1), "--", &program]);
    assert_mentions(&refused.stderr, &[&format!("inside the function that starts at {start:#x}")]);
}

#[harness::test]
fn a_miss_suggests_names_and_starts_nothing() {
    for (options, advice) in [
        (["--uprobe", "fragil"], &["Did you mean `subject::shapes::fragile`", "inlined"][..]),
        (["--probe", "wrok"], &["Did you mean `subject::work`"]),
        (["--uprobe", "libnothing:f"], &["give its path"]),
        (["--sdt", "nobody:a,b"], &["The providers are db, "]),
    ] {
        let finished = flat_probe(&[&options[..], &["--", &subject()]].concat());
        assert_eq!((finished.code, &*finished.stdout), (1, ""));
        assert_mentions(&finished.stderr, advice);
    }
}

#[harness::test]
fn a_destructor_counts_each_object_once() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("destructors.cpp", "destructors", &[]);
    let (report, _) = measure(&["--uprobe", "Connection::~Connection"], &[&program]);
    assert_eq!(
        report.counts(),
        [("Connection::~Connection", 11), ("Connection::~Connection [deleting]", 10)]
    );
}

#[harness::test]
fn a_partial_symbol_table_hides_no_debug_file() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("contention.c", "contention", &[]);
    let script = "objcopy --only-keep-debug $0 $0.debug; strip -x $0; objcopy --add-gnu-debuglink=$0.debug $0";
    succeed(&["sh", "-ec", script, &program]);
    assert_eq!(measure(&["--uprobe", "book"], &[&program]).0.fates("book"), [60, 0, 0]);
}

#[harness::test]
fn strings_that_read_alike_are_one_group_and_an_empty_one_is_readable() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("strings.c", "strings", &[]);
    let (report, _) = measure(&["--uprobe", "greet", "--by", "arg0:str"], &[&program]);
    let long = "a".repeat(256) + "…";
    assert_eq!(
        report.groups("greet"),
        [("", 2), ("(unreadable)", 1), (&long, 1), ("caf\u{fffd}", 2)]
    );
}
