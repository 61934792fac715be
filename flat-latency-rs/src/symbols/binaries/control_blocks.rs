//! The recorder's control blocks in a file.

use super::Binary;
use flat_recorder::layout::{SECTION, control};

/// More copies of `flat` in one file than any real program has.
const MAX_BLOCKS: usize = 16;

/// A control block as it is in the file. Each copy of `flat` has one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockInFile {
    pub offset: u64,
    pub version: u64,
    pub capabilities: u64,
}

impl Binary {
    pub fn control_blocks(&self) -> Vec<BlockInFile> {
        let data = self.elf.section_data(SECTION).ok().flatten().unwrap_or_default();
        let range = self.elf.section_range(SECTION);
        let start = range.and_then(|range| self.elf.file_offset(range.start)).unwrap_or(0);
        let words = Vec::from_iter(data.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
        let mut blocks = Vec::new();
        for (index, header) in words.windows(control::SLOTS).enumerate() {
            if header[control::MAGIC] == control::MAGIC_VALUE && blocks.len() < MAX_BLOCKS {
                blocks.push(BlockInFile {
                    offset: start.wrapping_add(8 * index as u64),
                    version: header[control::VERSION],
                    capabilities: header[control::CAPABILITIES],
                });
            }
        }
        blocks
    }
}
