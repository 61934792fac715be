//! The programs that the tests measure, built from this repository's sources.

use super::{Scratch, command, succeed, text, workspace};
use std::process::Command;
use std::sync::LazyLock;

/// Cargo in the workspace, with a target directory apart from the one that runs the tests.
pub fn cargo_in(directory: &str, words: &[&str]) -> Command {
    let mut cargo = command(&[&[env!("CARGO")], words].concat());
    cargo.current_dir(workspace()).env("CARGO_TARGET_DIR", built(directory));
    // Under sudo, PATH may not lead to the toolchain.
    cargo.env("RUSTC", std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
    cargo
}

pub fn built(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_TARGET_TMPDIR"))
}

#[track_caller]
pub fn build(cargo: &mut Command) {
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
        succeed(&[&[compiler, "-O2", &source(file), "-o", &self.path(output)], flags].concat());
        self.path(output)
    }
}
