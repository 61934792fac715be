//! The small pieces of state by which the decoder drops or completes a sample.

use crate::model::event::{EventKind, Moment, Task};
use crate::model::mapping::Mapping;
use crate::model::step::Step;
use crate::os::kernel::syscalls::{OF_PROBES, RESTORED};
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread that starts during attaching may have two events for one stream. Both then write the
/// same hit, one after the other.
pub(super) struct Duplicates {
    /// The latest sample of each ring.
    latest: Vec<Option<SampleOrigin>>,
}

#[derive(Clone, Copy)]
pub(super) struct SampleOrigin {
    pub tid: u32,
    pub stream: usize,
    pub perf_event: u64,
}

impl Duplicates {
    pub fn new(rings: usize) -> Self {
        Self { latest: vec![None; rings] }
    }

    #[inline]
    pub fn is_duplicate(&mut self, ring: usize, origin: SampleOrigin) -> bool {
        if let Some(latest) = self.latest[ring]
            && (latest.tid, latest.stream) == (origin.tid, origin.stream)
            && latest.perf_event != origin.perf_event
        {
            return true;
        }
        self.latest[ring] = Some(origin);
        false
    }

    pub fn forget(&mut self, tid: u32) {
        for latest in &mut self.latest {
            latest.take_if(|origin| origin.tid == tid);
        }
    }
}

/// The processes that have 32 bits, and so number their system calls otherwise.
pub(super) struct CompatProcesses {
    pids: FxHashSet<u32>,
    /// How many such programs there have been.
    pub programs: u64,
}

impl CompatProcesses {
    pub fn new(pids: impl IntoIterator<Item = u32>) -> Self {
        let pids = FxHashSet::from_iter(pids);
        Self { programs: pids.len() as u64, pids }
    }

    #[inline]
    pub fn contains(&self, pid: u32) -> bool {
        !self.pids.is_empty() && self.pids.contains(&pid)
    }

    pub fn observe(&mut self, task: Task, kind: EventKind) {
        match kind {
            EventKind::Started { parent } if self.pids.contains(&parent.pid) => {
                self.pids.insert(task.pid);
            }
            EventKind::Started { .. } | EventKind::Executed(_) => {
                self.pids.remove(&task.pid);
            }
            _ => {}
        }
    }

    /// A low vDSO gives such a program away. Asking each sample for its width would cost a tenth more.
    pub fn observe_mapping(&mut self, pid: u32, mapping: &Mapping) {
        let is_low_vdso = mapping.path.as_os_str() == "[vdso]" && mapping.addresses.end <= 1 << 32;
        if is_low_vdso && self.pids.insert(pid) {
            self.programs += 1;
        }
    }
}

/// The kernel's trampolines make system calls of their own, which are not the program's.
#[derive(Default)]
pub(super) struct TrampolineSyscalls {
    /// The threads that have entered one, and not been seen to leave it.
    inside: FxHashSet<u32>,
}

impl TrampolineSyscalls {
    /// `syscall` says whether the sample begins or ends a system call, and has that call's number.
    #[inline]
    pub fn is_one(&mut self, tid: u32, syscall: Option<(Step, u64)>) -> bool {
        match syscall {
            // It restores the registers, as a signal handler's return does, and so loses its number.
            Some((Step::End, RESTORED)) => self.inside.remove(&tid),
            Some((step, number)) if OF_PROBES.contains(&number) => {
                if step == Step::Begin {
                    self.inside.insert(tid);
                }
                true
            }
            _ => false,
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.inside.remove(&tid);
    }
}

/// Turns the counters' values in each sample into how far they have run since the last.
pub(super) struct CounterReadings {
    counters: usize,
    /// Whether each thread has counters of its own. Otherwise each CPU has one set.
    is_by_thread: bool,
    /// The counters' values in the latest sample, keyed by CPU and thread.
    latest: FxHashMap<(u32, u32), Vec<u64>>,
    advances: Vec<u64>,
}

impl CounterReadings {
    pub fn new(counters: usize, is_by_thread: bool) -> Self {
        Self { counters, is_by_thread, latest: FxHashMap::default(), advances: Vec::new() }
    }

    pub fn advance(&mut self, at: Moment, values: &[[u8; 8]]) -> &[u64] {
        let thread = if self.is_by_thread { at.task.tid } else { 0 };
        let latest = self.latest.entry((at.cpu, thread)).or_insert_with(|| vec![0; self.counters]);
        self.advances.clear();
        for (latest, value) in latest.iter_mut().zip(values) {
            let value = u64::from_ne_bytes(*value);
            self.advances.push(value.saturating_sub(*latest));
            *latest = value;
        }
        &self.advances
    }

    pub fn forget(&mut self, tid: u32) {
        if self.counters > 0 && tid != 0 {
            self.latest.retain(|(_, thread), _| *thread != tid);
        }
    }
}
