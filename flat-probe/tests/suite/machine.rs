//! Cgroups, CPUs and the whole machine as targets, in the guests.

use crate::support::*;
use std::fs;

const ROOT: &str = "/sys/fs/cgroup";

/// Removed when it is dropped, after its processes.
pub struct Cgroup(pub String);

impl Cgroup {
    pub fn new(name: &str) -> Self {
        fs::write(format!("{ROOT}/cgroup.subtree_control"), "+cpu +cpuset").unwrap();
        fs::create_dir(format!("{ROOT}/{name}")).unwrap();
        Self(format!("{ROOT}/{name}"))
    }

    pub fn start(&self, program: &str) -> Running {
        let running = Running::start(&[program]);
        fs::write(format!("{}/cgroup.procs", self.0), running.pid()).unwrap();
        running
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn tool(options: &[&str]) -> Tool {
    Tool::start(&[&[FLAT_PROBE], options].concat())
}

#[harness::test]
fn two_cgroups_are_measured_at_once_and_each_exactly() {
    needs_guest!();
    let cgroups = ["web", "docker-0123456789abcdef0123.scope"].map(Cgroup::new);
    let mut targets =
        [cgroups[0].start(&subject()), cgroups[1].start(&subject()), Running::start(&[&subject()])];
    let function = crate::kprobes::entry("pwrite64");
    let probes = ["handle_request", "--syscall", "pwrite64", "-T", &function, "-G"];
    let tools = ["/web", "0123456789ab"].map(|name| tool(&[&probes[..], &[name]].concat()));
    let counting =
        tool(&["stat", "-e", "page-faults,syscalls:sys_enter_pwrite64", "-G", &cgroups[0].0]);
    for (target, work) in
        targets.iter_mut().zip(["requests 300", "spawn requests 500", "requests 700"])
    {
        target.send(work);
    }
    for target in targets.iter_mut() {
        drop(target.finish());
    }
    assert_eq!(counting.interrupt().counted("syscalls:sys_enter_pwrite64"), [300, 300]);
    // A run ends when its cgroup goes.
    drop(cgroups);
    for (report, calls) in tools.map(Tool::report).into_iter().zip([300, 500]) {
        assert_eq!(
            ["handle_request", "pwrite64", &function].map(|name| report.fates(name)),
            [[calls, 0, 0]; 3]
        );
    }
}

#[harness::test]
fn a_cpu_sees_what_runs_on_it_and_everything_sees_all_but_the_tool() {
    needs_guest!();
    let work = format!("{}:work", subject());
    let probes = ["--uprobe", &work, "--syscall", "getppid,epoll_*wait", "--by", "process"];
    let (one, all) =
        (tool(&[&probes[..], &["-C", "1"]].concat()), tool(&[&probes[..], &["-a"]].concat()));
    let (waits, own) = (tool(&["stat", "-e", "cs", "-a"]), all.process.pid());
    succeed(&[&subject(), "cpu 0", "calls 10", "phases 1", "cpu 1", "calls 200", "phases 4"]);
    assert!(waits.interrupt().counted("cs")[1] > 0);
    let (one, all) = (one.interrupt(), all.interrupt());
    let own_calls = |report: &Report| {
        let groups = report.probe("getppid")["groups"].as_array().unwrap();
        groups.iter().find(|group| group["key"] == all.probe("work")["groups"][0]["key"]).unwrap()["count"].as_u64().unwrap()
    };
    // Each move makes one more call, and the first may start from either CPU.
    assert_eq!(
        [one.get("work", "count"), all.get("work", "count"), own_calls(&all)],
        [200, 210, 27]
    );
    assert!([20, 21].contains(&own_calls(&one)), "{one:?}");
    assert_eq!(all.probe("work")["groups"][0]["name"], "subject");
    // Each tool waits in this call, and is seen by the others alone.
    let waiters = Vec::from_iter(
        all.counts()
            .into_iter()
            .filter(|(name, _)| name.starts_with("epoll"))
            .flat_map(|(name, _)| all.groups(name))
            .map(|(pid, _)| pid),
    );
    assert!(!waiters.is_empty() && !waiters.contains(&&*own), "{waiters:?}");
}

#[harness::test]
fn interrupts_and_idle_tasks_pair_on_each_cpu() {
    needs_guest!();
    let timer = if cfg!(target_arch = "x86_64") {
        "irq_vectors:local_timer_entry,irq_vectors:local_timer_exit"
    } else {
        "irq:irq_handler_entry,irq:irq_handler_exit"
    };
    let options = ["-T", "hrtimer_interrupt", "-T", "schedule_idle", "--tracepoint", timer, "-a"];
    let (timing, tracing) =
        (tool(&options), tool(&[&["trace"], &options[..2], &options[4..]].concat()));
    succeed(&[&subject(), "cpu 0", "naps 100", "cpu 1", "naps 100"]);
    let (lines, report) = (tracing.lines(), timing.interrupt());
    for name in ["hrtimer_interrupt", "schedule_idle", timer] {
        let [count, unwound, unfinished] = report.fates(name);
        assert!(
            count >= 100 && unwound == 0 && unfinished <= 2,
            "{name}: {:?}",
            report.fates(name)
        );
    }
    // The first may have begun before its interrupt was watched.
    let handlers =
        Vec::from_iter(lines.0.iter().filter(|line| line["name"] == "hrtimer_interrupt").skip(2));
    assert!(
        handlers.iter().all(|line| line["depth"] == 1 && line["interrupt"] == "irq"),
        "{handlers:?}"
    );
    assert!([0, 1].iter().all(|cpu| {
        handlers
            .iter()
            .any(|line| line["cpu"] == *cpu && line["thread"] == "idle" && line["tid"] == 0)
    }));
}

#[harness::test]
fn locks_and_gated_clocks_take_a_cgroup_too() {
    needs_guest!();
    let cgroup = Cgroup::new("waiting");
    let target = cgroup.start(&subject());
    let (locks, counts) = (
        tool(&["locks", "-G", "waiting"]),
        tool(&["stat", "-e", "page-faults,cpu-clock", "--within", "probe:parse", "-G", "waiting"]),
    );
    let script = format!(
        "echo $$ >{}/cgroup.procs; {}; {} pages",
        cgroup.0,
        program("contention"),
        subject()
    );
    succeed(&["sh", "-c", &script]);
    assert!(locks.interrupt().list("locks").iter().any(|lock| lock["name"] == "contention::HOT"));
    let counts = counts.interrupt();
    let ([faults, _], [inside, all]) = (counts.counted("page-faults"), counts.counted("cpu-clock"));
    assert!((1000..=1010).contains(&faults) && inside > 0 && inside < all / 2, "{counts:?}");
    drop(target);
}

#[harness::test]
fn a_wrong_target_is_refused_before_anything_is_attached() {
    for (words, code, phrase) in [
        (&["-G", "no/such"][..], 1, "cgroup"),
        (&["-G", "/tmp"], 1, "cgroup"),
        (&["-C", "60000"], 1, "CPU 60000 is offline or absent"),
        (&["-C", "2-1"], 2, "a list of CPUs"),
        (&["-a", "-p", "1"], 2, "cannot be used with"),
        (&["-a", "--no-inherit"], 2, "--no-inherit applies to -p"),
        (&["-a"], 1, "write FILE:FUNC"),
    ] {
        let finished = flat_probe(&[&["--uprobe", "no_such_function"], words].concat());
        assert_eq!(finished.code, code, "{finished:?}");
        assert_mentions(&finished.stderr, &[phrase]);
    }
}
