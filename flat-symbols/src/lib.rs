//! What a 64-bit, little-endian ELF file says of its source code.
//!
//! Each [`SymbolSource`] gives functions and their lines: the symbol tables, Go's [`GoTable`], and
//! [`DebugInfo`]. The last also tells where a function's arguments are, as a [`Value`]. Nothing here
//! looks for files but [`debuginfod`], and that only when it is called.

pub mod debuginfod;
mod dwarf;
mod go;
mod storage;

pub use dwarf::{
    Bits, DebugInfo, Files, Inlining, NumberKind, Prologue, Request, Root, SourceFrame, Step,
    Value, Word,
};
pub use go::{GoPosition, GoTable};
pub use storage::Storage;

use sdt_reader::{Elf, Function};

/// Why something could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Its ELF structure is wrong.
    #[error(transparent)]
    Elf(#[from] sdt_reader::Error),
    /// A table is cut short or contradicts itself.
    #[error("its debug information is damaged: {0}")]
    Damaged(String),
    /// A file that holds a part of it was not found.
    #[error("its debug information needs {0}, which was not found")]
    Missing(String),
    /// An argument cannot be had. The text continues a sentence that starts with the function.
    #[error("{0}")]
    Argument(String),
    /// A server could not be asked.
    #[error("debuginfod: {0}")]
    Fetch(String),
}

impl Error {
    fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Damaged(cause.to_string())
    }
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// The path as the compiler saw it.
    pub file: String,
    /// The first line is 1.
    pub number: u32,
}

/// Something that knows a file's functions. Their names live for `'a`.
pub trait SymbolSource<'a> {
    /// The functions, in no order.
    fn functions(&self) -> Result<Vec<Function<'a>>, Error>;

    /// The line that the instruction at `address` was compiled from.
    fn line_at(&self, _address: u64) -> Result<Option<Line>, Error> {
        Ok(None)
    }
}

impl<'a> SymbolSource<'a> for &'a Elf {
    fn functions(&self) -> Result<Vec<Function<'a>>, Error> {
        Ok(Elf::functions(self)?)
    }
}
