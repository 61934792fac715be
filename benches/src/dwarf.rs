//! Finding one function's parameters in a gigabyte of DWARF.

use crate::process::{milliseconds, sibling};
use crate::table::{Goal, row};
use anyhow::{Result, ensure};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

const BYTES: u64 = 1 << 30;
const MAIN: &str = "struct request { long id; };
    __attribute__((noipa)) long serve(struct request *request) { return request->id; }
    int main(void) { return serve(&(struct request){0}); }";

fn gcc(directory: &Path, words: &[&str]) -> Result<()> {
    ensure!(
        Command::new("gcc").args(words).current_dir(directory).status()?.success(),
        "gcc failed"
    );
    Ok(())
}

/// One unit of about a megabyte is linked again and again, and the function's own comes last.
fn build(directory: &Path) -> Result<String> {
    let mut unit = String::from("__attribute__((used)) static void filler(void) {}\n");
    for index in 0..7000 {
        writeln!(unit, "struct record_{index} {{ int a, b, c, d, e; char *f, *g, *h, *i, *j; }};")?;
    }
    fs::write(directory.join("unit.c"), unit)?;
    fs::write(directory.join("main.c"), MAIN)?;
    gcc(directory, &["-g", "-fno-eliminate-unused-debug-types", "-c", "unit.c"])?;
    gcc(directory, &["-O2", "-g", "main.c", "unit.o", "-o", "one"])?;
    gcc(directory, &["-O2", "-g", "main.c", "unit.o", "unit.o", "-o", "two"])?;
    let each =
        fs::metadata(directory.join("two"))?.len() - fs::metadata(directory.join("one"))?.len();
    let units = vec!["unit.o"; BYTES.div_ceil(each) as usize];
    gcc(
        directory,
        &[&units[..], &["-O2", "-g", "-fuse-ld=lld", "main.c", "-o", "large"]].concat(),
    )?;
    Ok(directory.join("large").display().to_string())
}

pub fn lookup() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (program, flat_probe) = (build(directory.path())?, sibling("flat-probe"));
    let gdb = ["gdb", "-nx", "-batch", "-ex", "info scope serve", &program];
    let list = [&flat_probe, "list", "--functions", "--match", "serve", &program];
    let run = [&flat_probe, "--uprobe", "serve", "--by", "request->id", "--", &program];
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..3 {
        for (words, times) in [&gdb[..], &list, &run].into_iter().zip(&mut times) {
            times.push(milliseconds(words)?);
        }
    }
    let [gdb, list, run] = times;
    row("a signature in 1 GB / gdb's info scope", "ms", &list, &gdb, Goal::Ratio(1.0));
    row("a whole run by a named field / the same", "ms", &run, &gdb, Goal::Ratio(1.0));
    Ok(())
}
