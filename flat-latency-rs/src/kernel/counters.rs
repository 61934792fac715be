//! Counters, by perf's names for them.

use perf_event_open_sys::bindings::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Counter {
    pub kind: u32,
    pub config: u64,
}

const fn software(config: u32) -> Counter {
    Counter { kind: PERF_TYPE_SOFTWARE, config: config as u64 }
}

impl Counter {
    pub const DUMMY: Self = software(PERF_COUNT_SW_DUMMY);
    pub const CPU_CLOCK: Self = software(PERF_COUNT_SW_CPU_CLOCK);
    pub const TASK_CLOCK: Self = software(PERF_COUNT_SW_TASK_CLOCK);
    pub const SWITCHES: Self = software(PERF_COUNT_SW_CONTEXT_SWITCHES);
    pub const MINOR_FAULTS: Self = software(PERF_COUNT_SW_PAGE_FAULTS_MIN);
    pub const MAJOR_FAULTS: Self = software(PERF_COUNT_SW_PAGE_FAULTS_MAJ);

    pub fn named(name: &str) -> Option<Self> {
        let hardware = |config: u32| Self { kind: PERF_TYPE_HARDWARE, config: config.into() };
        Some(match name {
            "cpu-clock" => Self::CPU_CLOCK,
            "task-clock" => Self::TASK_CLOCK,
            "page-faults" | "faults" => software(PERF_COUNT_SW_PAGE_FAULTS),
            "minor-faults" => Self::MINOR_FAULTS,
            "major-faults" => Self::MAJOR_FAULTS,
            "context-switches" | "cs" => Self::SWITCHES,
            "cpu-migrations" | "migrations" => software(PERF_COUNT_SW_CPU_MIGRATIONS),
            "alignment-faults" => software(PERF_COUNT_SW_ALIGNMENT_FAULTS),
            "emulation-faults" => software(PERF_COUNT_SW_EMULATION_FAULTS),
            "cycles" | "cpu-cycles" => hardware(PERF_COUNT_HW_CPU_CYCLES),
            "instructions" => hardware(PERF_COUNT_HW_INSTRUCTIONS),
            "cache-references" => hardware(PERF_COUNT_HW_CACHE_REFERENCES),
            "cache-misses" => hardware(PERF_COUNT_HW_CACHE_MISSES),
            "branches" | "branch-instructions" => hardware(PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            "branch-misses" => hardware(PERF_COUNT_HW_BRANCH_MISSES),
            "bus-cycles" => hardware(PERF_COUNT_HW_BUS_CYCLES),
            "stalled-cycles-frontend" => hardware(PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
            "stalled-cycles-backend" => hardware(PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
            "ref-cycles" => hardware(PERF_COUNT_HW_REF_CPU_CYCLES),
            _ => return Self::of_cache(name),
        })
    }

    /// Such as `LLC-load-misses`. Each list is in the order of the kernel's numbers.
    fn of_cache(name: &str) -> Option<Self> {
        let caches = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
        let accesses = [
            ["loads", "load-misses"],
            ["stores", "store-misses"],
            ["prefetches", "prefetch-misses"],
        ];
        let (cache, rest) = (0..).zip(caches).find_map(|(index, cache)| {
            Some((index, name.strip_prefix(cache)?.strip_prefix('-')?))
        })?;
        let access = accesses.as_flattened().iter().position(|access| *access == rest)? as u64;
        Some(Self {
            kind: PERF_TYPE_HW_CACHE,
            config: cache | (access / 2) << 8 | (access % 2) << 16,
        })
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(self) -> bool {
        self == Self::CPU_CLOCK || self == Self::TASK_CLOCK
    }

    /// Whether each step of it can be a sample. The others can only be read.
    pub fn is_discrete(self) -> bool {
        self.kind == PERF_TYPE_SOFTWARE && !self.is_clock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_events_are_numbered_as_the_kernel_numbers_them() {
        let expected = PERF_COUNT_HW_CACHE_DTLB
            | PERF_COUNT_HW_CACHE_OP_WRITE << 8
            | PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
        assert_eq!(Counter::named("dTLB-store-misses").unwrap().config, u64::from(expected));
        assert_eq!(Counter::named("dTLB-misses"), None);
    }
}
