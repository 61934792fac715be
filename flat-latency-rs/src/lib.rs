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

mod advice;
mod analysis;
mod binaries;
pub mod budget;
mod clock;
mod decode;
pub mod diff;
pub mod doctor;
mod error;
mod event;
pub mod explain;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
pub mod hwlat;
mod in_process;
mod kernel;
pub mod list;
pub mod locks;
mod marks;
mod merge;
mod name;
mod perf;
mod plan;
mod procfs;
pub mod prometheus;
pub mod report;
mod resolve;
pub mod saved;
mod session;
mod spec;
mod stacks;
pub mod stat;
mod sys;
mod target;
pub mod trace;
mod value;
mod waits;

pub use error::Error;
pub use merge::Series;
pub use report::{Engine, Report};
pub use session::{Latency, Locks, Measurement, Session, Stat, Trace};
pub use spec::{
    Arg, By, Filter, Gate, Interrupt, Point, Probe, ReturnProbe, parse_cpus, parse_duration,
};
pub use target::Target;
