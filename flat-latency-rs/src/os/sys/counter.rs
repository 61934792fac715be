//! Counters, by perf's names for them.

use perf_event_open_sys::bindings::*;
use std::fs;
use std::path::Path;

const PMUS: &str = "/sys/bus/event_source/devices";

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

    /// A hybrid CPU has a PMU for each kind of core, and a hardware event counts on one of them only.
    /// These are the events that together count it everywhere.
    pub fn on_each_kind_of_core(self) -> Vec<Self> {
        self.on_each_of(&core_pmus(Path::new(PMUS)))
    }

    fn on_each_of(self, pmus: &[u64]) -> Vec<Self> {
        if pmus.len() < 2 || !matches!(self.kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE) {
            return vec![self];
        }
        pmus.iter()
            .map(|pmu| Self { config: self.config | pmu << PERF_PMU_TYPE_SHIFT, ..self })
            .collect()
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

/// The types of the PMUs that count for some of the cores. Those list their `cpus`.
fn core_pmus(devices: &Path) -> Vec<u64> {
    let pmus = fs::read_dir(devices).into_iter().flatten().flatten().map(|entry| entry.path());
    let has_cores =
        |pmu: &Path| fs::read_to_string(pmu.join("cpus")).is_ok_and(|cpus| !cpus.trim().is_empty());
    let type_of = |pmu: &Path| fs::read_to_string(pmu.join("type")).ok()?.trim().parse().ok();
    let mut types =
        Vec::from_iter(pmus.filter(|pmu| has_cores(pmu)).filter_map(|pmu| type_of(&pmu)));
    types.sort_unstable();
    types
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hardware_event_is_opened_on_each_kind_of_core() {
        let devices = tempfile::tempdir().unwrap();
        for (name, number, list) in
            [("cpu_core", 4, "cpus"), ("cpu_atom", 10, "cpus"), ("uncore", 12, "cpumask")]
        {
            let pmu = devices.path().join(name);
            fs::create_dir(&pmu).unwrap();
            fs::write(pmu.join("type"), format!("{number}\n")).unwrap();
            fs::write(pmu.join(list), "0-3\n").unwrap();
        }
        let configs = |name| {
            let events = Counter::named(name).unwrap().on_each_of(&core_pmus(devices.path()));
            Vec::from_iter(events.iter().map(|event| event.config))
        };
        assert_eq!(configs("instructions"), [4 << 32 | 1, 10 << 32 | 1]);
        assert_eq!(configs("task-clock"), [1]);
    }

    #[test]
    fn cache_events_are_numbered_as_the_kernel_numbers_them() {
        let expected = PERF_COUNT_HW_CACHE_DTLB
            | PERF_COUNT_HW_CACHE_OP_WRITE << 8
            | PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
        assert_eq!(Counter::named("dTLB-store-misses").unwrap().config, u64::from(expected));
        assert_eq!(Counter::named("dTLB-misses"), None);
    }
}
