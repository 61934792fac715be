//! The tool's side of the recorder, which the in-process and patch engines share.

pub(super) mod remote_memory;
pub(super) mod settings;
pub(crate) mod snapshot;

/// What recording costs on this machine, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecorderOverhead {
    /// What an empty function measures.
    pub floor: u64,
    /// What each call costs the target.
    pub cost: u64,
}
