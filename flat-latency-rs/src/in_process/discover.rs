//! Finding the control blocks in a process.

use super::words::Words;
use crate::binaries::{Binary, OpenFile};
use crate::error::Result;
use crate::procfs;
use flat::__private::layout::{SECTION, VERSION, control};
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::sync::Arc;

/// More copies of `flat` in one file than any real program has.
const MAX_BLOCKS: usize = 16;

/// The file offsets of the blocks, each `None` if it is of an unknown version.
fn blocks(binary: &Binary) -> Vec<Option<u64>> {
    let data = binary.elf.section_data(SECTION).ok().flatten().unwrap_or_default();
    let start = binary
        .elf
        .section_range(SECTION)
        .and_then(|range| binary.elf.file_offset(range.start))
        .unwrap_or(0);
    let words = Vec::from_iter(data.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
    let starts = words
        .windows(2)
        .enumerate()
        .filter(|(_, pair)| pair[control::MAGIC] == control::MAGIC_VALUE);
    starts
        .map(|(at, pair)| {
            (pair[control::VERSION] == VERSION).then(|| start.wrapping_add(8 * at as u64))
        })
        .take(MAX_BLOCKS)
        .collect()
}

/// Whether this tool can record every annotated function of the file in process.
pub(crate) fn has_recorder(binary: &Binary) -> bool {
    let blocks = blocks(binary);
    !blocks.is_empty() && blocks.iter().all(Option::is_some)
}

/// Remembers each file's blocks, since many processes map the same files.
#[derive(Default)]
pub(super) struct Finder {
    offsets: HashMap<(String, u64), Vec<u64>>,
    /// The files that have both a recorder and annotated functions.
    pub files: Vec<Arc<OpenFile>>,
}

impl Finder {
    /// The addresses of the blocks of those files.
    pub fn addresses(&mut self, pid: u32) -> Result<Vec<u64>> {
        let mappings = procfs::mappings(pid)?;
        let mut addresses = Vec::new();
        for code in mappings.iter().filter(|mapping| mapping.executable) {
            if !self.offsets.contains_key(&code.file) {
                let Ok(binary) = Binary::mapped(pid, code) else { continue };
                let is_annotated = binary.elf.section_range(".flat.sites").is_some();
                let offsets =
                    Vec::from_iter(blocks(&binary).into_iter().flatten().filter(|_| is_annotated));
                self.files.extend((!offsets.is_empty()).then_some(binary.open));
                self.offsets.insert(code.file.clone(), offsets);
            }
            for offset in &self.offsets[&code.file] {
                // Until RELRO takes effect, an earlier mapping of the same page is writable too.
                let data =
                    mappings.iter().filter(|mapping| mapping.writable && mapping.file == code.file);
                addresses.extend(data.filter_map(|mapping| mapping.address_of(*offset)));
            }
        }
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }
}

/// A process's memory. The kernel allows this only to someone who may debug it.
pub(super) struct Memory(Arc<File>);

impl Memory {
    pub fn open(pid: u32) -> Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .open(format!("/proc/{}/mem", procfs::live_thread(pid)));
        file.map(|file| Self(Arc::new(file)))
            .map_err(|cause| procfs::access_error(pid, "open the memory of", cause))
    }

    pub fn at(&self, address: u64) -> Words {
        Words::new(Arc::clone(&self.0), address)
    }

    /// Whether the program that was opened has exited or run `exec`.
    pub fn has_ended(&self) -> bool {
        // Nothing is at address 0, so a live program gives an error.
        std::os::unix::fs::FileExt::read_at(&*self.0, &mut [0], 0).is_ok_and(|length| length == 0)
    }
}
