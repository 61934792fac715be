//! What runs at the entries and exits of patched functions.
//!
//! A patched function has no room for its start time, and its return address must stay as it is. So
//! each call is listed in a [`Table`](table::Table), under the address of its frame. That pairs an
//! exit with its entry through recursion, unwinding, signal handlers and coroutines.
//!
//! The tool injects this code itself, so the two always have the same version.

pub mod accounts;
pub mod hooks;
pub mod layout;
pub mod table;
