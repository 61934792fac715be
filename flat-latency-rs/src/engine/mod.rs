//! The engines.

pub(crate) mod in_process;
pub(crate) mod perf;
