//! The tool's side of the recorder, which the in-process and patch engines share.
//!
//! A run in any [`Mode`] but the plain one has a [`program`], and a [`reader`] for what that hands over.

mod mode;
pub(super) mod program;
pub(super) mod reader;
pub(super) mod remote_memory;
pub(super) mod settings;
pub(crate) mod snapshot;

pub(super) use mode::{Mode, beyond_reach};

/// What recording costs on this machine, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecorderOverhead {
    /// What an empty function measures.
    pub floor: u64,
    /// What each call costs the target.
    pub cost: u64,
}
