//! Go's names and arguments, with and without its symbols.

use crate::support::*;

const STRIP: &str = "-ldflags=-s -w";

fn build_with(go: &str, scratch: &Scratch, flags: &[&str]) -> String {
    let build = |architecture: &str, output: &str| {
        let mut command = command(&[&[go, "build", "-o", output], flags].concat());
        // With this, Go does not ask Git about a checkout that may be another user's.
        command.current_dir(source("names/go")).env_remove("GOROOT").env("GO111MODULE", "off");
        build(
            command
                .env("GOARCH", architecture)
                .env("GOCACHE", built("go-cache"))
                .env("CGO_ENABLED", "0"),
        );
    };
    let key = format!("names-go{}", flags.concat());
    if go != "go" {
        build("amd64", &scratch.path(&key));
        return scratch.path(&key);
    }
    if builds_for_arm64() {
        build("arm64", &scratch.path("for-arm64"));
        keep_for_arm64(&scratch.path("for-arm64"), &key);
    }
    scratch.keep(&key, &key, |output| build("amd64", output))
}

fn check_names(program: &str) {
    for engine in PLAIN_ENGINES {
        let (report, _) = measure(
            &[
                "--engine",
                engine,
                "--uprobe",
                "main.route",
                "--uprobe",
                "main.second",
                "--uprobe",
                "main.end",
            ],
            &[program],
        );
        assert_eq!(
            report.counts(),
            [("main.end", 10), ("main.route", 2), ("main.second", 20)],
            "{program}"
        );
    }
    assert_eq!(
        shown("main.route", &["arg1:str", "arg0+8:str(arg0+16)"], &[program]),
        [r#""example" "/cart""#, r#""" """#],
        "{program}"
    );
    assert_eq!(
        measure(&["main.second", "--by", "arg1"], &[program]).0.groups("main.second"),
        [("7", 10), ("8", 10)],
        "{program}"
    );
    // Each version of the runtime may keep a thread's id at another place.
    let (report, _) = measure(&["--uprobe", "main.route", "--slowest", "1"], &[program]);
    let call = &report.probe("main.route")["slowest"][0];
    assert!(call["pid"].as_u64() > Some(0) && call["tid"] == call["pid"], "{program}: {call}");
    let (report, _) = measure(&["--span", "main.begin,main.end", "--key", "arg0"], &[program]);
    assert_eq!(report.fates("main.begin,main.end"), [10, 0, 0], "{program}");
}

fn check_parameters(program: &str) {
    check_record(program);
    assert_eq!(
        shown("main.route", &["r.retries", "r.path", "host", "delta"], &[program]),
        [r#"-3 "/cart" "example" -300"#, r#"0 "" "" 1"#],
        "{program}"
    );
}

/// Some compilers describe a record with padding wrongly.
fn check_record(program: &str) {
    let finished = flat_probe(&["--json", "main.store", "--by", "r.path", "--", program]);
    match finished.code {
        0 => assert_eq!(
            Report::parse(&finished.stdout).groups("main.store"),
            [("/cart", 1)],
            "{program}"
        ),
        _ => assert_mentions(&finished.stderr, &["main.store has r", "but that is"]),
    }
}

/// The address, size and name of each function.
fn functions(program: &str) -> Vec<String> {
    let listing = Report::parse(&succeed(&[
        FLAT_PROBE,
        "list",
        "--functions",
        "--json",
        "--match",
        "main.*",
        program,
    ]));
    let functions = listing.0["files"][0]["functions"].as_array().unwrap().iter();
    functions
        .map(|it| ["address", "size", "name"].map(|field| it[field].to_string()).join(" "))
        .collect()
}

#[harness::test]
fn a_stripped_program_has_the_same_functions() {
    needs!("root");
    let scratch = Scratch::new();
    let [whole, stripped] = [&[][..], &[STRIP]].map(|flags| build_with("go", &scratch, flags));
    check_names(&whole);
    check_names(&stripped);
    assert!(functions(&whole).len() >= 7);
    if cfg!(target_arch = "x86_64") {
        assert_eq!(functions(&stripped), functions(&whole));
    }
    assert_mentions(
        &succeed(&[FLAT_PROBE, "list", "--functions", "--match", "main.end", &stripped]),
        &["names/go/main.go:31"],
    );
    assert_eq!(measure(&["main.begin"], &[&stripped]).0.probe("main.begin")["engine"], "patch");
    assert_eq!(measure(&["main.second.abi0"], &[&whole]).0.counts(), [("main.second.abi0", 20)]);
    assert_eq!(
        measure(&["--span", "main.begin,main.end"], &[&stripped]).0.fates("main.begin,main.end"),
        [10, 0, 0]
    );
    check_parameters(&whole);
}

#[harness::test]
fn unoptimised_and_position_independent() {
    needs_host!();
    needs!("root", "go");
    let scratch = Scratch::new();
    check_parameters(&build_with("go", &scratch, &["-gcflags=-N -l"]));
    check_names(&build_with("go", &scratch, &["-buildmode=pie", STRIP]));
}

#[harness::test(slow)]
fn every_layout_of_the_table() {
    needs_host!();
    let toolchains = ["1.16", "1.17", "1.20", "1.26"]
        .map(|version| text(workspace().join(format!("target/tools/go-{version}/bin/go"))));
    needs!("root", &toolchains[0], &toolchains[1], &toolchains[2], &toolchains[3]);
    for go in &toolchains {
        let scratch = Scratch::new();
        let [whole, stripped, movable] = [&[][..], &[STRIP], &["-buildmode=pie", STRIP]]
            .map(|flags| build_with(go, &scratch, flags));
        assert_eq!(functions(&stripped), functions(&whole), "{go}");
        for program in [&whole, &stripped, &movable] {
            check_names(program);
        }
        // Go 1.16 describes each piece of this string twice.
        if go.contains("go-1.16") {
            assert_mentions(
                &refusal(&["main.route", "--by", "host"], &[&whole]),
                &["wrongly described"],
            );
        } else {
            check_parameters(&whole);
        }
    }
}
