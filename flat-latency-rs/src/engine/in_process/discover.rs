//! Finding the control blocks in a process.

use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::model::error::Result;
use crate::model::mapping::{MappedFile, Mapping};
use crate::os::{advice, procfs};
use crate::symbols::binaries::{Binary, BlockInFile, OpenFile};
use flat_recorder::layout::{VERSION, capability};
use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::sync::Arc;

struct KnownFile {
    /// The control blocks of a known version, if the file has annotated functions.
    blocks: Vec<BlockInFile>,
    open: Arc<OpenFile>,
    soname: Option<String>,
    needed: Vec<String>,
}

/// A control block in a process.
pub(super) struct FoundBlock {
    pub address: u64,
    pub file: Arc<OpenFile>,
    /// Set for a block without a home, in a library that `dlclose` may unmap. Nothing may be written
    /// there, since the memory can be another's by the time that the write arrives.
    pub may_vanish: bool,
}

/// Remembers each file's blocks, since many processes map the same files.
#[derive(Default)]
pub(super) struct Finder {
    known: HashMap<MappedFile, KnownFile>,
    /// The files that have both a recorder and annotated functions.
    pub files: Vec<Arc<OpenFile>>,
}

impl Finder {
    /// The blocks of those files.
    pub fn found_blocks(&mut self, pid: u32, mappings: &[Mapping]) -> Vec<FoundBlock> {
        let code = Vec::from_iter(mappings.iter().filter(|mapping| mapping.executable));
        for mapping in code.iter() {
            self.learn(pid, mapping);
        }
        let mut found_blocks = Vec::new();
        for mapping in &code {
            let Some(file) = self.known.get(&mapping.file) else { continue };
            for block in &file.blocks {
                let may_vanish = block.capabilities & capability::HOME == 0
                    && !self.loaded_at_start(pid, &code).contains(&mapping.file);
                // Until RELRO takes effect, an earlier mapping of the same page is writable too.
                let data =
                    mappings.iter().filter(|data| data.writable && data.file == mapping.file);
                for address in data.filter_map(|data| data.address_of(block.offset)) {
                    found_blocks.push(FoundBlock {
                        address,
                        file: Arc::clone(&file.open),
                        may_vanish,
                    });
                }
            }
        }
        found_blocks.sort_unstable_by_key(|found_block| found_block.address);
        found_blocks.dedup_by_key(|found_block| found_block.address);
        found_blocks
    }

    fn learn(&mut self, pid: u32, code: &Mapping) {
        if self.known.contains_key(&code.file) {
            return;
        }
        let Ok(binary) = Binary::mapped(pid, code) else { return };
        let is_annotated = binary.elf.section_range(".flat.sites").is_some();
        let mut blocks = binary.control_blocks();
        blocks.retain(|block| is_annotated && block.version == VERSION);
        if !blocks.is_empty() {
            self.files.push(Arc::clone(&binary.open));
        }
        let (soname, needed) = (binary.soname(), binary.needed_libraries());
        self.known
            .insert(code.file.clone(), KnownFile { blocks, open: binary.open, soname, needed });
    }

    /// The executable and the libraries that it needs, which are never unloaded.
    fn loaded_at_start(&self, pid: u32, code: &[&Mapping]) -> HashSet<MappedFile> {
        let executable = procfs::executable(pid);
        let mut pending =
            Vec::from_iter(code.iter().filter(|it| Some(&it.path) == executable.as_ref()));
        let mut files = HashSet::new();
        while let Some(mapping) = pending.pop() {
            let Some(file) = self.known.get(&mapping.file) else { continue };
            if !files.insert(mapping.file.clone()) {
                continue;
            }
            for name in &file.needed {
                pending.extend(code.iter().find(|other| {
                    let soname = self.known.get(&other.file).and_then(|file| file.soname.as_ref());
                    soname == Some(name) || other.path.ends_with(name)
                }));
            }
        }
        files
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
            .map_err(|cause| advice::access_error(pid, "open the memory of", cause))
    }

    pub fn at(&self, address: u64) -> RemoteMemory {
        RemoteMemory::new(Arc::clone(&self.0), address)
    }

    /// Whether the program that was opened has exited or run `exec`.
    pub fn has_ended(&self) -> bool {
        // Nothing is at address 0, so a live program gives an error.
        std::os::unix::fs::FileExt::read_at(&*self.0, &mut [0], 0).is_ok_and(|length| length == 0)
    }
}
