//! Nothing that was released is removed: the files in `api/` list every public item and flag.
//!
//! With `FLAT_UPDATE_API=1`, these tests add new lines to those files. They never remove one.

use crate::support::*;
use std::collections::BTreeSet;
use std::fs;

/// The packages that are published, with their libraries' names.
const LIBRARIES: [(&str, &str); 6] = [
    ("flat-recorder", "flat_recorder"),
    ("flat-sdt", "flat"),
    ("sdt-macros", "sdt_macros"),
    ("sdt-reader", "sdt_reader"),
    ("flat-symbols", "flat_symbols"),
    ("flat-latency-rs", "flat_latency"),
];

#[track_caller]
fn assert_matches_snapshot(name: &str, present: &BTreeSet<String>) {
    let path = workspace().join(format!("api/{name}.txt"));
    let pinned = BTreeSet::from_iter(fs::read_to_string(&path).unwrap().lines().map(String::from));
    let lines = |one: &BTreeSet<String>, other| String::from_iter(one.difference(other).map(line));
    let (removed, added) = (lines(&pinned, present), lines(present, &pinned));
    assert!(removed.is_empty(), "{name} has lost these, which users may rely on:\n{removed}");
    if std::env::var_os("FLAT_UPDATE_API").is_some() {
        fs::write(path, String::from_iter(present.iter().map(line))).unwrap();
    } else {
        assert!(added.is_empty(), "{name} has gained these. Set FLAT_UPDATE_API=1:\n{added}");
    }
}

fn line(text: &String) -> String {
    format!("{text}\n")
}

/// Rustdoc's JSON changes with each Rust, so it always comes from the oldest one that is promised.
#[harness::test]
fn every_public_item_is_pinned() {
    needs_host!();
    let scratch = Scratch::new();
    let script = format!(
        "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec {} -Zunstable-options --output-format json \"$@\"",
        oldest_tool("rustdoc")
    );
    fs::write(scratch.path("script"), script).unwrap();
    let packages = LIBRARIES.map(|(package, _)| format!("--package={package}"));
    let mut cargo = oldest_cargo(&["doc", "--no-deps"]);
    build(cargo.args(packages).env("RUSTDOC", scratch.copy(&scratch.path("script"), "rustdoc")));

    for (package, library) in LIBRARIES {
        let json = built(&format!("oldest/doc/{library}.json"));
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
        let items = api.unwrap().into_items().map(|item| with_one_spelling(item.to_string()));
        assert_matches_snapshot(package, &items.filter(|item| is_a_promise(item)).collect());
    }
}

/// These types have two paths, and rustdoc picks either. Each path keeps the line that declares it.
fn with_one_spelling(mut item: String) -> String {
    for name in ["Engine", "Report"] {
        if !item.contains("pub enum ") && !item.contains("pub struct ") {
            item = item.replace(
                &format!("flat_latency::{name}"),
                &format!("flat_latency::report::{name}"),
            );
        }
    }
    item
}

/// Users cannot rely on the lack of a trait, nor name an unstable one.
fn is_a_promise(item: &str) -> bool {
    ![" !core::", "marker::Freeze", "marker::StructuralPartialEq"]
        .iter()
        .any(|it| item.contains(it))
}

/// Each line is a view, one spelling of a flag, and then `VALUE` or a word if it takes one.
#[harness::test]
fn every_flag_is_pinned() {
    needs_host!();
    let help = succeed(&[FLAT_PROBE, "--help"]);
    let (_, commands) = help.split_once("Commands:\n").unwrap();
    let listed = commands.lines().take_while(|line| !line.is_empty());
    let views = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut present = BTreeSet::new();
    for view in views.filter(|view| !["", "help"].contains(view)) {
        present.insert(view.to_owned());
        let flags = flags_in(&succeed(&[FLAT_PROBE, view, "--help"]));
        present.extend(flags.iter().map(|flag| format!("{view} {flag}")));
    }
    assert_matches_snapshot("flat-probe", &present);
}

fn flags_in(help: &str) -> Vec<String> {
    let (mut flags, mut latest) = (Vec::new(), String::new());
    for line in help.lines() {
        let text = line.trim_start();
        let is_heading_of_flag = text.starts_with('-') && line.len() - text.len() <= 6;
        if is_heading_of_flag {
            let heading = text.split("  ").next().unwrap();
            let value = if heading.contains('<') { " VALUE" } else { "" };
            for spelling in heading.split([' ', ',']).filter(|word| word.starts_with('-')) {
                flags.push(format!("{spelling}{value}"));
                latest = spelling.into();
            }
        } else if let Some(choice) = text.strip_prefix("- ") {
            flags.push(format!("{latest} {}", choice.split(':').next().unwrap()));
        }
        if let Some((_, choices)) = text.split_once("[possible values: ") {
            let choices = choices.split([',', ' ', ']']).filter(|word| !word.is_empty());
            flags.extend(choices.map(|choice| format!("{latest} {choice}")));
        }
    }
    flags
}
