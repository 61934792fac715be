//! Standard SDT (USDT) markers for Rust programs.
//!
//! A marker is a NOP and an ELF note. `flat-probe`, bpftrace, gdb and perf can attach to it in a
//! release binary that is already running.
//!
//! ```
//! #[flat::probe] // markers <crate>:parse__entry and <crate>:parse__return
//! fn parse(input: &str) -> Option<u32> {
//!     let number = input.trim().parse().ok()?;
//!     flat::mark!(shop, parsed, input, number);
//!     Some(number)
//! }
//! assert_eq!(parse(" 7"), Some(7));
//! ```
//!
//! Markers exist on x86-64 and aarch64 Linux. On any other target, and with the cargo feature
//! `off`, the macros compile to the plain code.
//!
//! # From inside the program
//!
//! [`measure`] and [`record`] give the counts and percentiles of annotated functions, and
//! [`subscribe`] calls back on each entry, return and lazy marker.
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

#[doc(hidden)]
mod figures;
mod hooks;
#[doc(hidden)]
mod marker;
mod once;
mod path;
mod pattern;
#[cfg(flat_live)]
mod recorder;
mod text;

pub use hooks::{
    Event, EventKind, Recording, Results, Stats, Subscription, Threads, measure, record, subscribe,
};
pub use marker::value::Value;

/// Marks a function's entry and exit, so that its calls can be timed.
///
/// It emits the markers `NAME__entry`, `NAME__return` and, for a panic or a dropped future,
/// `NAME__unwind`. While nobody listens, a call pays for one test and branch at each end.
///
/// An `async fn`, or a function that ends in an `async` block, is timed from its future's first
/// poll to its completion, and has the markers `NAME__suspend` and `NAME__resume` too.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "query"` | The markers' stem. By default the function's name; on an `impl` block, the prefix in place of the type's name |
/// | `provider = "db"` | By default the crate's name |
/// | `args(id, sql)` | These parameters are the entry marker's [arguments](crate#arguments) |
/// | `ret` | The returned value is the return marker's argument |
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
    pub use crate::figures::*;
    pub use crate::hooks::{is_wanted, marker_fired};
    pub use crate::marker::operands::{List, Operands, Shape, link};
    #[cfg(flat_live)]
    pub use crate::marker::{call::*, function::Function, future::*};
    pub use crate::path::{declared_rust_path, normalize_rust_path, without_groups};
    pub use crate::pattern::{is_glob, matches, names_function};
    pub use sdt_macros::{enabled, mark, mark_lazy};
}
