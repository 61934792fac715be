//! Keeps uprobes in every process on a kernel that refuses [`PerfEventKind::ContextSwapGuard`].
//!
//! The scheduler swaps the events of two tasks when one set is an exact copy of the other. The
//! kernel picks the processes that get uprobes by each event's first task, so after a swap, one
//! task's exit takes the other's probes away. An event that is not inherited makes a task's set
//! unlike its children's, and holds its probes in place. So each process is given one as soon as it
//! is heard of. What it starts before then is at risk until it has its own.

use super::record::Record;
use super::rings::Rings;
use super::stream::Stream;
use crate::model::error::Result;
use crate::model::event::EventKind;
use crate::os::perf_events::open;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{Config, Inherit, PerfEvent, PerfEventKind, Shape, Sideband, Subject};
use crate::os::sys::{self, features};
use crate::os::target::Scope;
use rustc_hash::FxHashMap;

pub(crate) const MAY_LOSE_UPROBES: &str = "on this kernel, a child that starts threads or processes in \
    its first moments can lose its user probes for a moment, and calls then go uncounted. Use Linux \
    6.12 or later, or name the child with -p";

/// Fields drop in order.
pub(super) struct UprobeKeepalive {
    /// Each guarded task's events, and when it got them.
    kept_alive: FxHashMap<u32, (Vec<PerfEvent>, u64)>,
    fork_watchers: Vec<PerfEvent>,
    /// These rings wake the reader at each fork.
    pub rings: Rings,
    uprobes: Vec<PerfEventKind>,
    /// See [`MAY_LOSE_UPROBES`].
    pub was_late: bool,
}

impl UprobeKeepalive {
    pub fn new(streams: &[Stream], cpus: &[Option<u32>], reader: u32) -> Result<Self> {
        let uprobes = streams.iter().filter(|stream| stream.is_uprobe);
        Ok(Self {
            kept_alive: FxHashMap::default(),
            fork_watchers: Vec::new(),
            rings: Rings::open_waking(reader, cpus, super::smallest_ring(), 0, 1)?,
            uprobes: uprobes.map(|stream| stream.source(Sideband::default())).collect(),
            was_late: false,
        })
    }

    /// Guards a thread that is there at the start.
    pub fn watch(&mut self, tid: u32, scope: &Scope) -> nix::Result<()> {
        let sideband = Sideband { lifecycle: true, ..Sideband::default() };
        let source = PerfEventKind::Samples {
            counter: Counter::DUMMY,
            period: 1,
            shape: Shape::default(),
            sideband,
        };
        for ring in self.rings.rings.iter().filter(|_| scope.has_descendants()) {
            let watcher = open(scope.config(source), Subject::Thread(tid), ring.cpu, None)?;
            watcher.redirect(&ring.owner).and_then(|()| watcher.enable())?;
            self.fork_watchers.push(watcher);
        }
        self.kept_alive.insert(tid, (keep_alive(tid, &self.uprobes)?, 0));
        Ok(())
    }

    pub fn poll(&mut self) {
        self.rings.drain(sys::now(), |entry| match entry.record {
            Record::Lifecycle(task, EventKind::Started { parent }) => {
                self.was_late |=
                    self.kept_alive.get(&parent.pid).is_some_and(|(_, since)| *since > entry.time);
                // Only a first thread can be guarded on such a kernel.
                let is_unguarded = !self.kept_alive.contains_key(&parent.tid)
                    && !features::can_inherit_threads_alone();
                self.was_late |= is_unguarded && task.pid != parent.pid;
                if task.pid == task.tid && !self.kept_alive.contains_key(&task.pid) {
                    let keepalive = keep_alive(task.pid, &self.uprobes);
                    let since = if keepalive.is_ok() { sys::now() } else { u64::MAX };
                    self.kept_alive.insert(task.pid, (keepalive.unwrap_or_default(), since));
                }
            }
            Record::Lifecycle(task, EventKind::Exited) => {
                self.kept_alive.remove(&task.tid);
            }
            Record::Lost(_) => self.was_late = true,
            _ => {}
        });
    }
}

/// None of them is ever enabled. The last makes its later threads unlike their children too.
fn keep_alive(tid: u32, uprobes: &[PerfEventKind]) -> nix::Result<Vec<PerfEvent>> {
    let for_threads = Config {
        inherit: Inherit::Threads,
        ..Config::plain(PerfEventKind::RingOwner { wake_bytes: 0 })
    };
    let for_threads = features::can_inherit_threads_alone().then_some(for_threads);
    let configs = uprobes.iter().copied().map(Config::plain).chain(for_threads);
    configs.map(|config| open(config, Subject::Thread(tid), None, None)).collect()
}
