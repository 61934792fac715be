//! A value that is made on first use, with no lock.
//!
//! `OnceLock` makes other threads wait for the one that initialises it. In the child of a fork that
//! thread may not exist, and the wait would never end.

#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::*};

/// A value that is set once and never dropped, for use in statics.
pub(crate) struct LeakedOnce<T>(AtomicPtr<T>);

impl<T: Send + Sync + 'static> LeakedOnce<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    /// Threads that race may each call `make`, and all get the first one's value.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        let mut value = self.0.load(Acquire);
        if value.is_null() {
            value = Box::into_raw(Box::new(make()));
            if let Err(first) = self.0.compare_exchange(null_mut(), value, AcqRel, Acquire) {
                // SAFETY: the box was made just above, and no other thread has seen it.
                drop(unsafe { Box::from_raw(value) });
                value = first;
            }
        }
        // SAFETY: a box that has been stored is never freed, nor borrowed mutably.
        unsafe { &*value }
    }

    /// Makes the next use start afresh. References to the old value stay valid.
    pub fn forget(&self) {
        self.0.store(null_mut(), Release);
    }
}
