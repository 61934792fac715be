//! Builds the code that the patch engine injects, with the compiler and linker of this build.
//!
//! It is a program of its own, since it must be optimised, have no panics and refer to nothing
//! outside itself, whatever profile the rest is built with. If it cannot be built, the engine says
//! so when it is asked for, and the other engines work.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: [&str; 9] = [
    "--edition=2024",
    "--cap-lints=allow",
    "-Copt-level=3",
    "-Cpanic=abort",
    "-Ccodegen-units=1",
    "-Cno-vectorize-loops",
    "-Cno-vectorize-slp",
    "-Crelocation-model=pic",
    // Otherwise calls go through a table of the loader's.
    "-Crelro-level=off",
];

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() {
    println!("cargo::rerun-if-changed=injected");
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let recorder = directory.join("libflat_recorder.rlib");
    let has_recorder = warn_of(build_recorder(&directory, &recorder), "the patch engine");
    std::thread::scope(|scope| {
        for (name, part) in
            [("plain", "the patch engine"), ("scripted", "the patch engine's scripts")]
        {
            let (output, recorder) = (directory.join(format!("{name}.elf")), &recorder);
            scope.spawn(move || {
                if !has_recorder || !warn_of(build_program(name, recorder, &output), part) {
                    fs::write(&output, []).expect("OUT_DIR is writable");
                }
            });
        }
    });
}

/// Returns whether it has succeeded.
fn warn_of(outcome: Outcome, part: &str) -> bool {
    let Err(problem) = outcome else { return true };
    for line in format!("this build lacks {part}: {problem}").lines() {
        println!("cargo::warning={line}");
    }
    false
}

fn build_recorder(directory: &Path, output: &Path) -> Outcome {
    let sources = directory.join("recorder");
    // The files of an earlier version could be taken for modules of this one.
    if sources.exists() {
        fs::remove_dir_all(&sources)?;
    }
    for (name, text) in flat_recorder::SOURCES {
        let path = sources.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&sources))?;
        fs::write(path, text)?;
    }
    let library = ["--crate-type=rlib", "--crate-name=flat_recorder"];
    run(rustc(&sources.join("lib.rs"), output)?.args(library))
}

fn build_program(name: &str, recorder: &Path, output: &Path) -> Outcome {
    let mut program = rustc(Path::new("injected/main.rs"), output)?;
    program.args(["--cfg", name, "--crate-name", name]);
    program.arg("--extern").arg(format!("flat_recorder={}", recorder.display()));
    program.args(["-Clto=fat", "-Clink-arg=-nostartfiles", "-Clink-arg=-nostdlib"]);
    if env::var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("musl") {
        program.arg("-Clink-self-contained=no");
    }
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        program.arg(format!("-Clinker={linker}"));
    }
    run(&mut program)
}

fn rustc(input: &Path, output: &Path) -> Result<Command, env::VarError> {
    let mut rustc = Command::new(env::var("RUSTC")?);
    if env::var("CARGO_CFG_TARGET_ARCH")? == "aarch64" {
        // Atomics would otherwise be calls to the C library's support, and Go needs x28 left alone.
        rustc.arg("-Ctarget-feature=-outline-atomics,+reserve-x28");
    }
    rustc.args(FLAGS).args(["--target", &env::var("TARGET")?]).arg(input).arg("-o").arg(output);
    Ok(rustc)
}

/// The compiler copies small structs through vector registers, which the hooks do not save. It warns
/// that it may one day refuse to turn those off. The engine checks the code that comes out either way.
fn run(rustc: &mut Command) -> Outcome {
    let vectors = match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "aarch64" => "-Ctarget-feature=-neon",
        _ => "-Ctarget-feature=-sse,-sse2",
    };
    let mut output =
        Command::new(rustc.get_program()).args(rustc.get_args()).arg(vectors).output()?;
    if !output.status.success() {
        output = rustc.output()?;
    }
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(())
}
