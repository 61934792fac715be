//! What the library costs a program that listens to itself, and what a probe adds to a build.

use crate::calls::{FAST_CALLS, ROUNDS, interleaved};
use crate::process::Workload;
use crate::table::{Goal, row};
use anyhow::{Result, ensure};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const FUNCTIONS: usize = 500;
const BUILDS: usize = 3;

pub fn inside() -> Result<()> {
    let modes = ["", "metrics", "layer", "layer", "registry"];
    let mut workloads =
        modes.iter().map(|mode| Workload::start(&[mode])).collect::<Result<Vec<_>>>()?;
    let flat = workloads[3].flat_probe(&["--probe", "instrumented"])?;
    let [thousands, clock, metrics, idle_layer, layer, registry] = interleaved(
        &mut workloads,
        [
            (0, "thousand_recorded", FAST_CALLS / 1000, 1),
            (0, "two_clock_reads", FAST_CALLS, 1),
            (1, "annotated", FAST_CALLS, 2),
            (2, "instrumented", FAST_CALLS, 1),
            (3, "instrumented", FAST_CALLS / 10, 1),
            (4, "instrumented", FAST_CALLS / 10, 1),
        ],
    )?;
    flat.expect(ROUNDS * FAST_CALLS / 10)?;
    let recorded = Vec::from_iter(thousands.iter().map(|nanos| nanos / 1000.0));
    row("under flat::record / two clock reads", "ns", &recorded, &clock, Goal::Ratio(2.5));
    row("under flat::metrics, on two threads", "ns", &metrics, &clock, Goal::Ratio(2.5));
    row("an idle span, the layer / a registry", "ns", &idle_layer, &registry, Goal::None);
    row("a timed span, the layer / a registry", "ns", &layer, &registry, Goal::None);
    Ok(())
}

/// Builds a program whose small functions all have one attribute or the other, or none.
pub fn weight() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let package = Package::new(directory.path())?;
    let mut bytes = Vec::new();
    let mut seconds = [const { Vec::new() }; 3];
    for (attribute, seconds) in
        ["", "#[flat::probe]", "#[tracing::instrument(skip_all)]"].into_iter().zip(&mut seconds)
    {
        let (_, least) = package.build(attribute, 1)?;
        let mut most = 0;
        for _ in 0..BUILDS {
            let (time, size) = package.build(attribute, FUNCTIONS)?;
            seconds.push(time);
            most = size;
        }
        bytes.push((most - least) as f64 / (FUNCTIONS - 1) as f64);
    }
    let [ours, theirs] = [bytes[1] - bytes[0], bytes[2] - bytes[0]];
    row("binary for a probe / instrument", "B", &[ours], &[theirs], Goal::Below(1200.0));
    let [plain, ours, theirs] = seconds;
    row("build of 500 probes / instrument", "s", &ours, &theirs, Goal::Ratio(1.0));
    row("  / no attribute", "s", &ours, &plain, Goal::None);
    Ok(())
}

struct Package<'a>(&'a Path);

impl<'a> Package<'a> {
    fn new(directory: &'a Path) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let manifest = format!(
            "[package]\nname = 'weight'\nedition = '2024'\n[dependencies]\nflat-sdt.path = {root:?}\ntracing = '0.1'\n"
        );
        std::fs::create_dir(directory.join("src"))?;
        std::fs::write(directory.join("Cargo.toml"), manifest)?;
        std::fs::copy(root.join("Cargo.lock"), directory.join("Cargo.lock"))?;
        Ok(Self(directory))
    }

    /// The seconds that a release build takes, and the bytes of its result.
    fn build(&self, attribute: &str, functions: usize) -> Result<(f64, u64)> {
        let (mut text, mut calls) = (String::new(), String::new());
        for index in 0..functions {
            let body = format!("std::hint::black_box(value).wrapping_mul({index} + 3) ^ {index}");
            writeln!(
                text,
                "{attribute} #[inline(never)] fn function_{index}(value: u64) -> u64 {{ {body} }}"
            )?;
            writeln!(calls, "let value = function_{index}(value);")?;
        }
        writeln!(text, "fn main() {{ let value = 1; {calls} println!(\"{{value}}\"); }}")?;
        std::fs::write(self.0.join("src/main.rs"), text)?;

        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--offline", "--release", "--target-dir", "target"]);
        cargo.env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"));
        let start = Instant::now();
        ensure!(cargo.current_dir(self.0).status()?.success(), "the program did not build");
        let seconds = start.elapsed().as_secs_f64();
        Ok((seconds, std::fs::metadata(self.0.join("target/release/weight"))?.len()))
    }
}
