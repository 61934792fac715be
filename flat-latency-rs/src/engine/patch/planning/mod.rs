//! Decides which functions are patched, where, and with which hooks.
//!
//! A tail call hands the frame on, so the call ends when the frame does. The functions that a timed
//! one may jump to are therefore patched too, as *followers*. Where it may jump to something else, the
//! instructions that its callers return to are patched instead.

mod blueprint;
mod faults;
mod forecast;
mod functions;
mod neighbours;
mod patched_file;
mod tallies;
mod waits;

pub(super) use blueprint::{Blueprint, Situation};
pub(super) use faults::may_recover_from_faults;
pub(crate) use forecast::Forecast;
pub(super) use patched_file::{Loading, PatchedFile};
pub(super) use tallies::Tallies;
