//! The running system: its calls, `/proc`, tracefs, clocks, and the tasks of a target.

pub(crate) mod advice;
pub(crate) mod counters;
pub(crate) mod descriptor_names;
pub(crate) mod kernel;
pub(crate) mod perf_events;
pub(crate) mod procfs;
mod settings;
pub(crate) mod stopping;
pub(crate) mod sys;
pub(crate) mod target;

pub(crate) use flat::__private::clock;
