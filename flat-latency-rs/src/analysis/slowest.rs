//! Keeps each probe's slowest calls, with the calls inside them.
//!
//! A call joins its parent as it ends. A future is on its thread's stack only during its polls.

use super::{CallEnd, CallOutcome, EventContext, ProbeLabel};
use crate::model::call::{Call, CallTree, SlowestCalls, add_end_arguments};
use crate::model::event::{Hit, Moment};
use crate::plan::PlannedProbe;
use crate::results::report::DEEPEST_CALL;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Once a call holds twice this many, it keeps only the longest.
const KEPT_CALLS: usize = 1024;

struct Node {
    call: Call,
    children: Vec<Node>,
    /// How many calls are listed inside it, and how many there were.
    listed: usize,
    inside: u64,
    /// How many levels of calls are listed inside it, at most.
    height: u32,
}

impl Node {
    fn adopt(&mut self, mut child: Self) {
        if child.height >= DEEPEST_CALL {
            child.prune(DEEPEST_CALL - 1);
        }
        self.listed += 1 + child.listed;
        self.height = self.height.max(1 + child.height);
        self.children.push(child);
        if self.listed > 2 * KEPT_CALLS {
            self.keep_longest(KEPT_CALLS);
        }
    }

    /// Leaves out the calls that are more than `levels` below it.
    fn prune(&mut self, levels: u32) {
        match levels.checked_sub(1) {
            _ if self.height <= levels => return,
            Some(below) => self.children.iter_mut().for_each(|child| child.prune(below)),
            None => self.children.clear(),
        }
        self.height = levels;
        self.listed = self.children.iter().map(|child| 1 + child.listed).sum();
    }

    /// The longest children stay, and share the room that is left for the calls inside them.
    fn keep_longest(&mut self, room: usize) {
        self.children.sort_by_key(|child| std::cmp::Reverse(child.call.duration));
        self.children.truncate(room.div_ceil(2));
        self.listed = self.children.len();
        for child in &mut self.children {
            if self.listed + child.listed > room {
                child.keep_longest(room - self.listed);
            }
            self.listed += child.listed;
        }
    }

    fn flatten(&self, depth: u32, tree: &mut CallTree) {
        let in_children: u64 = self.children.iter().map(|child| 1 + child.inside).sum();
        tree.push(Call { depth, omitted: self.inside - in_children, ..self.call.clone() });
        for child in &self.children {
            child.flatten(depth + 1, tree);
        }
    }
}

/// What is kept for a call that is under way.
pub(crate) struct OpenCall {
    id: u64,
    parent: Option<u64>,
    /// The thread whose stack it is on.
    thread: Option<u32>,
}

pub(crate) struct Slowest {
    /// There is one entry for each probe.
    pub kept: Vec<SlowestCalls>,
    limit: usize,
    labels: Vec<ProbeLabel>,
    open: FxHashMap<u64, Node>,
    /// The ids of each thread's calls, innermost last.
    threads: FxHashMap<u32, Vec<u64>>,
    next_id: u64,
}

impl Slowest {
    pub fn new(probes: &[PlannedProbe], limit: usize) -> Self {
        let (kept, labels, open, threads) = Default::default();
        let mut slowest = Self { kept, limit, labels, open, threads, next_id: 0 };
        for probe in probes.iter() {
            slowest.add_probe(probe);
        }
        slowest
    }

    pub fn add_probe(&mut self, probe: &PlannedProbe) {
        self.labels.push(ProbeLabel::of(probe));
        self.kept.push(SlowestCalls::default());
    }

    pub fn begin(&mut self, context: &EventContext, hit: &Hit) -> OpenCall {
        let Moment { time, task, cpu } = context.at;
        let ProbeLabel { name, kind, is_future, .. } = &self.labels[hit.probe];
        let call = Call {
            name: Arc::clone(name),
            kind: *kind,
            task,
            thread: context.names.thread.text(),
            cpu,
            start: time,
            duration: None,
            inside: Some(0),
            omitted: 0,
            depth: 0,
            state: CallOutcome::Unfinished.state(),
            args: hit.arguments().collect(),
            is_future: *is_future,
            polls: None,
            group: None,
        };
        self.next_id += 1;
        let node = Node { call, children: Vec::new(), listed: 0, inside: 0, height: 0 };
        self.open.insert(self.next_id, node);
        let mut open = OpenCall { id: self.next_id, parent: None, thread: None };
        // A keyed span is on no thread.
        if !hit.call.is_keyed() {
            open.parent = self.threads.get(&task.tid).and_then(|stack| stack.last()).copied();
            self.poll(&mut open, context.at, true);
        }
        open
    }

    pub fn poll(&mut self, call: &mut OpenCall, at: Moment, is_resumed: bool) {
        self.leave(call);
        if is_resumed {
            self.threads.entry(at.task.tid).or_default().push(call.id);
            call.thread = Some(at.task.tid);
        }
    }

    fn leave(&mut self, call: &mut OpenCall) {
        let Some(tid) = call.thread.take() else { return };
        let Some(stack) = self.threads.get_mut(&tid) else { return };
        if let Some(index) = stack.iter().rposition(|id| *id == call.id) {
            stack.remove(index);
        }
        if stack.is_empty() {
            self.threads.remove(&tid);
        }
    }

    /// A call that is not wanted, since a filter at its end has left it out, stands for its children.
    pub fn end(
        &mut self,
        mut call: OpenCall,
        ending: &CallEnd,
        is_wanted: bool,
        group: Option<&str>,
    ) {
        self.leave(&mut call);
        let Some(mut node) = self.open.remove(&call.id) else { return };
        let is_timed = ending.outcome.has_returned() || ending.outcome == CallOutcome::Unwound;
        node.call.duration = is_timed.then_some(ending.length);
        node.call.state = ending.outcome.state();
        node.call.polls = node.call.is_future.then_some(ending.polls);
        node.call.group = group.map(str::to_owned);
        add_end_arguments(&mut node.call.args, ending.hit.into_iter().flat_map(Hit::arguments));
        if is_wanted && ending.outcome.has_returned() {
            self.kept[ending.probe].offer(ending.length, self.limit, || {
                let mut tree = Vec::new();
                node.flatten(0, &mut tree);
                tree
            });
        }

        let Some(parent) = call.parent.and_then(|id| self.open.get_mut(&id)) else { return };
        let time = node.call.duration.filter(|_| is_wanted).or(node.call.inside);
        parent.call.inside = parent.call.inside.zip(time).map(|(before, more)| before + more);
        parent.inside += node.inside + u64::from(is_wanted);
        if is_wanted {
            parent.adopt(node);
        } else {
            node.children.into_iter().for_each(|child| parent.adopt(child));
        }
    }
}
