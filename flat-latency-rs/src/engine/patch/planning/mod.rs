//! Decides which functions are patched, where, and with which hooks.
//!
//! A tail call hands the frame on, so the call ends when the frame does. The functions that a timed
//! one may jump to are therefore patched too, as *followers*. Where it may jump to something else, the
//! instructions that its callers return to are patched instead.

mod blueprint;
mod demands;
mod faults;
mod forecast;
mod functions;
mod layout;
mod neighbours;
mod operands;
mod patched_file;
mod points;
mod scripts;
mod tallies;
mod waits;
mod wishes;

pub(super) use blueprint::{Blueprint, Situation};
pub(super) use faults::may_recover_from_faults;
pub(crate) use forecast::Forecast;
pub(super) use patched_file::{Loading, PatchedFile};
pub(super) use tallies::Tallies;
