//! Listening to a program's markers from inside it.
//!
//! Unlike the recorder that tools switch on, hooks lock and allocate. While one of them, or this
//! module's own bookkeeping, runs on a thread, that thread's markers reach no hook.

mod dispatch;
mod recording;
mod results;
mod subscription;

#[cfg(flat_live)]
pub(crate) use dispatch::{HookedCall, any, leave_behind};
pub use dispatch::{is_wanted, marker_fired};
pub use recording::{Recording, measure, record};
pub use results::{Results, Stats};
pub use subscription::{Event, EventKind, Subscription, Threads, subscribe};
