//! `list` and the reader, against `readelf` and `goblin`.

use crate::support::*;
use proptest::prelude::*;
use serde_json::Value;
use std::fs;

pub const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
pub const PYTHON: &str = "/usr/bin/python3.11";
const JVM: &str = "/usr/lib/jvm/java-17-openjdk-amd64/lib/server/libjvm.so";
const LIBSTDCXX: &str = "/usr/lib/x86_64-linux-gnu/libstdc++.so.6";

/// Provider, name, address, semaphore and arguments.
type Note = (String, String, u64, u64, String);

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x").trim_end_matches(','), 16).unwrap()
}

pub fn markers_of(file: &str) -> Vec<Value> {
    let listing: Value =
        serde_json::from_str(&succeed(&[FLAT_PROBE, "list", "--json", file])).unwrap();
    listing["files"][0]["markers"].as_array().unwrap().clone()
}

fn by_readelf(file: &str) -> Vec<Note> {
    let output = succeed(&["readelf", "-n", file]);
    let note = |text: &str| {
        let field = |label: &str| text.split_once(label).unwrap().1.lines().next().unwrap().trim();
        let number = |label| hex(field(label).split(' ').next().unwrap());
        (
            field("Provider:").into(),
            field("Name:").into(),
            number("Location:"),
            number("Semaphore:"),
            field("Arguments:").into(),
        )
    };
    output.split("NT_STAPSDT").skip(1).map(note).collect()
}

fn by_goblin(file: &str) -> Vec<Note> {
    let bytes = fs::read(file).unwrap();
    let elf = goblin::elf::Elf::parse(&bytes).unwrap();
    let width = if elf.is_64 { 8 } else { 4 };
    let note = |note: goblin::elf::note::Note| {
        let address = |index: usize| {
            let mut bytes = note.desc[index * width..][..width].to_vec();
            if elf.little_endian {
                bytes.reverse();
            }
            bytes.into_iter().fold(0, |address, byte| address << 8 | u64::from(byte))
        };
        let text = |index| {
            str::from_utf8(&note.desc[3 * width..])
                .unwrap()
                .split('\0')
                .nth(index)
                .unwrap()
                .to_owned()
        };
        (text(0), text(1), address(0), address(2), text(2))
    };
    elf.iter_note_sections(&bytes, Some(".note.stapsdt"))
        .unwrap()
        .map(|found| note(found.unwrap()))
        .collect()
}

/// Returns the markers, each of which is sound and has all its operands parsed.
#[track_caller]
pub fn assert_all_agree(file: &str) -> Vec<Value> {
    let markers = markers_of(file);
    let note = |marker: &Value| {
        let field = |name: &str| marker[name].as_str().unwrap();
        assert_eq!(marker["problems"], serde_json::json!([]), "{file}: {marker}");
        assert_eq!(
            marker["args"].as_array().unwrap().len(),
            field("arguments").matches('@').count(),
            "{marker}"
        );
        (
            field("provider").into(),
            field("name").into(),
            hex(field("address")),
            hex(field("semaphore")),
            field("arguments").into(),
        )
    };
    let ours: Vec<Note> = markers.iter().map(note).collect();
    assert!(!ours.is_empty(), "{file}");
    assert_eq!(ours, by_readelf(file), "{file}");
    assert_eq!(ours, by_goblin(file), "{file}");
    markers
}

#[harness::test]
fn debians_programs_are_read_as_other_parsers_read_them() {
    needs!(POSTGRES, PYTHON, JVM, LIBSTDCXX);
    for (file, at_least) in [(POSTGRES, 50), (PYTHON, 8), (JVM, 500), (LIBSTDCXX, 3)] {
        assert!(assert_all_agree(file).len() >= at_least);
    }
}

#[harness::test]
fn so_are_their_builds_for_other_architectures() {
    let foreign = workspace().join("target/tools/foreign");
    needs!(foreign.join("complete"), "riscv64-linux-gnu-gcc");
    for (architecture, triple) in [
        ("arm64", "aarch64-linux-gnu"),
        ("armhf", "arm-linux-gnueabihf"),
        ("i386", "i386-linux-gnu"),
        ("ppc64el", "powerpc64le-linux-gnu"),
        ("s390x", "s390x-linux-gnu"),
    ] {
        assert_all_agree(&text(foreign.join(format!("{architecture}{PYTHON}"))));
        assert_all_agree(&text(
            foreign.join(format!("{architecture}/usr/lib/{triple}/libstdc++.so.6")),
        ));
    }

    let scratch = Scratch::new();
    let library = scratch.path("riscv.so");
    succeed(&[
        "riscv64-linux-gnu-gcc",
        "-O2",
        "-shared",
        "-nostdlib",
        "-idirafter",
        "/usr/include/x86_64-linux-gnu",
        &source("bare_markers.c"),
        "-o",
        &library,
    ]);
    let places = Vec::from_iter(
        assert_all_agree(&library)[0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|argument| argument["location"].clone()),
    );
    assert_eq!(places, ["a0", "a1", "7", "a0+8"]);
}

#[harness::test]
fn a_process_is_listed_with_its_libraries_and_functions() {
    let running = Running::start(&[
        &Scratch::new().compile("host.c", "host", &[]),
        &program("examples/libplugin.so"),
    ]);
    let listing =
        succeed(&[FLAT_PROBE, "list", "-p", &running.pid(), "--functions", "--match", "*used*"]);
    assert_mentions(
        &listing,
        &["libplugin.so:", "dependency:used__entry", "in dependency::unused"],
    );
    assert!(
        listing.lines().any(|line| line.ends_with("  dependency::used"))
            && !listing.contains("generic"),
        "{listing}"
    );
}

#[harness::test]
fn check_names_each_fault_and_its_cure() {
    let scratch = Scratch::new();
    let faulty = scratch.compile("faulty.c", "faulty", &[]);
    let problems = |marker: &Value| {
        Vec::from_iter(
            marker["problems"]
                .as_array()
                .unwrap()
                .iter()
                .map(|problem| problem["code"].as_str().unwrap()),
        )
        .join(" ")
    };
    assert_eq!(
        Vec::from_iter(markers_of(&faulty).iter().map(problems)),
        [
            "",
            "junk-address",
            "",
            "junk-address",
            "not-a-nop",
            "odd-semaphore",
            "semaphore-not-in-data",
            "unparsed-argument"
        ]
    );
    let checked = flat_probe(&["list", "--check", &faulty]);
    assert_eq!(checked.code, 1);
    assert_mentions(
        &checked.stdout,
        &[
            "6 with problems",
            "the linker discarded the function",
            "--no-gc-sections",
            "\\u{1b}[31mred",
        ],
    );

    let object = scratch.compile("markers.c", "markers.o", &["-c"]);
    assert_mentions(&flat_probe(&["list", "--check", &object]).stdout, &["an object file"]);
    assert_mentions(&succeed(&[FLAT_PROBE, "list", "--check", &subject()]), &["no problems"]);
}

#[harness::test]
fn bad_files_are_named_and_the_rest_are_listed() {
    let scratch = Scratch::new();
    let good = scratch.compile("markers.c", "good", &[]);
    let bytes = fs::read(&good).unwrap();
    let mut bad_note = bytes.clone();
    let name_at = bytes.windows(9).position(|window| window == b"\0stapsdt\0").unwrap() + 1;
    bad_note[name_at - 5] = 0x7f;
    let cases = [
        ("empty", &[][..], "it is empty"),
        ("script", b"#!/bin/sh", "a script"),
        ("cut", &bytes[..2000], "truncated"),
        ("note", &bad_note, "note 1 of"),
    ];
    for (name, contents, _) in cases.iter() {
        fs::write(scratch.path(name), contents).unwrap();
    }
    succeed(&["mkfifo", &scratch.path("pipe")]);

    let others =
        [("pipe", "not a regular file"), ("", "not a regular file"), ("absent", "No such file")];
    for (name, cause) in cases.map(|(name, _, cause)| (name, cause)).into_iter().chain(others) {
        let finished = flat_probe(&["list", &scratch.path(name), &good]);
        assert_eq!(finished.code, 1);
        assert_mentions(&finished.stderr, &[&scratch.path(name), cause]);
        assert_mentions(&finished.stdout, &["c:begin"]);
    }
}

#[harness::test]
fn a_damaged_file_gives_an_error_or_markers_that_are_in_it() {
    let scratch = Scratch::new();
    let stripped = scratch.path("plugin");
    succeed(&[
        "strip",
        "--strip-debug",
        &scratch.compile("markers.c", "markers", &[]),
        "-o",
        &stripped,
    ]);
    let sound = fs::read(stripped).unwrap();
    let byte = prop_oneof![any::<u8>(), Just(0), Just(255)];
    let place = prop_oneof![0..800_usize, 0..sound.len(), sound.len() - 5000..sound.len()];
    proptest!(ProptestConfig::with_cases(3000), |(edits in prop::collection::vec((place, byte), 1..24))| {
        let mut bytes = sound.clone();
        for (at, byte) in edits { bytes[at] = byte; }
        if let Ok(elf) = sdt_reader::Elf::from_bytes(bytes.clone()) {
            let _ = (elf.functions(), elf.imports(), elf.unwind_ranges(), elf.build_id(), elf.interpreter());
            for marker in elf.markers().unwrap_or_default().iter().filter(|marker| marker.problems.is_empty()) {
                prop_assert!(elf.file_offset(marker.address).is_some_and(|offset| offset < bytes.len() as u64));
            }
        }
    });
}
