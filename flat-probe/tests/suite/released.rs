//! The first release and today's, each with the other's services.

use crate::support::*;
use std::fs;
use std::sync::LazyLock;

const RELEASE: &str = "44c8f959650b2cd763d587bafb8deeb80f86927b";
const WORK: [&str; 4] = ["--probe", "work", "--engine", "in-process"];

/// It makes as many calls as each line of its input says.
const SERVICE: &str = r#"
#[flat::probe]
fn work() {}

fn main() {
    println!("ready");
    for line in std::io::stdin().lines() {
        (0..line.unwrap().parse().unwrap()).for_each(|_: u32| work());
        println!("done");
    }
}
"#;

fn released_sources() -> String {
    static UNPACKED: LazyLock<bool> = LazyLock::new(|| {
        let script = "git -c safe.directory=$0 -C $0 archive -o $2.tar $1 && mkdir -p $2 && tar -xf $2.tar -C $2";
        run(&["sh", "-c", script, &text(workspace()), RELEASE, &built("released-sources")]).code
            == 0
    });
    require("git");
    if !*UNPACKED {
        skip("this checkout lacks the history of the first release: run `git fetch --unshallow`");
    }
    built("released-sources")
}

/// One of the first release's test programs.
fn released(name: &str) -> String {
    build(cargo_in("released", &PROGRAMS).current_dir(released_sources()));
    built(&format!("released/release/{name}"))
}

fn released_tool() -> String {
    build(cargo_in("released", &["build", "-p", "flat-probe"]).current_dir(released_sources()));
    built("released/debug/flat-probe")
}

#[harness::test]
fn a_service_built_with_the_first_release_is_timed_by_both_engines() {
    needs_host!();
    let scratch = Scratch::new();
    let manifest = format!(
        "[package]\nname = \"old-service\"\nedition = \"2021\"\n[dependencies]\nflat-sdt.path = \"{}\"\n",
        released_sources()
    );
    fs::create_dir(scratch.path("src")).unwrap();
    fs::write(scratch.path("src/main.rs"), SERVICE).unwrap();
    fs::write(scratch.path("Cargo.toml"), manifest).unwrap();
    // With today's versions of the dependencies, which are built already.
    scratch.copy(&text(workspace().join("Cargo.lock")), "Cargo.lock");
    build(users_cargo(&["build", "--offline"]).current_dir(scratch.path("")));
    needs!("root");
    let service = built("user/debug/old-service");
    for engine in ["in-process", "perf"] {
        let options = ["--probe", &format!("{service}:work"), "--engine", engine];
        let (started, _) = measure(&options, &["sh", "-c", "echo 700 | $0", &service]);
        let mut target = Running::start(&[&service]);
        let tool = target.attach(&options);
        target.ask("300");
        target.finish();
        assert_eq!(
            [started.fates("work"), tool.report().fates("work")],
            [[700, 0, 0], [300, 0, 0]]
        );
    }
    // Its recorder keeps one histogram for each function, and no more.
    let options = ["--probe", &format!("{service}:work"), "--by", "thread", "--slowest", "2"];
    let (report, finished) = measure(&options, &["sh", "-c", "echo 700 | $0", &service]);
    assert_eq!(report.groups("work")[0].1, 700);
    assert_eq!(report.probe("work")["slowest"].as_array().unwrap().len(), 2);
    assert_mentions(&finished.stderr, &["perf engine, because", "earlier flat"]);
}

#[harness::test(slow)]
fn the_first_releases_tool_records_a_service_of_today() {
    needs_host!();
    let (old_tool, subject) = (released_tool(), subject());
    let command =
        [&[&*old_tool, "--json"], &WORK[..], &["--", &subject, "calls 1000", "forks 3 10"]];
    let report = Report::parse(&succeed(&command.concat()));
    assert_eq!((report.fates("work"), report.warnings()), ([1030, 0, 0], "".into()));

    let mut target = Running::start(&[&subject]);
    let pid = target.pid();
    let attach_old = || Tool::start(&[&[&*old_tool, "-p", &pid], &WORK[..]].concat());
    // Each slot passes from one tool to the other, and back.
    for calls in 1..=6 {
        let tools = [attach_old(), target.attach(&WORK)];
        target.ask(&format!("threads 4 {calls}"));
        assert_eq!(tools.map(|tool| tool.interrupt().fates("work")), [[4 * calls, 0, 0]; 2]);
    }
    // The parent makes no call, and the tool must still know that it may lose a fork.
    let tool = attach_old();
    target.ask("forks 3 10");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_mentions(&tool.interrupt().warnings(), &["its own memory"]);

    let tool = attach_old();
    target.ask("calls 500");
    target.ask("sandbox");
    target.send("calls 1000");
    target.finish();
    assert_eq!(tool.report().fates("work"), [1500, 0, 0]);
}

#[harness::test(slow)]
fn the_first_releases_tool_counts_a_failure_as_a_return() {
    needs_host!();
    let old_tool = released_tool();
    needs!("root");
    for engine in ["in-process", "perf"] {
        let words = [
            &*old_tool,
            "--json",
            "attempt",
            "inside",
            "--engine",
            engine,
            "--",
            &program("failures"),
        ];
        let report = Report::parse(&succeed(&words));
        assert_eq!([report.fates("attempt"), report.fates("inside")], [[30, 0, 0]; 2]);
    }
}

#[harness::test(slow)]
fn the_first_releases_tool_takes_the_perf_engine_for_a_library_of_today() {
    needs_host!();
    let (old_tool, plugin) = (released_tool(), program("examples/libplugin.so"));
    needs!("root");
    let scratch = Scratch::new();
    let mut target = Running::start(&[&scratch.compile("host.c", "host", &[]), &plugin]);
    let tool = Tool::start(&[&old_tool, "--probe", "used", "-p", &target.pid()]);
    target.finish();
    let report = tool.report();
    assert_eq!(
        (report.fates("used"), &report.probe("used")["engine"]),
        ([100, 0, 0], &"perf".into())
    );
}

#[harness::test(slow)]
fn a_service_is_recorded_from_its_start_or_while_it_runs() {
    needs_host!();
    let subject = released("subject");
    let (report, _) = measure(&WORK, &[&subject, "calls 1000", "forks 3 10"]);
    assert_eq!((report.fates("work"), report.unmeasured()), ([1030, 0, 0], "".into()));

    let mut target = Running::start(&[&subject]);
    for calls in 1..=6 {
        let tool = target.attach(&WORK);
        target.ask(&format!("threads 4 {calls}"));
        assert_eq!(tool.interrupt().fates("work"), [4 * calls, 0, 0]);
    }
    let tool = target.attach(&WORK);
    target.ask("forks 3 10");
    assert_mentions(&tool.interrupt().unmeasured(), &["earlier flat", "`_exit`"]);

    let tool = target.attach(&WORK);
    target.ask("sandbox");
    target.send("calls 1000");
    target.finish();
    let report = tool.report();
    assert_eq!((report.fates("work"), report.warnings()), ([1000, 0, 0], "".into()));
}

#[harness::test(slow)]
fn a_library_that_may_be_unloaded_is_never_written_to() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let plugin = released("examples/libplugin.so");
    let opening = [&*scratch.compile("host.c", "host", &[]), &plugin];
    let [(started, _), (attached, _)] =
        before_and_after_exec(&["--probe", &format!("{plugin}:used")], &opening);
    assert_eq!([started.fates("used"), attached.fates("used")], [[100, 0, 0]; 2]);
    assert_eq!([&started, &attached].map(|it| &it.probe("used")["engine"]), ["in-process", "perf"]);
    let target = Running::start(&opening);
    let refused = flat_probe(&["--engine", "in-process", "-p", &target.pid()]);
    assert_mentions(&refused.stderr, &["earlier flat", "rebuild it"]);

    let linked = scratch.compile("host.c", "linked", &["-Wl,--no-as-needed", &plugin]);
    let options = ["--engine", "in-process", "--probe", "used"];
    for (report, _) in before_and_after_exec(&options, &[&linked, &plugin]) {
        assert_eq!(report.fates("used"), [100, 0, 0]);
    }
}

#[harness::test(slow)]
fn the_first_releases_uprobes_and_todays_patches_do_each_other_no_harm() {
    needs_host!();
    let old_tool = released_tool();
    needs!("root");
    let scratch = Scratch::new();
    let mut target = Running::start(&[&scratch.copy(&subject(), "subject")]);
    let pid = target.pid();
    let attach_old = || Tool::start(&[&old_tool, "--uprobe", "work", "-p", &pid]);

    let (old, new) = (attach_old(), target.attach(&["--uprobe", "work"]));
    target.ask("calls 10");
    assert_eq!([new, old].map(|tool| tool.interrupt().fates("work")), [[10, 0, 0]; 2]);

    let (new, old) = (target.attach(&["--uprobe", "work", "--engine", "patch"]), attach_old());
    target.ask("calls 10");
    assert_eq!(new.interrupt().fates("work"), [10, 0, 0]);
    // Its probes fire once the patches are gone.
    target.ask("calls 7");
    assert_eq!(old.interrupt().fates("work"), [7, 0, 0]);
    target.finish();
}
