//! The probing cost that a report states, against what the target's own CPU time shows.

use crate::process::{Flat, Process, Workload};
use crate::table::{Goal, row};
use anyhow::{Context, Result, ensure};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

const ROUNDS: usize = 5;
const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
/// PostgreSQL refuses to run as root.
const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

pub fn cost() -> Result<()> {
    redis()?;
    postgres()?;
    threads()
}

/// Does the same work with and without each probe, in turns.
fn compare(
    what: &str,
    pid: &str,
    probe: &[&str],
    mut work: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut cpu_time_of_work = || {
        let before = cpu_milliseconds(pid)?;
        work()?;
        // A server's children are added to its time once it has reaped them.
        std::thread::sleep(Duration::from_millis(100));
        anyhow::Ok(cpu_milliseconds(pid)? - before)
    };
    let [mut stated, mut shown, mut stated_share, mut shown_share] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        let unprobed = cpu_time_of_work()?;
        let flat = Flat::attach(pid, &[&["--engine", "perf"], probe].concat())?;
        let probed = cpu_time_of_work()?;
        let report = flat.report()?;
        ensure!(report["lost_events"] == 0, "flat-probe lost events");
        stated.push(report["overhead_ns"].as_f64().context("no overhead_ns")? / 1e6);
        stated_share.push(report["overhead_percent"].as_f64().context("no overhead_percent")?);
        shown.push(probed - unprobed);
        shown_share.push(100.0 * (probed - unprobed) / probed);
    }
    row(what, "ms", &stated, &shown, Goal::Factor(1.5));
    row("  as a share of its CPU time", "%", &stated_share, &shown_share, Goal::Factor(1.5));
    Ok(())
}

/// Of a process and the children that it has reaped.
fn cpu_milliseconds(pid: &str) -> Result<f64> {
    const MILLISECONDS_A_TICK: f64 = 10.0;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    let ticks: f64 = fields.skip(11).take(4).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks * MILLISECONDS_A_TICK)
}

fn run(words: &[&str]) -> Result<()> {
    let output = Command::new(words[0]).args(&words[1..]).current_dir("/").output()?;
    ensure!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn once_it_answers(client: &[&str]) -> Result<()> {
    for _ in 0..100 {
        if run(client).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    run(client)
}

/// A server on a private socket.
pub struct Redis {
    pub server: Process,
    socket: String,
    _directory: tempfile::TempDir,
}

impl Redis {
    pub fn start() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let [server, socket] = ["redis-server", "socket"]
            .map(|name| directory.path().join(name).display().to_string());
        // It is the server when it has the server's name.
        std::fs::copy("/usr/bin/redis-check-rdb", &server)?;
        let words = [
            &server,
            "--port",
            "0",
            "--unixsocket",
            &socket,
            "--save",
            "",
            "--logfile",
            "/dev/null",
        ];
        let server = Process::start(&words, Stdio::inherit())?;
        once_it_answers(&["redis-cli", "-s", &socket, "ping"])?;
        Ok(Self { server, socket, _directory: directory })
    }

    pub fn get(&self, requests: &str, pipeline: &str) -> Result<()> {
        let client = ["redis-benchmark", "-s", &self.socket, "-t", "get", "-c", "4"];
        run(&[&client[..], &["-n", requests, "-P", pipeline]].concat())
    }
}

fn redis() -> Result<()> {
    let redis = Redis::start()?;
    let pid = redis.server.pid();
    compare("Redis, call, pipelined", &pid, &["--uprobe", "call"], || redis.get("200000", "32"))?;
    compare("Redis, getCommand", &pid, &["--uprobe", "getCommand"], || redis.get("60000", "1"))
}

fn postgres() -> Result<()> {
    let directory = tempfile::tempdir()?;
    std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o777))?;
    let home = directory.path().display().to_string();
    let data = format!("{home}/data");
    let [initdb, postgres, pgbench] =
        ["initdb", "postgres", "pgbench"].map(|name| format!("{POSTGRES}/{name}"));
    run(&[&AS_NOBODY[..], &[&initdb, "--no-sync", "-A", "trust", "-U", "bench", &data]].concat())?;
    let words =
        [&postgres, "-D", &data, "-k", &home, "-c", "listen_addresses=", "-c", "autovacuum=off"];
    let server = Process::start(&[&AS_NOBODY[..], &words].concat(), Stdio::null())?;
    let client = [&*pgbench, "-h", &home, "-U", "bench"];
    once_it_answers(&[&client[..], &["-i", "postgres"]].concat())?;
    let select = || run(&[&client[..], &["-nS", "-c", "4", "-t", "5000", "postgres"]].concat());
    compare("PostgreSQL, LWLockAcquire", &server.pid(), &["--uprobe", "LWLockAcquire"], select)?;
    compare("PostgreSQL, PortalRun", &server.pid(), &["--uprobe", "PortalRun"], select)?;
    compare("PostgreSQL, every system call", &server.pid(), &["--syscall", "*"], select)?;
    server.interrupt().map(drop)
}

fn threads() -> Result<()> {
    let mut workload = Workload::start(&[])?;
    let pid = workload.pid();
    let probe = ["--uprobe", "workload:thousand_clock_reads"];
    compare("Eight busy threads", &pid, &probe, || {
        workload.run("thousand_clock_reads", 10_000, 8).map(drop)
    })
}
