//! Listening to a program's markers from inside it.
//!
//! A [listener](listeners) is a hook, which is [called back](callbacks), or a counter, which
//! [sums calls up](counting) for a recording or for metrics.
//!
//! Unlike the recorder that tools switch on, these lock and allocate. While a hook or this module's
//! own bookkeeping runs on a thread, that thread's markers reach no listener.

mod callbacks;
mod counting;
mod listeners;
mod metrics;
mod recording;
mod results;
mod routes;
mod subscription;

pub(crate) use callbacks::{HookedCall, reads_arguments};
pub use callbacks::{is_wanted, marker_fired};
pub(crate) use counting::CountedCall;
pub(crate) use listeners::{Audience, ThreadId, any, audience, leave_behind};
pub use metrics::{Metrics, metrics};
pub use recording::{Recording, measure, measure_async, record};
pub use results::{Results, Stats};
pub use subscription::{Subscription, Threads, subscribe};
