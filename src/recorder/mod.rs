//! The in-process recorder: histograms that a tool outside switches on and reads.
//!
//! `docs/in-process.md` has the protocol. Two choices shape all of it:
//!
//! - Counters belong to a CPU, not a thread, and are updated atomically. So there is no
//!   thread-local state to set up or tear down, threads and forks cost no memory, and signal
//!   handlers, destructors and allocators need no special care.
//! - The target records every function and matches no names. The tool marks what it does not want,
//!   so naming rules can change while services stay as they are.

// With the feature `off`, only calibration is left to use this.
#![cfg_attr(not(flat_live), allow(dead_code))]

mod arena;
mod calibration;
pub mod clock;
mod control;
pub mod layout;
#[cfg(flat_live)]
mod link;
#[cfg(flat_live)]
mod process;
mod timing;

pub use calibration::calibrate;
#[cfg(flat_live)]
pub(crate) use process::{ThisProcess, own_control};
#[cfg(flat_live)]
pub(crate) use timing::Timing;
