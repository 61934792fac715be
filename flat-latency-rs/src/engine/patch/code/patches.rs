//! The jumps that are written into a process's code.

use super::{BREAKPOINT, PAGE, machine};
use crate::os::stopping::Memory;
use crate::symbols::decode::patching::JUMP_BYTES;
use std::io;
use std::ops::Range;

/// Bytes of code that are replaced, all in one page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine::patch) struct Patch {
    pub address: u64,
    pub length: usize,
    pub original: [u8; 8],
    pub replacement: [u8; 8],
}

impl Patch {
    pub fn is_before_on_page(&self, next: &Self) -> bool {
        self.end() <= next.address && self.address / PAGE == next.address / PAGE
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.length as u64)
    }

    /// From the first to the end of the last, of some that follow each other on a page.
    pub fn span_of(patches: &[Self]) -> Range<u64> {
        patches.first().zip(patches.last()).map_or(0..0, |(first, last)| first.address..last.end())
    }

    /// Whether these bytes start with its jump, or with what a breakpoint has left of that.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let (start, rest) =
            self.replacement[..self.length].split_at(BREAKPOINT.len().min(self.length));
        let after_breakpoint = bytes.strip_prefix(BREAKPOINT).filter(|_| !rest.is_empty());
        bytes.strip_prefix(start).or(after_breakpoint).is_some_and(|after| after.starts_with(rest))
    }

    /// A short jump leads to a full one, and that to a stub.
    pub fn is_short(&self) -> bool {
        self.length < JUMP_BYTES as usize
    }

    pub fn destination(&self) -> u64 {
        machine::destination(self.address, self.replacement)
    }

    /// Writes them in this order. Where nobody else writes to the pages, one call serves for all
    /// that follow each other on a page.
    pub fn write_all(
        memory: &Memory,
        patches: &[Self],
        owns_pages: bool,
        bytes_of: impl Fn(&Self) -> [u8; 8],
    ) -> io::Result<()> {
        for together in patches.chunk_by(|one, next| owns_pages && one.is_before_on_page(next)) {
            let span = Self::span_of(together);
            let length = (span.end - span.start) as usize;
            let mut bytes = match together {
                [_] => vec![0; length],
                _ => memory.read(span.start, length).ok_or(io::ErrorKind::NotFound)?,
            };
            for patch in together {
                let place = bytes.iter_mut().skip((patch.address - span.start) as usize);
                for (byte, new) in place.zip(bytes_of(patch)).take(patch.length) {
                    *byte = new;
                }
            }
            memory.write(span.start, &bytes)?;
        }
        Ok(())
    }
}
