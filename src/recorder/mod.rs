//! Hosts the recorder of `flat_recorder` in a Rust program. `docs/engines.md` has the protocol.
//!
//! System calls are made only while the program or library is being loaded. At any later time a
//! seccomp filter may punish one with death, and checking first is no help, since another thread
//! can install a filter in between. So the memory that a run needs is mapped in advance.

mod arguments;
mod binding;
mod environment;
mod home;
mod private;
mod process;

pub use home::is_watched;
pub(crate) use home::{ThisProcess, refresh_enable_mask};
