//! The recorder: histograms in shared memory, which a program fills and a tool reads.
//!
//! This crate is a part of `flat` and of `flat-probe`, and has no stable API. What is stable is the
//! memory that it writes, which `layout` specifies.
//!
//! A `Control` block says which runs are recording. Each run has an `Arena` for its figures. A
//! `Timing` lives for one call, and adds that call to the arena of each run.
//!
//! The crate has no static, allocates nothing and calls no C library, so that it can run in any
//! program and in a signal handler. Whoever links it provides the memory, as a `Host`.
//!
//! - Counters belong to a CPU rather than to a thread, and are updated atomically. So there is no
//!   thread-local state to set up or tear down, and threads and forks cost no memory.
//! - For plain histograms, the program records every function and matches no names. The tool marks
//!   what it does not want. A run that wants more gives each function a `script`.

#![cfg_attr(not(test), no_std)]

#[cfg(target_has_atomic = "64")]
#[doc(hidden)]
pub mod functions;
#[doc(hidden)]
pub mod grid;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod outcome;
#[doc(hidden)]
pub mod polls;

// These read the CPU's own counter.
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod arena;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod clock;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod control;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod host;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod patch;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod script;
#[cfg(all(target_pointer_width = "64", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[doc(hidden)]
pub mod timing;

/// The name and text of each file of this crate, from which the tool builds the code that it injects.
#[cfg(feature = "sources")]
#[doc(hidden)]
pub const SOURCES: &[(&str, &str)] = {
    macro_rules! with_text {
        ($($name:literal),*) => { &[$(($name, include_str!($name))),*] };
    }
    with_text!(
        "arena.rs",
        "clock.rs",
        "control.rs",
        "functions.rs",
        "grid.rs",
        "host.rs",
        "layout.rs",
        "lib.rs",
        "outcome.rs",
        "patch/accounts.rs",
        "patch/hooks.rs",
        "patch/layout.rs",
        "patch/mod.rs",
        "patch/table.rs",
        "polls.rs",
        "script/calls.rs",
        "script/filters.rs",
        "script/layout.rs",
        "script/mod.rs",
        "script/nodes.rs",
        "script/rings.rs",
        "script/trees/handover.rs",
        "script/trees/heads.rs",
        "script/trees/mod.rs",
        "script/trees/unwinding.rs",
        "script/trees/usual.rs",
        "script/usual.rs",
        "script/value.rs",
        "timing/mod.rs",
        "timing/scripted.rs"
    )
};
