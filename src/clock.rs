//! The fastest clock that can be trusted: the CPU's counter, or else the monotonic clock.

#![allow(unsafe_code)]

use flat_recorder::clock::{counter, to_nanos};
use flat_recorder::layout::clock::{COUNTER, MONOTONIC};
use std::io::{BufRead, BufReader};
use std::time::Duration;

/// The kernel's clocks that the C library reads without a system call.
const USER_SPACE_CLOCKS: [&str; 5] =
    ["tsc", "kvm-clock", "hyperv_clocksource_tsc_page", "arch_sys_counter", "tsc-early"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    /// One of the recorder's clocks.
    pub which: u64,
    /// The nanoseconds in a tick, with 32 bits after the point.
    pub tick: u64,
}

/// One instant on two clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Instant {
    pub ticks: u64,
    pub nanos: u64,
}

impl Clock {
    pub const MONOTONIC: Self = Self { which: MONOTONIC, tick: 1 << 32 };

    /// The TSC, if it runs at one rate and the kernel has found no fault in it. Its rate is
    /// measured against the raw monotonic clock, over `patience`.
    #[cfg(target_arch = "x86_64")]
    pub fn best(patience: Duration) -> Self {
        let is_offered = || sources("available").split(' ').any(|source| source == "tsc");
        let is_trusted = sources("current") == "tsc"
            || is_offered() && has_cpu_flag("constant_tsc") && has_cpu_flag("nonstop_tsc");
        let calibrated = is_trusted.then(|| {
            let counter = Self { which: COUNTER, tick: 0 };
            let first = counter.beside(raw_nanos);
            std::thread::sleep(patience);
            Self::between(first, counter.beside(raw_nanos))
        });
        calibrated.flatten().unwrap_or(Self::MONOTONIC)
    }

    /// The counter, whose rate the firmware states.
    #[cfg(target_arch = "aarch64")]
    pub fn best(_patience: Duration) -> Self {
        let second =
            Instant { ticks: flat_recorder::clock::counter_frequency(), nanos: 1_000_000_000 };
        Self::between(Instant::default(), second)
            .filter(|_| sources("current") == "arch_sys_counter")
            .unwrap_or(Self::MONOTONIC)
    }

    /// The counter that made these two readings.
    pub fn between(first: Instant, second: Instant) -> Option<Self> {
        let (nanos, ticks) =
            (second.nanos.checked_sub(first.nanos)?, second.ticks.checked_sub(first.ticks)?);
        let tick = u64::try_from((u128::from(nanos) << 32).checked_div(ticks.into())?).ok()?;
        (tick > 0).then_some(Self { which: COUNTER, tick })
    }

    pub fn is_counter(self) -> bool {
        self.which == COUNTER
    }

    /// Reads the clock, in its own ticks.
    #[inline(always)]
    pub fn now(self) -> u64 {
        if self.is_counter() { counter() } else { monotonic_nanos() }
    }

    pub fn nanos(self, ticks: u64) -> u64 {
        to_nanos(ticks, self.tick)
    }

    pub fn ticks(self, nanos: u64) -> u64 {
        u64::try_from((u128::from(nanos) << 32) / u128::from(self.tick)).unwrap_or(u64::MAX)
    }

    /// Of several tries at reading this and another clock at once, the one interrupted least.
    pub fn beside(self, other: impl Fn() -> u64) -> Instant {
        let tries = (0..16).map(|_| {
            let (before, nanos, after) = (self.now(), other(), self.now());
            let spread = after.wrapping_sub(before);
            (spread, Instant { ticks: before.wrapping_add(spread / 2), nanos })
        });
        tries.min_by_key(|(spread, _)| *spread).map(|(_, instant)| instant).unwrap_or_default()
    }

    pub fn needs_system_call(self) -> bool {
        !self.is_counter() && !USER_SPACE_CLOCKS.contains(&sources("current").as_str())
    }
}

/// The monotonic clock as a target reads it.
#[inline(never)]
pub fn monotonic_nanos() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// The clock that no time service speeds up or slows.
pub fn raw_nanos() -> u64 {
    read(libc::CLOCK_MONOTONIC_RAW)
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn sources(which: &str) -> String {
    let path = format!("/sys/devices/system/clocksource/clocksource0/{which}_clocksource");
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

pub fn has_cpu_flag(flag: &str) -> bool {
    let Ok(file) = std::fs::File::open("/proc/cpuinfo") else { return false };
    // The first CPU's are enough, and reading them all is slow on a large machine.
    let mut lines = BufReader::new(file).lines().map_while(Result::ok);
    let flags = lines.find(|line| line.starts_with("flags"));
    flags.is_some_and(|flags| flags.split(' ').any(|found| found == flag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_converts_both_ways_at_any_rate() {
        const HOUR: u64 = 3_600_000_000_000;
        for hertz in [24_000_000, 2_599_998_000, 5_000_000_000] {
            let (first, ticks) = (Instant { ticks: 1 << 60, nanos: 7 }, hertz * 3600);
            let clock = Clock::between(
                first,
                Instant { ticks: first.ticks + ticks, nanos: first.nanos + HOUR },
            )
            .unwrap();
            assert!(
                clock.nanos(ticks).abs_diff(HOUR) < 5000
                    && clock.ticks(HOUR).abs_diff(ticks) < 25_000,
                "{hertz}"
            );
            assert!(clock.nanos(hertz / 1000).abs_diff(1_000_000) <= 1);
        }
    }

    #[test]
    fn a_counter_that_stands_or_goes_back_is_no_clock() {
        let later =
            |ticks| Clock::between(Instant { ticks: 10, nanos: 0 }, Instant { ticks, nanos: 100 });
        assert_eq!([later(10), later(9)], [None; 2]);
    }
}
