//! Times functions and spans in any Linux program. This is the library behind `flat-probe`.
//!
//! ```no_run
//! use flat_latency::{Latency, Probe, Target};
//! use std::process::Command;
//!
//! let report = Latency::new()
//!     .probe(Probe::uprobe("libc:malloc")?)
//!     .run(Target::command(Command::new("ls")))?;
//! println!("p99: {} ns", report.probes[0].figures.times.p99_ns);
//! # Ok::<(), flat_latency::Error>(())
//! ```
//!
//! It never prints, exits or handles a signal. Names in reports and errors come from the target
//! as they are: escape them before they reach a terminal.

// `docs/architecture.md` gives the order of these layers, and `tests/layers.rs` checks it.
mod analysis;
mod engine;
mod model;
mod os;
mod plan;
mod results;
mod session;
mod spec;
mod symbols;
mod tools;

pub use model::cpu_list::parse_cpus;
pub use model::error::Error;
pub use os::target::Target;
pub use results::merge::Series;
pub use results::report::{Engine, Report};
pub use results::{budget, causes, count, diff, explain, locks, prometheus, report, stat, trace};
pub use session::{CallCount, Latency, Locks, Measurement, Session, Stat, Trace};
pub use spec::{Arg, By, Filter, Gate, Interrupt, Point, Probe, ReturnProbe, parse_duration};
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use tools::fuzzing;
pub use tools::{doctor, hwlat, list, saved};
