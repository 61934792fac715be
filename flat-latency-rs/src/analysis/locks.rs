//! The `locks` view: waits, by lock and by caller.
//!
//! A user lock is its address in a process. A kernel lock is its type and its caller, since the
//! kernel has one for each page table and each inode, unless it is a static one with a name.

use super::aggregator::{Groups, count};
use super::futexes::Futexes;
use super::{Analysis, CallEnd, CallOutcome, Comm, EventContext, Grouping, ProbeRules};
use crate::analysis::waits::Wait;
use crate::model::event::{Event, Hit};
use crate::model::purpose::{Purpose, SlowCause};
use crate::model::stack::Symbolizer;
use crate::results::locks::{Caller, Lock, LockKind, Waiting};
use crate::results::report::Figures;
use flat::__private::Tally;
use std::collections::HashMap;
use std::sync::Arc;

/// Past this many, a new lock shares a line with the others of its caller.
pub(crate) const MAX_LOCKS: usize = 4096;
/// Past this many, or twice as many locks, the rest share a line.
const MAX_CALLERS: usize = 4 * MAX_LOCKS;
const OTHERS: &str = "(other)";

#[derive(Clone, PartialEq, Eq, Hash)]
struct LockKey {
    pid: u32,
    kind: LockKind,
    type_name: &'static str,
    waiting: Option<Waiting>,
    identity: LockIdentity,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum LockIdentity {
    Address(u64),
    Caller(Arc<str>),
}

struct LockTotals {
    symbol: Option<String>,
    process: Comm,
    /// The first that was seen.
    address: u64,
    has_other_addresses: bool,
    groups: Groups<Tally>,
    callers: HashMap<Vec<Arc<str>>, Tally>,
}

#[derive(Clone)]
pub(crate) struct OpenWait {
    wait: Wait,
    symbol: Option<String>,
    context: EventContext,
    /// How often its futex had been woken when it began.
    wakes: u64,
}

pub(crate) struct Waits {
    pub has_merged: bool,
    stacks: Box<dyn Symbolizer>,
    futexes: Futexes,
    purposes: Vec<Purpose>,
    depth: usize,
    grouping: Grouping,
    locks: HashMap<LockKey, LockTotals>,
    callers: usize,
}

impl Waits {
    pub fn new(
        rules: &[ProbeRules],
        stacks: Box<dyn Symbolizer>,
        depth: usize,
        grouping: Grouping,
    ) -> Self {
        let purposes = rules.iter().map(|rules| rules.purpose).collect();
        Self {
            has_merged: false,
            stacks,
            futexes: Futexes::default(),
            purposes,
            depth,
            grouping,
            locks: HashMap::new(),
            callers: 0,
        }
    }

    /// Every lock so far, the greatest total first. It starts a new interval.
    pub fn take(&mut self) -> Vec<Lock> {
        let weight = |figures: &Figures| {
            std::cmp::Reverse(figures.times.total_ns + figures.oldest_unfinished_ns)
        };
        let is_grouped = self.grouping.by.is_some();
        let lock = |(mut key, record): (LockKey, LockTotals)| {
            if key.waiting == Some(Waiting::Unclassified)
                && !record.has_other_addresses
                && let Some(class) = self.futexes.class_of_futex(key.pid, record.address)
            {
                (key.type_name, key.waiting) = class;
            }
            let caller = |(stack, tally): (Vec<Arc<str>>, Tally)| Caller {
                stack: stack.iter().map(|name| name.to_string()).collect(),
                figures: Figures::of(&tally, false),
            };
            let mut callers = Vec::from_iter(record.callers.into_iter().map(caller));
            callers.sort_by_key(|caller| weight(&caller.figures));
            let caller = callers
                .first()
                .and_then(|caller| caller.stack.first())
                .cloned()
                .unwrap_or_default();
            Lock {
                kind: key.kind,
                is_static: record.symbol.is_some(),
                name: record.symbol.unwrap_or_else(|| caller.clone()),
                address: record.address,
                has_other_addresses: record.has_other_addresses,
                pid: key.pid,
                process: record.process.text(),
                type_name: key.type_name.into(),
                waiting: key.waiting,
                caller,
                figures: Figures::of(&record.groups.merged(), false),
                callers,
                groups: if is_grouped { record.groups.report(false) } else { Vec::new() },
            }
        };
        let mut locks = Vec::from_iter(self.locks.drain().map(lock));
        locks.sort_by_key(|lock| weight(&lock.figures));
        (self.grouping, self.callers) = (Grouping::new(self.grouping.by.take()), 0);
        locks
    }

    /// Counts a wait as it stands at `ending`.
    pub fn record(
        &mut self,
        OpenWait { wait, symbol, context, wakes }: &OpenWait,
        ending: &CallEnd,
    ) {
        let result = ending.hit.and_then(|hit| hit.number("ret"));
        let (mut type_name, mut waiting) = (wait.type_name, wait.waiting);
        if waiting == Some(Waiting::Unclassified) {
            let class = self.futexes.class_of_wait(wait, *wakes, result == Some(0));
            (type_name, waiting) = class.unwrap_or((type_name, waiting));
        }
        let is_idle = waiting.is_some_and(|waiting| waiting != Waiting::Unclassified);
        if !is_idle && result == Some(-i64::from(libc::ETIMEDOUT) as u64) {
            waiting = Some(Waiting::TimedOut);
        }
        let by_caller = LockIdentity::Caller(Arc::clone(&wait.callers[0]));
        let mut key = LockKey {
            pid: wait.pid,
            kind: wait.kind,
            type_name,
            waiting,
            identity: LockIdentity::Address(wait.address),
        };
        // Each thread that is joined or parks has an address of its own, and a condition has two.
        if symbol.is_none() && (wait.kind == LockKind::Kernel || is_idle) {
            key.identity = by_caller.clone();
        }
        if self.locks.len() >= MAX_LOCKS && !self.locks.contains_key(&key) {
            (key.identity, self.has_merged) = (by_caller, true);
        }
        if self.locks.len() >= 2 * MAX_LOCKS && !self.locks.contains_key(&key) {
            (key.pid, key.identity) = (0, LockIdentity::Caller(OTHERS.into()));
        }
        let symbol = symbol.clone().filter(|_| matches!(key.identity, LockIdentity::Address(_)));
        let record = self.locks.entry(key).or_insert_with(|| LockTotals {
            symbol,
            process: context.names.process,
            address: wait.address,
            has_other_addresses: false,
            groups: Groups::default(),
            callers: HashMap::new(),
        });
        record.has_other_addresses |= record.address != wait.address;
        let group = self.grouping.index(&mut record.groups, Some(context), None);
        count(&mut record.groups.all[group].figures, ending);
        let is_new = !record.callers.contains_key(&wait.callers);
        self.callers += usize::from(is_new);
        let callers = if is_new && self.callers > MAX_CALLERS {
            vec![OTHERS.into()]
        } else {
            wait.callers.clone()
        };
        count(record.callers.entry(callers).or_default(), ending);
    }
}

impl Analysis for Waits {
    type Call = Box<OpenWait>;

    fn begin(&mut self, context: &EventContext, hit: &Hit) -> Option<Self::Call> {
        let (Purpose::Cause(cause), true) = (self.purposes[hit.probe], context.is_open) else {
            return None;
        };
        let wait = Wait::of(cause, context.at.task, hit, &mut *self.stacks, self.depth)?;
        let wakes = match wait.waiting {
            Some(Waiting::Unclassified) => self.futexes.note_wait(&wait, context.at.task.tid),
            _ => 0,
        };
        Some(Box::new(OpenWait {
            symbol: wait.symbol(&mut *self.stacks),
            wait,
            context: *context,
            wakes,
        }))
    }

    fn point(&mut self, context: &EventContext, hit: &Hit) {
        if self.purposes[hit.probe] == Purpose::Cause(SlowCause::FutexWake)
            && let Some((address, count)) = hit.number("uaddr").zip(hit.number("val"))
        {
            self.futexes.note_wake(context.at.task.pid, address, context.at.task.tid, count as u32);
        }
    }

    fn end(&mut self, call: Self::Call, ending: &CallEnd) {
        if ending.outcome != CallOutcome::Forgotten {
            self.record(&call, ending);
        }
    }

    fn observe(&mut self, _: &EventContext, event: &Event) {
        self.stacks.observe(event);
    }
}
