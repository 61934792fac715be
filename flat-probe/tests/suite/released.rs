//! Programs that were built with the first release of `flat`, whose recorder has layout 1.

use crate::support::*;
use std::sync::LazyLock;

const RELEASE: &str = "44c8f959650b2cd763d587bafb8deeb80f86927b";
const WORK: [&str; 4] = ["--probe", "work", "--engine", "in-process"];

fn released(name: &str) -> String {
    static BUILD: LazyLock<()> = LazyLock::new(|| {
        let (repository, sources) = (text(workspace()), built("released-sources"));
        let script = "mkdir -p $2 && git -c safe.directory=$0 -C $0 archive $1 | tar -xC $2";
        succeed(&["sh", "-c", script, &repository, RELEASE, &sources]);
        build(cargo_in("released", &PROGRAMS).current_dir(sources));
    });
    *BUILD;
    built(&format!("released/release/{name}"))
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
