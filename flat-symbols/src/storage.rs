//! The bytes that debug information is read from.

use crate::Error;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use typed_arena::Arena;

/// No real section shrinks to less than this part of itself.
const BEST_COMPRESSION: u64 = 1000;

/// A copy is safe from a build that overwrites the file meanwhile.
const LARGEST_COPY: u64 = 32 << 20;

pub(crate) type ElfFile<'a> = ElfFile64<'a, LittleEndian>;

/// Keeps files and decompressed sections for as long as anything borrows from them.
#[derive(Default)]
pub struct Storage {
    mappings: Arena<Mmap>,
    copies: Arena<Vec<u8>>,
}

impl Storage {
    /// The bytes of a file. A large one is mapped, so that only the pages that are used are read.
    #[allow(unsafe_code)]
    pub fn load(&self, file: &File) -> Result<&[u8], Error> {
        let length = file.metadata()?.len();
        if length <= LARGEST_COPY {
            let mut bytes = vec![0; length as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(self.copies.alloc(bytes));
        }
        // SAFETY: the bytes are only parsed, with every offset checked, so a change to the file can
        // do no more than spoil the result. Cutting it short ends this process with SIGBUS.
        Ok(self.mappings.alloc(unsafe { Mmap::map(file)? }))
    }

    /// An absent section is empty.
    pub(crate) fn section<'a>(&'a self, elf: &ElfFile<'a>, name: &str) -> Result<&'a [u8], Error> {
        let Some(section) = elf.section_by_name(name) else { return Ok(&[]) };
        let stored = section.compressed_data().map_err(Error::damaged)?;
        if stored.uncompressed_size / BEST_COMPRESSION > stored.data.len() as u64 {
            return Err(Error::damaged(format!("{name} claims to be far larger than it can be")));
        }
        Ok(match stored.decompress().map_err(Error::damaged)? {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.copies.alloc(bytes),
        })
    }
}
