//! Where an ELF file's bytes come from.
//!
//! A file is read piece by piece rather than mapped: a mapping would need `unsafe`, and would kill
//! the reader with SIGBUS if the file shrank.

use object::{ReadCache, ReadRef};
use std::fs::File;
use std::ops::Range;

pub(crate) enum Source {
    File(ReadCache<File>),
    Memory(Vec<u8>),
}

impl<'a> ReadRef<'a> for &'a Source {
    fn len(self) -> Result<u64, ()> {
        match self {
            Source::File(file) => file.len(),
            Source::Memory(bytes) => ReadRef::len(bytes.as_slice()),
        }
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        match self {
            Source::File(file) => file.read_bytes_at(offset, size),
            Source::Memory(bytes) => bytes.as_slice().read_bytes_at(offset, size),
        }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        match self {
            Source::File(file) => file.read_bytes_at_until(range, delimiter),
            Source::Memory(bytes) => bytes.as_slice().read_bytes_at_until(range, delimiter),
        }
    }
}

/// Splits off the string before the first NUL, and the NUL.
pub(crate) fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_bytes();
    *bytes = &bytes[text.len() + 1..];
    Some(text)
}

/// The string at `offset` of a string table. The limit keeps a table without NULs from costing
/// its whole length for every name.
pub(crate) fn string_at(table: &[u8], offset: u32, limit: usize) -> Option<&[u8]> {
    let rest = table.get(offset as usize..)?;
    take_string(&mut &rest[..rest.len().min(limit)])
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    // Checking first is several times faster for text that is valid.
    str::from_utf8(bytes)
        .map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}
