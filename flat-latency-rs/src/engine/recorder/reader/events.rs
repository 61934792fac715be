//! Turns the records of single hits into events, in order of time.

use super::anchors::Anchors;
use super::arena::ScriptedArena;
use super::tasks::Change;
use super::values::{shown, take_value};
use crate::engine::Sink;
use crate::engine::recorder::RecorderOverhead;
use crate::engine::recorder::program::{Meaning, Reads, Subject};
use crate::model::event::{CallId, Moment, Task};
use crate::model::kind::Engine;
use crate::model::queued::{OwnedReading, QueuedArguments, QueuedEvent, QueuedHit, QueuedKind};
use crate::model::step::Step;
use crate::os::clock::Clock;
use crate::os::procfs;
use crate::plan::PlannedProbe;
use flat_recorder::script::layout::{UNKNOWN_CPU, record, step};
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

const MAX_SKEW_NANOS: u64 = 1000;

/// An event whose time is still in ticks.
struct Pending {
    event: QueuedEvent,
    /// It orders the events of one thread that have the same tick.
    number: u64,
    /// The arena of a hit. An event that begins a new program has none.
    arena: Option<u64>,
}

pub(super) struct Events {
    engine: Engine,
    overhead: RecorderOverhead,
    pending: Vec<Pending>,
    blind: Vec<Range<u64>>,
    /// The probes of the functions that have turned up later.
    found: HashMap<Arc<str>, usize>,
    /// The arena in which each process has last recorded. It changes with the process's program.
    arenas: FxHashMap<u32, u64>,
    /// Every event before this tick has been released.
    released_until: u64,
    /// A hit may come this many ticks too late.
    skew: u64,
    pub hits: u64,
    /// The hits that were dropped, since others around them were lost or they made no sense.
    pub discarded: u64,
}

impl Events {
    pub fn new(engine: Engine, overhead: RecorderOverhead, clock: Clock) -> Self {
        let (pending, blind, found, arenas) = Default::default();
        Self {
            engine,
            overhead,
            pending,
            blind,
            found,
            arenas,
            released_until: 0,
            skew: clock.ticks(MAX_SKEW_NANOS),
            hits: 0,
            discarded: 0,
        }
    }

    fn add(&mut self, ticks: u64, task: Task, kind: QueuedKind) {
        let event = QueuedEvent { at: Moment { time: ticks, task, cpu: 0 }, kind };
        self.pending.push(Pending { event, number: 0, arena: None });
    }

    pub fn add_change(&mut self, change: Change, now: u64) {
        match change {
            // A new thread must have its name before its first hit.
            Change::Named(task, name) => self.add(0, task, QueuedKind::Named(name)),
            Change::Exited(task) => self.add(now, task, QueuedKind::Exited),
        }
    }

    pub fn add_blindness(&mut self, ticks: Range<u64>) {
        self.add(ticks.start.saturating_add(1), Task::default(), QueuedKind::Gap);
        self.add(ticks.end, Task::default(), QueuedKind::Gap);
        self.blind.push(ticks);
    }

    pub fn add_program(&mut self, words: &[u64], arena: &mut ScriptedArena) {
        let task = arena.tasks.get(words[record::TASK]).task;
        self.add(words[record::TIME], task, QueuedKind::Executed(String::new()));
    }

    /// `None` if the record makes no sense.
    #[inline]
    pub fn add_hit(
        &mut self,
        words: &[u64],
        number: u64,
        arena: &mut ScriptedArena,
        sink: &Sink,
    ) -> Option<()> {
        let (fixed, values) = words.split_first_chunk::<{ record::VALUES }>()?;
        let (site, flags) = (fixed[record::LABEL] >> 32, (fixed[record::LABEL] >> 8) as u8);
        let cpu = Some((fixed[record::LABEL] >> 16) as u16).filter(|cpu| *cpu != u16::MAX);
        let task = arena.tasks.get(fixed[record::TASK]).task;
        let at =
            Moment { time: fixed[record::TIME], task, cpu: cpu.map_or(UNKNOWN_CPU, u32::from) };
        let label = arena.nodes.labels.get(&(site as usize))?;
        let (subject, raw_step) = (&*label.subject, flags & !record::UNWANTED);

        let reads =
            if raw_step <= step::POINT { &subject.recipe.begin } else { &subject.recipe.end };
        let (key, mut arguments) = read_values(values, reads, &label.argument_names);
        let frame =
            CallId::Frame { stack: fixed[record::STACK], position: fixed[record::POSITION] };
        let single;
        let (probes, step, call) = match &subject.meaning {
            Meaning::Point { probe, step, is_by_frame } => {
                let unkeyed = if *is_by_frame { frame } else { CallId::Thread };
                (std::slice::from_ref(probe), *step, key.map_or(unkeyed, CallId::Key))
            }
            Meaning::Calls { .. } if subject.index.is_none() => {
                single = [self.probe_of(subject, sink)];
                (&single[..], step_of(raw_step)?, frame)
            }
            Meaning::Calls { beginning, ending } => {
                let is_beginning = matches!(raw_step, step::BEGUN | step::RESUMED);
                (&if is_beginning { beginning } else { ending }[..], step_of(raw_step)?, frame)
            }
        };

        self.hits += 1;
        let mut cost = self.overhead.cost.div_ceil(2) as u32;
        for (index, &probe) in probes.iter().enumerate() {
            // A gate's function is not filtered. A lone probe has only the values that are its own.
            let takes_values = probes.len() == 1 || arena.program.is_measured[probe];
            let arguments =
                if index + 1 == probes.len() { arguments.take() } else { arguments.clone() };
            let hit = QueuedHit {
                probe,
                step,
                call,
                is_wanted: flags & record::UNWANTED == 0 || !takes_values,
                cost: std::mem::take(&mut cost),
                arguments: arguments.filter(|_| takes_values),
            };
            let event = QueuedEvent { at, kind: QueuedKind::Hit(hit) };
            self.pending.push(Pending { event, number, arena: Some(arena.id) });
        }
        Some(())
    }

    fn probe_of(&mut self, subject: &Subject, sink: &Sink) -> usize {
        *self.found.entry(Arc::clone(&subject.name)).or_insert_with(|| {
            let probe = PlannedProbe::without_file(subject.name.to_string(), subject.kind);
            let probe = PlannedProbe { is_future: subject.is_future, ..probe };
            sink.events().add_probe(probe, self.engine, self.overhead.floor)
        })
    }

    /// The events before this tick, with their times on the monotonic clock, and the time before
    /// which no more will come.
    pub fn release(&mut self, until: u64, anchors: &mut Anchors) -> (Vec<QueuedEvent>, u64) {
        if until <= self.released_until {
            return (Vec::new(), anchors.nanos(self.released_until));
        }
        self.pending.sort_by_key(|pending| (pending.event.at.time, pending.number));
        let due = self.pending.partition_point(|pending| pending.event.at.time < until);
        let mut events = Vec::with_capacity(due);
        for Pending { mut event, arena, .. } in self.pending.drain(..due) {
            let (ticks, pid) = (event.at.time, event.at.task.pid);
            event.at.time = anchors.nanos(ticks.max(self.released_until));
            let new_program = |at| {
                let name = procfs::stat(pid).map(|stat| stat.name).unwrap_or_default();
                QueuedEvent { at, kind: QueuedKind::Executed(name) }
            };
            match (arena, &event.kind) {
                (Some(_), _) if self.blind.iter().any(|it| it.start < ticks && ticks <= it.end) => {
                    self.discarded += 1;
                }
                // Its arena could not be read for a while. The ticks of two CPUs may differ a little.
                (Some(_), _) if ticks.saturating_add(self.skew) < self.released_until => {
                    self.discarded += 1;
                    events.push(QueuedEvent { kind: QueuedKind::Gap, ..event });
                }
                (Some(arena), _) => {
                    if self.arenas.insert(pid, arena).is_some_and(|before| before != arena) {
                        events
                            .push(new_program(Moment { task: Task { pid, tid: pid }, ..event.at }));
                    }
                    events.push(event);
                }
                // A library may bring the first annotated function, in a program that goes on.
                (None, QueuedKind::Executed(_)) => {
                    events.extend(self.arenas.remove(&pid).map(|_| new_program(event.at)));
                }
                (None, kind) => {
                    if *kind == QueuedKind::Exited && event.at.task.tid == pid {
                        self.arenas.remove(&pid);
                    }
                    events.push(event);
                }
            }
        }
        self.blind.retain(|ticks| ticks.end >= until);
        self.released_until = until;
        (events, anchors.nanos(until))
    }
}

/// The key that pairs a span, and the other values.
#[inline]
fn read_values(
    mut words: &[u64],
    reads: &Reads,
    argument_names: &[Arc<str>],
) -> (Option<u64>, Option<Box<QueuedArguments>>) {
    let key = reads.key.as_ref().and_then(|field| match take_value(&mut words, field)? {
        OwnedReading::Number(bits, _) | OwnedReading::Named(bits, ..) => Some(bits),
        _ => None,
    });
    if words.is_empty() {
        return (key, None);
    }
    let group = reads.group.as_ref().and_then(|field| take_value(&mut words, field));
    (key, Some(Box::new(QueuedArguments { group, shown: shown(words, reads, argument_names) })))
}

fn step_of(raw: u8) -> Option<Step> {
    const FAILED: u8 = step::COMPLETED | record::FAILED;
    Some(match raw {
        step::BEGUN => Step::Begin,
        step::SUSPENDED => Step::Suspend,
        step::RESUMED => Step::Resume,
        step::COMPLETED => Step::End,
        FAILED => Step::Fail,
        step::UNWOUND => Step::Unwind,
        step::GONE | step::UNSEEN => Step::Abandon { was_unwound: raw == step::GONE },
        _ => return None,
    })
}
