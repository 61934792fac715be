//! From the records of the rings to events: without duplicates, strangers, this program's own or
//! the probes' own.

use super::descriptors::Descriptors;
use super::fields::Surroundings;
use super::filters::{
    CompatProcesses, CounterReadings, Duplicates, SampleOrigin, TrampolineSyscalls,
};
use super::memory::ReadableMemory;
use super::overhead_model::{LatestHits, OverheadModel};
use super::record::{self, Record, Sample};
use super::rings::{LookAhead, RingRecord};
use super::stream::Stream;
use crate::model::event::{Event, EventKind, Hit, InterruptLevel, Moment, Task};
use crate::os::sys;
use crate::os::sys::perf::Inherit;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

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
    /// Whether the rings show every descriptor that is closed, so that descriptors can be named.
    pub sees_closings: bool,
    /// When every event was live. Earlier hits may lack their partners.
    pub start: u64,
    pub overhead_model: OverheadModel,
}

pub(super) struct SampleDecoder {
    pub rules: DecoderRules,
    pub readable: ReadableMemory,
    descriptors: RefCell<Descriptors>,
    /// This program's id, where the events see it too.
    own_pid: Option<u32>,
    duplicates: Duplicates,
    compat: CompatProcesses,
    trampoline_syscalls: TrampolineSyscalls,
    readings: CounterReadings,
    /// There is one entry for each ring.
    latest_hits: Vec<LatestHits>,
    /// Whether the last record came from a time at which some ring was full.
    was_blind: bool,
    discarded: u64,
    reported_lost: u64,
}

pub(super) struct DecoderLosses {
    /// The samples that were dropped, since others around them were lost or they made no sense.
    pub discarded: u64,
    /// How many records the kernel says it had no room for.
    pub reported_lost: u64,
    pub compat_programs: u64,
    pub unnamed_descriptors: u64,
}

impl SampleDecoder {
    /// `compat` are the running processes that have 32 bits.
    pub fn new(rules: DecoderRules, rings: usize, compat: impl IntoIterator<Item = u32>) -> Self {
        Self {
            readable: ReadableMemory::default(),
            descriptors: RefCell::default(),
            own_pid: rules.follows.is_none().then(std::process::id),
            duplicates: Duplicates::new(rings),
            compat: CompatProcesses::new(compat),
            trampoline_syscalls: TrampolineSyscalls::default(),
            readings: CounterReadings::new(rules.counters, rules.follows.is_some()),
            latest_hits: vec![LatestHits::default(); rings],
            was_blind: false,
            discarded: 0,
            reported_lost: 0,
            rules,
        }
    }

    pub fn losses(&self) -> DecoderLosses {
        let Self { discarded, reported_lost, .. } = *self;
        let unnamed_descriptors = self.descriptors.borrow().unnamed;
        DecoderLosses {
            discarded,
            reported_lost,
            compat_programs: self.compat.programs,
            unnamed_descriptors,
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
        // The calls of another engine may begin while this one is blind.
        if entry.is_blind != self.was_blind {
            sink(&Event { at: at(Task::default()), kind: EventKind::Gap });
            self.descriptors.get_mut().doubt_all(sys::now());
        }
        if self.rules.sees_closings && entry.ahead.has_new(entry.ring) {
            self.rules.look_ahead(self.descriptors.get_mut(), entry.ahead, streams);
        }
        self.was_blind = entry.is_blind;
        if self.is_of_a_stranger(&entry.record) {
            return;
        }
        match entry.record {
            Record::Sample { task, event: perf_event, body } => {
                let Some(&stream) = self.rules.streams.get(&perf_event) else { return };
                let origin = SampleOrigin { tid: task.tid, stream, perf_event };
                if !self.duplicates.is_duplicate(entry.ring, origin)
                    && self.sample(at(task), entry, streams, stream, body, sink).is_none()
                {
                    self.discarded += 1;
                }
            }
            Record::Lifecycle(task, kind) => {
                self.track(task, kind);
                if self.is_followed(task, kind, entry.is_blind) {
                    sink(&Event { at: at(task), kind });
                }
            }
            Record::Mapped(task, body) => {
                let Some(mapping) = record::mapping(body) else { return };
                if streams.iter().any(Stream::reads_memory) {
                    self.readable.set(
                        task.pid,
                        mapping.addresses.clone(),
                        record::is_readable(body),
                    );
                }
                if mapping.executable {
                    self.compat.observe_mapping(task.pid, &mapping);
                    sink(&Event { at: at(task), kind: EventKind::Mapped(&mapping) });
                }
            }
            Record::Lost(count) => self.reported_lost += count,
            Record::Other => {}
        }
    }

    /// Whether it is of a child that the target leaves out, and that this kernel's events follow anyway.
    #[inline]
    fn is_of_a_stranger(&self, record: &Record) -> bool {
        let Some(pids) = &self.rules.only_processes else { return false };
        match record {
            Record::Sample { task, .. } | Record::Lifecycle(task, _) | Record::Mapped(task, _) => {
                !pids.contains(&task.pid)
            }
            Record::Lost(_) | Record::Other => false,
        }
    }

    /// Keeps what is known of each task and process up to date.
    fn track(&mut self, task: Task, kind: EventKind) {
        // Another task may take this id, with other events.
        if let EventKind::Started { .. } | EventKind::Exited | EventKind::Executed(_) = kind {
            self.duplicates.forget(task.tid);
            self.trampoline_syscalls.forget(task.tid);
        }
        if kind == EventKind::Exited {
            self.readings.forget(task.tid);
        }
        self.compat.observe(task, kind);
        if task.pid == task.tid {
            match kind {
                EventKind::Started { parent } => self.readable.fork(parent.pid, task.pid),
                EventKind::Executed(_) => self.readable.exec(task.pid),
                EventKind::Exited => {
                    self.readable.exit(task.pid);
                    self.descriptors.get_mut().forget_process(task.pid);
                }
                _ => {}
            }
        }
    }

    /// Whether the analysis should hear of this change in a task.
    fn is_followed(&self, task: Task, kind: EventKind, is_blind: bool) -> bool {
        match (kind, self.rules.follows) {
            (EventKind::SwitchedIn | EventKind::SwitchedOut { .. }, _) if is_blind => false,
            (EventKind::Started { .. }, Some(Inherit::Nothing)) => false,
            (EventKind::Started { parent }, Some(Inherit::Threads)) => parent.pid == task.pid,
            _ => is_numbered(task) && Some(task.pid) != self.own_pid,
        }
    }

    /// `None` if the sample had to be dropped.
    #[inline]
    fn sample(
        &mut self,
        mut at: Moment,
        entry: &RingRecord,
        streams: &[Stream],
        index: usize,
        body: &[u8],
        sink: &mut impl FnMut(&Event),
    ) -> Option<()> {
        let stream = &streams[index];
        let sample = Sample::parse(body, &stream.shape)?;
        if !is_numbered(at.task) {
            at.task = Task::unnumbered(stream.kernel_tid(&sample).unwrap_or(0), at.cpu);
        }
        let (is_own, is_early) = (Some(at.task.pid) == self.own_pid, at.time < self.rules.start);
        if stream.shape.counters {
            let advances = self.readings.advance(at, sample.counters);
            if !is_own && !is_early {
                sink(&Event { at, kind: EventKind::Counted(advances) });
            }
        }
        // An interrupt that happens to stop this program is not its doing.
        let is_left_out = is_early
            || is_own && stream.level(&sample) == InterruptLevel::Task
            || self.compat.contains(at.task.pid) && stream.is_of_syscalls()
            || self.trampoline_syscalls.is_one(at.task.tid, stream.raw_syscall(&sample));
        if is_left_out {
            return Some(());
        }
        if entry.is_blind {
            return None;
        }
        let latest_hits = &mut self.latest_hits[entry.ring];
        let mut cost =
            self.rules.overhead_model.charge(stream.class(&sample), at.time, latest_hits)
                + stream.surcharge;
        if stream.reads_memory() {
            self.readable.load(at.task.pid);
        }
        let surroundings = OfHit { decoder: self, at, ahead: entry.ahead, streams };
        stream.decode(&sample, &surroundings, |hit| {
            if self.rules.is_live.get(hit.probe) == Some(&true) {
                let hit = Hit { cost: std::mem::take(&mut cost), ..hit };
                sink(&Event { at, kind: EventKind::Hit(hit) })
            }
        })
    }
}

impl DecoderRules {
    fn look_ahead(&self, descriptors: &mut Descriptors, ahead: LookAhead, streams: &[Stream]) {
        descriptors.look_ahead(ahead, |event| streams.get(*self.streams.get(&event)?));
    }
}

/// The process of a hit, as it was then.
struct OfHit<'a> {
    decoder: &'a SampleDecoder,
    at: Moment,
    ahead: LookAhead<'a>,
    streams: &'a [Stream],
}

impl Surroundings for OfHit<'_> {
    fn is_readable(&self, address: u64) -> bool {
        self.decoder.readable.contains(self.at.task.pid, address)
    }

    fn name_of_descriptor(&self, descriptor: u32) -> Option<Vec<u8>> {
        let SampleDecoder { rules, descriptors, .. } = self.decoder;
        if !rules.sees_closings {
            return None;
        }
        let look_ahead = |all: &mut Descriptors| rules.look_ahead(all, self.ahead, self.streams);
        descriptors.borrow_mut().name(self.at, descriptor, look_ahead)
    }
}

/// The id is 0 for idle tasks and outside our PID namespace, and -1 at the very end of an exit.
fn is_numbered(task: Task) -> bool {
    task.tid as i32 > 0
}
