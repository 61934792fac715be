//! Where the lines of a file's code, and the names of code that is compiled at run time, come from.

use crate::model::stack::{CodeOrigin, SourcePlace};
use crate::os::procfs;
use crate::symbols::binaries::{Binary, find_in_root, open_in_root};
use crate::symbols::name::{Language, Name};
use flat::__private::without_groups;
use flat_symbols::{Line, SourceFrame};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// How much of a perf map is read, and of each of its names.
const LARGEST_MAP: u64 = 256 << 20;
const LONGEST_NAME: usize = 512;

/// An ELF file's DWARF, or else Go's table.
pub(super) struct FileLines(Mutex<Lookups>);

struct Lookups {
    binary: Binary,
    known: HashMap<u64, Vec<SourcePlace>>,
}

impl FileLines {
    pub fn of(binary: &Binary) -> Option<Self> {
        Some(Self(Mutex::new(Lookups { binary: binary.reopen()?, known: HashMap::new() })))
    }
}

impl CodeOrigin for FileLines {
    fn places(&self, addresses: &[u64]) -> Vec<Vec<SourcePlace>> {
        let Lookups { binary, known } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A copy is read, so that the memory of its DWARF is given back.
        if addresses.iter().any(|address| !known.contains_key(address))
            && let Some(binary) = binary.reopen()
        {
            let info = binary.debug_info().ok().flatten();
            for &address in addresses {
                known.entry(address).or_insert_with(|| {
                    let frames = info.as_ref().and_then(|info| info.frames_at(address).ok());
                    let frames = frames.filter(|frames| !frames.is_empty());
                    frames.map_or_else(|| place_in_go(&binary, address), places_of)
                });
            }
        }
        addresses.iter().map(|address| known.get(address).cloned().unwrap_or_default()).collect()
    }
}

fn places_of(frames: Vec<SourceFrame>) -> Vec<SourcePlace> {
    let place = |frame: SourceFrame| SourcePlace {
        function: frame.symbol.as_deref().map(name_of),
        ..place_at(frame.line)
    };
    let mut places = Vec::from_iter(frames.into_iter().map(place));
    // The symbol table has the name by which the outermost is probed.
    if let Some(outermost) = places.last_mut() {
        outermost.function = None;
    }
    places
}

/// Without full debug information, an instance of a generic has only its name and type arguments.
fn name_of(symbol: &str) -> String {
    match Name::demangle(symbol) {
        Name { language: Language::Plain, path, .. }
            if path.ends_with('>') && !path.starts_with("operator") =>
        {
            without_groups(&path, '<', '>', |_| true)
        }
        name => name.path,
    }
}

fn place_in_go(binary: &Binary, address: u64) -> Vec<SourcePlace> {
    let position = binary.go_table().ok().flatten().and_then(|table| table.position_at(address));
    Vec::from_iter(position.map(|position| place_at(position.line)))
}

fn place_at(line: Option<Line>) -> SourcePlace {
    let (file, line) = line.map(|line| (line.file, line.number)).unzip();
    SourcePlace { function: None, file, line: line.filter(|line| *line > 0) }
}

/// The file in which a runtime lists what it has compiled, a line of `START SIZE NAME` for each.
/// It is read late, since some runtimes write it only as they exit.
pub(super) struct PerfMap {
    /// The process's `/tmp`, which is held so that it outlives a container.
    directory: Option<File>,
    path: PathBuf,
    owner: Option<u32>,
}

impl PerfMap {
    pub fn of(pid: u32) -> Self {
        let root = File::open(format!("/proc/{pid}/root")).or_else(|_| File::open("/"));
        Self {
            directory: root.and_then(|root| find_in_root(&root, "/tmp".as_ref())).ok(),
            path: format!("perf-{}.map", procfs::own_id(pid)).into(),
            owner: std::fs::metadata(format!("/proc/{pid}")).map(|found| found.uid()).ok(),
        }
    }

    /// Anyone may write in `/tmp`, so the file must be the process's own user's, or root's.
    fn open(&self) -> Option<File> {
        let file = open_in_root(self.directory.as_ref()?, &self.path).ok()?;
        let owner = file.metadata().ok()?.uid();
        (owner == 0 || Some(owner) == self.owner).then_some(file)
    }
}

impl CodeOrigin for PerfMap {
    fn places(&self, addresses: &[u64]) -> Vec<Vec<SourcePlace>> {
        let mut places = vec![Vec::new(); addresses.len()];
        let Some(file) = self.open() else { return places };
        let mut order = Vec::from_iter(addresses.iter().copied().zip(0..));
        order.sort_unstable();
        // Where code has replaced other code, the later line wins.
        for line in BufReader::new(file.take(LARGEST_MAP)).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            let Some((code, name)) = parse_line(&line) else { continue };
            let first = order.partition_point(|(address, _)| *address < code.start);
            for (_, index) in order[first..].iter().take_while(|(address, _)| *address < code.end) {
                let function = Some(name.chars().take(LONGEST_NAME).collect());
                places[*index] = vec![SourcePlace { function, ..SourcePlace::default() }];
            }
        }
        places
    }
}

fn parse_line(line: &str) -> Option<(std::ops::Range<u64>, &str)> {
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    Some((number(start)?..number(start)?.checked_add(number(size)?)?, name.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_of_node_and_of_the_jvm_are_read() {
        assert_eq!(
            parse_line("1f00 20 JS:*walk /a.js:3\r"),
            Some((0x1f00..0x1f20, "JS:*walk /a.js:3"))
        );
        assert_eq!(
            parse_line("0x00001f00 0x00000020 void A.b()"),
            Some((0x1f00..0x1f20, "void A.b()"))
        );
        assert_eq!(["1f00 20", "ffffffffffffffff 2 a", ""].map(parse_line), [None, None, None]);
    }
}
