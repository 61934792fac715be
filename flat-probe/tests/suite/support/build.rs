//! The programs that the tests measure, built from this repository's sources.
//!
//! A guest is slow and cannot write to `target/`, so it uses what the run outside it built.

use super::{Scratch, command, in_guest, succeed, text, workspace};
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

pub fn built(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_TARGET_TMPDIR"))
}

#[track_caller]
pub fn build(cargo: &mut Command) {
    if in_guest() {
        return;
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{cargo:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A release build of a program of `tests/programs` or of an example.
pub fn program(name: &str) -> String {
    static BUILD: LazyLock<()> = LazyLock::new(|| {
        let packages =
            ["-p", "programs", "-p", "linking", "-p", "flat-sdt", "--bins", "--examples"];
        build(cargo_in("programs", &["build", "--release"]).args(packages));
    });
    *BUILD;
    built(&format!("programs/release/{name}"))
}

pub fn subject() -> String {
    program("subject")
}

pub fn source(name: &str) -> String {
    text(workspace().join("tests/sources").join(name))
}

impl Scratch {
    /// Compiles a C or C++ file of `tests/sources`, or at an absolute path, with `-O2` and `flags`.
    pub fn compile(&self, file: &str, output: &str, flags: &[&str]) -> String {
        let compiler = if file.ends_with(".cpp") { "g++" } else { "gcc" };
        let compile = |output: &str| {
            drop(succeed(&[&[compiler, "-O2", &source(file), "-o", output], flags].concat()))
        };
        // The result may hold such a path, which is another in each run.
        if flags.iter().any(|flag| flag.contains(&self.path(""))) {
            compile(&self.path(output));
            return self.path(output);
        }
        let hash = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one((std::fs::read(source(file)).unwrap(), flags));
        self.keep(&format!("{hash:x}"), output, compile)
    }

    /// Has `make` write the file `output`, and keeps a copy as `key` for the guests.
    pub fn keep(&self, key: &str, output: &str, make: impl FnOnce(&str)) -> String {
        let kept = built(&format!("kept/{key}"));
        if in_guest() && Path::new(&kept).exists() {
            return self.copy(&kept, output);
        }
        make(&self.path(output));
        if !in_guest() {
            // Another test may be keeping the same file.
            let draft = format!("{kept}.{}", nix::unistd::gettid());
            succeed(&["install", "-D", &self.path(output), &draft]);
            std::fs::rename(draft, kept).unwrap();
        }
        self.path(output)
    }
}
