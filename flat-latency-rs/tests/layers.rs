//! The library's folders import one way. `docs/architecture.md` says what each is for.

use std::fs;
use std::path::{Path, PathBuf};

/// Each imports only from those before it.
const LAYERS: [&str; 10] =
    ["model", "os", "symbols", "spec", "results", "plan", "analysis", "engine", "session", "tools"];

/// Pairs of a folder and what it may not name, although that comes before it or lies beside it.
const FORBIDDEN: [(&str, &str); 15] = [
    // The analysis is pure.
    ("analysis", "symbols"),
    ("analysis", "os::procfs"),
    ("analysis", "os::sys"),
    // A plan names no engine, and an engine builds no report and knows of no other.
    ("plan", "model::kind::Engine"),
    ("engine", "results"),
    ("engine/perf", "engine::in_process"),
    ("engine/perf", "engine::patch"),
    ("engine/in_process", "engine::perf"),
    ("engine/in_process", "engine::patch"),
    ("engine/patch", "engine::perf"),
    ("engine/patch", "engine::in_process"),
    // A session sees engines only through the seam.
    ("session", "engine::perf"),
    ("session", "engine::in_process"),
    ("session", "engine::counting"),
    ("session", "engine::patch"),
];

fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The files below `directory`, without those that hold only tests.
fn files_in(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(directory) {
        if path.file_stem().unwrap() == "tests" {
            continue;
        }
        files.extend(if path.is_dir() { files_in(&path) } else { vec![path] });
    }
    files
}

/// The paths that a file imports. In it, `super` means the folder above the module that it holds.
fn imports_of(file: &Path) -> Vec<String> {
    let mut parent = file.strip_prefix(sources()).unwrap().parent().unwrap();
    if file.ends_with("mod.rs") {
        parent = parent.parent().unwrap();
    }
    let parent = String::from_iter(parent.iter().map(|name| format!("{}::", name.display())));
    paths_in(&fs::read_to_string(file).unwrap(), &parent)
}

/// What follows each `crate::` or `super::` in the code, with `a::{b, c}` spelled out as `a::b` and
/// `a::c`. `parent` is the path that `super::` stands for.
fn paths_in(source: &str, parent: &str) -> Vec<String> {
    let product = source.split("\nmod tests {").next().unwrap();
    let product = product.split("\npub(crate) mod tests {").next().unwrap();
    let code = String::from_iter(product.lines().map(|line| line.split("//").next().unwrap()));
    assert!(!code.contains("super::super"), "a path that leaves its folder starts at `crate::`");
    let code = code.replace("super::", &format!("crate::{parent}"));
    let mut paths = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let is_part = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
        let (path, after) = rest.split_at(rest.find(|letter| !is_part(letter)).unwrap());
        match after.strip_prefix('{').and_then(|list| list.split_once(';')) {
            Some((list, _)) => {
                let names = list.split(|letter| !is_part(letter)).filter(|name| !name.is_empty());
                paths.extend(names.map(|name| format!("{path}{name}")));
            }
            None => paths.push(path.to_owned()),
        }
    }
    paths
}

fn is_within(path: &str, module: &str) -> bool {
    path == module || path.starts_with(&format!("{module}::"))
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source = "use crate::{a, b::c};\nuse crate::d::{\n e, // crate::no\n f};\ncrate::g::h();";
    assert_eq!(paths_in(source, ""), ["a", "b::c", "d::e", "d::f", "g::h"]);
    assert_eq!(paths_in("use super::{a, b};", "engine::"), ["engine::a", "engine::b"]);
}

#[test]
fn nothing_lies_beside_the_layers() {
    let mut found = entries(&sources());
    let mut expected =
        Vec::from_iter(LAYERS.iter().chain(&["lib.rs"]).map(|it| sources().join(it)));
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    for (index, layer) in LAYERS.into_iter().enumerate() {
        for file in files_in(&sources().join(layer)) {
            for path in imports_of(&file) {
                let is_allowed = LAYERS[..=index].iter().any(|allowed| is_within(&path, allowed));
                assert!(is_allowed, "{} imports {path}", file.display());
            }
        }
    }
}

#[test]
fn the_seam_is_not_bypassed() {
    for (folder, module) in FORBIDDEN {
        for file in files_in(&sources().join(folder)) {
            for path in imports_of(&file) {
                assert!(!is_within(&path, module), "{} imports {path}", file.display());
            }
        }
    }
}
