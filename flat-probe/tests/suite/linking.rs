//! Notes are sound, and semaphores rise, however a program is built.

use crate::listing::{assert_all_agree, markers_of};
use crate::support::*;

/// Each is a row that needs a raised semaphore: for the attribute, `mark_lazy!` and `enabled!`.
const PROBES: [&str; 6] =
    ["--probe", "FILE:*", "--sdt", "FILE:linking:begin,end", "--sdt", "FILE:linking:asked,bare"];

fn check(file: &str, command: &[&str]) {
    let markers = assert_all_agree(file);
    let semaphore =
        |name: &str| &markers.iter().find(|marker| marker["name"] == name).unwrap()["semaphore"];
    assert!(semaphore("bare") == "0x0" && semaphore("asked") != "0x0");

    let probes = PROBES.map(|word| word.replace("FILE", file));
    let options = Vec::from_iter(probes.iter().map(String::as_str).chain(["--engine", "perf"]));
    for (report, output) in before_and_after_exec(&options, command) {
        assert_eq!(value(&output, "heard"), 100, "{file}");
        for name in ["used", "generic", "linking:begin,end", "linking:asked,bare"] {
            assert_eq!(report.fates(name), [100, 0, 0], "{name} in {file}");
        }
    }
    for (report, output) in
        before_and_after_exec(&["--engine", "in-process", "--probe", &probes[1]], command)
    {
        assert_eq!(
            (report.fates("used"), report.fates("outer"), value(&output, "heard")),
            ([100, 0, 0], [1, 0, 0], 0),
            "{file}"
        );
    }
}

fn under_every_linker(profile: &str, directory: &str) {
    needs!("root", "mold", "ld.lld");
    let scratch = Scratch::new();
    let host = scratch.compile("host.c", "host", &[]);
    let linkers: [(&str, &[&str]); 4] = [
        ("default", &[]),
        ("bfd", &["-Clink-arg=-fuse-ld=bfd"]),
        ("lld", &["-Clinker-features=-lld", "-Clink-arg=-fuse-ld=lld", "-Cstrip=symbols"]),
        ("mold", &["-Clink-arg=-fuse-ld=mold", "-Cstrip=symbols"]),
    ];
    for (linker, flags) in linkers {
        let link = |target: [&str; 2], output: &str| {
            let name = format!("{linker}/{output}");
            scratch.keep(&format!("{profile}/{name}"), &name, |_| {
                let words = ["rustc", "-p", "linking", "--profile", profile];
                let mut cargo = cargo_in(&format!("linking-{profile}"), &words);
                build(cargo.args(target).arg("--").args(flags));
                scratch.copy(&built(&format!("linking-{profile}/{directory}/{output}")), &name);
            })
        };
        let executable = link(["--bin", "linking"], "linking");
        check(&executable, &[&executable]);
        let plugin = link(["--example", "plugin"], "examples/libplugin.so");
        check(&plugin, &[&host, &plugin]);
    }
}

#[harness::test]
fn debug_builds() {
    needs_host!();
    under_every_linker("dev", "debug");
}

#[harness::test]
fn release_builds() {
    needs_x86!();
    under_every_linker("release", "release");
}

#[harness::test(slow)]
fn fat_lto_builds() {
    needs_host!();
    under_every_linker("fat-lto", "fat-lto");
}

#[harness::test]
fn without_a_semaphore_a_function_is_nops_alone() {
    needs_x86!();
    let disassembly = succeed(&["objdump", "-d", "-C", "--no-show-raw-insn", &program("linking")]);
    let body =
        disassembly.split_once("<linking::ungated>:\n").unwrap().1.split_once("ret").unwrap().0;
    let real =
        Vec::from_iter(body.lines().filter(|line| !line.contains("nop") && line.contains('%')));
    assert_eq!((real.len(), body.matches("nop").count()), (1, 4), "{body}");
}

#[harness::test]
fn the_feature_off_leaves_nothing() {
    needs_host!();
    build(&mut cargo_in(
        "linking-off",
        &["test", "-p", "linking", "--features", "off", "--test", "meaning_2021"],
    ));
    let executable = built("linking-off/debug/linking");
    assert!(!succeed(&["readelf", "-SW", &executable]).contains(".flat"));
    assert_eq!((markers_of(&executable).len(), value(&succeed(&[&executable]), "heard")), (0, 0));
}

/// Cargo of a toolchain that has the standard library for other targets.
fn cross_cargo(words: &[&str]) -> std::process::Command {
    let mut cargo = cargo_in("cross", words);
    let toolchain = workspace().join("target/tools/rust/bin");
    if toolchain.exists() {
        cargo.env("RUSTC", toolchain.join("rustc"));
    }
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo
}

#[harness::test(slow)]
fn aarch64_has_the_same_markers_and_other_targets_have_none() {
    needs_host!();
    needs!("aarch64-linux-gnu-gcc", "qemu-aarch64");
    build(cross_cargo(&PROGRAMS).args(["--target", "aarch64-unknown-linux-gnu"]));
    // The arm64 guest looks for them here.
    let (directory, link) = (built("cross/aarch64-unknown-linux-gnu"), built("arm64/programs"));
    succeed(&["sh", "-c", "rm -rf $1 && mkdir -p ${1%/*} && ln -s $0 $1", &directory, &link]);
    let foreign = format!("{link}/release/subject");
    let describe = |marker: serde_json::Value| {
        let types = Vec::from_iter(
            marker["args"].as_array().unwrap().iter().map(|argument| argument["type"].to_string()),
        );
        format!(
            "{} {} {types:?} {}",
            marker["name"],
            marker["function"],
            marker["semaphore"] == "0x0"
        )
    };
    let [theirs, ours] = [&foreign, &subject()].map(|file| {
        std::collections::BTreeSet::from_iter(assert_all_agree(file).into_iter().map(describe))
    });
    assert_eq!(theirs, ours);
    succeed(&[
        "qemu-aarch64",
        "-L",
        "/usr/aarch64-linux-gnu",
        &foreign,
        "calls 10",
        "panics",
        "arguments",
    ]);

    build(&mut cross_cargo(&["build", "-p", "linking", "--target", "wasm32-unknown-unknown"]));
    let module = std::fs::read(built("cross/wasm32-unknown-unknown/debug/linking.wasm")).unwrap();
    assert!(!module.windows(7).any(|window| window == b"stapsdt"));
}
