use std::io;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be measured. Each message names the cause and, if there is one, the
/// fix. It may quote names from the target: escape it before it reaches a terminal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A probe, argument, duration or combination of options is written wrongly.
    #[error("{0}")]
    Usage(String),
    /// The process, file, function or marker does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It exists, but cannot be measured as asked.
    #[error("{0}")]
    Unsupported(String),
    /// The request is past a documented limit.
    #[error("{0}")]
    Limit(String),
    /// What should be a saved result is something else, cut short, or from a later version.
    #[error("{0}")]
    Unreadable(String),
    /// A file could not be read as ELF.
    #[error("{path}: {cause}")]
    #[non_exhaustive]
    Elf {
        /// The file.
        path: String,
        /// What is wrong with it.
        cause: sdt_reader::Error,
    },
    /// The system refused for want of a privilege, a feature or a resource.
    #[error("cannot {action}: {cause}. {advice}")]
    #[non_exhaustive]
    Refused {
        /// What was tried.
        action: String,
        /// The system's answer.
        cause: io::Error,
        /// The present setting, and the fix.
        advice: String,
    },
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

/// Names the operation that a system call was part of.
pub(crate) trait OrCannot<T> {
    fn or_cannot(self, action: impl ToString) -> Result<T>;
}

impl<T, E: Into<io::Error>> OrCannot<T> for Result<T, E> {
    fn or_cannot(self, action: impl ToString) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
    }
}

impl Error {
    /// An error cannot be cloned, and one refusal may stand for many probes.
    pub(crate) fn duplicate(&self) -> Self {
        let Self::Refused { action, cause, advice } = self else {
            return Self::Unsupported(self.to_string());
        };
        let cause = cause.raw_os_error().map_or(cause.kind().into(), io::Error::from_raw_os_error);
        Self::Refused { action: action.clone(), cause, advice: advice.clone() }
    }
}
