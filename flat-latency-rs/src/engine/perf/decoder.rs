//! From the records of the rings to events: without duplicates, strangers, this program's own or
//! the probes' own.

use super::memory::ReadableMemory;
use super::overhead_model::{LatestHits, OverheadModel};
use super::record::{self, Record, Sample};
use super::rings::RingRecord;
use super::stream::Stream;
use crate::model::event::{Event, EventKind, Hit, InterruptLevel, Moment, Task};
use crate::model::step::Step;
use crate::os::kernel::syscalls::{OF_PROBES, RESTORED};
use crate::os::sys::perf::Inherit;
use rustc_hash::{FxHashMap, FxHashSet};

/// The last sample that a ring gave.
#[derive(Clone, Copy, Default)]
struct Previous {
    tid: u32,
    stream: usize,
    perf_event: u64,
}

pub(super) struct DecoderRules {
    /// Which stream each event's id stands for.
    pub streams: FxHashMap<u64, usize>,
    /// `None` where events watch CPUs rather than threads.
    pub follows: Option<Inherit>,
    /// If set, the events follow children that they should not.
    pub only_processes: Option<Vec<u32>>,
    /// For each probe, whether its hits are passed on.
    pub is_live: Vec<bool>,
    pub counters: usize,
    /// When every event was live. Earlier hits may lack their partners.
    pub start: u64,
    pub overhead_model: OverheadModel,
}

pub(super) struct SampleDecoder {
    pub rules: DecoderRules,
    own_pid: Option<u32>,
    previous: Vec<Previous>,
    /// For each ring.
    latest_hits: Vec<LatestHits>,
    was_blind: bool,
    /// The counters as last read, by CPU and, where events watch threads, by thread.
    readings: FxHashMap<(u32, u32), Vec<u64>>,
    advances: Vec<u64>,
    pub readable: ReadableMemory,
    pub discarded: u64,
    pub reported_lost: u64,
    /// The processes that have 32 bits, and so number their system calls otherwise.
    narrow: FxHashSet<u32>,
    /// How many such programs there have been.
    pub narrow_programs: u64,
    /// The threads that have entered a system call of a probe's, and not been seen to leave it.
    in_probe: FxHashSet<u32>,
}

impl SampleDecoder {
    pub fn new(rules: DecoderRules, rings: usize, narrow: FxHashSet<u32>) -> Self {
        Self {
            own_pid: rules.follows.is_none().then(std::process::id),
            rules,
            previous: vec![Previous::default(); rings],
            latest_hits: vec![LatestHits::default(); rings],
            was_blind: false,
            readings: FxHashMap::default(),
            advances: Vec::new(),
            readable: ReadableMemory::default(),
            discarded: 0,
            in_probe: FxHashSet::default(),
            reported_lost: 0,
            narrow_programs: narrow.len() as u64,
            narrow,
        }
    }

    #[inline]
    pub fn accept(
        &mut self,
        entry: &RingRecord,
        streams: &[Stream],
        sink: &mut impl FnMut(&Event),
    ) {
        let at = |task| Moment { time: entry.time, task, cpu: entry.cpu };
        if !std::mem::replace(&mut self.was_blind, entry.is_blind) && entry.is_blind {
            sink(&Event { at: at(Task::default()), kind: EventKind::Gap });
        }
        if let Some(pids) = &self.rules.only_processes
            && let Record::Sample { task, .. }
            | Record::Lifecycle(task, _)
            | Record::Mapped(task, _) = entry.record
            && !pids.contains(&task.pid)
        {
            return;
        }
        match entry.record {
            Record::Sample { task, event: perf_event, body } => {
                let Some(&stream) = self.rules.streams.get(&perf_event) else { return };
                // Two events on one thread write the same hit twice, one after the other.
                let previous = &mut self.previous[entry.ring];
                if (previous.tid, previous.stream) == (task.tid, stream)
                    && previous.perf_event != perf_event
                    && previous.perf_event != 0
                {
                    return;
                }
                *previous = Previous { tid: task.tid, stream, perf_event };
                if self.sample(at(task), entry, &streams[stream], body, sink).is_none() {
                    self.discarded += 1;
                }
            }
            Record::Lifecycle(task, kind) => {
                if let EventKind::Started { .. } | EventKind::Exited | EventKind::Executed(_) = kind
                {
                    self.forget(task, kind == EventKind::Exited);
                }
                match kind {
                    EventKind::Started { parent } if self.narrow.contains(&parent.pid) => {
                        _ = self.narrow.insert(task.pid)
                    }
                    EventKind::Started { .. } | EventKind::Executed(_) => {
                        _ = self.narrow.remove(&task.pid)
                    }
                    _ => {}
                }
                match kind {
                    _ if task.pid != task.tid => {}
                    EventKind::Started { parent } => self.readable.fork(parent.pid, task.pid),
                    EventKind::Executed(_) => self.readable.exec(task.pid),
                    EventKind::Exited => self.readable.exit(task.pid),
                    _ => {}
                }
                let is_followed = match (kind, self.rules.follows) {
                    (EventKind::SwitchedIn | EventKind::SwitchedOut { .. }, _)
                        if entry.is_blind =>
                    {
                        false
                    }
                    (EventKind::Started { .. }, Some(Inherit::Nothing)) => false,
                    (EventKind::Started { parent }, Some(Inherit::Threads)) => {
                        parent.pid == task.pid
                    }
                    _ => is_numbered(task) && Some(task.pid) != self.own_pid,
                };
                if is_followed {
                    sink(&Event { at: at(task), kind });
                }
            }
            Record::Mapped(task, body) => {
                let Some(mapping) = record::mapping(body) else { return };
                if record::is_readable(body) && streams.iter().any(Stream::copies_strings) {
                    self.readable.add(task.pid, mapping.addresses.clone());
                }
                if !mapping.executable {
                    return;
                }
                // Asking each sample for the program's width would cost a tenth more.
                if mapping.path.as_os_str() == "[vdso]" && mapping.addresses.end <= 1 << 32 {
                    self.narrow_programs += u64::from(self.narrow.insert(task.pid));
                }
                sink(&Event { at: at(task), kind: EventKind::Mapped(&mapping) });
            }
            Record::Lost(count) => self.reported_lost += count,
            Record::Other => {}
        }
    }

    /// `None` if the sample had to be dropped.
    #[inline]
    fn sample(
        &mut self,
        mut at: Moment,
        entry: &RingRecord,
        stream: &Stream,
        body: &[u8],
        sink: &mut impl FnMut(&Event),
    ) -> Option<()> {
        let sample = Sample::parse(body, &stream.shape)?;
        if !is_numbered(at.task) {
            at.task = Task::unnumbered(stream.kernel_tid(&sample).unwrap_or(0), at.cpu);
        }
        // An interrupt that happens to stop this program is not its doing.
        let is_own = Some(at.task.pid) == self.own_pid;
        if stream.shape.counters {
            self.advance(at, sample.counters);
            if !is_own && at.time >= self.rules.start {
                sink(&Event { at, kind: EventKind::Counted(&self.advances) });
            }
        }
        if at.time < self.rules.start || is_own && stream.level(&sample) == InterruptLevel::Task {
            return Some(());
        }
        if !self.narrow.is_empty() && stream.is_of_syscalls() && self.narrow.contains(&at.task.pid)
        {
            return Some(());
        }
        if self.is_of_a_probe(at.task, stream.raw_syscall(&sample)) {
            return Some(());
        }
        if entry.is_blind {
            return None;
        }
        let mut cost = self.rules.overhead_model.charge(
            stream.class(&sample),
            at.time,
            &mut self.latest_hits[entry.ring],
        );
        if stream.copies_strings() {
            self.readable.load(at.task.pid);
        }
        let is_readable = |address| self.readable.contains(at.task.pid, address);
        stream.decode(&sample, &is_readable, |hit| {
            if self.rules.is_live.get(hit.probe) == Some(&true) {
                let hit = Hit { cost: std::mem::take(&mut cost), ..hit };
                sink(&Event { at, kind: EventKind::Hit(hit) })
            }
        })
    }

    #[inline]
    fn is_of_a_probe(&mut self, task: Task, syscall: Option<(Step, u64)>) -> bool {
        match syscall {
            Some((Step::End, RESTORED)) => self.in_probe.remove(&task.tid),
            Some((step, number)) if OF_PROBES.contains(&number) => {
                self.in_probe.extend((step == Step::Begin).then_some(task.tid));
                true
            }
            _ => false,
        }
    }

    fn advance(&mut self, at: Moment, values: &[[u8; 8]]) {
        let thread = if self.rules.follows.is_some() { at.task.tid } else { 0 };
        let last =
            self.readings.entry((at.cpu, thread)).or_insert_with(|| vec![0; self.rules.counters]);
        self.advances.clear();
        self.advances.extend(last.iter_mut().zip(values).map(|(last, value)| {
            let value = u64::from_ne_bytes(*value);
            value.saturating_sub(std::mem::replace(last, value))
        }));
    }

    /// Another task may take this id, with other events.
    fn forget(&mut self, task: Task, has_exited: bool) {
        self.in_probe.remove(&task.tid);
        self.previous
            .iter_mut()
            .filter(|previous| previous.tid == task.tid)
            .for_each(|previous| *previous = Previous::default());
        if has_exited && self.rules.counters > 0 && task.tid != 0 {
            self.readings.retain(|(_, tid), _| *tid != task.tid);
        }
    }
}

/// The id is 0 for idle tasks and outside our PID namespace, and -1 at the very end of an exit.
fn is_numbered(task: Task) -> bool {
    task.tid as i32 > 0
}
