//! The in-process recorder: histograms that a tool outside switches on and reads.
//!
//! `docs/in-process.md` has the protocol. Three choices shape all of it:
//!
//! - Counters belong to a CPU, not a thread, and are updated atomically. So there is no
//!   thread-local state to set up or tear down, threads and forks cost no memory, and signal
//!   handlers, destructors and allocators need no special care.
//! - The target records every function and matches no names. The tool marks what it does not want,
//!   so naming rules can change while services stay as they are.
//! - System calls are made only while the program or library is being loaded. At any later time a
//!   seccomp filter may punish one with death, and checking first is no help, since another thread
//!   can install a filter in between. So the memory that a run needs is mapped in advance.

// With the feature `off`, only calibration is left to use this.
#![cfg_attr(not(flat_live), allow(dead_code))]

mod arena;
mod calibration;
pub mod clock;
mod control;
#[cfg(flat_live)]
mod environment;
#[cfg(flat_live)]
mod home;
pub mod layout;
#[cfg(flat_live)]
mod process;
mod timing;

pub use calibration::calibrate;
#[cfg(flat_live)]
pub(crate) use home::{ThisProcess, is_watched, own_control, refresh_gate};
#[cfg(flat_live)]
pub(crate) use timing::Timing;
