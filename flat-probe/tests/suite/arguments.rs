//! Arguments are read by their names in the source, or by offsets.

use crate::listing::PYTHON;
use crate::support::*;
use nix::sys::signal::Signal;

pub const SOURCE: &str = "names/arguments.c";

/// Checks every kind of argument in a build of [`SOURCE`].
#[track_caller]
pub fn check_c(program: &str) {
    let fields = [
        "c->id",
        "c->command->name",
        "c->command->arity",
        "c->small",
        "c->negative",
        "c->state",
        "c->label",
        "c->counts[1]",
        "c->share",
        "c->path:str",
    ];
    let unreadable = r#"0 null null 7 0 3 "" 0 0.0 """#;
    assert_eq!(
        shown("serve", &fields, &[program]),
        [
            r#"1 "get" 2 5 -9 "BUSY" "first" -2 0.5 "/a""#,
            r#"2 "set" -3 0 15 "FAILED" "second" 5 -2.0 "/a/b""#,
            unreadable,
            unreadable
        ],
        "{program}"
    );
    let widths = ["tiny", "half", "whole", "flag", "state", "text", "ninth", "tenth"];
    assert_eq!(
        shown("widths", &widths, &[program]),
        [r#"-5 65535 -70000 true "FAILED" "text" -9 "tenth""#],
        "{program}"
    );
}

/// Each parameter has the value that was passed. A compiler may have described it too poorly for that.
#[track_caller]
fn check_or_refused(program: &str, function: &str, parameters: &[(&str, &str)]) {
    for (name, value) in parameters {
        let finished = flat_probe(&[
            "--uprobe",
            function,
            "--by",
            name,
            "-o",
            "/dev/stderr",
            "--json",
            "--",
            program,
        ]);
        if !finished.stderr.contains(", but that is") {
            let report =
                Report::parse(finished.stderr.lines().find(|line| line.starts_with('{')).unwrap());
            assert!(
                matches!(report.groups(function)[..], [(key, _)] if key == *value),
                "{name} in {program}: {report:?}"
            );
        }
    }
}

#[harness::test]
fn a_type_that_is_only_declared_is_found_in_its_own_namespace() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let server = scratch.compile("names/opaque.cpp", "server.o", &["-g", "-c", "-DSERVER"]);
    assert_eq!(
        shown(
            "serve",
            &["impl->id"],
            &[&scratch.compile("names/opaque.cpp", "opaque", &["-g", &server])]
        ),
        ["7"]
    );
}

#[harness::test]
fn c_with_and_without_optimisation() {
    needs!("root");
    let scratch = Scratch::new();
    for level in ["-O0", "-O2"] {
        let program = scratch.compile(SOURCE, level, &["-g", level]);
        check_c(&program);
        assert_eq!(shown("countdown", &["left"], &[&program]), ["3"]);
        assert_eq!(
            shown("change", &["line", "dropped", "copied"], &[&program]),
            [r#""GET /index" 9 1"#]
        );
        assert_eq!(
            shown("inspect", &["header.tag", "header.id", "header.small:int"], &[&program]),
            [r#""ABCD" 222 200"#]
        );
        assert_eq!(shown("scale", &["times"], &[&program]), ["4"]);
        assert_eq!(shown("look_up", &["ret->name", "arg0->id"], &[&program]), [r#""set" 2"#]);
    }
}

#[harness::test(slow)]
fn c_from_each_compiler_and_version_of_dwarf() {
    needs_host!();
    needs!("root", "clang");
    let scratch = Scratch::new();
    for flags in [
        "gcc -Og -gdwarf-3",
        "gcc -O3 -gdwarf-4 -flto",
        "gcc -O0 -g -fomit-frame-pointer -fstack-protector-all",
        "clang -O0 -g",
        "clang -O0 -g -fomit-frame-pointer",
        "clang -O2 -gdwarf-4",
        "clang -O2 -gdwarf-5",
    ] {
        let (program, source) = (scratch.path(flags), source(SOURCE));
        succeed(&Vec::from_iter(flags.split(' ').chain([&*source, "-o", &program])));
        check_c(&program);
        assert_eq!(shown("put", &["arg1:int", "key"], &[&program]), ["7 7"; 3], "{flags}");
        check_or_refused(&program, "put", &[("arg0:int", "3")]);
        assert_eq!(
            shown("change", &["line", "original"], &[&program]),
            [r#""GET /index" 2"#],
            "{flags}"
        );
        check_or_refused(&program, "change", &[("dropped", "9"), ("copied", "1")]);
    }
}

#[harness::test]
fn offsets_need_no_debug_information() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile(SOURCE, "plain", &[]);
    let unreadable = r#"0 null null """#;
    assert_eq!(
        shown(
            "serve",
            &["arg0+0", "arg0+8+0:int", "arg0+8+8:str", "arg0+56:str(arg0+48)"],
            &[&program]
        ),
        [r#"1 2 "get" "/a""#, r#"2 -3 "set" "/a/b""#, unreadable, unreadable]
    );
    let (report, _) = measure(&["--uprobe", "serve", "--where", "arg0+8+0:int=0"], &[&program]);
    assert_eq!(report.fates("serve"), [0; 3]);
    assert_mentions(&report.warnings(), &["left out 2 calls whose argument could not be read"]);
    assert_mentions(
        &refusal(&["serve", "--by", "c->id"], &[&program]),
        &["has no debug information", "offsets"],
    );
    assert_mentions(
        &refusal(&["put", "--by", "arg0"], &[&program]),
        &["the clone put.constprop.0"],
    );
}

#[harness::test]
fn groups_and_filters_take_names() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile(SOURCE, "described", &["-g", "-O2"]);
    let groups = ["--by", "serve@c->state", "--by", "put@key", "--by", "left"];
    let probes = ["serve", "put", "countdown", "--where", "serve@c->state!=BUSY"];
    let (report, _) = measure(&[&probes[..], &groups].concat(), &[&program]);
    assert_eq!(report.groups("serve"), [("3", 2), ("FAILED", 1)]);
    assert_eq!(
        (report.groups("put"), report.groups("countdown")),
        (vec![("7", 3)], vec![("3", 1)])
    );
    assert!(!report.warning_codes().contains(&"missing-argument"), "{report:?}");
    assert_eq!(shown("put", &["arg0", "arg1"], &[&program]), ["3 7"; 3]);

    for (options, advice) in [
        (&["serve", "--by", "client"][..], "has no client: it has c"),
        (
            &["serve", "--by", "c->comand"],
            "has no field comand. Its type `struct` has id, command,",
        ),
        (&["serve", "--by", "c->path"], "Name one of its fields: length, bytes"),
        (&["serve", "--where", "c->state=RUNNING"], "which is one of IDLE, BUSY, FAILED"),
        (&["serve", "--by", "srve@arg0"], "no probe of this run is named `srve`"),
        (&["serve", "--by", "arg0", "--by", "arg1"], "write --by PROBE@ARG"),
        (&["serve", "--by", "cpu", "--by", "serve@arg0"], "or by arguments"),
        (&["serve", "--by", "arg0+0+0+0+0+0+0+0"], "more than 6 offsets"),
        (&["scale", "--by", "factor"], "floating-point register"),
        (&["--syscall", "write", "--by", "arg0->id"], "only the parameters of --uprobe"),
    ] {
        assert_mentions(&refusal(options, &[&program]), &[advice]);
    }
}

#[harness::test]
fn cpp_strings_classes_and_references() {
    needs!("root");
    let scratch = Scratch::new();
    let mut programs = Vec::from_iter(
        ["-O0", "-O2"].map(|level| scratch.compile("names/arguments.cpp", level, &["-g", level])),
    );
    if !in_guest() {
        programs.push(scratch.path("clang"));
        succeed(&[
            "clang++",
            "-std=c++17",
            "-g",
            "-O2",
            "-fstandalone-debug",
            &source("names/arguments.cpp"),
            "-o",
            &programs[2],
        ]);
    }
    for program in &programs {
        let name = r#""a name that is too long to be kept inside""#;
        assert_eq!(
            shown("Item::sell", &["this->name", "this->kind", "count"], &[program]),
            [format!(r#"{name} "Toy" 3"#)],
            "{program}"
        );
        assert_eq!(
            shown("shop::search", &["query", "shelf", "item.name", "copy"], &[program]),
            [format!(r#""short" "top" {name} "copy""#)],
            "{program}"
        );
        assert_eq!(shown("shop::describe", &["id"], &[program]), ["41"], "{program}");
    }
}

/// Builds the Rust program with the compiler that builds the tests.
pub fn rust_program(scratch: &Scratch, flags: &[&str]) -> String {
    let (rustc, program) = (
        env!("CARGO").strip_suffix("cargo").unwrap().to_owned() + "rustc",
        scratch.path(&flags.concat()),
    );
    succeed(
        &[&[&*rustc, "--edition=2021", &source("names/arguments.rs"), "-o", &program], flags]
            .concat(),
    );
    program
}

#[harness::test]
fn rust_strings_enums_and_reordered_fields() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        let fields = [
            "request.retries",
            "request.path",
            "request.method",
            "request.span.0",
            "request.body:str",
            "host",
            "letter",
            "delta",
            "is_new",
        ];
        assert_eq!(
            shown("arguments::route", &fields, &[&rust_program(&scratch, &["-g", level])]),
            [r#"3 "/cart" "Post" -4 "a=1" "example" "é" -2 true"#],
            "{level}"
        );
    }
}

#[harness::test]
fn a_descriptor_has_the_name_that_it_had_then_or_none() {
    needs_host!();
    needs!("root", PYTHON);
    let scratch = Scratch::new();
    let socket = scratch.path("socket");
    let mut target = Running::start(&[PYTHON, "-IS", &source("names/descriptors.py"), &socket]);
    let mut tool = target.attach(&["trace", "--syscall", "fchdir", "--show", "arg0:fd"]);
    let stop = tool.process.pid();
    let mut names = |count: usize| {
        Vec::from_iter(
            (0..count).map(|_| tool.next().unwrap().0["args"]["arg0"].as_str().map(String::from)),
        )
    };
    target.ask("unconnected");
    assert!(names(1)[0].as_ref().unwrap().starts_with("socket:["));
    let ports = target.ask("sockets");
    let [server, client] =
        ["server", "client"].map(|end| format!("127.0.0.1:{}", value(&ports, end)));
    assert_eq!(
        names(3),
        [format!("tcp {server}"), format!("tcp {client} -> {server}"), format!("unix {socket}")]
            .map(Some)
    );
    for path in ["/etc/passwd", "/etc/group"] {
        target.ask(path);
        assert_eq!(names(1), [Some(path.into())]);
    }
    // The number stands for another file by the time that the tool can look.
    let signal = |signal| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(stop.parse().unwrap()), signal).unwrap()
    };
    signal(Signal::SIGSTOP);
    eventually("the tool has stopped", || {
        let state =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap();
        std::fs::read_dir(format!("/proc/{stop}/task"))
            .unwrap()
            .flatten()
            .map(state)
            .all(|it| it.contains(") T "))
    });
    target.ask("/etc/passwd /dev/null");
    signal(Signal::SIGCONT);
    assert_eq!(names(2), [None, Some("/dev/null".into())]);
    target.finish();
}
