//! Reads what the arenas of a run with a program hand over: events, slow calls and figures.
//!
//! The target may have written anything there. Every position is checked, and the work is bounded.

mod anchors;
mod arena;
mod events;
mod nodes;
mod rings;
mod tasks;
mod trees;
mod trial;
mod values;

pub(in crate::engine) use arena::ScriptedArena;
pub(in crate::engine) use trial::floor_of;

use super::RecorderOverhead;
use super::program::{Program, Subject};
use crate::analysis::tree::MAX_ENTRIES;
use crate::engine::{Health, Sink, Totals};
use crate::model::call::SlowestCalls;
use crate::model::kind::Engine;
use crate::model::warning::{Warning, WarningCode};
use anchors::Anchors;
use events::Events;
use flat::__private::Count;
use flat_recorder::script::layout::{program, record};
use rings::Piece;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use trees::RawTree;

/// How often the rings are emptied.
const PERIOD: Duration = Duration::from_millis(1);
/// While so many events wait for another engine, no more are decoded.
const MAX_QUEUED: usize = 500_000;

const MISHAPS: [(u64, &str); 3] = [
    (
        program::ENDED_UNSEEN,
        "some calls ended unseen, so what came after them may be shown as inside them",
    ),
    (
        program::HAD_NO_TREE,
        "some slow calls are shown without their arguments and the calls inside them, since too many calls were under way at once, or a signal came during a hook. --engine perf has no such limit",
    ),
    (
        program::LEFT_ITS_TREE,
        "some calls did not end in the order of their thread's stack, as a coroutine's may not. The histograms are right, but such a call may be shown as unfinished, or without the calls inside it",
    ),
];

/// The slowest calls of one function or site.
pub(in crate::engine) struct SlowestOf {
    pub subject: Arc<Subject>,
    pub calls: SlowestCalls,
}

pub(in crate::engine) struct Reader {
    program: Arc<Program>,
    anchors: Anchors,
    events: Events,
    /// Set once it is enabled, if any hits are events.
    lane: Option<usize>,
    queued: usize,
    /// The tick at which recording stopped. No event of any engine counts from then on.
    cut: u64,
    slowest: BTreeMap<(Option<usize>, Arc<str>), SlowestOf>,
    /// Records that were lost, and calls in trees that nobody took in time.
    lost: u64,
    dropped: u64,
    /// The [`program::MISHAPS`] of this interval.
    mishaps: u64,
}

impl Reader {
    pub fn new(program: Arc<Program>, engine: Engine, overhead: RecorderOverhead) -> Self {
        Self {
            anchors: Anchors::new(program.settings.clock),
            events: Events::new(engine, overhead, program.settings.clock),
            program,
            lane: None,
            queued: 0,
            cut: u64::MAX,
            slowest: BTreeMap::new(),
            lost: 0,
            dropped: 0,
            mishaps: 0,
        }
    }

    pub fn has_events(&self) -> bool {
        self.program.recipes.iter().any(|recipe| recipe.streams())
    }

    pub fn enable(&mut self, sink: &Sink) {
        self.lane = self.has_events().then(|| sink.events().open_lane());
    }

    /// To be called just before the target is told to stop recording.
    pub fn stop(&mut self) {
        self.cut = self.program.settings.clock.now();
    }

    /// Does a little work, and returns how long it may be left alone. `is_complete` says that no
    /// process is recording in any other arena than these.
    pub fn poll(
        &mut self,
        arenas: &mut [&mut ScriptedArena],
        is_complete: bool,
        sink: &mut Sink,
    ) -> Duration {
        if self.lane.is_none() && !arenas.iter().any(|arena| arena.has_rings()) {
            return Duration::MAX;
        }
        let may_decode = self.queued < MAX_QUEUED;
        self.step(arenas, is_complete, may_decode, sink);
        let has_backlog = arenas.iter().any(|arena| arena.rings.earliest().is_some());
        if has_backlog && may_decode { Duration::ZERO } else { PERIOD }
    }

    /// Gives the sink all that has been recorded so far.
    pub fn flush(&mut self, arenas: &mut [&mut ScriptedArena], is_final: bool, sink: &mut Sink) {
        if is_final {
            for arena in arenas.iter_mut() {
                arena.close();
            }
        }
        let now = self.program.settings.clock.now();
        for arena in arenas.iter_mut() {
            arena.read_mishaps();
        }
        self.step(arenas, true, true, sink);
        // A tree has no time, so this must not go on for as long as the target adds more.
        let mut pieces: usize = arenas.iter().map(|arena| arena.rings.pieces()).sum();
        let has_earlier =
            |arena: &&mut ScriptedArena| arena.rings.earliest().is_some_and(|it| it < now);
        while pieces > 0 && arenas.iter().any(has_earlier) {
            self.step(arenas, true, true, sink);
            pieces -= 1;
        }
    }

    fn step(
        &mut self,
        arenas: &mut [&mut ScriptedArena],
        is_complete: bool,
        may_decode: bool,
        sink: &mut Sink,
    ) {
        let mut until = self.program.settings.clock.now().min(self.cut);
        for arena in arenas.iter_mut() {
            arena.collect_if_keeping_up();
        }
        self.anchors.add();
        let waiting =
            arenas.iter_mut().filter(|arena| may_decode && arena.rings.earliest().is_some());
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort_by_key(|arena| arena.rings.earliest());
        // Small pieces, as of many processes that are nearly idle, are taken together.
        let mut words = 0;
        for arena in waiting {
            while words < rings::PIECE_WORDS
                && let Some(piece) = arena.rings.take_earliest()
            {
                words += piece.words.len();
                self.decode(&piece, arena, sink);
            }
        }
        for arena in arenas.iter_mut() {
            self.tend(arena, sink);
            until = until
                .min(arena.rings.copied_until())
                .min(arena.rings.earliest().unwrap_or(u64::MAX));
        }
        if let Some(lane) = self.lane.filter(|_| is_complete) {
            let (events, horizon) = self.events.release(until, &mut self.anchors);
            self.queued = sink.events().queue(lane, events, horizon);
        }
    }

    /// Takes in what has happened to an arena besides its records.
    fn tend(&mut self, arena: &mut ScriptedArena, sink: &mut Sink) {
        if arena.rings.earliest().is_none() {
            arena.tasks.sweep();
            arena.reap_heads();
            for open in std::mem::take(&mut arena.open_trees) {
                let mut tree =
                    RawTree { task: open.task, words: &open.entries, base: 0, until: None };
                tree.until = Some(open.until.max(tree.latest()));
                self.add_tree(&tree, arena, &mut true, sink);
            }
        }
        let (losses, changes) =
            (std::mem::take(&mut arena.rings.losses), std::mem::take(&mut arena.tasks.changes));
        self.lost = self.lost.saturating_add(losses.records);
        self.mishaps |= std::mem::take(&mut arena.mishaps);
        if self.lane.is_some() {
            let now = self.program.settings.clock.now();
            for change in changes {
                self.events.add_change(change, now);
            }
            losses.blind.into_iter().for_each(|ticks| self.events.add_blindness(ticks));
        }
    }

    fn decode(&mut self, piece: &Piece, arena: &mut ScriptedArena, sink: &mut Sink) {
        // The nodes are read again at most once for each piece.
        let (mut may_read, now) = (true, self.anchors.latest().ticks);
        for (words, index) in piece.records().zip(0..) {
            let (label, task) = (words[record::LABEL], words[record::TASK]);
            let high = (label >> 32) as usize;
            match label as u8 {
                record::HIT => {
                    if arena.label(high).is_none() && std::mem::take(&mut may_read) {
                        arena.read();
                    }
                    let number = piece.number << 16 | index;
                    if words[record::TIME] > now
                        || self.events.add_hit(words, number, arena, sink).is_none()
                    {
                        self.events.discarded += 1;
                    }
                }
                record::TREE => {
                    let tree =
                        RawTree { task, words: &words[record::ENTRIES..], base: high, until: None };
                    self.add_tree(&tree, arena, &mut may_read, sink);
                }
                record::NEW_TASK => arena.tasks.pin(task),
                record::NEW_PROGRAM if self.lane.is_some() => self.events.add_program(words, arena),
                _ => {}
            }
        }
    }

    fn add_tree(
        &mut self,
        tree: &RawTree,
        arena: &mut ScriptedArena,
        may_read: &mut bool,
        sink: &mut Sink,
    ) {
        if tree.has_new_nodes(arena) && std::mem::take(may_read) {
            arena.read();
        }
        let Some((subject, ticks)) = tree.root(arena) else {
            // A thread that is polling a future has a head without entries.
            self.lost += u64::from(!tree.words.is_empty());
            return;
        };
        let (limits, nanos) =
            (&self.program.limits, ticks.map(|it| self.program.settings.clock.nanos(it)));
        if limits.threshold.is_none() {
            let key = (subject.index, Arc::clone(&subject.name));
            let kept = self
                .slowest
                .entry(key)
                .or_insert(SlowestOf { subject, calls: SlowestCalls::default() });
            kept.calls
                .offer(nanos.unwrap_or(0), limits.slowest, || tree.calls(arena, &mut self.anchors));
        } else if tree.until.is_none() || nanos >= limits.threshold {
            let calls = tree.calls(arena, &mut self.anchors);
            if sink.waiting_calls() < MAX_ENTRIES {
                sink.add_totals(Totals::Tree(calls));
            } else {
                self.dropped += calls.len() as u64;
            }
        }
    }

    /// Those since the last time.
    pub fn take_slowest(&mut self) -> Vec<SlowestOf> {
        std::mem::take(&mut self.slowest).into_values().collect()
    }

    /// Adds what the interval has lost and cost. `cost` is that of a call, in nanoseconds.
    pub fn end_interval(&mut self, cost: u64, health: &mut Health) {
        let lost = std::mem::take(&mut self.lost)
            .saturating_add(std::mem::take(&mut self.events.discarded));
        let (dropped, limits) = (std::mem::take(&mut self.dropped), &self.program.limits);
        health.overhead += std::mem::take(&mut self.events.hits) * cost / 2;
        let mishaps = std::mem::take(&mut self.mishaps);
        for (_, text) in MISHAPS.into_iter().filter(|(bit, _)| mishaps & bit != 0) {
            health.warnings.push(Warning::new(WarningCode::IncompleteTrees, text));
        }
        let mut warn = |text| health.warnings.push(Warning::new(WarningCode::LostEvents, text));
        if self.lane.is_some() {
            health.ring_overflows = lost;
        } else if limits.threshold.is_some() && lost.saturating_add(dropped) > 0 {
            let lost = lost.saturating_add(dropped);
            warn(format!(
                "{} slow calls or parts of them were lost, since they came faster than they could be written: raise --slower-than",
                Count(lost)
            ));
            health.other_losses = health.other_losses.saturating_add(lost);
        } else if limits.slowest > 0 && lost > 0 {
            // The histograms are whole, so a budget can still be judged.
            warn(format!(
                "{} slow calls found the recorder's ring full, so the lists of the slowest may lack some: lower --slowest, or name fewer functions",
                Count(lost)
            ));
        }
    }
}
