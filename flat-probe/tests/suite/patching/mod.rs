//! The patch engine, on the targets that have broken other tools which rewrite running code.

mod confinement;
mod cycles;
mod neighbours;
mod runtimes;
mod shapes;
mod stops;

use crate::support::*;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const PATCH: [&str; 2] = ["--engine", "patch"];
const ASKED: [&str; 4] = ["--engine", "patch", "--uprobe", "asked"];

/// `tests/sources/patching/patient.c`, running with these conditions and activities.
struct Patient {
    running: Running,
    code: Code,
    file: String,
    scratch: Scratch,
}

impl Patient {
    fn start(words: &[&str]) -> Self {
        Self::start_under(&[], words)
    }

    fn start_under(wrapper: &[&str], words: &[&str]) -> Self {
        let scratch = Scratch::new();
        let file = Self::compile(&scratch);
        let running = Running::start(&[wrapper, &[&*file], words].concat());
        Self { code: Code::of(&running.pid()), running, file, scratch }
    }

    fn compile(scratch: &Scratch) -> String {
        static BUILT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            let scratch = Scratch::new();
            let file = scratch.compile("patching/patient.c", "patient", &[]);
            // Dozens of tests want it.
            let kept = text(std::env::temp_dir().join("patient"));
            let kept = if in_guest() { kept } else { built("patient") };
            succeed(&["install", &file, &kept]);
            kept
        });
        scratch.copy(&BUILT, "patient")
    }

    fn pid(&self) -> String {
        self.running.pid()
    }

    /// A library whose function `plugged` returns twice this factor.
    fn plugin(&self, name: &str, factor: u32) -> String {
        let flags = ["-shared", "-fPIC", &format!("-DFACTOR={factor}")];
        self.scratch.compile("patching/plugin.c", name, &flags)
    }

    /// Times some calls with these options, and returns the report.
    #[track_caller]
    fn measure(&mut self, options: &[&str]) -> Report {
        let tool = self.running.attach(options);
        self.running.ask("call 1000");
        let report = tool.interrupt();
        assert_eq!(report.fates("asked"), [1000, 0, 0], "{report:?}");
        report
    }

    /// Checks that patching is refused with these words, and that the target still works.
    #[track_caller]
    fn refuses(&mut self, phrases: &[&str]) {
        let refused = flat_probe(&[&ASKED[..], &["-d", "10ms", "-p", &self.pid()]].concat());
        assert_eq!(refused.code, 1, "{refused:#?}");
        assert_mentions(&refused.stderr, phrases);
        self.running.ask("call 10");
    }

    /// Checks that its code is its files' again, and that nothing has gone wrong by its own account.
    #[track_caller]
    fn finish(mut self) {
        assert_eq!(self.code.changed_in(&self.pid()), [""; 0]);
        assert_eq!(self.running.finish(), "errors=0\n");
    }
}

struct Mapping {
    addresses: Range<u64>,
    is_code: bool,
    offset: u64,
    path: String,
}

fn mappings(pid: &str) -> Vec<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let lines = maps.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let mut mappings = Vec::new();
    for fields in lines {
        let (start, end) = fields[0].split_once('-').unwrap();
        mappings.push(Mapping {
            addresses: hex(start)..hex(end),
            is_code: fields[1].contains('x'),
            offset: hex(fields[2]),
            path: fields.get(5).map_or(String::new(), |path| path.to_string()),
        });
    }
    mappings
}

fn read_memory(pid: &str, addresses: Range<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut bytes, addresses.start).ok()?;
    Some(bytes)
}

/// A process's code, as its files have it.
struct Code(Vec<Mapping>);

impl Code {
    fn of(pid: &str) -> Self {
        // The patient loads and unloads that library.
        let is_lasting = |it: &Mapping| it.path.starts_with('/') && !it.path.contains("libm.");
        Self(mappings(pid).into_iter().filter(|it| it.is_code && is_lasting(it)).collect())
    }

    /// The files whose code differs now, or has copies in the place of its pages.
    fn changed_in(&self, pid: &str) -> Vec<&str> {
        let present = mappings(pid);
        let is_changed = |old: &&Mapping| {
            let Range { start, end } = old.addresses;
            let is_other = |it: &Mapping| {
                it.addresses.start < end && start < it.addresses.end && it.path != old.path
            };
            let (live, stored) =
                (read_memory(pid, start..end).unwrap(), fs::read(&old.path).unwrap());
            present.iter().any(is_other)
                || live
                    .iter()
                    .zip(&stored[old.offset as usize..])
                    .any(|(live, stored)| live != stored)
        };
        self.0.iter().filter(is_changed).map(|mapping| &*mapping.path).collect()
    }
}
