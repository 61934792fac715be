//! Probes for Rust programs, which cost a nanosecond until someone listens.
//!
//! Mark what matters. `flat-probe` then times it in a release binary that is already running, with no
//! root and no restart. The marks are standard SDT (USDT) markers, so bpftrace, gdb and perf see them too.
//!
//! # Time a function, by route, with its failures apart
//!
//! ```
//! struct Request {
//!     path: String,
//! }
//!
//! #[flat::probe(args(route = request.path.as_str()), err)]
//! fn handle(request: &Request) -> Result<u32, std::num::ParseIntError> {
//!     request.path.trim_start_matches("/orders/").parse()
//! }
//! assert_eq!(handle(&Request { path: "/orders/7".into() }), Ok(7));
//! ```
//!
//! `flat-probe handle --by route -p PID` shows each route's percentiles. [`probe`] has the options,
//! and also goes on a whole `impl` block or module.
//!
//! # Time a block, a future or a spawned task
//!
//! ```
//! # fn spawn(_: impl Future + Send + 'static) {}
//! # async fn fetch_price() -> u32 { 7 }
//! # async fn send_receipt() {}
//! use flat::ProbeFuture;
//!
//! #[flat::probe]
//! async fn checkout(cart: &[u8]) -> u32 {
//!     let items = {
//!         let _span = flat::span!("decode");
//!         cart.len() as u32
//!     };
//!     let price = fetch_price().probed("price").await;
//!     spawn(send_receipt().in_current_call());
//!     items * price
//! }
//! # let test = flat::measure_async("*", checkout(b"tea"));
//! # let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
//! # let std::task::Poll::Ready(results) = std::pin::pin!(test).poll(context) else { panic!() };
//! # assert_eq!(results.iter().count(), 4);
//! ```
//!
//! `flat-probe --slowest 3 -p PID` shows the slowest checkouts, with these inside them.
//!
//! # Time the spans that a service has already
//!
//! With the cargo feature `tracing`, one layer makes each span a probe:
//!
//! ```
//! # #[cfg(feature = "tracing")] {
//! use tracing_subscriber::prelude::*;
//!
//! tracing_subscriber::registry().with(flat::tracing::layer()).init();
//! # let results = flat::measure("query", || tracing::info_span!("query").in_scope(|| ()));
//! # assert_eq!(results.get("query").unwrap().count(), 1);
//! # }
//! ```
//!
//! # Guard a latency in a test
//!
//! ```
//! use std::time::Duration;
//!
//! #[flat::probe]
//! fn lookup(key: u32) -> u32 {
//!     key.reverse_bits()
//! }
//!
//! let workload = || (0..1000).map(lookup).max();
//! flat::measure("lookup", workload).assert_below(99.0, Duration::from_secs(1));
//! ```
//!
//! [`measure`] hears the test's own thread. [`Results::including_unheard`] adds a pool's workers, and
//! [`measure_async`] takes a future. [`subscribe`] calls a hook at each entry, return and lazy marker.
//!
//! # Serve the figures as metrics
//!
//! ```
//! #[flat::probe]
//! fn flush() {}
//!
//! let metrics = flat::metrics(["flush"]);
//! flush();
//! let page = metrics.prometheus().to_string();
//! assert!(page.contains("flat_call_duration_seconds_count{"));
//! ```
//!
//! # Other targets, and switching it off
//!
//! Markers exist on x86-64 and aarch64 Linux. On any other target, and with the cargo feature `off`,
//! the macros compile to the plain code and this crate is `no_std`.
//!
//! # Arguments
//!
//! A marker carries up to 12 operands. Arguments are borrowed, never moved.
//!
//! | Argument | Operands |
//! |---|---|
//! | integers up to 64 bits, `bool`, `char` | one, with its size and sign |
//! | `f32`, `f64` | one: its bits |
//! | raw pointers, `NonNull` | one: the address |
//! | `str`, `String`, `[u8]`, `[u8; N]`, `Vec<u8>` | two: pointer and length |
//! | `CStr`, `CString` | one: the pointer |
//! | a reference to one of these | those of the value |
//!
//! Six strings are the most that fit:
//!
//! ```compile_fail,E0080
//! flat::mark!(db, flush, "1", "3", "5", "7", "9", "11", "13");
//! ```

#![cfg_attr(not(flat_shared), no_std)]

#[cfg(flat_shared)]
#[doc(hidden)]
pub mod clock;
mod event;
#[cfg(flat_shared)]
#[doc(hidden)]
mod figures;
mod futures;
#[cfg(flat_live)]
mod hooks;
#[cfg(not(flat_live))]
#[path = "inert.rs"]
mod hooks;
#[cfg(flat_live)]
#[doc(hidden)]
mod marker;
#[cfg(flat_live)]
mod once;
#[cfg(flat_shared)]
mod path;
#[cfg(flat_shared)]
mod pattern;
#[cfg(flat_live)]
mod recorder;
mod span;
#[cfg(flat_shared)]
mod text;
#[cfg(feature = "tracing")]
pub mod tracing;
mod value;

pub use event::{Event, EventKind};
pub use futures::{ProbeFuture, Probed};
pub use hooks::{Metrics, Recording, Results, Stats, Subscription, Threads};
pub use hooks::{measure, measure_async, metrics, record, subscribe};
pub use span::Span;
pub use value::Value;

/// Begins the call of a task that is being spawned. Tools know the probe by this function's path.
#[cfg(flat_live)]
#[inline]
#[allow(
    unsafe_code,
    named_asm_labels,
    reason = "lints see the assembly of this crate's own macros"
)]
fn spawned_task() -> marker::call::Call {
    sdt_macros::begin_future!(crate; flat, spawned_task)
}

/// Marks a function's entry and exit, so that its calls can be timed.
///
/// It emits the markers `NAME__entry`, `NAME__return` and, for a panic or a dropped future,
/// `NAME__unwind`. While nobody listens, a call pays for one test and branch at each end.
///
/// An `async fn` is timed from its future's first poll to its completion, and has the markers
/// `NAME__suspend` and `NAME__resume` too. So is a function that is only an `async` block, bare or in
/// `Box::pin`. If other statements come before the block, the time begins with those.
///
/// On an `impl` block or an inline `mod`, it applies to every function inside but `const fn`s.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "query"` | The markers' stem. By default the function's name; on an `impl` block or a module, a prefix for those names |
/// | `provider = "db"` | By default the crate's name |
/// | `args(id, sql)` | These parameters are the entry marker's [arguments](crate#arguments) |
/// | `args(rows = table.len())` | So is this expression. It is evaluated only while someone reads the arguments |
/// | `ret` | The returned value is the return marker's argument |
/// | `err` | Calls that return `Err` are timed apart, as failed. On a block, it applies where the return type is named `Result` |
/// | `skip` | Leaves this out of the annotated `impl` block or module around it |
/// | `semaphore = false` | NOPs alone: no test, no branch, no in-process recording and no hooks |
/// | `crate = path` | Where this crate is, if not at `::flat` |
///
/// ```
/// #[flat::probe(name = "query", provider = "db", args(id, sql), ret)]
/// async fn run(id: u64, sql: &str) -> usize {
///     sql.len()
/// }
///
/// struct Cache(Vec<u32>);
///
/// #[flat::probe] // every method but `const fn`s, as Cache_get and Cache_put
/// impl Cache {
///     fn get(&self, slot: usize) -> Option<&u32> {
///         self.0.get(slot)
///     }
///
///     #[flat::probe(args(value))]
///     fn put(&mut self, value: u32) {
///         self.0.push(value)
///     }
///
///     #[flat::probe(skip)]
///     fn len(&self) -> usize {
///         self.0.len()
///     }
/// }
/// ```
#[cfg(flat_live)]
pub use sdt_macros::probe;
/// Marks a function's entry and exit. In this build it leaves the function as it is.
#[cfg(not(flat_live))]
pub use sdt_macros::probe_inert as probe;

/// A bare marker: a NOP, whose [arguments](crate#arguments) are always evaluated.
///
/// ```
/// let (pages, dirty) = (12_u32, true);
/// flat::mark!(db, flush, pages, dirty);
/// ```
#[macro_export]
macro_rules! mark {
    ($($input:tt)*) => { $crate::__private::mark!($crate; $($input)*) };
}

/// A marker whose [arguments](crate#arguments) are evaluated only while someone listens.
///
/// ```
/// # fn explain(query: &str) -> String { unreachable!("nobody listens to {query}") }
/// flat::mark_lazy!(db, plan, explain("select 1").len());
/// ```
#[macro_export]
macro_rules! mark_lazy {
    ($($input:tt)*) => { $crate::__private::mark_lazy!($crate; $($input)*) };
}

/// Whether someone listens to the marker of this name, in this executable or shared library.
///
/// ```
/// if flat::enabled!(db, plan) {
///     let plan = format!("scan {}", 42);
///     flat::mark!(db, plan, plan);
/// }
/// ```
#[macro_export]
macro_rules! enabled {
    ($($input:tt)*) => { $crate::__private::enabled!($crate; $($input)*) };
}

/// What the macros expand to, and what the other flat crates share. No part of it is stable.
#[doc(hidden)]
pub mod __private {
    #[cfg(flat_shared)]
    pub use crate::{
        clock,
        figures::*,
        path::{declared_rust_path, normalize_rust_path, without_groups},
        pattern::{is_glob, matches, names_function},
    };
    #[cfg(flat_live)]
    pub use crate::{
        hooks::marker_fired,
        marker::{call::*, function::Function, future::*, guard::*, operands::*, ungated::Ungated},
        recorder::is_watched,
    };
    #[cfg(flat_live)]
    pub use sdt_macros::{enabled, mark, mark_lazy, span};
    #[cfg(not(flat_live))]
    pub use sdt_macros::{
        enabled_inert as enabled, mark_inert as mark, mark_lazy_inert as mark_lazy,
        span_inert as span,
    };

    pub use crate::hooks::is_wanted;
}
