//! Targets that forbid something, lack something, or belong to somebody else.

use super::*;

#[harness::test]
fn a_seccomp_filter_is_obeyed() {
    needs!("root");
    for (condition, reason) in [
        ("seccomp_kills", "forbids memfd_create"),
        ("seccomp_traps", "forbids mremap"),
        ("seccomp_fails", "forbids madvise"),
        ("seccomp_strict", "strict seccomp"),
    ] {
        let mut patient = Patient::start(&[condition]);
        patient.refuses(&[reason]);
        let report = patient.measure(&["--uprobe", "asked"]);
        assert_eq!(report.probe("asked")["engine"], "perf");
        patient.finish();
    }
    let mut patient = Patient::start(&["seccomp_allows"]);
    patient.measure(&ASKED);
    patient.finish();
}

#[harness::test]
fn a_filter_that_cannot_be_read_is_taken_to_forbid() {
    needs!("root");
    let patient = Patient::start_under(&AS_NOBODY, &["seccomp_allows"]);
    let tool = patient.scratch.copy(FLAT_PROBE, "flat-probe");
    let refused = run(&[&AS_NOBODY[..], &[&tool, "-p", &patient.pid()], &ASKED].concat());
    assert_mentions(&refused.stderr, &["seccomp filter might forbid"]);
    patient.finish();
}

/// Runs the patient with a growing allowance until patching works. Returns what was refused on the way.
fn refusals_until_it_works(conditions: impl Iterator<Item = String>) -> Vec<String> {
    let mut refusals = Vec::new();
    for condition in conditions {
        let mut patient = Patient::start(&[&condition]);
        let descriptors = || fs::read_dir(format!("/proc/{}/fd", patient.pid())).unwrap().count();
        let before = descriptors();
        let finished = flat_probe(&[&ASKED[..], &["-d", "10ms", "-p", &patient.pid()]].concat());
        assert_eq!(descriptors(), before, "{condition}");
        patient.running.ask("call 10");
        if finished.code == 0 {
            assert_eq!(patient.running.finish(), "errors=0\n");
            return refusals;
        }
        assert_mentions(&finished.stderr, &["cannot have it"]);
        refusals.push(finished.stderr);
        // With no mapping to spare, a copy may have to stay in the place of a page.
        assert_eq!(patient.running.finish(), "errors=0\n", "{condition}");
    }
    refusals.clear();
    refusals
}

#[harness::test]
fn each_injected_call_may_fail() {
    needs_host!();
    needs!("sh");
    let mut patient = Patient::start(&["no_descriptors"]);
    patient.refuses(&["cannot have it make a file in memory"]);
    patient.finish();
    let sizes = [0, 1 << 20].map(|size| format!("spare_kibibytes={size}"));
    assert_mentions(&refusals_until_it_works(sizes.into_iter()).concat(), &["map memory"]);
}

#[harness::test(slow)]
fn each_injected_mapping_may_fail() {
    needs!("sh");
    let refusals = refusals_until_it_works((0..30).map(|count| format!("spare_mappings={count}")));
    assert_mentions(&refusals.concat(), &["map memory", "keep a mapping of its code"]);
}

#[harness::test]
fn a_target_may_be_confined_or_another_users() {
    needs!("root");
    let empty = Scratch::new();
    let chroot = format!("chroot={}", empty.path(""));
    for (wrapper, condition) in
        [(&AS_NOBODY[..], "idle"), (&[], "no_writable_code"), (&[], &chroot)]
    {
        let mut patient = Patient::start_under(wrapper, &[condition]);
        if condition == chroot && is_kernel_before(5, 13) {
            patient.refuses(&["as Linux before 5.13 needs"]);
        } else {
            patient.measure(&ASKED);
        }
        patient.finish();
    }
}

#[harness::test]
fn a_target_may_be_in_a_container() {
    needs!("root");
    let scratch = Scratch::new();
    let file = Patient::compile(&scratch);
    let hidden = "mount -t tmpfs none $1 && cp $0 $1/inside && exec $1/inside";
    let place = Scratch::new();
    let mut target = Running::start(&[
        "unshare",
        "--pid",
        "--mount",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        hidden,
        &file,
        &place.path(""),
    ]);
    let tool = Tool::start(&[&[FLAT_PROBE, "-p", &target.only_child()], &ASKED[..]].concat());
    target.ask("call 1000");
    assert_eq!(tool.interrupt().fates("asked"), [1000, 0, 0]);
    assert_eq!(target.finish(), "errors=0\n");
}

#[harness::test]
fn an_ordinary_user_times_their_own_redis() {
    needs_host!();
    needs!("root", "/usr/bin/redis-check-rdb", "redis-benchmark");
    let scratch = Scratch::new();
    let (server, socket) =
        (scratch.copy("/usr/bin/redis-check-rdb", "redis-server"), scratch.path("socket"));
    let words =
        [&server, "--port", "0", "--unixsocket", &socket, "--save", "", "--logfile", "/dev/null"];
    let server =
        Process(command(&[&AS_NOBODY[..], &words].concat()).current_dir("/").spawn().unwrap());
    let client = |words: &[&str]| run(&[&["redis-cli", "-s", &socket], words].concat());
    eventually("Redis is up", || client(&["ping"]).code == 0);
    let commands =
        || value(&client(&["info", "stats"]).stdout.replace(':', "="), "total_commands_processed");

    let (tool, before) = (scratch.copy(FLAT_PROBE, "flat-probe"), commands());
    let tool =
        Tool::start(&[&AS_NOBODY[..], &[&tool, "--uprobe", "call", "-p", &server.pid()]].concat());
    succeed(&["redis-benchmark", "-s", &socket, "-t", "get,set", "-n", "64000", "-P", "32"]);
    let report = tool.interrupt();
    // The first request for the server's own count is part of the second's answer.
    let made = commands() - before - 1;
    assert!(made >= 128_000);
    assert_eq!(
        (report.fates("call"), &report.probe("call")["engine"]),
        ([made, 0, 0], &"patch".into())
    );
}
