//! The programs that the tests measure, built from this repository's sources.
//!
//! A guest is slow and cannot write to `target/`, so it uses what the run outside it built.

use super::{Scratch, command, in_guest, require, succeed, text, workspace};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// Cargo in the workspace, with a target directory apart from the one that runs the tests.
pub fn cargo_in(directory: &str, words: &[&str]) -> Command {
    let mut cargo = command(&[&[env!("CARGO")], words].concat());
    cargo.current_dir(workspace()).env("CARGO_TARGET_DIR", built(directory));
    // Under sudo, PATH may not lead to the toolchain.
    cargo.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
    cargo
}

/// Cargo for the tests that run it as a user does. They share one build of the dependencies, and a
/// home of their own, because Cargo keeps a copy there of each repository that it fetches.
pub fn users_cargo(words: &[&str]) -> Command {
    static HOME: LazyLock<String> = LazyLock::new(|| {
        let usual = std::env::var("CARGO_HOME")
            .unwrap_or_else(|_| std::env::var("HOME").unwrap() + "/.cargo");
        let (script, home) = ("mkdir -p $1 && ln -sf $0/registry $0/config* $1", built("home"));
        succeed(&["sh", "-c", script, &usual, &home]);
        home
    });
    let mut cargo = cargo_in("user", words);
    cargo.env("CARGO_HOME", &*HOME).env("CARGO_PROFILE_DEV_DEBUG", "0");
    cargo
}

/// A program of the oldest Rust that is promised.
pub fn oldest_tool(name: &str) -> String {
    let path = format!("target/tools/rust-{}/bin/{name}", env!("CARGO_PKG_RUST_VERSION"));
    require(workspace().join(&path));
    text(workspace().join(path))
}

pub fn oldest_cargo(words: &[&str]) -> Command {
    let mut cargo = command(&[&[&*oldest_tool("cargo")], words, &["--locked"]].concat());
    cargo.current_dir(workspace()).env("CARGO_TARGET_DIR", built("oldest"));
    cargo.env("RUSTC", oldest_tool("rustc"));
    cargo
}

pub fn built(path: &str) -> String {
    format!("{}/{path}", std::env::var("FLAT_BUILT").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()))
}

#[track_caller]
pub fn build(cargo: &mut Command) {
    if in_guest() {
        return;
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{cargo:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The arguments that build every [`program`].
pub const PROGRAMS: [&str; 8] =
    ["build", "--release", "-p", "programs", "-p", "linking", "--bins", "--examples"];

/// A release build of a program of `tests/programs` or `tests/linking`.
pub fn program(name: &str) -> String {
    static BUILD: LazyLock<()> = LazyLock::new(|| build(&mut cargo_in("programs", &PROGRAMS)));
    *BUILD;
    built(&format!("programs/release/{name}"))
}

pub fn subject() -> String {
    program("subject")
}

pub fn source(name: &str) -> String {
    text(workspace().join("tests/sources").join(name))
}

/// Builds a Go file of `tests/sources`, for this machine and for the arm64 guest.
pub fn go_program(file: &str) -> String {
    let name = file.trim_end_matches(".go");
    for (architecture, output) in [("amd64", name.into()), ("arm64", format!("arm64/{name}"))] {
        if architecture == "amd64" || builds_for_arm64() {
            let mut go = command(&["go", "build", "-o", &built(&output), &source(file)]);
            build(go.env("GOARCH", architecture).env("GOCACHE", built("go-cache")));
        }
    }
    built(name)
}

impl Scratch {
    /// Compiles a C or C++ file of `tests/sources`, or at an absolute path, with `-O2` and `flags`.
    pub fn compile(&self, file: &str, output: &str, flags: &[&str]) -> String {
        let compile = |output: &str| {
            drop(succeed(&[&[compiler(file), "-O2", &source(file), "-o", output], flags].concat()))
        };
        // The result may hold such a path, which is another in each run.
        if flags.iter().any(|flag| flag.contains(&self.path(""))) {
            compile(&self.path(output));
            return self.path(output);
        }
        if builds_for_arm64() {
            self.cross_compile(file, flags);
        }
        self.keep(&key(file, flags), output, compile)
    }

    /// Keeps a build for the arm64 guest, which has no compiler. A source that is for x86-64 alone
    /// fails here, and is not run there.
    pub fn cross_compile(&self, file: &str, flags: &[&str]) {
        let cross = format!("aarch64-linux-gnu-{}", compiler(file));
        let draft = self.path("for-arm64");
        let result =
            command(&[&[&*cross, "-O2", &source(file), "-o", &draft], flags].concat()).output();
        if result.is_ok_and(|output| output.status.success()) {
            keep_for_arm64(&draft, &key(file, flags));
        }
    }

    /// Has `make` write the file `output`, and keeps a copy as `key` for the guests.
    pub fn keep(&self, key: &str, output: &str, make: impl FnOnce(&str)) -> String {
        let kept = built(&format!("kept/{key}"));
        if in_guest() && Path::new(&kept).exists() {
            return self.copy(&kept, output);
        }
        make(&self.path(output));
        if !in_guest() {
            store(&self.path(output), &kept);
        }
        self.path(output)
    }
}

/// Whether `scripts/setup --all` has made the arm64 guest, whose programs are built outside it.
pub fn builds_for_arm64() -> bool {
    !in_guest() && workspace().join("target/tools/guests/arm64").exists()
}

/// Has [`Scratch::keep`] find `file` as `key` in the arm64 guest.
pub fn keep_for_arm64(file: &str, key: &str) {
    store(file, &built(&format!("arm64/kept/{key}")));
}

fn compiler(file: &str) -> &'static str {
    if file.ends_with(".cpp") { "g++" } else { "gcc" }
}

fn key(file: &str, flags: &[&str]) -> String {
    let inputs = (std::fs::read(source(file)).unwrap(), flags);
    format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs))
}

/// Another test may be storing the same file.
fn store(file: &str, place: &str) {
    let draft = format!("{place}.{}", nix::unistd::gettid());
    succeed(&["install", "-D", file, &draft]);
    std::fs::rename(draft, place).unwrap();
}
