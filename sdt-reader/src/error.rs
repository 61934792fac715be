use std::io;

/// Why a file could not be read. The caller knows which file it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// A directory, a pipe or a device.
    #[error("not a regular file")]
    NotRegular,
    /// The file does not start as an ELF file does.
    #[error("not an ELF file ({0})")]
    NotElf(&'static str),
    /// The file ends before something that its headers promise.
    #[error("truncated or corrupt ELF file: {what} ends at byte {needed}, but the file has {size}")]
    #[non_exhaustive]
    Truncated {
        /// The part that is cut.
        what: String,
        /// Where that part ends.
        needed: u64,
        /// The file's length.
        size: u64,
    },
    /// A part of the file contradicts the format.
    #[error("corrupt ELF file: {0}")]
    Corrupt(String),
}

impl Error {
    pub(crate) fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }
}
