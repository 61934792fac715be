//! A file's place in a process's address space.

use std::ops::Range;
use std::path::PathBuf;

/// The names of the files in memory that the patch engine has a process map.
pub(crate) const PATCH_CODE: &str = "flat-code";
pub(crate) const PATCH_HOME: &str = "flat-home";

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub writable: bool,
    pub executable: bool,
    pub file: MappedFile,
    /// The path in the process's own root, without the ` (deleted)` that the kernel adds.
    pub path: PathBuf,
}

/// Identifies a file as a mapping does. Anonymous memory has the inode 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MappedFile {
    /// The device, as `/proc/PID/maps` spells it.
    pub device: String,
    pub inode: u64,
}

impl Mapping {
    /// The address at which this mapping holds the byte at `offset` of its file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let address = self.addresses.start.checked_add(offset.checked_sub(self.offset)?)?;
        self.addresses.contains(&address).then_some(address)
    }

    /// By how much an address exceeds its offset in the file.
    fn shift(&self) -> u64 {
        self.addresses.start.wrapping_sub(self.offset)
    }

    pub fn is_patch_code(&self) -> bool {
        self.is_memory_file(PATCH_CODE)
    }

    pub fn is_patch_home(&self) -> bool {
        self.is_memory_file(PATCH_HOME)
    }

    fn is_memory_file(&self, name: &str) -> bool {
        self.path.to_str().and_then(|path| path.strip_prefix("/memfd:")) == Some(name)
    }
}

/// The mappings that a process has made itself, out of all that it has, by address.
pub(crate) fn without_patches(all: &[Mapping]) -> impl Iterator<Item = &Mapping> + Clone {
    let mut is_own =
        Vec::from_iter(all.iter().map(|it| !it.is_patch_code() && !it.is_patch_home()));
    for (_, parked) in parking_places(all) {
        is_own[parked].fill(false);
    }
    all.iter().zip(is_own).filter(|(_, is_own)| *is_own).map(|(mapping, _)| mapping)
}

/// What was mapped where the patch engine has put its copies of pages.
pub(crate) fn replaced_by_patches(all: &[Mapping]) -> Vec<Mapping> {
    let mut replaced = Vec::new();
    for (head, parked) in parking_places(all) {
        for original in &all[parked] {
            // The copy was moved away from the place where the original is parked.
            let offset = original.addresses.start.wrapping_sub(head.shift());
            let mut copies = all.iter().filter(|it| it.file == head.file);
            if let Some(start) = copies.find_map(|copy| copy.address_of(offset)) {
                let length = original.addresses.end - original.addresses.start;
                replaced.push(Mapping { addresses: start..start + length, ..original.clone() });
            }
        }
    }
    replaced
}

/// The patch engine keeps a second mapping of each page that it replaces. Those lie back to back,
/// between two parts of one mapping of its code. Returns each first part, and the indices after it.
fn parking_places(all: &[Mapping]) -> Vec<(&Mapping, Range<usize>)> {
    let mut places = Vec::new();
    for (first, head) in all.iter().enumerate().filter(|(_, mapping)| mapping.is_patch_code()) {
        for (index, pair) in all.windows(2).enumerate().skip(first) {
            if pair[0].addresses.end != pair[1].addresses.start || !pair[1].executable {
                break;
            }
            if pair[1].is_patch_code() {
                if pair[1].shift() == head.shift() {
                    places.push((head, first + 1..index + 1));
                }
                break;
            }
        }
    }
    places
}
