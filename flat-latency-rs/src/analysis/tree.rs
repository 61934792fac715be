//! The `trace` view: calls nested in each other, thread by thread.
//!
//! A call's line needs its duration, so a tree is held until its last call has ended. A future is
//! on its thread's stack only during its polls. A tree that grows old or large is given out in
//! parts, in which its open calls are marked as running.

use super::explain::{ExplainedCall, Explainer};
use super::why::CallRecord;
use super::{Aggregator, Analysis, CallEnd, CallOutcome, EventContext, ProbeLabel};
use crate::model::call::add_end_arguments;
use crate::model::event::{Event, Hit, InterruptLevel, Moment};
use crate::model::stack::{SavedStack, Symbolizer};
use crate::plan::PlannedProbe;
use crate::results::report::Polls;
use crate::results::trace::{Entry, State};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A tree is given out in parts when it has this many entries, or has waited for this long.
const PART_ENTRIES: usize = 10_000;
const PART_AGE: u64 = 1_000_000_000;
/// The most entries that wait for their trees, and the most that wait for the caller.
pub(crate) const MAX_ENTRIES: usize = 250_000;
/// The most calls of one batch that are explained.
pub(crate) const MAX_EXPLAINED: usize = 100;

struct Node {
    /// Ids grow with time, so a tree's nodes are sorted by them.
    id: u64,
    parent: Option<u64>,
    entry: Entry,
    is_open: bool,
    /// The arguments at its end have filtered it out.
    is_rejected: bool,
    /// If it is slow and is to be explained, its probe and what was seen of it.
    slow: Option<Box<(usize, CallRecord)>>,
}

struct Tree {
    nodes: Vec<Node>,
    open: usize,
    start: u64,
    /// When a part was last given out, or else its start.
    waiting_since: u64,
    /// Whether it has run for long enough to be kept.
    is_slow: bool,
    stack: Option<SavedStack>,
}

impl Tree {
    fn node(&mut self, id: u64) -> Option<&mut Node> {
        let index = self.nodes.binary_search_by_key(&id, |node| node.id).ok()?;
        self.nodes.get_mut(index)
    }

    /// Each node's index, after its parent's and before its later siblings'.
    fn in_order(&self) -> Vec<usize> {
        let mut children = vec![Vec::new(); self.nodes.len() + 1];
        for (index, node) in
            self.nodes.iter().enumerate().rev().filter(|(_, node)| !node.is_rejected)
        {
            let parent = node
                .parent
                .and_then(|id| self.nodes.binary_search_by_key(&id, |node| node.id).ok());
            children[parent.unwrap_or(self.nodes.len())].push(index);
        }
        let (mut order, mut pending) = (Vec::new(), children.pop().unwrap_or_default());
        while let Some(index) = pending.pop() {
            order.push(index);
            pending.append(&mut children[index]);
        }
        order
    }
}

/// A call on a thread's stack.
#[derive(Clone, Copy, PartialEq)]
struct StackEntry {
    id: u64,
    /// `None` if a filter hides it, with all that is inside it.
    tree: Option<u64>,
    depth: u32,
}

pub(crate) struct TracedCall {
    frame: StackEntry,
    group: usize,
    /// The thread whose stack it is on.
    thread: Option<u32>,
    explained: Option<ExplainedCall>,
}

/// What names the frames of a stack.
pub(crate) enum Symbols {
    Unneeded,
    Own(Box<dyn Symbolizer>),
    OfExplainer(Box<Explainer>),
}

pub(crate) struct Trees {
    pub aggregator: Aggregator,
    /// What the caller has not yet taken.
    pub ready: Vec<Entry>,
    /// The slow calls among those, each with its index there and its probe.
    pub to_explain: Vec<(usize, usize, CallRecord)>,
    /// The slow calls that came too fast to be explained.
    pub unexplained: u64,
    /// Entries that found no room.
    pub dropped: u64,
    labels: Vec<ProbeLabel>,
    slower_than: Option<u64>,
    symbols: Symbols,
    /// How many callers to show.
    callers: usize,
    /// The time that is 0 in an entry.
    origin: u64,
    threads: FxHashMap<u32, Vec<StackEntry>>,
    /// The key is the id of a tree's root.
    trees: FxHashMap<u64, Tree>,
    held: usize,
    next_id: u64,
}

impl Trees {
    pub fn new(
        probes: &[PlannedProbe],
        aggregator: Aggregator,
        slower_than: Option<u64>,
        symbols: Symbols,
        callers: usize,
        origin: u64,
    ) -> Self {
        Self {
            aggregator,
            ready: Vec::new(),
            to_explain: Vec::new(),
            unexplained: 0,
            dropped: 0,
            labels: probes.iter().map(ProbeLabel::of).collect(),
            slower_than,
            symbols,
            callers,
            origin,
            threads: FxHashMap::default(),
            trees: FxHashMap::default(),
            held: 0,
            next_id: 0,
        }
    }

    pub fn explainer(&mut self) -> Option<&mut Explainer> {
        if let Symbols::OfExplainer(explainer) = &mut self.symbols { Some(explainer) } else { None }
    }

    fn symbolizer(&mut self) -> Option<&mut dyn Symbolizer> {
        match &mut self.symbols {
            Symbols::Unneeded => None,
            Symbols::Own(symbolizer) => Some(&mut **symbolizer),
            Symbols::OfExplainer(explainer) => Some(&mut *explainer.stacks),
        }
    }

    /// Gives out what has waited for long in trees that are still open.
    pub fn release_old(&mut self, now: u64) {
        let threshold = self.slower_than.unwrap_or(0);
        let is_due = |tree: &Tree| {
            now.saturating_sub(tree.waiting_since) >= PART_AGE
                && now.saturating_sub(tree.start) >= threshold
        };
        let mut due = Vec::from_iter(
            self.trees
                .iter()
                .filter(|(_, tree)| is_due(tree) && tree.nodes.len() > tree.open)
                .map(|(id, _)| *id),
        );
        due.sort_unstable();
        for id in due {
            self.release(id, now);
        }
    }

    fn add(
        &mut self,
        context: &EventContext,
        hit: &Hit,
        is_call: bool,
    ) -> Option<(StackEntry, usize)> {
        let Moment { time, task, cpu } = context.at;
        if !context.is_open || !self.labels[hit.probe].is_measured {
            return None;
        }
        let parent = self
            .threads
            .get(&task.tid)
            .and_then(|stack| stack.last())
            .filter(|_| !hit.call.is_keyed())
            .copied();
        self.next_id += 1;
        let id = self.next_id;
        let mut frame = StackEntry {
            id,
            tree: parent.map_or(Some(id), |parent| parent.tree),
            depth: parent.map_or(0, |parent| parent.depth + 1),
        };
        // A single event is never slow, so it is kept only inside a call.
        let is_shown = hit.is_wanted && (is_call || parent.is_some() || self.slower_than.is_none());
        let has_room = self.held < MAX_ENTRIES;
        self.dropped += u64::from(is_shown && frame.tree.is_some() && !has_room);
        frame.tree = frame.tree.filter(|_| is_shown && has_room);
        let Some(tree) = frame.tree else { return Some((frame, 0)) };

        let group = self.aggregator.group(context, hit);
        let ProbeLabel { name, kind, is_future, .. } = &self.labels[hit.probe];
        let entry = Entry {
            name: Arc::clone(name),
            kind: *kind,
            pid: task.shown_pid(),
            tid: task.shown_tid(),
            thread: context.names.thread.text(),
            cpu,
            at_ns: time.saturating_sub(self.origin),
            duration_ns: None,
            depth: frame.depth,
            args: hit.arguments().collect(),
            state: if is_call { State::Running } else { State::Instant },
            interrupt: match hit.level {
                InterruptLevel::Task => None,
                InterruptLevel::Softirq => Some("softirq".into()),
                InterruptLevel::Irq => Some("irq".into()),
                InterruptLevel::Nmi => Some("nmi".into()),
            },
            is_async: *is_future || hit.call.is_keyed(),
            polls: None,
            group: self.aggregator.key(hit.probe, group).map(str::to_owned),
            stack: Vec::new(),
            omitted_calls: 0,
            explain: None,
        };
        let stack = || (self.callers > 0).then(|| SavedStack::of(task.pid, hit.stack));
        let tree = self.trees.entry(tree).or_insert_with(|| Tree {
            nodes: Vec::new(),
            open: 0,
            start: time,
            waiting_since: time,
            is_slow: false,
            stack: stack(),
        });
        tree.nodes.push(Node {
            id,
            parent: parent.map(|parent| parent.id),
            entry,
            is_open: is_call,
            is_rejected: false,
            slow: None,
        });
        tree.open += usize::from(is_call);
        self.held += 1;
        Some((frame, group))
    }

    /// Returns whether calls that began inside it are still on the stack.
    fn leave(&mut self, call: &mut TracedCall) -> bool {
        let Some(tid) = call.thread.take() else { return false };
        let Some(stack) = self.threads.get_mut(&tid) else { return false };
        let overlaps = stack.last() != Some(&call.frame);
        if let Some(index) = stack.iter().rposition(|frame| *frame == call.frame) {
            stack.remove(index);
        }
        if stack.is_empty() {
            self.threads.remove(&tid);
        }
        overlaps
    }

    fn enter(&mut self, call: &mut TracedCall, tid: u32) {
        self.threads.entry(tid).or_default().push(call.frame);
        call.thread = Some(tid);
    }

    fn release_if_due(&mut self, id: u64, now: u64) {
        let Some(tree) = self.trees.get(&id) else { return };
        let is_large = tree.nodes.len() >= PART_ENTRIES + tree.open
            && now.saturating_sub(tree.start) >= self.slower_than.unwrap_or(0);
        if tree.open == 0 || is_large {
            self.release(id, now);
        }
    }

    fn release(&mut self, id: u64, now: u64) {
        let Some(mut tree) = self.trees.remove(&id) else { return };
        self.held -= tree.nodes.len() - tree.open;
        if tree.open > 0 || tree.is_slow || self.slower_than.is_none() {
            let callers = self.callers;
            if let Some((saved, symbolizer)) = tree.stack.take().zip(self.symbolizer()) {
                tree.nodes[0].entry.stack = saved.callers(symbolizer, callers);
            }
            let order = tree.in_order();
            if self.ready.len() < MAX_ENTRIES {
                for index in order {
                    self.hand_over(&mut tree.nodes[index]);
                }
            } else {
                self.dropped +=
                    order.into_iter().filter(|index| !tree.nodes[*index].is_open).count() as u64;
            }
        }
        if tree.open > 0 {
            tree.nodes.retain(|node| node.is_open);
            self.trees.insert(id, Tree { waiting_since: now, is_slow: true, ..tree });
        }
    }

    fn hand_over(&mut self, node: &mut Node) {
        match node.slow.take() {
            Some(slow) if self.to_explain.len() < MAX_EXPLAINED => {
                self.to_explain.push((self.ready.len(), slow.0, slow.1));
            }
            Some(_) => self.unexplained += 1,
            None => {}
        }
        self.ready.push(node.entry.clone());
    }
}

impl Analysis for Trees {
    type Call = TracedCall;

    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<TracedCall> {
        let (frame, group) = self.add(context, hit, true)?;
        let explainer = self.explainer().filter(|_| frame.tree.is_some());
        let explained = explainer.and_then(|explainer| explainer.begin(context, hit));
        let mut call = TracedCall { frame, group, thread: None, explained };
        if !hit.call.is_keyed() {
            self.enter(&mut call, context.at.task.tid);
        }
        Some(call)
    }

    fn poll(&mut self, call: &mut TracedCall, at: Moment, is_resumed: bool) {
        if let Some((explainer, explained)) = self.explainer().zip(call.explained.as_mut()) {
            explainer.poll(explained, at, is_resumed);
        }
        self.leave(call);
        if is_resumed {
            self.enter(call, at.task.tid);
        }
    }

    fn end(&mut self, mut call: TracedCall, ending: &CallEnd) {
        let overlaps = self.leave(&mut call);
        let slow_call = self.explainer().zip(call.explained).and_then(|(explainer, explained)| {
            explainer.end(explained, ending);
            explainer.take_slow_call()
        });
        let Some(id) = call.frame.tree else { return };
        let group = self.aggregator.record(call.group, ending);
        let key =
            group.and_then(|group| self.aggregator.key(ending.probe, group)).map(str::to_owned);
        let Some(tree) = self.trees.get_mut(&id) else { return };
        let is_timed = !matches!(ending.outcome, CallOutcome::Replaced | CallOutcome::Forgotten);
        tree.open -= 1;
        tree.is_slow |= is_timed
            && group.is_some()
            && self.slower_than.is_some_and(|threshold| ending.length >= threshold);
        if let Some(Node { entry, is_open, is_rejected, slow, .. }) = tree.node(call.frame.id) {
            *slow = slow_call.map(|call| Box::new((ending.probe, call)));
            (*is_open, *is_rejected) = (false, group.is_none());
            (entry.duration_ns, entry.group) = (is_timed.then_some(ending.length), key);
            entry.state = ending.outcome.state();
            entry.is_async |= overlaps && ending.outcome.has_returned();
            entry.polls = self.labels[ending.probe].is_future.then(|| Polls::of(ending.polls));
            add_end_arguments(&mut entry.args, ending.hit.into_iter().flat_map(Hit::arguments));
        }
        self.release_if_due(id, ending.time);
    }

    fn next_derived_hit(&mut self) -> Option<Hit<'static>> {
        self.explainer()?.next_derived_hit()
    }

    fn point(&mut self, context: &EventContext, hit: &Hit) {
        if let Some(explainer) = self.explainer() {
            explainer.point(context, hit);
        }
        if let Some((StackEntry { tree: Some(tree), .. }, _)) = self.add(context, hit, false) {
            self.release_if_due(tree, context.at.time);
        }
    }

    fn add_probe(&mut self, probe: &PlannedProbe) {
        self.labels.push(ProbeLabel::of(probe));
        self.aggregator.probes.push(Default::default());
        if let Some(explainer) = self.explainer() {
            explainer.add_probe(probe);
        }
    }

    fn observe(&mut self, context: &EventContext, event: &Event) {
        match &mut self.symbols {
            Symbols::Unneeded => {}
            Symbols::Own(symbolizer) => symbolizer.observe(event),
            Symbols::OfExplainer(explainer) => explainer.observe(context, event),
        }
    }
}
