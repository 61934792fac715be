//! What is not a measurement of probes.

pub mod doctor;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
pub mod hwlat;
pub mod list;
pub mod saved;
