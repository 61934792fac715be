//! The in-process engine, from outside.

use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

const WORK: [&str; 4] = ["--probe", "work", "--engine", "in-process"];

/// The memory of a process, and the address of its executable's control block.
fn control_block(pid: &str) -> (fs::File, u64) {
    let elf = sdt_reader::Elf::open(format!("/proc/{pid}/exe")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let program =
        maps.lines().find(|line| line.contains('/') && !line.contains("/memfd:")).unwrap();
    let base = u64::from_str_radix(program.split('-').next().unwrap(), 16).unwrap();
    let memory = fs::File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
    (memory.unwrap(), base + elf.section_range(".flat.control").unwrap().start)
}

fn word(memory: &fs::File, address: u64) -> u64 {
    let mut word = [0; 8];
    memory.read_exact_at(&mut word, address).unwrap();
    u64::from_ne_bytes(word)
}

/// The word that sends annotated calls down the slow path, read as the layout specifies.
pub fn enable_mask(pid: &str) -> u64 {
    let (memory, block) = control_block(pid);
    word(&memory, block + 8 * 3)
}

fn entries(pid: &str, directory: &str) -> usize {
    fs::read_dir(format!("/proc/{pid}/{directory}")).unwrap().count()
}

#[harness::test]
fn ten_million_calls_on_eight_threads_are_exact() {
    let calls = if in_guest() { 16_000 } else { 10_000_000 };
    let (report, _) = measure(&WORK, &[&subject(), &format!("threads 8 {}", calls / 8)]);
    assert_eq!(report.fates("work"), [calls, 0, 0]);
}

#[harness::test]
fn percentiles_are_those_of_the_exact_samples() {
    let (report, finished) = measure(&["spin"], &[&subject(), "spins 4000"]);
    assert_eq!(report.probe("spin")["engine"], "in-process");
    assert_close(report.get("spin", "p50_ns"), value(&finished.stdout, "p50"), 1);
    assert_close(report.get("spin", "p90_ns"), value(&finished.stdout, "p90"), 1);
}

#[harness::test]
fn the_monotonic_clock_stands_in_for_an_untrusted_counter() {
    needs!("root");
    let script = format!(
        "cd /sys/devices/system/clocksource; mount -t tmpfs none clocksource0; echo hpet >clocksource0/current_clocksource
         exec {FLAT_PROBE} \"$@\""
    );
    let with_hpet = ["unshare", "--mount", "sh", "-ec", &script, "sh"];
    let finished = run(&[&with_hpet[..], &["--json", "nap", "--", &subject(), "naps 51"]].concat());
    assert_close(
        Report::parse(&finished.stdout).get("nap", "p50_ns"),
        value(&finished.stderr, "p50"),
        2,
    );

    // Reading that clock takes a system call, which a filter may punish.
    let mut target = Running::start(&[&subject()]);
    target.ask("sandbox");
    assert_mentions(
        &run(&[&with_hpet[..], &WORK, &["-p", &target.pid()]].concat()).stderr,
        &["could not read the clock"],
    );
}

#[harness::test]
fn it_needs_no_privilege_and_leaves_no_thread_or_descriptor() {
    needs!("root");
    let scratch = Scratch::new();
    let [flat, file] = [(FLAT_PROBE, "flat-probe"), (&subject(), "subject")]
        .map(|(file, name)| scratch.copy(file, name));
    let mut target = Running::start(&[&AS_NOBODY[..], &[&file]].concat());
    let pid = target.pid();
    let footprint = || (entries(&pid, "task"), entries(&pid, "fd"), enable_mask(&pid));
    let idle = footprint();
    assert_eq!((idle.0, idle.2), (1, 0));
    // More runs than there are slots, so that each is reused.
    for calls in 1..=9 {
        let tool = Tool::start(&[&AS_NOBODY[..], &[&flat, "work", "-p", &pid]].concat());
        target.ask(&format!("calls {calls}"));
        assert_eq!(tool.interrupt().fates("work"), [calls, 0, 0]);
        assert_eq!(footprint(), idle);
    }

    let unprivileged = |options: &[&str]| {
        run(&[&AS_NOBODY[..], &[&flat], options, &["--", &file, "calls 3"]].concat())
    };
    assert_mentions(
        &unprivileged(&[]).stdout,
        &["3 calls", "skipped subject::shapes::fragile_ungated"],
    );
    assert_mentions(
        &unprivileged(&["trace", "--stack", "3"]).stderr,
        &["cannot copy stacks", "sudo"],
    );

    let of_root = Running::start(&[&file]);
    let refused = run(&[&AS_NOBODY[..], &[&flat, "-p", &of_root.pid()]].concat());
    assert_mentions(&refused.stderr, &["belongs to user 0", "sudo"]);
}

#[harness::test]
fn results_survive_a_crash() {
    needs_host!();
    needs!("root");
    let (report, finished) =
        try_measure(&["work", "hang"], &[&subject(), "calls 1000", "hang", "abort"]);
    assert_eq!(
        (finished.code, report.fates("work"), report.fates("hang")),
        (134, [1000, 0, 0], [0, 0, 1])
    );

    let mut target = Running::start(&[&subject()]);
    let tool = target.attach(&WORK);
    target.send("calls 1000\nabort");
    assert_eq!(tool.report().fates("work"), [1000, 0, 0]);
}

#[harness::test]
fn a_sandboxed_target_makes_no_system_call() {
    needs_host!();
    for is_filtered_first in [true, false] {
        let mut target = Running::start(&[&subject()]);
        if is_filtered_first {
            target.ask("sandbox");
        }
        let tool = target.attach(&WORK);
        if !is_filtered_first {
            target.ask("sandbox");
        }
        target.send("calls 1000");
        target.finish();
        assert_eq!(tool.report().fates("work"), [1000, 0, 0]);
    }
}

#[harness::test]
fn a_target_under_strict_seccomp_is_refused() {
    needs_host!();
    let mut target = Running::start(&[&subject()]);
    target.ask("strict-sandbox");
    let refused = flat_probe(&[&WORK[..], &["-d", "1s", "-p", &target.pid()]].concat());
    assert_eq!(refused.code, 1);
    assert_mentions(&refused.stderr, &["seccomp"]);
    assert_eq!(enable_mask(&target.pid()), 0);
}

#[harness::test]
fn no_call_waits_for_the_tool() {
    needs_host!();
    let mut target = Running::start(&[&subject()]);
    let tool = target.attach(&WORK);
    tool.process.signal(Signal::SIGSTOP);
    // The figures get to the tool although it answers nothing meanwhile.
    target.ask("threads 4 25");
    target.ask("forks 3 10");
    tool.process.signal(Signal::SIGCONT);
    let report = tool.interrupt();
    assert_eq!(report.fates("work"), [130, 0, 0]);
    assert!(report.0["longest_pause_ns"].is_null() && report.unmeasured().is_empty());
}

#[harness::test]
fn without_root_an_exit_waits_to_be_read_and_a_crash_is_reported() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let [flat, file] = [(FLAT_PROBE, "flat-probe"), (&subject(), "subject")]
        .map(|(file, name)| scratch.copy(file, name));
    let ended_by = |ending: &str| {
        let mut target = Running::start(&[&AS_NOBODY[..], &[&file]].concat());
        let tool = Tool::start(&[&AS_NOBODY[..], &[&flat, "work", "-p", &target.pid()]].concat());
        target.send(&format!("forks 3 10\ncalls 1000\n{ending}"));
        tool.report()
    };
    let report = ended_by("exit 0");
    assert_eq!((report.fates("work"), report.unmeasured()), ([1030, 0, 0], "".into()));
    assert!(report.0["longest_pause_ns"].is_u64());
    assert_mentions(&ended_by("abort").unmeasured(), &["up to 100 ms of calls"]);
}

#[harness::test]
fn without_root_the_figures_pass_to_a_fork_and_back() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let host = scratch.compile("keepers.c", "keepers", &[]);
    let flat = scratch.copy(FLAT_PROBE, "flat-probe");
    let plugin = scratch.copy(&program("examples/libplugin.so"), "libplugin.so");
    for steps in ["fork close open reap call call", "fork close reap open call call close"] {
        let mut target = Running::start(&[&AS_NOBODY[..], &[&host, &plugin]].concat());
        let tool = Tool::start(&[&AS_NOBODY[..], &[&flat, "outer", "-p", &target.pid()]].concat());
        for step in steps.split(' ') {
            target.ask(step);
        }
        assert_eq!(tool.interrupt().fates("outer"), [2, 0, 0], "{steps}");
    }
}

#[harness::test]
fn calls_that_a_full_arena_cannot_hold_are_counted_as_lost() {
    needs_host!();
    let mut target = Running::start(&[&program("crowded")]);
    let tool = target.attach(&["--engine", "in-process"]);
    // The first run has the first standing arena. Seven of its eight MiB are marked as used.
    let (memory, block) = control_block(&target.pid());
    let used = word(&memory, block + 8 * 74) + 8 * 8;
    memory.write_all_at(&((7_u64 << 20) / 8).to_ne_bytes(), used).unwrap();
    target.send("twice\nover");
    target.finish();
    let report = tool.report();
    let counted: u64 = report.counts().iter().map(|(_, count)| count).sum();
    assert!(counted >= 300, "{counted}");
    assert_eq!(counted + report.lost(), 2000);
    assert_mentions(&report.warnings(), &["memory is full", "name fewer functions"]);
}

#[harness::test]
fn a_program_that_starts_under_a_filter_is_followed() {
    for options in [&WORK[..], &["work", "--no-inherit"]] {
        let report = measure_unchanged(options, &[&subject(), "sandbox-for-exec", "exec calls 10"]);
        assert_eq!(report.fates("work"), [10, 0, 0]);
    }
}

#[harness::test]
fn signal_handlers_destructors_and_allocators_are_counted() {
    let (report, finished) = measure(&WORK, &[&subject(), "signals 2000", "destructors 50"]);
    assert_eq!(report.fates("work"), [value(&finished.stdout, "calls") + 50, 0, 0]);

    let (report, finished) = measure(&["alloc"], &[&program("allocator")]);
    assert_eq!(
        [report.get("alloc", "count"), 100],
        ["allocations", "hooked"].map(|key| value(&finished.stdout, key))
    );
}

#[harness::test]
fn an_exec_that_cannot_be_followed_is_reported() {
    needs_host!();
    let mut target = Running::start(&[&subject()]);
    let tool = target.attach(&WORK);
    target.ask("calls 10");
    target.ask("spawn calls 0");
    assert_mentions(&tool.interrupt().warnings(), &["unmeasured"]);

    let mut tool = target.attach(&[&WORK[..], &["-i", "50ms"]].concat());
    target.ask("exec calls 0");
    target.line();
    while !tool.next().unwrap().warnings().contains("ran exec") {}
    eventually("the new program is recorded", || enable_mask(&target.pid()) != 0);
}

#[harness::test]
fn a_brief_exec_is_reported_and_a_plain_exit_is_not() {
    needs_host!();
    for (first, ending) in [
        ("calls 1", "exit 0"),
        ("names", "exit 0"),
        ("calls 1", "exec exit 0"),
        ("sandbox-for-exec", "exec exit 0"),
    ] {
        let mut target = Running::start(&[&subject()]);
        let tool = target.attach(&[&WORK[..], &["--no-inherit"]].concat());
        target.ask(first);
        target.send(ending);
        assert_eq!(target.process.wait(), 0);
        let warnings = tool.report().warnings();
        assert_eq!(
            warnings.contains("unmeasured"),
            ending != "exit 0",
            "{first}, {ending}: {warnings}"
        );
    }
    let mut uncalled = Running::start(&[&subject()]);
    let tool = uncalled.attach(&WORK);
    uncalled.finish();
    assert_eq!(tool.report().warnings(), "");
}

#[harness::test]
fn wrappers_that_close_descriptors_or_change_user_are_followed() {
    needs!("root", crate::listing::PYTHON);
    let scratch = Scratch::new();
    let file = scratch.copy(&subject(), "subject");
    let closing = [
        crate::listing::PYTHON,
        "-c",
        "import subprocess, sys; subprocess.run(sys.argv[1:], close_fds=True)",
    ];
    for wrapper in [&closing[..], &AS_NOBODY, &[FLAT_PROBE, "--"]] {
        let (report, _) = measure(&[], &[wrapper, &[&file, "calls 10"]].concat());
        assert_eq!(report.fates("work"), [10, 0, 0], "{wrapper:?}");
    }
    let (report, finished) = try_measure(&["--probe", "work"], &["true"]);
    assert_eq!(finished.code, 1);
    assert_mentions(&report.warnings(), &["no probe named `work` ran"]);
}

#[harness::test]
fn a_setuid_program_ignores_the_environment() {
    needs!("root");
    let scratch = Scratch::new();
    let [flat, file] = [(FLAT_PROBE, "flat-probe"), (&subject(), "subject")]
        .map(|(file, name)| scratch.copy(file, name));
    let report = || {
        Report::parse(&succeed(
            &[&AS_NOBODY[..], &[&flat, "--json", "work", "--", &file, "calls 10"]].concat(),
        ))
    };
    assert_eq!(report().get("work", "count"), 10);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o4755)).unwrap();
    assert_eq!(report().get("work", "count"), 0);
    assert_mentions(&report().unmeasured(), &["setuid"]);
}

#[harness::test]
fn four_runs_overlap_and_a_fifth_falls_back() {
    needs_host!();
    needs!("root");
    let mut target = Running::start(&[&subject()]);
    let mut tools = Vec::new();
    for _ in 0..5 {
        tools.push(target.attach(&["work"]));
        target.ask("calls 10");
    }
    assert_mentions(&tools[4].announcement, &["perf engine, because 4 runs are recording"]);
    assert_mentions(
        &flat_probe(&[&WORK[..], &["-p", &target.pid()]].concat()).stderr,
        &["the limit"],
    );
    assert_eq!(
        Vec::from_iter(tools.into_iter().map(|tool| tool.interrupt().get("work", "count"))),
        [50, 40, 30, 20, 10]
    );
}

#[harness::test]
fn the_target_goes_idle_by_itself_when_the_tool_is_killed_or_stopped() {
    needs_host!();
    let mut target = Running::start(&[&subject()]);
    let pid = target.pid();
    let (mut killed, stopped) = (target.attach(&["nap", "-i", "10ms"]), target.attach(&WORK));
    target.ask("calls 1");
    // By its reports, the first run has marked the only function that runs as unwanted.
    (0..20).for_each(|_| drop(killed.next()));
    killed.process.signal(Signal::SIGKILL);
    stopped.process.signal(Signal::SIGSTOP);
    eventually("the gate is shut", || target.ask("calls 1") == "done\n" && enable_mask(&pid) == 0);

    stopped.process.signal(Signal::SIGCONT);
    eventually("the gate is open again", || enable_mask(&pid) != 0);
    assert_mentions(&stopped.interrupt().warnings(), &["flat-probe was stopped", "unmeasured"]);
}

#[harness::test]
fn short_lived_threads_take_no_memory() {
    needs_host!();
    let mut target = Running::start(&[&subject()]);
    let tool = target.attach(&WORK);
    let mut resident_after = |command: &str| {
        target.ask(command);
        kibibytes(&target.pid(), "RssShmem")
    };
    let (few, many) = (resident_after("thread-series 100"), resident_after("thread-series 20000"));
    assert!(many < few + 200, "{few} KiB grew to {many} KiB");
    assert_eq!(tool.interrupt().fates("work"), [20_100, 0, 0]);
}

#[harness::test]
fn a_user_who_is_not_root_needs_the_capabilities_that_the_manual_names() {
    needs_host!();
    needs!("root");
    let scratch = Scratch::new();
    let flat = scratch.copy(FLAT_PROBE, "flat-probe");
    let target = Running::start(&[&scratch.copy(&subject(), "subject")]);
    let with = |capabilities: &str, words: &[&str]| {
        let [inherited, ambient] =
            ["inh", "ambient"].map(|set| format!("--{set}-caps={capabilities}"));
        run(&[&AS_NOBODY[..], &[&inherited, &ambient, &flat], words].concat())
    };
    let attach = ["work", "-d", "10ms", "-p", &target.pid()];
    assert_mentions(&with("+sys_ptrace", &attach).stderr, &["without CAP_DAC_OVERRIDE"]);
    assert_eq!(with("+sys_ptrace,+dac_override", &attach).code, 0);
    let trace = ["--uprobe", "libc:malloc", "--syscall", "write", "--", "echo"];
    assert_mentions(&with("+sys_admin", &trace).stderr, &["without CAP_DAC_OVERRIDE"]);
    assert_eq!(with("+sys_admin,+dac_override", &trace).code, 0);
}

#[harness::test]
fn unknown_capabilities_are_ignored_and_an_unknown_version_is_refused() {
    needs_host!();
    let scratch = Scratch::new();
    let elf = sdt_reader::Elf::open(subject()).unwrap();
    let block = elf.file_offset(elf.section_range(".flat.control").unwrap().start).unwrap();
    let patched = |name: &str, position: u64, bits: u64| {
        let mut program = fs::read(subject()).unwrap();
        let word = program[(block + 8 * position) as usize..].first_chunk_mut().unwrap();
        *word = (u64::from_ne_bytes(*word) | bits).to_ne_bytes();
        fs::write(scratch.path("draft"), program).unwrap();
        scratch.copy(&scratch.path("draft"), name)
    };

    let mut target = Running::start(&[&patched("more-capable", 6, 1 << 40)]);
    let tool = target.attach(&WORK);
    target.ask("calls 70");
    assert_eq!(tool.interrupt().fates("work"), [70, 0, 0]);

    let refused = flat_probe(&[&WORK[..], &["--", &patched("version-3", 1, 2)]].concat());
    assert_mentions(
        &refused.stderr,
        &["needs --engine perf", "no recorder that this version knows"],
    );
}
