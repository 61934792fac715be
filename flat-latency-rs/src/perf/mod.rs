//! The perf engine: uprobes sampled into rings. It takes sites, and gives events in time order.

mod attach;
mod floor;
pub(crate) mod layout;
pub(crate) mod record;
mod rings;
pub(crate) mod tracefs;

pub(crate) use floor::Price;

use crate::advice;
use crate::binaries::descriptor_path;
use crate::decode::Cost;
use crate::error::{Error, Result};
use crate::event::{Event, EventKind, Task};
use crate::plan::{Plan, Site};
use crate::procfs;
use crate::sys::{self, ring::page_size};
use crate::target::Scope;
use attach::Attachment;
use floor::Calibration;
use layout::{Layout, SITE_FIELD};
use nix::errno::Errno;
use record::Record;
use rings::Rings;
use std::os::fd::{AsFd, BorrowedFd};
use tracefs::{TraceEvent, Tracefs};

/// About 130 ms of the fastest stream of hits that one CPU can make.
const RING_BYTES: usize = 4 << 20;
/// With many CPUs, the rings shrink to share this much.
const ALL_RINGS_BYTES: usize = 64 << 20;

pub(crate) const UNANCHORED: &str = "on this kernel, a child that starts threads or processes of its \
    own can lose its probes when one of them exits, and calls then go uncounted. Use Linux 6.12 or \
    later, or name the child with -p";

fn smallest_ring() -> usize {
    page_size().max(64 << 10)
}

/// The size of each CPU's ring: a power of two, as the kernel wants.
fn ring_bytes(wanted: Option<usize>, cpus: usize) -> usize {
    let share = 1 << (ALL_RINGS_BYTES / cpus.max(1)).max(1).ilog2();
    wanted.map_or(RING_BYTES.min(share), usize::next_power_of_two).max(smallest_ring())
}

/// Fails unless this user may define kernel probes.
pub(crate) fn check_access() -> Result<()> {
    Tracefs::open().map(drop)
}

/// Does on this program's own code all that a run does, and returns what a call costs with probes
/// of these kinds.
pub(crate) fn rehearse(costs: Vec<[Cost; 2]>) -> Result<Vec<Price>> {
    let calibration = Calibration::of_costs(costs)?;
    let defined = Defined::new(&calibration.sites)?;
    let cpus: Vec<_> = procfs::online_cpus()?.into_iter().map(Some).collect();
    drop(Rings::open(sys::thread_id(), &cpus, ring_bytes(None, cpus.len()), 0)?);
    calibration.measure(&defined)
}

fn open_error(action: &str, cause: Errno) -> Error {
    let advice = match cause {
        Errno::EACCES | Errno::EPERM => advice::tracing(),
        Errno::EMFILE | Errno::ENFILE => advice::descriptors(),
        Errno::ENOSYS => "This kernel has no perf events: it needs CONFIG_PERF_EVENTS=y".into(),
        _ => return Error::Io { action: action.into(), cause: cause.into() },
    };
    Error::Refused { action: action.into(), cause: cause.into(), advice }
}

/// A plan's sites, defined in tracefs.
struct Defined {
    layout: Layout,
    /// One for ordinary sites, and one more if there are return trampolines.
    events: Vec<TraceEvent>,
    site_count: usize,
    _tracefs: Tracefs,
}

impl Defined {
    fn new(sites: &[Site]) -> Result<Self> {
        let mut tracefs = Tracefs::open()?;
        let layout = Layout::new(sites.iter().map(|site| &site.actions[..]));
        let mut events = Vec::new();
        for (event, at_return) in [("hits", false), ("returns", true)] {
            let mut chosen = sites
                .iter()
                .enumerate()
                .filter(|(_, site)| (site.cost == Cost::Trampoline) == at_return)
                .peekable();
            if chosen.peek().is_none() {
                continue;
            }
            for (index, site) in chosen {
                let semaphore =
                    site.semaphore.map(|offset| format!("({offset:#x})")).unwrap_or_default();
                let place = format!(
                    "{}:{:#x}{semaphore} {}",
                    descriptor_path(&site.file.file),
                    site.offset,
                    layout.definition(index)
                );
                let action = || {
                    format!("define a probe at offset {:#x} of {}", site.offset, site.file.name())
                };
                tracefs
                    .add_site(event, at_return, &place)
                    .map_err(|cause| Error::Io { action: action(), cause })?;
            }
            events.push(tracefs.describe(event, SITE_FIELD)?);
        }
        Ok(Self { layout, events, site_count: sites.len(), _tracefs: tracefs })
    }

    /// The trace event that wrote this raw data, which starts with its id.
    #[inline]
    fn event_of(&self, raw: &[u8]) -> Option<&TraceEvent> {
        let id = u64::from(u16::from_ne_bytes(*raw.first_chunk()?));
        self.events.iter().find(|event| event.id == id)
    }

    fn site_of(&self, raw: &[u8]) -> Option<usize> {
        self.layout.decode(raw, self.event_of(raw)?.arguments_at, 0, drop)
    }
}

/// The last sample that a ring gave.
#[derive(Clone, Copy, Default)]
struct Previous {
    tid: u32,
    trace_event: u64,
    perf_event: u64,
}

/// Fields drop in order: the events must close before their definitions can go.
pub(crate) struct PerfEngine {
    attachment: Attachment,
    rings: Rings,
    defined: Defined,
    previous: Vec<Previous>,
    /// When every event was live. Earlier hits may lack their partners.
    start: u64,
    follows: sys::perf::Inherit,
    pub prices: Vec<Price>,
    /// See [`UNANCHORED`].
    pub may_have_lost_probes: bool,
    was_blind: bool,
    discarded: u64,
    reported_lost: u64,
}

impl PerfEngine {
    /// `reader` is the thread that will drain the rings. It is never watched.
    pub fn attach(
        plan: &Plan,
        scope: &Scope,
        buffer_size: Option<usize>,
        reader: u32,
    ) -> Result<Self> {
        let calibration = Calibration::plan(plan)?;
        let defined = Defined::new(&[&plan.sites[..], &calibration.sites].concat())?;
        let cpus: Vec<_> = procfs::online_cpus()?.into_iter().map(Some).collect();
        let rings = Rings::open(
            reader,
            &cpus,
            ring_bytes(buffer_size, cpus.len()),
            defined.layout.largest_record(),
        )?;
        let attachment = Attachment::open(scope, &defined.events, &rings, reader)?;
        if attachment.tasks.is_empty() {
            return Err(crate::target::exited_early());
        }
        // With the target's events open, closing the calibration's is not the slow, last close.
        let prices = calibration.measure(&defined)?;
        if !scope.is_before_exec() {
            attachment.enable()?;
        }
        let previous = vec![Previous::default(); cpus.len()];
        Ok(Self {
            attachment,
            rings,
            defined,
            previous,
            start: sys::now(),
            follows: scope.inherit(),
            prices,
            may_have_lost_probes: false,
            was_blind: false,
            discarded: 0,
            reported_lost: 0,
        })
    }

    /// The threads that were there when it attached.
    pub fn tasks(&self) -> &[Task] {
        &self.attachment.tasks
    }

    /// These become readable when a ring is worth draining.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.rings.iter().map(|ring| ring.owner.as_fd())
    }

    /// Ignores hits before `time`, because another engine has reported them.
    pub fn start_at(&mut self, time: u64) {
        self.start = time;
    }

    /// Gives `sink` every event up to `until`, which is a time already past.
    pub fn drain(&mut self, until: u64, mut sink: impl FnMut(&Event)) {
        self.rings.drain(until, |entry| {
            let (time, previous) = (entry.time, &mut self.previous[entry.ring]);
            if entry.is_blind != std::mem::replace(&mut self.was_blind, entry.is_blind)
                && entry.is_blind
            {
                sink(&Event { time, task: Task::default(), kind: EventKind::Gap });
            }
            match entry.record {
                Record::Sample { task, event: perf_event, raw } => {
                    let Some(event) = self.defined.event_of(raw) else { return };
                    // Two events on one thread write the same hit twice, one after the other.
                    if (previous.tid, previous.trace_event) == (task.tid, event.id)
                        && previous.perf_event != perf_event
                    {
                        return;
                    }
                    *previous = Previous { tid: task.tid, trace_event: event.id, perf_event };
                    if time < self.start {
                        return;
                    }
                    let deliver = |hit| sink(&Event { time, task, kind: EventKind::Hit(hit) });
                    if entry.is_blind
                        || self
                            .defined
                            .layout
                            .decode(raw, event.arguments_at, entry.cpu, deliver)
                            .is_none()
                    {
                        self.discarded += 1;
                    }
                }
                Record::Lifecycle(task, kind) => {
                    // Another task may take this id, with other events.
                    for previous in
                        self.previous.iter_mut().filter(|previous| previous.tid == task.tid)
                    {
                        *previous = Previous::default();
                    }
                    let is_followed = match (kind, self.follows) {
                        (EventKind::Started { .. }, sys::perf::Inherit::Nothing) => false,
                        (EventKind::Started { parent }, sys::perf::Inherit::Threads) => {
                            parent.pid == task.pid
                        }
                        _ => true,
                    };
                    if let EventKind::Started { parent } = kind
                        && !self.attachment.is_anchored
                        && !self.may_have_lost_probes
                    {
                        self.may_have_lost_probes =
                            self.attachment.tasks.iter().all(|known| known.pid != parent.pid);
                    }
                    if is_followed {
                        sink(&Event { time, task, kind });
                    }
                }
                Record::Lost(count) => self.reported_lost += count,
                Record::Other => {}
            }
        });
    }

    /// Hits that found a ring full or were dropped around such a time, since it attached.
    pub fn lost(&self) -> u64 {
        // A ring reports a loss only when it next has room, which may be never.
        let counted =
            || self.attachment.events.iter().filter_map(|event| event.lost()).sum::<u64>();
        self.discarded
            + if self.discarded > 0 {
                counted().max(self.reported_lost)
            } else {
                self.reported_lost
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_share_a_budget_on_large_machines() {
        assert_eq!(
            [2, 16, 96, 128].map(|cpus| ring_bytes(None, cpus) >> 10),
            [4096, 4096, 512, 512]
        );
        assert_eq!([1, 100_000].map(|wanted| ring_bytes(Some(wanted), 2) >> 10), [64, 128]);
    }
}
