//! What a descriptor stood for at the time of a hit.
//!
//! Its name can only be read later, when the process may have closed it and used its number again.
//! But a call that closes it is in a ring before it takes effect. So a name is right if, once it has
//! been read, no ring shows such a call since the hit.

use super::record::Record;
use super::rings::LookAhead;
use super::stream::Stream;
use crate::model::event::{EventKind, Moment};
use crate::os::descriptor_names::DescriptorNames;
use crate::os::kernel::syscalls::{Closed, closed_by};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Descriptors {
    processes: FxHashMap<u32, Process>,
    names: DescriptorNames,
    /// The hits whose descriptors could not be named.
    pub unnamed: u64,
}

#[derive(Default)]
struct Process {
    known: FxHashMap<u32, Known>,
    /// When each descriptor was last closed, and when any may have been.
    closed_at: FxHashMap<u32, u64>,
    any_closed_at: u64,
    /// When each socket was last bound or connected.
    renamed_at: FxHashMap<u32, u64>,
}

struct Known {
    name: Vec<u8>,
    /// When it was first closed after the name was read.
    until: u64,
}

impl Descriptors {
    /// Takes note of what has been closed, as far as the rings show it. `stream_of` takes an event's id.
    pub fn look_ahead<'a>(
        &mut self,
        ahead: LookAhead,
        stream_of: impl Fn(u64) -> Option<&'a Stream>,
    ) {
        ahead.show_new(|time, record| {
            let (task, closed) = match record {
                Record::Sample { task, event, body } => {
                    let entry = stream_of(event).and_then(|stream| stream.syscall_entry(body));
                    (task, entry.and_then(|(number, arguments)| closed_by(number, arguments)))
                }
                Record::Lifecycle(task, EventKind::Executed(_)) => (task, Some(Closed::Any)),
                _ => return,
            };
            if let Some(closed) = closed {
                self.processes.entry(task.pid).or_default().close(closed, time);
            }
        });
    }

    /// `look_ahead` must call [`Self::look_ahead`].
    pub fn name(
        &mut self,
        at: Moment,
        descriptor: u32,
        look_ahead: impl Fn(&mut Self),
    ) -> Option<Vec<u8>> {
        let process = self.processes.entry(at.task.pid).or_default();
        if let Some(known) = process.known.get(&descriptor).filter(|known| at.time <= known.until) {
            return Some(known.name.clone());
        }
        process.known.remove(&descriptor);
        let name = self.names.read(at.task, descriptor, at.time);
        look_ahead(self);
        let process = self.processes.entry(at.task.pid).or_default();
        let closed_at =
            process.closed_at.get(&descriptor).map_or(0, |time| *time).max(process.any_closed_at);
        let Some(name) = name.filter(|_| closed_at < at.time) else {
            self.unnamed += 1;
            return None;
        };
        // The name may have been read before that call took effect.
        if process.renamed_at.get(&descriptor).is_none_or(|time| *time < at.time) {
            process.known.insert(descriptor, Known { name: name.clone(), until: u64::MAX });
        }
        Some(name)
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// After a loss, any descriptor may have been closed unseen up to `now`.
    pub fn doubt_all(&mut self, now: u64) {
        for process in self.processes.values_mut() {
            process.known.clear();
            process.any_closed_at = now;
        }
    }
}

impl Process {
    fn close(&mut self, closed: Closed, time: u64) {
        let end = |known: &mut Known| known.until = known.until.min(time);
        match closed {
            Closed::One(descriptor) => {
                let latest = self.closed_at.entry(descriptor).or_default();
                *latest = time.max(*latest);
                if let Some(known) = self.known.get_mut(&descriptor) {
                    end(known);
                }
            }
            Closed::Renamed(descriptor) => {
                let latest = self.renamed_at.entry(descriptor).or_default();
                *latest = time.max(*latest);
                if let Some(known) = self.known.get_mut(&descriptor) {
                    known.until = known.until.min(time - 1);
                }
            }
            Closed::Any => {
                self.any_closed_at = time.max(self.any_closed_at);
                self.known.values_mut().for_each(end);
            }
        }
    }
}
