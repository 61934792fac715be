//! A stretch of 64-bit words in another process or in a memfd, read and written by system call.
//!
//! Nothing of the target's is ever mapped, so it cannot fault the tool or change a word between a
//! check and its use. An open `/proc/PID/mem` stays bound to one program image: after an exit or
//! an exec it reads as empty, whoever has the id by then.

use flat_recorder::layout::arena;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub(in crate::engine) struct RemoteMemory {
    pub file: Arc<File>,
    base: u64,
}

impl RemoteMemory {
    pub fn new(file: Arc<File>, base: u64) -> Self {
        Self { file, base }
    }

    /// The words from `first` on.
    pub fn skip(&self, first: usize) -> Self {
        Self::new(Arc::clone(&self.file), self.position(first))
    }

    fn position(&self, word: usize) -> u64 {
        self.base.wrapping_add(8 * word as u64)
    }

    pub fn read(&self, first: usize, count: usize) -> Option<Vec<u64>> {
        let mut bytes = vec![0; 8 * count];
        self.file.read_exact_at(&mut bytes, self.position(first)).ok()?;
        Some(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    /// The part that is in use of the arena that starts here, without the words in `gap`.
    pub fn copy_of_arena(&self, capacity: usize, gap: Range<usize>) -> Option<Vec<u64>> {
        let mut words = self.read(0, gap.start)?;
        // A block that is allocated during the copy lies past its end, and earlier words may point
        // to it. Each round takes what the last one could not see.
        for _ in 0..16 {
            let end = words.len() + gap.len();
            let Some(more @ 1..) = self.arena_in_use(capacity)?.checked_sub(end) else { break };
            words.append(&mut self.read(end, more)?);
        }
        Some(words)
    }

    pub fn arena_in_use(&self, capacity: usize) -> Option<usize> {
        Some(self.get(arena::USED)?.clamp(arena::FIRST_BLOCK as u64, capacity as u64) as usize)
    }

    pub fn get(&self, at: usize) -> Option<u64> {
        self.read(at, 1)?.pop()
    }

    /// A target that has gone shows in the next read, so most callers ignore a failure.
    pub fn write(&self, first: usize, words: &[u64]) -> bool {
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        self.file.write_all_at(&bytes, self.position(first)).is_ok()
    }

    pub fn set(&self, at: usize, word: u64) -> bool {
        self.write(at, &[word])
    }

    pub fn set_byte(&self, at: usize, byte: usize, value: u8) -> bool {
        self.file.write_all_at(&[value], self.position(at).wrapping_add(byte as u64)).is_ok()
    }
}
