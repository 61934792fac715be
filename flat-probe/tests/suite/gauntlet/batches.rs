//! Gives every function of a real program a name by which to probe it.
//!
//! Debian strips its programs, and a run takes a limited number of functions. So a private copy gets
//! a symbol `batchN_ADDRESS` for each function, and the glob `batchN_*` picks one batch.

use crate::support::{Scratch, succeed};
use goblin::elf::Elf;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

/// Attaching takes the kernel a time that grows with the square of this.
const BATCH_SIZE: usize = 2000;

pub struct Batches {
    pub globs: Vec<String>,
    pub functions: usize,
}

/// Writes the copy of `original` at `copy`. The functions in `apart` are left out of the batches.
pub fn name_functions(original: &str, copy: &str, apart: &[&str]) -> Batches {
    let bytes = fs::read(original).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let mut sections = elf.section_headers.iter();
    let text = sections.find(|section| &elf.shdr_strtab[section.sh_name] == ".text").unwrap();

    let mut addresses = unwinding_entries(original);
    let mut left_out = BTreeSet::new();
    for (symbols, names) in [(&elf.dynsyms, &elf.dynstrtab), (&elf.syms, &elf.strtab)] {
        for symbol in symbols.iter().filter(|symbol| symbol.is_function() && symbol.st_size > 0) {
            let name = &names[symbol.st_name];
            addresses.insert(symbol.st_value);
            if name.contains(".cold") || apart.contains(&name) {
                left_out.insert(symbol.st_value);
            }
        }
    }
    let code = text.sh_addr..text.sh_addr + text.sh_size;
    addresses.retain(|address| code.contains(address) && !left_out.contains(address));

    let mut options = String::new();
    for (index, address) in addresses.iter().enumerate() {
        let (batch, offset) = (index / BATCH_SIZE, address - code.start);
        let symbol = format!("batch{batch}_{address:x}=.text:{offset:#x},function,local");
        writeln!(options, "--add-symbol {symbol}").unwrap();
    }
    let scratch = Scratch::new();
    fs::write(scratch.path("options"), options).unwrap();
    succeed(&["objcopy", &format!("@{}", scratch.path("options")), original, copy]);

    let batches = 0..addresses.len().div_ceil(BATCH_SIZE);
    let globs = batches.map(|batch| format!("batch{batch}_*")).collect();
    Batches { globs, functions: addresses.len() }
}

/// Where `.eh_frame` shows a function to start. Code that starts with a frame is only a cold part.
fn unwinding_entries(file: &str) -> BTreeSet<u64> {
    let tables = succeed(&["readelf", "--debug-dump=frames-interp,no-follow-links", file]);
    let start_of = |table: &str| {
        let (start, rest) = table.split_once(" pc=")?.1.split_once("..")?;
        // A heading precedes the rows, and a function that never has a frame has neither.
        let frame = rest.lines().nth(2).and_then(|row| row.split_whitespace().nth(1));
        let is_entry = matches!(frame, None | Some("rsp+8" | "sp+0"));
        is_entry.then(|| u64::from_str_radix(start, 16).unwrap())
    };
    tables.split("\n\n").filter_map(start_of).collect()
}
