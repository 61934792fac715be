//! What the running kernel offers to probe.

pub(crate) mod cgroup;
mod format;
mod mounts;
pub(crate) mod syscalls;
mod tracefs;

pub(crate) use format::{Field, Format, Storage};
pub(crate) use mounts::is_on_fuse;
pub(crate) use tracefs::{GROUP_PREFIX, Tracefs, refusal};
