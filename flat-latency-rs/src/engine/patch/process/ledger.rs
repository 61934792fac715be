//! What was done to one file in one process. It is kept in that process, at the start of the code
//! that was added, so that any later run can undo it, and so that forks inherit it.
//!
//! A ledger is written before anything is done, and never changes. What has really been done shows
//! in the process's code and mappings.

use crate::engine::patch::code::{PAGE, Patch};
use crate::engine::patch::planning::PatchedFile;
use crate::model::error::Result;
use crate::model::mapping::Mapping;
use crate::os::procfs;
use crate::os::stopping::Memory;
use flat_recorder::patch::layout as home;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

/// The last byte is the version of this format. A run leaves alone what it does not know.
const MAGIC: u64 = u64::from_le_bytes(*b"flatpat2");
const HEADER_WORDS: usize = 14;
const ENTRY_WORDS: usize = 4;
/// The target can write anything here.
const MAX_ENTRIES: u64 = 1 << 20;

/// The run that has patched a process.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::patch) struct Owner {
    pub run: u64,
    pid: u64,
    start_time: u64,
    /// The inode of the PID namespace in which that id counts.
    namespace: u64,
}

impl Owner {
    pub fn this_program(run: u64) -> Self {
        let pid = std::process::id();
        let start_time = procfs::stat(pid).map_or(0, |stat| stat.start_time);
        Self { run, pid: pid.into(), start_time, namespace: namespace() }
    }
}

fn namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |metadata| metadata.ino())
}

/// Pages of the file that a copy has replaced. Their own mapping is kept at `parking` meanwhile.
#[derive(Clone, Copy)]
pub(super) struct PageCopy {
    pub address: u64,
    pub length: u64,
    pub parking: u64,
    /// Where they are in the file.
    pub offset: u64,
}

pub(in crate::engine::patch) struct Ledger {
    pub owner: Owner,
    /// The ledger, the added code and the parking places.
    pub(super) region: Range<u64>,
    pub home: u64,
    /// The file's inode as its mappings show it, and what is added to its addresses.
    pub(super) inode: u64,
    pub(super) bias: u64,
    /// By how much an address in its code exceeds the offset in the file.
    pub(super) address_less_offset: u64,
    pub(super) has_sequences: bool,
    pub(super) patches: Vec<Patch>,
    pub(super) copies: Vec<PageCopy>,
    /// The addresses of the markers' semaphores, which are raised for as long as the patches are in.
    pub(super) semaphores: Vec<u64>,
}

/// The ledgers of a process whose patches or copies are still there.
pub(super) struct InUse {
    pub memory: Memory,
    pub mappings: Vec<Mapping>,
    pub ledgers: Vec<Ledger>,
}

impl Ledger {
    pub(super) fn in_use(pid: u32) -> Result<InUse> {
        let (memory, mappings) = (Memory::open(pid)?, procfs::all_mappings(pid)?);
        let mut ledgers = Self::all_in(&memory, &mappings);
        ledgers.retain(|ledger| ledger.is_in_use(&memory, &mappings));
        Ok(InUse { memory, mappings, ledgers })
    }

    pub(super) fn bytes_for(file: &PatchedFile, copies: usize) -> u64 {
        let entries = file.image.patch_count() + copies + file.semaphores.len();
        (8 * (HEADER_WORDS + ENTRY_WORDS * entries) as u64).next_multiple_of(PAGE)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Owner { run, pid, start_time, namespace } = self.owner;
        let mut words = vec![MAGIC, run, pid, start_time, namespace];
        words.extend([self.region.end, self.home, self.inode, self.bias, self.address_less_offset]);
        words.push(self.has_sequences.into());
        words.extend(
            [self.patches.len(), self.copies.len(), self.semaphores.len()]
                .map(|count| count as u64),
        );
        for Patch { address, length, original, replacement } in &self.patches {
            let [original, replacement] = [*original, *replacement].map(u64::from_ne_bytes);
            words.extend([*address, *length as u64, original, replacement]);
        }
        for copy in &self.copies {
            words.extend([copy.address, copy.length, copy.parking, copy.offset]);
        }
        words.extend(self.semaphores.iter().flat_map(|address| [*address, 0, 0, 0]));
        words.into_iter().flat_map(u64::to_ne_bytes).collect()
    }

    /// Those of every run.
    pub fn all_in(memory: &Memory, mappings: &[Mapping]) -> Vec<Self> {
        let added = mappings.iter().filter(|mapping| mapping.is_patch_code());
        added.filter_map(|mapping| Self::read(memory, mapping.addresses.start)).collect()
    }

    fn read(memory: &Memory, address: u64) -> Option<Self> {
        let header = memory.words::<HEADER_WORDS>(address)?;
        let [MAGIC, run, pid, start_time, namespace, rest @ ..] = header else { return None };
        let [end, home, inode, bias, address_less_offset, sequences, patches, copies, semaphores] =
            rest;
        let count = Some(patches.checked_add(copies)?.checked_add(semaphores)?)
            .filter(|count| *count <= MAX_ENTRIES)?;
        let words =
            memory.words_up_to(address + 8 * HEADER_WORDS as u64, ENTRY_WORDS * count as usize);
        let (patches, rest) = words.as_chunks().0.split_at_checked(patches as usize)?;
        let (copies, semaphores) = rest.split_at_checked(copies as usize)?;
        let patch = |&[address, length, original, replacement]: &[u64; ENTRY_WORDS]| Patch {
            address,
            length: length.clamp(1, 8) as usize,
            original: original.to_ne_bytes(),
            replacement: replacement.to_ne_bytes(),
        };
        let copy = |&[address, length, parking, offset]: &[u64; ENTRY_WORDS]| PageCopy {
            address,
            length,
            parking,
            offset,
        };
        Some(Self {
            owner: Owner { run, pid, start_time, namespace },
            region: address..end,
            home,
            inode,
            bias,
            address_less_offset,
            has_sequences: sequences != 0,
            patches: patches.iter().map(patch).collect(),
            copies: copies.iter().map(copy).collect(),
            semaphores: semaphores.iter().map(|[address, ..]| *address).collect(),
        })
    }

    /// Other tools count in them too. The kernel does so for its own probes.
    pub(super) fn add_to_semaphores(&self, memory: &Memory, amount: i16) {
        for &address in &self.semaphores {
            if let Some(&[low, high]) = memory.read(address, 2).as_deref() {
                let count = u16::from_ne_bytes([low, high]).saturating_add_signed(amount);
                let _ = memory.write(address, &count.to_ne_bytes());
            }
        }
    }

    /// Whether its run is over, however it ended.
    pub fn is_abandoned(&self, memory: &Memory) -> bool {
        let Owner { pid, start_time, namespace: its_namespace, .. } = self.owner;
        let word = |index: usize| memory.words(self.home.wrapping_add(8 * index as u64));
        let lease = word(home::LEASE).map_or(0, |[lease]| lease);
        if its_namespace != namespace() {
            return lease < flat_recorder::clock::counter();
        }
        let is_running = |stat: procfs::TaskStat| !stat.is_dead && stat.start_time == start_time;
        // A run that has ended gives its lease back.
        lease == 0 || !procfs::stat(pid as u32).is_some_and(is_running)
    }

    /// The patches that are in the process's code now.
    pub(super) fn live_patches(&self, memory: &Memory) -> Vec<Patch> {
        let mut live = Vec::new();
        for on_page in self.patches.chunk_by(Patch::is_before_on_page) {
            let span = Patch::span_of(on_page);
            let Some(bytes) = memory.read(span.start, (span.end - span.start) as usize) else {
                continue;
            };
            let found =
                |patch: &&Patch| patch.is_in(&bytes[(patch.address - span.start) as usize..]);
            live.extend(on_page.iter().filter(found));
        }
        live
    }

    /// The copies that are in the place of the file's pages now.
    pub(super) fn live_copies(&self, mappings: &[Mapping]) -> Vec<PageCopy> {
        let code = mappings.iter().find(|mapping| mapping.addresses.start == self.region.start);
        let is_live = |copy: &PageCopy| {
            mappings.iter().any(|mapping| {
                Some(&mapping.file) == code.map(|code| &code.file)
                    && mapping.addresses.start < copy.address.saturating_add(copy.length)
                    && copy.address < mapping.addresses.end
            })
        };
        self.copies.iter().copied().filter(is_live).collect()
    }

    /// Whether its file is still at the place that was patched.
    pub(super) fn is_loaded(&self, mappings: &[Mapping]) -> bool {
        let Some(Patch { address, .. }) = self.patches.first() else { return false };
        let has_it = |it: &Mapping| it.addresses.contains(address) && it.file.inode == self.inode;
        mappings.iter().any(has_it) || !self.live_copies(mappings).is_empty()
    }

    pub(super) fn is_in_use(&self, memory: &Memory, mappings: &[Mapping]) -> bool {
        !self.live_copies(mappings).is_empty() || !self.live_patches(memory).is_empty()
    }

    /// The parts of the file in which a uprobe may not fire.
    pub(super) fn hidden_offsets(&self) -> impl Iterator<Item = Range<u64>> {
        /// The instructions that one jump displaces end within this many bytes.
        const LONGEST_WINDOW: u64 = 64;
        let offset =
            |address: u64| address.wrapping_sub(self.bias).wrapping_sub(self.address_less_offset);
        let patches = self.patches.iter().map(move |patch| (offset(patch.address), LONGEST_WINDOW));
        let copies = self.copies.iter().map(|copy| (copy.offset, copy.length));
        patches.chain(copies).map(|(start, length)| start..start.saturating_add(length))
    }
}
