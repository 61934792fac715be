//! What stands for the listeners in a build without markers. It hears nothing, and so needs neither
//! the standard library nor an allocator.

#![allow(missing_docs, reason = "each item is documented in the build that has markers")]

use crate::Event;
use core::fmt;
use core::time::Duration;

pub fn measure<T>(pattern: &str, work: impl FnOnce() -> T) -> Results {
    work();
    record(pattern).finish()
}

pub async fn measure_async(pattern: &str, work: impl IntoFuture) -> Results {
    work.await;
    record(pattern).finish()
}

pub fn record(_pattern: &str) -> Recording {
    Recording(())
}

pub fn subscribe(_pattern: &str, _hook: impl Fn(&Event) + Send + Sync + 'static) -> Subscription {
    Subscription(())
}

pub fn metrics(_patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Metrics {
    Metrics(())
}

/// Declares types with nothing in them. Each has a destructor, as the real one does, so that lints
/// treat a program alike in both builds.
macro_rules! empty_types {
    ($($(#[$attribute:meta])* $name:ident)*) => {$(
        #[derive(Debug)]
        $(#[$attribute])*
        pub struct $name(());

        impl Drop for $name {
            fn drop(&mut self) {}
        }
    )*};
}

empty_types! {
    #[must_use] Recording
    #[must_use] Subscription
    #[must_use] Metrics
    #[derive(Clone)] Threads
    #[derive(Clone)] Results
    #[derive(Clone)] Stats
}

impl Recording {
    pub fn threads(&self) -> Threads {
        Threads(())
    }

    pub fn finish(self) -> Results {
        Results(())
    }
}

impl Subscription {
    pub fn threads(&self) -> Threads {
        Threads(())
    }

    pub fn has_panicked(&self) -> bool {
        false
    }
}

impl Metrics {
    pub fn snapshot(&self) -> Results {
        Results(())
    }

    pub fn prometheus(&self) -> impl fmt::Display + Send + Sync + use<> {
        ""
    }
}

impl Threads {
    pub fn include_current(&self) {}

    pub fn include_all(&self) {}
}

impl Results {
    pub fn get(&self, _name: &str) -> Option<&Stats> {
        None
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stats> {
        core::iter::empty()
    }

    pub fn unheard(&self) -> u64 {
        0
    }

    #[must_use]
    pub fn including_unheard(self) -> Self {
        self
    }

    #[must_use]
    pub fn ignoring_unheard(self) -> Self {
        self
    }

    #[track_caller]
    pub fn assert_below(&self, _percentile: f64, _limit: Duration) {
        panic!(
            "no annotated function was called: this build has no markers (the feature `off`, or another target)"
        );
    }
}

/// Declares methods that nobody can call, since no result has a `Stats`.
macro_rules! unreachable_methods {
    ($($name:ident($($parameter:ty),*) -> $output:ty;)*) => {$(
        pub fn $name(&self $(, _: $parameter)*) -> $output {
            unreachable!()
        }
    )*};
}

impl Stats {
    unreachable_methods! {
        name() -> &str;
        count() -> u64;
        failed() -> u64;
        unheard() -> u64;
        unwound() -> u64;
        unfinished() -> u64;
        polls() -> u64;
        percentile(f64) -> Duration;
        failed_percentile(f64) -> Duration;
        min() -> Duration;
        max() -> Duration;
        total() -> Duration;
        busy() -> Duration;
        longest_poll() -> Duration;
        assert_below(f64, Duration) -> ();
    }
}

impl fmt::Display for Results {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// The answer of `enabled!`. A literal would make lints take the code that it guards for dead.
#[inline(always)]
pub fn is_wanted() -> bool {
    false
}
