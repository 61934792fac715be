//! Results as plain data, and what can be done with them once they are measured.

pub mod budget;
pub mod causes;
pub mod count;
pub mod diff;
pub mod explain;
pub mod locks;
pub(crate) mod merge;
pub mod prometheus;
pub mod report;
pub mod stat;
pub mod trace;
