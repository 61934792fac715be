//! C libraries and runtimes that are busy, absent or particular.

use super::*;

#[harness::test]
fn all_of_libc_is_patched_while_threads_and_libraries_come_and_go() {
    needs_alone!("sh");
    // A guest reads libraries so slowly that the loading thread could never be stopped.
    let loading = if in_guest() { "idle" } else { "loading" };
    let mut patient = Patient::start(&["idle", "spawning", "allocating", loading, "signalling"]);
    for _ in 0..if in_guest() { 1 } else { 3 } {
        let tool = patient.running.attach(&[&ASKED[..], &["--uprobe", "libc:*"]].concat());
        patient.running.ask("call 1000");
        std::thread::sleep(std::time::Duration::from_millis(if in_guest() { 2000 } else { 300 }));
        let report = tool.interrupt();
        assert_eq!(report.fates("asked"), [1000, 0, 0]);
        let called = report.counts().iter().filter(|(_, count)| *count > 0).count();
        assert!(report.counts().len() > 1500 && called > 15, "{:?}", report.counts());
    }
    patient.finish();
}

#[harness::test]
fn attaching_needs_no_lock_of_the_target() {
    needs!("sh");
    let mut patient = Patient::start(&["allocating", "allocating", "loading", "spawning"]);
    for _ in 0..if in_guest() { 3 } else { 10 } {
        let report = patient.measure(&[&ASKED[..], &["--uprobe", "libc:malloc"]].concat());
        assert!(report.get("malloc", "count") > 0);
    }
    patient.finish();
}

#[harness::test]
fn static_musl_and_stripped_programs() {
    needs!("sh");
    let scratch = Scratch::new();
    let mut programs =
        vec![scratch.compile("patching/patient.c", "static", &["-static", "-DSTATIC"])];
    if !in_guest() {
        require("musl-gcc");
        for (name, flag) in [("musl", "-rdynamic"), ("static-musl", "-static")] {
            let (source, output) = (source("patching/patient.c"), scratch.path(name));
            succeed(&["musl-gcc", "-O2", "-DSTATIC", flag, &source, "-o", &output]);
            programs.push(output);
        }
        programs.push(scratch.compile("patching/patient.c", "stripped", &["-rdynamic", "-s"]));
    }
    for program in programs {
        let mut target = Running::start(&[&program, "idle", "calls"]);
        let tool = target.attach(&ASKED);
        target.ask("call 1000");
        assert_eq!(tool.interrupt().fates("asked"), [1000, 0, 0], "{program}");
        assert_eq!(target.finish(), "errors=0\n");

        let options = ["--engine", "patch", "--uprobe", &format!("{program}:asked")];
        let (report, _) =
            measure(&options, &["sh", "-c", "echo call 70 | $0; echo call 7 | $0", &program]);
        assert_eq!(
            (report.fates("asked"), report.unmeasured()),
            ([77, 0, 0], "".into()),
            "{program}"
        );
        // Each C library keeps a thread's id at a place of its own.
        let options = ["--uprobe", &format!("{program}:asked"), "--by", "thread"];
        let (report, finished) =
            measure(&options, &["sh", "-c", "echo pid=$$; exec $0 <<end\ncall 7\nend", &program]);
        assert_eq!(
            report.groups("asked"),
            [(&*value(&finished.stdout, "pid").to_string(), 7)],
            "{program}"
        );
    }
}

#[harness::test]
fn go_collects_profiles_and_faults_as_before() {
    needs_alone!(if in_guest() { "sh" } else { "go" });
    let program = go_program("patching/busy.go");
    let mut target = Running::start(&[&program]);
    let expected = target.ask("");
    let script = ["--by", "thread", "--slowest", "3", "--show", "arg0"];
    for (pattern, view) in
        [("main.*", &[][..]), ("*", &[]), ("main.*", &script), ("*", &script[..4])]
    {
        let tool = target.attach(&[&PATCH[..], &["--uprobe", pattern], view].concat());
        for _ in 0..5 {
            assert_eq!(target.ask(""), expected);
            std::thread::sleep(std::time::Duration::from_millis(if in_guest() {
                400
            } else {
                100
            }));
        }
        let report = tool.interrupt();
        assert_eq!(report.fates("main.asked"), [500, 0, 0]);
        if !view.is_empty() {
            for (tid, _) in report.groups("main.asked") {
                assert!(
                    std::fs::exists(format!("/proc/{}/task/{tid}", target.pid())).unwrap(),
                    "{tid}"
                );
            }
        }
        assert!(
            report.get("main.deep", "count") > 0 && report.get("main.deep", "unwound") == 0,
            "{}",
            report.probe("main.deep")
        );
    }
    target.finish();
}
