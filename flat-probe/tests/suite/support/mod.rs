//! Building programs, running them under flat-probe, and reading the results.

mod build;
mod process;
mod report;
mod servers;

pub use build::*;
pub use process::*;
pub use report::*;
pub use servers::*;

pub use crate::runner::skip;

use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const FLAT_PROBE: &str = env!("CARGO_BIN_EXE_flat-probe");
/// Runs the rest of a command line as a user without privileges.
pub const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// Skips the test unless each of these is there: `root`, a path, or a program.
macro_rules! needs {
    ($($need:expr),+) => {
        needs!(@lock LockShared, $($need),+);
    };
    (@lock $lock:ident, $($need:expr),+) => {
        $($crate::support::require($need);)+
        let _turn = $crate::support::take_turn(nix::fcntl::FlockArg::$lock);
    };
}

/// As `needs!("root")`, and no other test that needs anything runs meanwhile.
macro_rules! needs_tracefs_alone {
    () => {
        needs!(@lock LockExclusive, "root");
    };
}

/// As `needs!`, for a test that keeps every CPU or the kernel's probes so busy that others would be slow.
macro_rules! needs_alone {
    ($($need:expr),+) => {
        needs!(@lock LockExclusive, $($need),+);
    };
}

/// For a test that traces the whole machine or the kernel's functions. `scripts/test` runs it in
/// each guest, with no other test that needs anything.
macro_rules! needs_guest {
    ($($need:expr),*) => {
        if !$crate::support::in_guest() {
            $crate::support::skip("this test runs in a guest: see scripts/guest");
        }
        needs!(@lock LockExclusive, "root" $(, $need)*);
    };
}

/// For a test that needs cargo, a true clock or full speed, or that asks the kernel nothing new.
macro_rules! needs_host {
    () => {
        if $crate::support::in_guest() {
            $crate::support::skip("this test runs outside the guest");
        }
    };
}

/// For a test of x86-64's own instructions or tools.
macro_rules! needs_x86 {
    () => {
        if cfg!(not(target_arch = "x86_64")) {
            $crate::support::skip("this test is for x86-64");
        }
    };
}

pub fn in_guest() -> bool {
    std::env::var_os("FLAT_GUEST").is_some()
}

/// The in-process engine needs nothing of the kernel that a guest is there to test, and a guest may
/// be too slow to answer a target in time.
pub fn engines() -> impl Iterator<Item = &'static str> {
    ["perf", "in-process"].into_iter().take(if in_guest() { 1 } else { 2 })
}

/// The engines that time functions which are not annotated. `auto` patches what it can.
pub const PLAIN_ENGINES: [&str; 2] = ["perf", "auto"];

/// Skips the test unless `need` is there. Under CI that is a failure, except for the programs that
/// `FLAT_GUEST_LACKS` names, whose tests run in another guest.
pub fn require(need: impl AsRef<Path>) {
    let need = need.as_ref();
    let search = std::env::var_os("PATH").unwrap_or_default();
    let is_met = match need.to_str() {
        Some("root") => nix::unistd::geteuid().is_root(),
        _ => std::env::split_paths(&search).any(|directory| directory.join(need).exists()),
    };
    if is_met {
        return;
    }
    let excused = std::env::var("FLAT_GUEST_LACKS").unwrap_or_default();
    if excused.split(' ').any(|name| need.file_name() == Some(name.as_ref())) {
        skip(&format!("this guest lacks {}", need.display()));
    }
    let message = format!("this test needs {}, which scripts/test provides", need.display());
    assert!(std::env::var_os("CI").is_none(), "{message}");
    skip(&message);
}

/// Whether the running kernel is older than this version.
pub fn is_kernel_before(major: u32, minor: u32) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|number| number.trim().parse::<u32>().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) < (major, minor)
}

/// A lock on a file, which works when each test has a process of its own too.
pub fn take_turn(kind: FlockArg) -> Flock<File> {
    Flock::lock(File::open(built("")).unwrap(), kind).unwrap()
}

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().to_owned()
}

/// A temporary directory that every user can reach and write to.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        Self(directory)
    }

    pub fn path(&self, name: &str) -> String {
        text(self.0.path().join(name))
    }

    /// By another process: a descriptor that a concurrent fork inherited would make exec fail.
    pub fn copy(&self, file: &str, name: &str) -> String {
        succeed(&["install", "-D", file, &self.path(name)]);
        self.path(name)
    }
}

pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(std::process::Stdio::null()).env_remove("RUST_BACKTRACE");
    command.env_remove("DEBUGINFOD_URLS");
    command
}

/// Runs the rest of a command line where tracefs is mounted, in a mount namespace of its own.
pub const WITH_TRACEFS: [&str; 6] = [
    "unshare",
    "--mount",
    "sh",
    "-c",
    "mount -t tracefs none /sys/kernel/tracing && exec \"$@\"",
    "sh",
];

/// Checks every 10 ms, for at most a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let is_reached = (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        condition()
    });
    assert!(is_reached, "gave up waiting until {what}");
}

/// In a guest, a probe takes a hundred times as long, so the tolerance is wider by 25 points.
#[track_caller]
pub fn assert_close(measured: u64, expected: u64, percent: u64) {
    let percent = if in_guest() { percent + 25 } else { percent };
    assert!(
        measured.abs_diff(expected) <= expected * percent / 100,
        "{measured} is not within {percent}% of {expected}"
    );
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    // Paragraphs are wrapped.
    let joined = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(joined.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}

/// A size from the process's status.
pub fn kibibytes(pid: &str, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    size.unwrap().trim_matches([':', ' ', '\t']).parse().unwrap()
}
