//! Takes the breakpoints out of code that a process has replaced with a copy. The kernel does not
//! know them there, so they would kill the process, even after the run.

use crate::model::mapping::Mapping;
use crate::os::{procfs, sys};
use crate::symbols::binaries::OpenFile;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const BREAKPOINT: &[u8] =
    if cfg!(target_arch = "aarch64") { &[0xa0, 0x00, 0x20, 0xd4] } else { &[0xcc] };
/// The memory is mapped before it is filled, so it is mended again and again for this long.
const COPYING_NANOS: u64 = 5_000_000_000;

pub(super) struct CodeCopy {
    pub pid: u32,
    file: Arc<OpenFile>,
    /// The mapping that it replaced, and the offsets of the file's sites.
    original: Mapping,
    offsets: Vec<u64>,
    found_at: u64,
}

impl CodeCopy {
    pub fn new(pid: u32, file: &Arc<OpenFile>, original: Mapping, offsets: Vec<u64>) -> Self {
        Self { pid, file: Arc::clone(file), original, offsets, found_at: sys::now() }
    }

    /// Returns whether it should be done again.
    pub fn mend(&self, now: u64) -> bool {
        let path = format!("/proc/{}/mem", procfs::live_thread(self.pid));
        let Ok(memory) = OpenOptions::new().read(true).write(true).open(path) else { return false };
        let Ok(mut in_place) = procfs::mappings(self.pid) else { return false };
        in_place.retain(|mapping| mapping.file.inode == self.original.file.inode);
        for &offset in &self.offsets {
            if let Some(address) = self.original.address_of(offset)
                && !in_place.iter().any(|mapping| mapping.addresses.contains(&address))
            {
                let _ = self.mend_site(&memory, address, offset);
            }
        }
        now < self.found_at + COPYING_NANOS
    }

    fn mend_site(&self, memory: &File, address: u64, offset: u64) -> std::io::Result<()> {
        let (mut copy, mut original) = ([0; 16], [0; 16]);
        memory.read_exact_at(&mut copy, address)?;
        self.file.file.read_exact_at(&mut original, offset)?;
        // The bytes after it show that the memory holds that code. Some may be other breakpoints.
        let equal_bytes = copy.iter().zip(&original).filter(|(one, other)| one == other).count();
        if copy.starts_with(BREAKPOINT) && equal_bytes >= 8 {
            memory.write_all_at(&original[..BREAKPOINT.len()], address)?;
        }
        Ok(())
    }
}
