//! A file's place in a process's address space.

use std::ops::Range;
use std::path::PathBuf;

/// One line of `/proc/PID/maps` that is backed by a file.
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
}
