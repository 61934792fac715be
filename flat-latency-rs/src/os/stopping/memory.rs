//! The memory of another process. Writing to its code gives it a private copy of the page.

use crate::model::error::Result;
use crate::os::{advice, procfs};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

/// It stays bound to one program. After an `exec` it reads as empty, unless another process shared it.
pub(crate) struct Memory {
    file: File,
    /// What the kernel told that program as it started, which has random addresses.
    start: Option<Vec<u8>>,
}

fn auxiliary_vector(task: u32) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{task}/auxv")).ok()
}

impl Memory {
    pub fn open(pid: u32) -> Result<Self> {
        let task = procfs::live_thread(pid);
        let start = auxiliary_vector(task);
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{task}/mem"));
        let file = file.map_err(|cause| advice::access_error(pid, "open the memory of", cause))?;
        Ok(Self { file, start })
    }

    /// Whether this thread still runs that program.
    pub fn is_of(&self, tid: u32) -> bool {
        auxiliary_vector(tid) == self.start
    }

    pub fn read(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        self.words_up_to(address, N).try_into().ok()
    }

    /// As many of these words as are mapped.
    pub fn words_up_to(&self, address: u64, count: usize) -> Vec<u64> {
        let mut bytes = vec![0; 8 * count];
        let length = self.file.read_at(&mut bytes, address).unwrap_or(0);
        bytes[..length].as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        self.write(address, &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))
    }
}
