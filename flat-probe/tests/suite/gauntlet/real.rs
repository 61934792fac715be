//! Real programs that do real work, with every function probed.

use super::batches::{Batches, name_functions};
use super::judge::{self, Fault, Kind, list, number};
use super::tool::{Behaviour, Tool};
use super::{MAX_FLAGGED_PERCENT, say};
use crate::listing::PYTHON;
use crate::support::*;
use serde_json::Value;
use std::time::{Duration, Instant};

/// These make many tail calls through pointers, whose callers are learnt only from a first call.
const MOST_FLAGGED_IN_INTERPRETERS: usize = 12;

/// The percentage of functions that the patch engine may skip. The benchmark has the real figures.
const MOST_UNPATCHED: usize = 15;

/// A function whose calls follow from the work. It is probed beside every batch.
struct Witness {
    name: &'static str,
    /// Returned, unwound and unfinished calls.
    fates: [usize; 3],
}

fn returns(name: &'static str, calls: usize) -> Witness {
    Witness { name, fates: [calls, 0, 0] }
}

struct Workload<'a> {
    /// The file whose functions are probed.
    file: &'a str,
    command: &'a [&'a str],
    /// The command prints `ready` and waits for its input to end, and the tool attaches meanwhile.
    attaches: bool,
    output: &'a str,
    witnesses: &'a [Witness],
    /// No call is unwound in the functions whose names start with this.
    never_unwound: Option<&'a str>,
    /// How many of the rows that are called may be flagged, in percent.
    most_flagged: usize,
}

#[derive(Default)]
struct Tally {
    faults: Vec<String>,
    rows: usize,
    called_rows: usize,
    calls: u64,
    flags: Vec<String>,
    /// The other rows with unfinished calls. Some functions never return.
    unfinished: Vec<String>,
}

impl Workload<'_> {
    /// Makes `file` as a copy of `original`, and probes all of it.
    fn run_copy_of(&self, original: &str, directory: &Scratch) {
        let witnesses = Vec::from_iter(self.witnesses.iter().map(|witness| witness.name));
        self.run(&name_functions(original, self.file, &witnesses), directory);
    }

    fn run(&self, batches: &Batches, directory: &Scratch) {
        let expected = Behaviour::unprobed(self.command, directory);
        assert_eq!(expected, Behaviour { status: 0, output: self.output.into() });

        // These programs hit probes without a pause, and the tool may have to wait for a CPU.
        for tool in Tool::for_engines(&["perf", "patch"]) {
            self.run_under(
                &tool.with_flags(&["--buffer-size", "128M"]),
                batches,
                directory,
                &expected,
            );
        }
    }

    fn run_under(&self, tool: &Tool, batches: &Batches, directory: &Scratch, expected: &Behaviour) {
        let mut tally = Tally::default();
        for glob in &batches.globs {
            let names = self.witnesses.iter().map(|witness| witness.name).chain([&**glob]);
            let probes = Vec::from_iter(names.map(|name| format!("{}:{name}", self.file)));
            let start = Instant::now();
            let outcome = if self.attaches {
                tool.attach(&probes, self.command, directory)
            } else {
                tool.launch(&probes, self.command, directory)
            };
            let faults = match outcome.unharmed(expected) {
                Ok(report) => self.judge(&report, start.elapsed(), &mut tally),
                Err(fault) => vec![fault],
            };
            tally.faults.extend(faults.iter().map(|fault| format!("with {glob}: {fault}")));
        }

        let Tally { faults, rows, called_rows, calls, flags, unfinished } = tally;
        say(&format!(
            "gauntlet, {}: {}: probed {rows} of {} functions; {calls} calls in {called_rows} rows, of which {} were flagged",
            tool.name(),
            self.file.rsplit('/').next().unwrap(),
            batches.functions + self.witnesses.len() * batches.globs.len(),
            flags.len()
        ));
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        let most_skipped = if tool.only_patches() { MOST_UNPATCHED } else { MAX_FLAGGED_PERCENT };
        let least_rows = batches.functions * (100 - most_skipped) / 100;
        assert!(rows >= least_rows, "over {most_skipped}% of the functions were skipped");
        assert!(called_rows >= 100, "the work calls hundreds of functions");
        for (suspects, limit) in [(flags, self.most_flagged), (unfinished, MAX_FLAGGED_PERCENT)] {
            assert!(
                suspects.len() * 100 <= called_rows * limit,
                "this is over {limit}% of the rows:\n{}",
                suspects.join("\n")
            );
        }
    }

    fn judge(&self, report: &Value, elapsed: Duration, tally: &mut Tally) -> Vec<Fault> {
        let mut faults = Vec::new();
        for witness in self.witnesses {
            let finding = judge::judge_counts(report, witness.name, witness.fates, 0);
            faults.extend(finding.faults);
            tally.flags.extend(finding.flag);
        }
        for row in list(&report["probes"]) {
            let name = row["name"].as_str().unwrap();
            let [count, unwound, unfinished, longest] =
                ["count", "unwound", "unfinished", "max_ns"].map(|field| number(&row[field]));
            if unwound > 0 && self.never_unwound.is_some_and(|start| name.starts_with(start)) {
                let detail = format!("{name} has {unwound} unwound calls, and the truth is none");
                faults.push(Fault { kind: Kind::ExtraUnwinds, detail });
            }
            if Duration::from_nanos(longest) > elapsed {
                let detail = format!("{name} took {longest} ns in a run of {elapsed:?}");
                faults.push(Fault { kind: Kind::WrongDuration, detail });
            }

            tally.rows += 1;
            if count + unwound + unfinished == 0 {
                continue;
            }
            tally.called_rows += 1;
            tally.calls += count + unwound + unfinished;
            if let Some(reason) = judge::why_unmeasured(report, name) {
                tally.flags.push(format!("{name}: {reason}"));
            } else if unfinished > 0 {
                tally.unfinished.push(format!("{name} has {unfinished} unfinished calls"));
            }
        }
        faults
    }
}

fn work(name: &str) -> String {
    source(&format!("gauntlet/real/{name}"))
}

/// The path of the library that `program` loads, if it has one whose name starts so.
fn library_of(program: &str, start: &str) -> Option<String> {
    let libraries = succeed(&["ldd", program]);
    let line = libraries.lines().find(|line| line.trim_start().starts_with(start))?;
    Some(line.split_whitespace().nth(2)?.into())
}

#[harness::test]
fn redis() {
    // It is the server when it has the server's name.
    const REDIS: &str = "/usr/bin/redis-check-rdb";
    needs_host!();
    needs_alone!("root", REDIS, "redis-cli");
    let directory = Scratch::new();
    let workload = Workload {
        file: &directory.path("redis-server"),
        command: &["timeout", "600", "sh", &work("redis.sh")],
        attaches: true,
        output: "ready\nsum 5050, lowest 1, rank 41\n{\"caught\":20}\nthe snapshot is whole\n",
        witnesses: &[
            returns("lpushCommand", 100),
            returns("zaddCommand", 100),
            returns("evalCommand", 1),
            returns("echoCommand", 0),
        ],
        never_unwound: None,
        most_flagged: MAX_FLAGGED_PERCENT,
    };
    workload.run_copy_of(REDIS, &directory);
}

#[harness::test(slow)]
fn sqlite() {
    needs_host!();
    needs_alone!("root", "/usr/bin/sqlite3");
    let directory = Scratch::new();
    let workload = Workload {
        file: &directory.path("libsqlite3.so.0"),
        command: &[
            "env",
            &format!("LD_LIBRARY_PATH={}", directory.path("")),
            "/usr/bin/sqlite3",
            ":memory:",
            &format!(".read '{}'", work("sqlite.sql")),
        ],
        attaches: false,
        output: "100|5050|14\n765\n[10,17]\n17\n25\nok\n",
        witnesses: &[returns("sqlite3_result_zeroblob64", 25)],
        never_unwound: Some(""),
        most_flagged: MAX_FLAGGED_PERCENT,
    };
    workload.run_copy_of(&library_of("/usr/bin/sqlite3", "libsqlite3").unwrap(), &directory);
}

#[harness::test]
fn nginx() {
    needs_host!();
    let nginx = text(workspace().join("target/tools/nginx/usr/sbin/nginx"));
    needs_alone!("root", &nginx, "curl");
    let directory = Scratch::new();
    let workload = Workload {
        file: &directory.path("nginx"),
        command: &["timeout", "600", "sh", &work("nginx.sh")],
        attaches: true,
        output: "ready\n40\n404\n0 workers crashed\n",
        witnesses: &[returns("ngx_http_process_request", 50), returns("ngx_http_upstream_init", 5)],
        never_unwound: Some(""),
        most_flagged: MAX_FLAGGED_PERCENT,
    };
    workload.run_copy_of(&nginx, &directory);
}

#[harness::test]
fn go() {
    needs_host!();
    needs_alone!("root", "go");
    let directory = Scratch::new();
    let program = directory.path("pipeline");
    build(
        command(&["go", "build", "-o", &program, &work("pipeline.go")])
            .env("GOCACHE", built("go-cache")),
    );
    let workload = Workload {
        file: &program,
        command: &[&program],
        attaches: false,
        output: "820 40 ba7816bf\n",
        witnesses: &[
            returns("main.roundTrip", 40),
            Witness { name: "main.descend", fates: [0, 40 * 31, 0] },
        ],
        never_unwound: Some("crypto/"),
        most_flagged: MAX_FLAGGED_PERCENT,
    };
    // Go names all of its functions, and they fit in one run.
    let symbols = succeed(&["nm", &program]).to_lowercase();
    let functions = symbols.matches(" t ").count() - workload.witnesses.len();
    workload.run(&Batches { globs: vec!["*".into()], functions }, &directory);
}

#[harness::test(slow)]
fn python() {
    needs_host!();
    needs_alone!("root", PYTHON, "/usr/lib/python3.11/test/test_yield_from.py");
    let directory = Scratch::new();
    let python = directory.path("python3.11");
    let workload = Workload {
        file: &python,
        command: &[&python, "-IB", &work("python_tests.py")],
        attaches: true,
        output: "ready\nover 50 tests: True failures: []\n",
        witnesses: &[returns("Py_GetCopyright", 100)],
        never_unwound: None,
        most_flagged: MOST_FLAGGED_IN_INTERPRETERS,
    };
    workload.run_copy_of(PYTHON, &directory);
}

#[harness::test(slow)]
fn node() {
    const NODE: &str = "/usr/bin/node";
    needs_host!();
    needs_alone!("root", NODE);
    let directory = Scratch::new();
    // Debian's node is a small program around a library.
    let original = library_of(NODE, "libnode").unwrap_or(NODE.into());
    let file = directory.path(original.rsplit('/').next().unwrap());
    let workload = Workload {
        file: &file,
        command: &[
            "env",
            &format!("LD_LIBRARY_PATH={}", directory.path("")),
            if original == NODE { &file } else { NODE },
            &work("service.js"),
        ],
        attaches: false,
        output: "55 5050 200010000 25 ba7816bf\n",
        witnesses: &[returns("uv_fs_rmdir", 25)],
        never_unwound: None,
        most_flagged: MOST_FLAGGED_IN_INTERPRETERS,
    };
    workload.run_copy_of(&original, &directory);
}
