//! Code in which a careless jump would land on something, or a careless stub change something.

use super::*;

const IS_X86: bool = cfg!(target_arch = "x86_64");

#[harness::test]
fn every_shape_is_counted_exactly_and_keeps_every_register() {
    needs!("sh");
    let scratch = Scratch::new();
    let program = scratch.compile("patching/shapes.c", "shapes", &[]);
    let expected = succeed(&[&program]);
    assert_eq!(value(&expected, "changed"), 0);
    let options = [&PATCH[..], &["--uprobe", "shape_*"]].concat();
    let (shapes, refused) = if IS_X86 { (18, "shape_loop_at_1") } else { (12, "shape_literal") };
    for (report, output) in before_and_after_exec(&options, &[&program]) {
        assert_eq!(output.trim_start_matches("ready\n"), expected.trim_start_matches("ready\n"));
        assert_mentions(&report.warnings(), &["skipped", refused, "no room"]);
        assert_eq!(report.counts().len(), shapes, "{report:?}");
        for (name, _) in report.counts() {
            // `shape_pointer` jumps there too.
            let calls = if name == "shape_plain" { 200 } else { 100 };
            assert_eq!(report.fates(name), [calls, 0, 0], "{name}");
            assert_eq!(report.probe(name)["engine"], "patch");
        }
    }
}

#[harness::test]
fn a_landing_and_a_call_stay_where_they_are() {
    needs!("sh");
    let scratch = Scratch::new();
    let program = scratch.compile("patching/shapes.c", "shapes", &["-no-pie"]);
    let bytes = fs::read(&program).unwrap();
    let elf = goblin::elf::Elf::parse(&bytes).unwrap();
    let symbol = elf.syms.iter().find(|it| &elf.strtab[it.st_name] == "shape_landing").unwrap();
    let mut target = Running::start(&[&program]);
    let code = || read_memory(&target.pid(), symbol.st_value..symbol.st_value + symbol.st_size);
    let before = code().unwrap();
    let tool = target.attach(&[&PATCH[..], &["--uprobe", "shape_landing"]].concat());
    let after = code().unwrap();
    let (landing, entry, call) = (0..4, 4..8, if IS_X86 { 8..13 } else { 8..12 });
    assert_eq!(
        [landing, entry, call].map(|part| before[part.clone()] == after[part]),
        [true, false, true]
    );
    target.finish();
    assert_eq!(tool.report().fates("shape_landing"), [100, 0, 0]);
}

#[harness::test]
fn threads_return_into_functions_that_were_patched_while_they_slept() {
    needs!("sh");
    let mut patient = Patient::start(&["idle", "asleep_under_call", "asleep_in_handler"]);
    let sleepers = |count| {
        let tasks = fs::read_dir(format!("/proc/{}/task", patient.pid())).unwrap();
        let calls =
            tasks.map(|task| fs::read_to_string(task.unwrap().path().join("syscall")).unwrap());
        let number = if IS_X86 { "0 " } else { "63 " };
        calls.filter(|call| call.starts_with(number)).count() == count
    };
    eventually("both threads read", || sleepers(2));
    let tool =
        patient.running.attach(&[&ASKED[..], &["--uprobe", "early", "--uprobe", "peek"]].concat());
    patient.running.ask("resume");
    std::thread::sleep(std::time::Duration::from_millis(200));
    // On aarch64 it is the first instruction that runs again.
    assert_eq!(
        tool.interrupt().counts(),
        [("asked", 0), ("early", 0), ("peek", u64::from(!IS_X86))]
    );
    patient.finish();
}

#[harness::test]
fn exceptions_and_cancellation_pass_through_every_site() {
    needs!("sh");
    let scratch = Scratch::new();
    let program =
        scratch.compile("patching/unwinding.cpp", "unwinding", &["-fnon-call-exceptions"]);
    let options = [&PATCH[..], &["--uprobe", "through_*", "--uprobe", "leave"]].concat();
    for (report, output) in before_and_after_exec(&options, &[&program]) {
        assert_mentions(&output, &["caught=40 cancelled=30 destroyed=30"]);
        for (name, returned, left) in [
            ("through_call", 10, 20),
            ("through_jump", 10, 20),
            ("through_cleanup", 10, 20),
            ("leave", 30, 60),
        ] {
            let [count, unwound, unfinished] = report.fates(name);
            assert_eq!([count, unwound + unfinished], [returned, left], "{name}");
        }
        // Its first instruction faults, and so must stay in place.
        assert_mentions(&report.warnings(), &["through_fault", "may fault"]);
    }
}

#[harness::test]
fn a_crowded_address_space_loses_no_mapping() {
    needs!("sh");
    let mut patient = Patient::start(&["crowded=0"]);
    patient.refuses(&["no room within reach"]);
    patient.finish();

    let mut patient = Patient::start(&["crowded=1048576"]);
    let anonymous = |pid: &str| {
        let all = mappings(pid).into_iter().filter(|it| it.path.is_empty());
        Vec::from_iter(all.map(|it| it.addresses))
    };
    let before = anonymous(&patient.pid());
    patient.measure(&ASKED);
    let after = anonymous(&patient.pid());
    assert!(before.iter().all(|range| after.contains(range)), "{before:x?} became {after:x?}");
    patient.finish();
}

#[harness::test]
fn a_library_in_the_place_of_an_unloaded_one_is_left_alone() {
    needs!("sh");
    let mut patient = Patient::start(&[]);
    let [timed, other] = [patient.plugin("timed.so", 3), patient.plugin("other.so", 1000)];
    let target = &mut patient.running;
    let address = target.ask(&format!("load {timed}"));
    let tool = target.attach(&[&PATCH[..], &["--uprobe", &format!("{timed}:plugged")]].concat());
    for _ in 0..3 {
        assert_eq!(target.ask("plugin 10"), "6\n");
        target.ask("unload");
        target.ask(&format!("load {timed}"));
    }
    target.ask("unload");
    assert_eq!(target.ask(&format!("load {other}")), address);
    assert_eq!(target.ask("plugin 10"), "2000\n");
    let report = tool.interrupt();
    assert_eq!((report.fates("plugged"), report.unmeasured()), ([30, 0, 0], "".into()));
    assert_eq!(target.ask("plugin 10"), "2000\n");
    patient.finish();
}

#[harness::test]
fn the_stacks_of_many_threads_leave_room_near_the_c_library() {
    needs!("sh");
    let mut patient = Patient::start_under(&["prlimit", "--stack=8388608"], &["threads=300"]);
    let report = patient.measure(&[&ASKED[..], &["--uprobe", "libc:fflush"]].concat());
    assert_eq!(report.fates("fflush"), [1, 0, 0]);
    patient.finish();
}

#[harness::test]
fn patches_that_the_target_drops_are_reported() {
    needs!("sh");
    let mut patient = Patient::start(&[]);
    let tool = patient.running.attach(&ASKED);
    patient.running.ask("forget");
    patient.running.ask("call 10");
    assert_mentions(&tool.interrupt().unmeasured(), &["overwritten some patches"]);
    patient.finish();
}

#[harness::test]
fn a_tail_call_that_an_interposer_takes_is_flagged() {
    needs_host!();
    needs!("sh");
    let scratch = Scratch::new();
    let library =
        |name, role| scratch.compile("patching/interposed.c", name, &["-shared", "-fPIC", role]);
    let (usual, interposer) =
        (library("usual.so", "-DLIBRARY"), library("other.so", "-DINTERPOSER"));
    let program = scratch.compile("patching/interposed.c", "program", &[&usual]);
    let options = [&PATCH[..], &["--uprobe", "relay"]].concat();
    assert_eq!(measure(&options, &[&program]).0.fates("relay"), [100, 0, 0]);
    let (report, _) = measure(&options, &[&program, &interposer]);
    assert_eq!(report.fates("relay"), [0, 0, 100]);
    assert_mentions(&report.unmeasured(), &["was not seen"]);
}

#[harness::test]
fn the_list_tells_which_engine_each_function_gets() {
    needs!("root");
    let scratch = Scratch::new();
    let program = scratch.compile("patching/shapes.c", "shapes", &[]);
    let listing = Report::parse(&succeed(&[FLAT_PROBE, "list", "--functions", "--json", &program]));
    let functions = listing.0["files"][0]["functions"].as_array().unwrap();
    let refused = if IS_X86 { "shape_loop_at_1" } else { "shape_literal" };
    for (name, engine) in [("shape_relative", "patch"), (refused, "perf")] {
        let function = functions.iter().find(|function| function["name"] == name).unwrap();
        assert_eq!(function["engine"], engine);
        assert_eq!(function["engine_reason"].is_string(), engine == "perf");
    }
    assert_eq!(
        measure(&["--uprobe", "shape_relative"], &[&program]).0.probe("shape_relative")["engine"],
        "patch"
    );
}
