//! Opening events on every thread of a target that keeps making more.

use super::open_error;
use super::rings::Rings;
use super::tracefs::TraceEvent;
use crate::error::{Context, Result};
use crate::event::Task;
use crate::sys::perf::{Config, Inherit, PerfEvent, Source};
use crate::target::Scope;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::collections::HashSet;

/// A target that makes threads without pause would never be still. By then, though, its new
/// threads come from watched ones and inherit their events.
const MAX_SCANS: usize = 8;

pub(super) struct Attachment {
    pub events: Vec<PerfEvent>,
    anchors: Vec<PerfEvent>,
    pub is_anchored: bool,
    pub tasks: Vec<Task>,
}

impl Attachment {
    /// A thread that starts during this may inherit events and be found by the next scan too. The
    /// reader drops the duplicate samples.
    pub fn open(scope: &Scope, traced: &[TraceEvent], rings: &Rings, reader: u32) -> Result<Self> {
        let mut attachment =
            Self { events: Vec::new(), anchors: Vec::new(), is_anchored: true, tasks: Vec::new() };
        let mut seen = HashSet::from([reader]);
        for _ in 0..MAX_SCANS {
            let mut tasks = scope.tasks();
            tasks.retain(|task| seen.insert(task.tid));
            if tasks.is_empty() {
                break;
            }
            for task in tasks {
                match attachment.add(task, scope, traced, rings) {
                    Ok(()) => attachment.tasks.push(task),
                    Err(Errno::ESRCH) => {}
                    Err(cause) => {
                        return Err(open_error(
                            &format!("attach to thread {} of process {}", task.tid, task.pid),
                            cause,
                        ));
                    }
                }
            }
        }
        Ok(attachment)
    }

    fn add(
        &mut self,
        task: Task,
        scope: &Scope,
        traced: &[TraceEvent],
        rings: &Rings,
    ) -> nix::Result<()> {
        let config = |source| Config {
            source,
            inherit: scope.inherit(),
            enable_on_exec: scope.is_before_exec(),
        };
        if scope.inherit() != Inherit::Nothing {
            // The scheduler may swap the events of related tasks. The kernel decides which processes
            // to probe by each event's first task, so when that one exits, the other loses its
            // probes. An event that reads its count in samples forbids the swap.
            let anchor = match with_descriptors(|| {
                PerfEvent::open(config(Source::Anchor), task.tid, None)
            }) {
                // Where that is refused, an event that children do not inherit protects at least
                // them, since only exact copies are swapped. It does not protect their offspring.
                Err(Errno::EINVAL) => {
                    self.is_anchored = false;
                    let source = Source::RingOwner { wake_bytes: 0 };
                    with_descriptors(|| {
                        PerfEvent::open(
                            Config { inherit: Inherit::Threads, ..config(source) },
                            task.tid,
                            None,
                        )
                    })
                }
                anchor => anchor,
            };
            self.anchors.push(anchor?);
        }
        for (index, event) in traced.iter().enumerate() {
            for ring in &rings.rings {
                let config = config(Source::Trace { id: event.id, lifecycle: index == 0 });
                let event = with_descriptors(|| PerfEvent::open(config, task.tid, ring.cpu))?;
                event.redirect(&ring.owner)?;
                self.events.push(event);
            }
        }
        Ok(())
    }

    /// Twice: a thread that starts during the first round may copy a parent that is still off.
    pub fn enable(&self) -> Result<()> {
        self.events
            .iter()
            .chain(&self.events)
            .try_for_each(PerfEvent::enable)
            .or_cannot("enable a perf event")
    }
}

/// Raises the soft limit on descriptors, but only if it is in the way.
fn with_descriptors(open: impl Fn() -> nix::Result<PerfEvent>) -> nix::Result<PerfEvent> {
    match open() {
        Err(Errno::EMFILE) => {
            let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
            setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
            open()
        }
        outcome => outcome,
    }
}
