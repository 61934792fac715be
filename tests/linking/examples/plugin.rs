//! The same calls, from a shared library.

#![allow(unsafe_code)]

/// What the host calls.
#[flat::probe]
#[no_mangle]
pub extern "C" fn outer(calls: u32) -> u32 {
    dependency::run(calls)
}
