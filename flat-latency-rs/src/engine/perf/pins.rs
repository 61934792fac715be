//! Keeps uprobes in every process on a kernel that refuses [`Source::Anchor`].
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
use crate::os::sys::perf::{Config, Inherit, PerfEvent, Shape, Sideband, Source, Subject};
use crate::os::sys::{self, features};
use crate::os::target::Scope;
use rustc_hash::FxHashMap;

pub(crate) const UNANCHORED: &str = "on this kernel, a child that starts threads or processes in \
    its first moments can lose its user probes for a moment, and calls then go uncounted. Use Linux \
    6.12 or later, or name the child with -p";

/// Fields drop in order.
pub(super) struct Pins {
    /// Each pinned task's events, and when it got them.
    pinned: FxHashMap<u32, (Vec<PerfEvent>, u64)>,
    bells: Vec<PerfEvent>,
    /// These wake the reader at each fork.
    pub rings: Rings,
    uprobes: Vec<Source>,
    /// See [`UNANCHORED`].
    pub was_late: bool,
}

impl Pins {
    pub fn new(streams: &[Stream], cpus: &[Option<u32>], reader: u32) -> Result<Self> {
        let uprobes = streams.iter().filter(|stream| stream.is_uprobe);
        Ok(Self {
            pinned: FxHashMap::default(),
            bells: Vec::new(),
            rings: Rings::open_waking(reader, cpus, super::smallest_ring(), 0, 1)?,
            uprobes: uprobes.map(|stream| stream.source(Sideband::default())).collect(),
            was_late: false,
        })
    }

    /// For a thread that is there at the start.
    pub fn watch(&mut self, tid: u32, scope: &Scope) -> nix::Result<()> {
        let sideband = Sideband { lifecycle: true, ..Sideband::default() };
        let source = Source::Samples {
            counter: Counter::DUMMY,
            period: 1,
            shape: Shape::default(),
            sideband,
        };
        for ring in self.rings.rings.iter().filter(|_| scope.has_descendants()) {
            let bell = open(scope.config(source), Subject::Thread(tid), ring.cpu, None)?;
            bell.redirect(&ring.owner).and_then(|()| bell.enable())?;
            self.bells.push(bell);
        }
        self.pinned.insert(tid, (pin(tid, &self.uprobes)?, 0));
        Ok(())
    }

    pub fn poll(&mut self) {
        self.rings.drain(sys::now(), |entry| match entry.record {
            Record::Lifecycle(task, EventKind::Started { parent }) => {
                self.was_late |=
                    self.pinned.get(&parent.pid).is_some_and(|(_, since)| *since > entry.time);
                // Only a first thread can be pinned on such a kernel.
                let is_unpinned = !self.pinned.contains_key(&parent.tid)
                    && !features::can_inherit_threads_alone();
                self.was_late |= is_unpinned && task.pid != parent.pid;
                if task.pid == task.tid && !self.pinned.contains_key(&task.pid) {
                    let pins = pin(task.pid, &self.uprobes);
                    let since = if pins.is_ok() { sys::now() } else { u64::MAX };
                    self.pinned.insert(task.pid, (pins.unwrap_or_default(), since));
                }
            }
            Record::Lifecycle(task, EventKind::Exited) => drop(self.pinned.remove(&task.tid)),
            Record::Lost(_) => self.was_late = true,
            _ => {}
        });
    }
}

/// None of them is ever enabled. The last makes its later threads unlike their children too.
fn pin(tid: u32, uprobes: &[Source]) -> nix::Result<Vec<PerfEvent>> {
    let for_threads =
        Config { inherit: Inherit::Threads, ..Config::plain(Source::RingOwner { wake_bytes: 0 }) };
    let for_threads = features::can_inherit_threads_alone().then_some(for_threads);
    let configs = uprobes.iter().copied().map(Config::plain).chain(for_threads);
    configs.map(|config| open(config, Subject::Thread(tid), None, None)).collect()
}
