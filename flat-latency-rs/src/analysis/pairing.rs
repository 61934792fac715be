//! Pairs the beginning of each call with its end.
//!
//! An end without a beginning is ignored: the call began before the run, before a gap, or in the
//! parent of a fork. A beginning without an end is never guessed at: it counts as unwound where
//! that is certain, and otherwise as unfinished.

use super::Ledger;
use crate::event::{CallId, Event, EventKind, Hit, Reading, Task};
use crate::plan::{Step, Style};
use crate::spec::By;
use flat::__private::Polls;
use rustc_hash::FxHashMap;

/// Past this, the older half is given up as unfinished, so that memory stays bounded.
pub(crate) const MAX_OPEN_CALLS: usize = 200_000;

/// The bits of a return address that pointer authentication leaves alone.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub(crate) struct RowRules {
    pub is_future: bool,
    /// Whether every return is seen, so that a call whose frame is reused must have been unwound.
    pub sees_every_return: bool,
}

#[derive(Clone, Copy)]
struct Open {
    row: usize,
    group: usize,
    start: u64,
    return_address: Option<u64>,
    /// The next beginning with this id is the function's own jump to its entry.
    may_loop: bool,
    polled_since: Option<u64>,
    polls: Polls,
}

impl Open {
    fn end_poll(&mut self, time: u64) {
        if let Some(since) = self.polled_since.take() {
            self.polls.add(time.saturating_sub(since));
        }
    }

    fn give_up(&self, time: u64, ledger: &mut Ledger) {
        ledger.tally(self.row, self.group).add_unfinished(time.saturating_sub(self.start));
    }
}

/// The kernel's 15-byte name of a task.
#[derive(Clone, Copy, Default)]
struct Comm([u8; 16]);

impl Comm {
    fn new(name: &[u8]) -> Self {
        let mut comm = Self::default();
        comm.0.iter_mut().zip(name).for_each(|(to, from)| *to = *from);
        comm
    }

    fn text(&self) -> Option<String> {
        let name = self.0.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

#[derive(Default)]
struct Thread {
    name: Comm,
    /// The calls that are paired by thread, innermost last.
    open: Vec<Open>,
}

#[derive(Default)]
struct Process {
    name: Comm,
    threads: FxHashMap<u32, Thread>,
    /// The calls that are paired by a key or a frame, which may end on any thread.
    open: FxHashMap<(usize, CallId), Open>,
}

impl Process {
    fn open_calls(&self) -> impl Iterator<Item = &Open> {
        self.open.values().chain(self.threads.values().flat_map(|thread| &thread.open))
    }

    #[inline]
    fn find(&mut self, tid: u32, hit: &Hit) -> Option<&mut Open> {
        match hit.call {
            CallId::Thread | CallId::Nested => {
                self.threads.get_mut(&tid)?.open.iter_mut().rfind(|open| open.row == hit.row)
            }
            call => self.open.get_mut(&(hit.row, call)),
        }
    }

    #[inline]
    fn take(&mut self, tid: u32, hit: &Hit) -> Option<Open> {
        match hit.call {
            CallId::Thread | CallId::Nested => {
                let open = &mut self.threads.get_mut(&tid)?.open;
                Some(open.remove(open.iter().rposition(|open| open.row == hit.row)?))
            }
            call => self.open.remove(&(hit.row, call)),
        }
    }

    #[inline]
    fn put(&mut self, tid: u32, call: CallId, open: Open) {
        let thread = self.threads.entry(tid).or_default();
        match call {
            CallId::Thread | CallId::Nested => thread.open.push(open),
            call => drop(self.open.insert((open.row, call), open)),
        }
    }
}

/// The calls that are under way, and the ledger that they end in.
pub(crate) struct Calls {
    pub ledger: Ledger,
    rules: Vec<RowRules>,
    by: Option<By>,
    processes: FxHashMap<u32, Process>,
    open_count: usize,
    /// Open calls that a gap made worthless.
    pub forgotten: u64,
    /// Whether [`MAX_OPEN_CALLS`] was reached.
    pub has_shed: bool,
}

impl Calls {
    pub fn new(rules: Vec<RowRules>, by: Option<By>) -> Self {
        Self {
            ledger: Ledger::new(rules.len()),
            rules,
            by,
            processes: FxHashMap::default(),
            open_count: 0,
            forgotten: 0,
            has_shed: false,
        }
    }

    /// The processes that are known to be alive.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    #[inline]
    pub fn accept(&mut self, event: &Event) {
        let Event { time, task, .. } = *event;
        match event.kind {
            EventKind::Hit(ref hit) => self.hit(time, task, hit),
            EventKind::Started { parent } => {
                let name = self
                    .processes
                    .get(&parent.pid)
                    .and_then(|process| process.threads.get(&parent.tid))
                    .map(|thread| thread.name);
                self.name(task, name.unwrap_or_default());
            }
            EventKind::Named(name) => self.name(task, Comm::new(name)),
            EventKind::Executed(name) => {
                self.end_process(task.pid, time);
                self.name(task, Comm::new(name));
            }
            EventKind::Exited => self.end_thread(task, time),
            EventKind::Gap => {
                self.forgotten += self.open_count as u64;
                self.retain(|_, _| false);
            }
        }
    }

    #[inline]
    fn hit(&mut self, time: u64, task: Task, hit: &Hit) {
        self.ledger.rows[hit.row].hits += 1;
        if hit.step == Step::Begin {
            return self.begin(time, task, hit);
        }
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        if let Step::End | Step::Unwind = hit.step {
            let Some(mut open) = process.take(task.tid, hit) else { return };
            self.open_count -= 1;
            let length = time.saturating_sub(open.start);
            if !is_same_caller(open.return_address, hit.return_address) {
                return self.displace(&open, hit.call, time);
            }
            let tally = self.ledger.tally(open.row, open.group);
            if hit.step == Step::Unwind {
                return tally.add_unwound(Some(length));
            }
            tally.completed.record(length);
            open.end_poll(time);
            tally.polls.merge(&open.polls);
        } else if let Some(open) = process.find(task.tid, hit) {
            match hit.step {
                Step::Suspend => open.end_poll(time),
                Step::Resume => open.polled_since = Some(time),
                step => open.may_loop = step == Step::Loop,
            }
        }
    }

    #[inline]
    fn begin(&mut self, time: u64, task: Task, hit: &Hit) {
        let process = self.processes.entry(task.pid).or_default();
        let earlier = if hit.call == CallId::Nested { None } else { process.take(task.tid, hit) };
        if let Some(looping) = earlier.filter(|earlier| earlier.may_loop) {
            return process.put(task.tid, hit.call, Open { may_loop: false, ..looping });
        }

        let number = |value: u32| Some(Reading::Number(value.into(), Style::Unsigned));
        let group = match self.by {
            Some(By::Process) => {
                self.ledger.group(hit.row, number(task.pid), || process.name.text())
            }
            Some(By::Thread) => self
                .ledger
                .group(hit.row, number(task.tid), || process.threads.get(&task.tid)?.name.text()),
            Some(By::Cpu) => self.ledger.group(hit.row, number(hit.cpu), || None),
            _ => self.ledger.group(hit.row, hit.argument, || None),
        };
        let polled_since = self.rules[hit.row].is_future.then_some(time);
        let open = Open {
            row: hit.row,
            group,
            start: time,
            return_address: hit.return_address,
            may_loop: false,
            polled_since,
            polls: Polls::default(),
        };
        process.put(task.tid, hit.call, open);
        match earlier {
            Some(earlier) => self.displace(&earlier, hit.call, time),
            None => self.open_count += 1,
        }
        if self.open_count > MAX_OPEN_CALLS {
            self.shed(time);
        }
    }

    /// Another call has taken this one's id.
    fn displace(&mut self, open: &Open, call: CallId, time: u64) {
        match call {
            CallId::Frame { .. } if self.rules[open.row].sees_every_return => {
                self.ledger.tally(open.row, open.group).add_unwound(None)
            }
            _ => open.give_up(time, &mut self.ledger),
        }
    }

    #[cold]
    fn shed(&mut self, time: u64) {
        let mut starts: Vec<_> =
            self.processes.values().flat_map(Process::open_calls).map(|open| open.start).collect();
        let middle = starts.len() / 2;
        let cutoff = *starts.select_nth_unstable(middle).1;
        self.give_up(time, |open| open.start <= cutoff);
        self.has_shed = true;
    }

    /// Counts the open calls of the chosen rows as unfinished.
    pub fn close(&mut self, time: u64, is_chosen: impl Fn(usize) -> bool) {
        self.give_up(time, |open| is_chosen(open.row));
    }

    /// For each row, how many calls are open and the age of the oldest.
    pub fn running(&self, time: u64) -> Vec<(u64, u64)> {
        let mut rows = vec![(0, 0); self.rules.len()];
        for open in self.processes.values().flat_map(Process::open_calls) {
            let (count, oldest) = &mut rows[open.row];
            (*count, *oldest) = (*count + 1, time.saturating_sub(open.start).max(*oldest));
        }
        rows
    }

    fn give_up(&mut self, time: u64, is_chosen: impl Fn(&Open) -> bool) {
        self.retain(|open, ledger| is_chosen(open).then(|| open.give_up(time, ledger)).is_none());
    }

    fn retain(&mut self, mut keep: impl FnMut(&Open, &mut Ledger) -> bool) {
        for process in self.processes.values_mut() {
            process.open.retain(|_, open| keep(open, &mut self.ledger));
            process
                .threads
                .values_mut()
                .for_each(|thread| thread.open.retain(|open| keep(open, &mut self.ledger)));
        }
        self.open_count = self.processes.values().flat_map(Process::open_calls).count();
    }

    fn name(&mut self, task: Task, name: Comm) {
        let process = self.processes.entry(task.pid).or_default();
        process.threads.entry(task.tid).or_default().name = name;
        if task.pid == task.tid {
            process.name = name;
        }
    }

    fn end_thread(&mut self, task: Task, time: u64) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        for open in process.threads.remove(&task.tid).into_iter().flat_map(|thread| thread.open) {
            open.give_up(time, &mut self.ledger);
            self.open_count -= 1;
        }
        if process.threads.is_empty() {
            self.end_process(task.pid, time);
        }
    }

    fn end_process(&mut self, pid: u32, time: u64) {
        for open in self.processes.remove(&pid).iter().flat_map(Process::open_calls) {
            open.give_up(time, &mut self.ledger);
            self.open_count -= 1;
        }
    }
}

/// A return trampoline, ours or another tool's, puts the start of a page in the address's place.
fn is_same_caller(at_entry: Option<u64>, at_exit: Option<u64>) -> bool {
    at_entry.zip(at_exit).is_none_or(|(entry, exit)| {
        (entry ^ exit) & ADDRESS_BITS == 0 || entry % PAGE == 0 || exit % PAGE == 0
    })
}
