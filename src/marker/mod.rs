//! The run-time half of the macros. `docs/marker-format.md` specifies what they emit.
//!
//! A macro emits as little as it can, since a crate may have thousands of probes: a static
//! [`Function`](function::Function), one function that holds the marker sites, and the test for a
//! listener. Everything else is here, once for the whole program.

pub mod call;
mod emit;
pub mod function;
pub mod future;
pub mod guard;
pub mod named;
pub mod operands;
mod returned;
pub mod ungated;
