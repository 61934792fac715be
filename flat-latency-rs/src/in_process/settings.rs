//! The header that a run gives each arena: its id, its clock and its lanes.

use crate::procfs::{online_cpus, setting};
use flat::__private::clock::{now, to_nanos};
use flat::__private::layout::{VERSION, arena, clock};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

const MAX_LANES: usize = 256;
const ONE_NANOSECOND: u64 = 1 << 32;
/// The kernel's clocks that the C library reads without a system call.
const USER_SPACE_CLOCKS: [&str; 5] =
    ["tsc", "kvm-clock", "hyperv_clocksource_tsc_page", "arch_sys_counter", "tsc-early"];

fn clock_sources(which: &str) -> String {
    setting(&format!("/sys/devices/system/clocksource/clocksource0/{which}_clocksource"))
        .unwrap_or_default()
}

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub run: u64,
    pub clock: u64,
    tick: u64,
    pub lanes: usize,
    flags: u64,
    pub heartbeat: u64,
}

impl Settings {
    pub fn new(descendants: bool) -> Self {
        static COUNTER_TICK: LazyLock<Option<u64>> = LazyLock::new(counter_tick);
        let cpus = online_cpus()
            .ok()
            .and_then(|cpus| cpus.into_iter().max())
            .map_or(MAX_LANES, |last| last as usize + 1);
        // Where lanes go by a hash of the thread, more of them make collisions rare.
        let lanes = if cfg!(target_arch = "x86_64") { cpus } else { 8 * cpus };
        let flags = [
            (arena::FLAG_NO_DESCENDANTS, !descendants),
            (arena::FLAG_HAS_RDPID, has_cpu_flag("rdpid")),
        ];
        Self {
            run: RandomState::new().hash_one(0) | 1,
            clock: if COUNTER_TICK.is_some() { clock::COUNTER } else { clock::MONOTONIC },
            tick: COUNTER_TICK.unwrap_or(ONE_NANOSECOND),
            lanes: lanes.next_power_of_two().min(MAX_LANES),
            flags: flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum(),
            heartbeat: 1,
        }
    }

    pub fn header(&self) -> [u64; arena::HEADER_WORDS] {
        let mut header = [0; arena::HEADER_WORDS];
        header[arena::VERSION] = VERSION;
        header[arena::RUN] = self.run;
        header[arena::HEARTBEAT] = self.heartbeat;
        header[arena::CLOCK] = self.clock;
        header[arena::TICK] = self.tick;
        header[arena::LANE_MASK] = self.lanes as u64 - 1;
        header[arena::FLAGS] = self.flags;
        header[arena::USED] = arena::FIRST_BLOCK as u64;
        header
    }

    pub fn has_descendants(&self) -> bool {
        self.flags & arena::FLAG_NO_DESCENDANTS == 0
    }

    /// In ticks.
    pub fn now(&self) -> u64 {
        now(self.clock)
    }

    pub fn second(&self) -> u64 {
        (1_000_000_000 << 32) / self.tick
    }

    pub fn nanos(&self, ticks: u64) -> u64 {
        to_nanos(ticks, self.tick)
    }

    pub fn clock_needs_system_call(&self) -> bool {
        self.clock == clock::MONOTONIC
            && !USER_SPACE_CLOCKS.contains(&clock_sources("current").as_str())
    }
}

fn has_cpu_flag(flag: &str) -> bool {
    use std::io::BufRead;
    // The first CPU's are enough, and reading them all is slow on a large machine.
    let lines = std::fs::File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| std::io::BufReader::new(file).lines());
    let flags = lines.map_while(Result::ok).find(|line| line.starts_with("flags"));
    flags.is_some_and(|flags| flags.split(' ').any(|found| found == flag))
}

/// The length of a tick of the TSC, if it runs at one rate and the kernel has found no fault in it.
#[cfg(target_arch = "x86_64")]
fn counter_tick() -> Option<u64> {
    use nix::time::{ClockId, clock_gettime};
    use std::time::Duration;

    let is_offered = || clock_sources("available").split(' ').any(|source| source == "tsc");
    let is_trusted = clock_sources("current") == "tsc"
        || is_offered() && has_cpu_flag("constant_tsc") && has_cpu_flag("nonstop_tsc");
    // Of several tries, the one that was interrupted least.
    let both_clocks = || {
        let tries = (0..16).filter_map(|_| {
            let before = now(clock::COUNTER);
            let nanos =
                Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC_RAW).ok()?).as_nanos();
            let spread = now(clock::COUNTER).checked_sub(before)?;
            Some((spread, before + spread / 2, nanos))
        });
        tries.min().map(|(_, ticks, nanos)| (u128::from(ticks), nanos))
    };
    let (first_ticks, first_nanos) = is_trusted.then(both_clocks)??;
    std::thread::sleep(Duration::from_millis(3));
    let (ticks, nanos) = both_clocks()?;
    Some(((nanos - first_nanos) << 32).checked_div(ticks.checked_sub(first_ticks)?)? as u64)
        .filter(|tick| *tick > 0)
}

#[cfg(target_arch = "aarch64")]
fn counter_tick() -> Option<u64> {
    let is_trusted = clock_sources("current") == "arch_sys_counter";
    (1_000_000_000_u64 << 32).checked_div(crate::sys::counter_frequency()).filter(|_| is_trusted)
}
