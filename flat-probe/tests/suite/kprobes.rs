//! Kernel functions, in the guests.

use crate::support::*;

/// The kernel's side of a system call, which is never inlined.
pub fn entry(syscall: &str) -> String {
    format!("__{}_sys_{syscall}", if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" })
}

#[harness::test]
fn a_function_its_system_call_and_the_kernel_function_below_agree_and_nest() {
    needs_guest!();
    let options = ["--uprobe", "handle_request", "--syscall", "pwrite64", "-T", "vfs_write"];
    let mut targets = [(); 2].map(|()| Running::start(&[&subject()]));
    let within = [&options[..], &["--within", "uprobe:handle_request"]].concat();
    let (timing, tracing) =
        (targets[0].attach(&within), targets[1].attach(&[&["trace"], &within[..]].concat()));
    for target in &mut targets {
        target.ask("requests 7");
    }
    let report = timing.interrupt();
    assert_eq!(
        ["handle_request", "pwrite64", "vfs_write"].map(|name| report.fates(name)),
        [[7, 0, 0]; 3]
    );
    assert!(
        report.probe("vfs_write")["kind"] == "kprobe" && report.get("vfs_write", "floor_ns") > 0
    );
    assert_eq!(tracing.lines().tree(), ["handle_request", ".pwrite64", "..vfs_write"].repeat(7));

    // The subject's two lines of output are the only other writes.
    let (report, _) = measure(&options, &[&subject(), "requests 500"]);
    assert_eq!(
        report.counts(),
        [("pwrite64", 500), ("subject::kernel::handle_request", 500), ("vfs_write", 502)]
    );
}

#[harness::test]
fn counts_equal_those_of_perf_ftrace_and_perf_stat() {
    needs_guest!("perf");
    let (subject, function) = (subject(), entry("pwrite64"));
    let target = ["--", &subject, "requests 300"];
    let (report, _) = measure(&["-T", &function, "--syscall", "pwrite64"], &target[1..]);
    let perf = |words: &[&str]| run(&[&WITH_TRACEFS[..], &["perf"], words, &target].concat());
    let histogram = perf(&["ftrace", "latency", "-T", &function]).stdout;
    let by_ftrace: u64 = histogram
        .lines()
        .filter_map(|line| line.split('|').nth(1)?.trim().parse::<u64>().ok())
        .sum();
    let by_stat = perf(&["stat", "-x,", "-e", "syscalls:sys_exit_pwrite64"]).stderr;
    let by_stat: u64 =
        by_stat.lines().find_map(|line| line.split_once(',')?.0.parse().ok()).unwrap();
    assert_eq!(
        [report.get(&function, "count"), report.get("pwrite64", "count"), by_ftrace, by_stat],
        [300; 4],
        "{histogram}"
    );
}

#[harness::test]
fn sixty_four_sleepers_give_sixty_four_samples() {
    needs_guest!();
    let (report, _) =
        measure(&["-T", "pipe_read", "--where", "ret=1"], &[&subject(), "sleepers 64"]);
    assert_eq!(report.fates("pipe_read"), [64, 0, 0]);
}

#[harness::test]
fn sleepers_past_the_kernels_limit_are_a_stated_shortfall() {
    needs_guest!();
    // So many functions leave each room for about 500 calls.
    let (report, _) = try_measure(
        &[
            "-T",
            "pipe_read",
            "-T",
            if cfg!(target_arch = "x86_64") { "__ia32_*" } else { "__arm64_sys_[!r]*" },
        ],
        &[&subject(), "sleepers 700"],
    );
    let [count, unwound, unfinished] = report.fates("pipe_read");
    assert!(
        unfinished > 0 && (count + unfinished, unwound) == (700, 0) && report.lost() >= unfinished,
        "{count} {unfinished}"
    );
    assert_mentions(&report.warnings(), &["the kernel missed"]);
}

#[harness::test]
fn a_forbidden_function_is_skipped_from_a_glob_and_an_error_when_named() {
    needs_x86!();
    needs_guest!();
    let (report, _) = measure(&["-T", "do_syscall_6*", "-T", "vfs_fsync*"], &["true"]);
    assert_eq!(report.counts(), [("vfs_fsync", 0), ("vfs_fsync_range", 0)]);
    assert_mentions(&report.warnings(), &["skipped do_syscall_64", "forbids"]);
    for (name, phrase) in [
        ("do_syscall_64", "do_syscall_64 cannot be probed"),
        ("vfs_wrte", "Did you mean `vfs_write`"),
    ] {
        let finished = flat_probe(&["-T", "vfs_read", "-T", name, "--", "echo", "ran"]);
        assert_eq!((finished.code, &*finished.stdout), (1, ""));
        assert_mentions(&finished.stderr, &[phrase]);
    }
}

#[harness::test]
fn a_bare_name_a_module_and_a_name_that_several_functions_share() {
    needs_guest!();
    let (report, finished) = measure(
        &["vfs_write", "-T", "9p:v9fs_file_open", "-T", "m_show", "-T", "m_start"],
        &["cat", "/proc/self/mounts"],
    );
    assert!(report.get("v9fs_file_open", "count") > 0);
    // It is also called for the mounts outside the root, and shows nothing.
    assert!(
        (0..4).contains(&(report.get("m_show", "count") - finished.stdout.lines().count() as u64))
    );
    assert!(report.probe("vfs_write")["kind"] == "kprobe" && report.get("m_start", "count") > 0);
}

#[harness::test]
fn kernel_functions_are_events_and_gates_with_arguments() {
    needs_guest!();
    let lines = trace(
        &["-e", "kprobe:do_sys_openat2,kretprobe:do_sys_openat2", "--show", "arg1:str,ret"],
        &["cat", "/dev/null"],
    );
    let opened = lines.0.iter().position(|line| line["args"]["arg1"] == "/dev/null").unwrap();
    assert_eq!(
        (&lines.0[opened + 1]["name"], &lines.0[opened + 1]["args"]["ret"]),
        (&"kretprobe:do_sys_openat2".into(), &3.into())
    );
    let (report, _) = measure(
        &["stat", "-e", "kprobe:vfs_write", "--within", &entry("pwrite64")],
        &[&subject(), "requests 5"],
    );
    assert_eq!(report.counted("kprobe:vfs_write"), [5, 7]);
}

#[harness::test]
fn a_killed_runs_kprobes_are_swept_up() {
    needs_guest!();
    let definitions =
        || succeed(&[&WITH_TRACEFS[..], &["cat", "/sys/kernel/tracing/kprobe_events"]].concat());
    let target = Running::start(&[&subject()]);
    drop(target.attach(&["-T", "vfs_read"]));
    assert!(definitions().contains("vfs_read"));
    measure(&["-T", "vfs_write"], &["true"]);
    assert_eq!(definitions(), "");
}
