//! Opening events on CPUs, or on every thread of a target that keeps making more.

use super::keepalive::UprobeKeepalive;
use super::open_error;
use super::rings::Rings;
use super::stream::Stream;
use crate::model::error::{OrCannot, Result};
use crate::model::event::Task;
use crate::os::perf_events::{MAX_SCANS, open};
use crate::os::sys::counter::Counter;
use crate::os::sys::features;
use crate::os::sys::perf::{Inherit, PerfEvent, PerfEventKind, Sideband, Subject};
use crate::os::target::{Readers, Scope};
use crate::plan::Sampling;
use nix::errno::Errno;
use rustc_hash::FxHashMap;
use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};

/// What to open on each thread or CPU.
#[derive(Clone, Copy)]
pub(super) struct AttachRequest<'a> {
    pub scope: &'a Scope,
    pub streams: &'a [Stream],
    /// The streams then form one group, after these.
    pub counters: &'a [Counter],
    /// The first stream carries it.
    pub sideband: Sideband,
    pub rings: &'a Rings,
}

/// Fields drop in order: a group's leader goes last.
#[derive(Default)]
pub(super) struct Attachment {
    pub events: Vec<PerfEvent>,
    /// The indices of those that [`Self::switch_rationed`] is for.
    rationed: Vec<usize>,
    members: Vec<PerfEvent>,
    pub leaders: Vec<PerfEvent>,
    swap_guards: Vec<PerfEvent>,
    /// Which stream each event's id stands for.
    pub streams: FxHashMap<u64, usize>,
    /// Where the kernel refuses swap guards.
    pub keepalive: Option<UprobeKeepalive>,
    pub tasks: Vec<Task>,
}

/// The kernel's answer, and the stream that it was about.
type Refusal<'a> = (Errno, &'a str);

impl Attachment {
    /// A thread that starts during this may inherit events and be found by the next scan too. The
    /// reader drops the duplicate samples.
    pub fn open(request: AttachRequest, readers: &Readers) -> Result<Self> {
        let mut attachment = Self::default();
        if let Some(subject) = request.scope.wide_subject() {
            attachment.add(request, subject).map_err(|(cause, what)| {
                open_error(&format!("attach to {what} on each CPU"), cause)
            })?;
            attachment.tasks = request.scope.tasks();
            return Ok(attachment);
        }
        let needs_swap_guards = request.scope.inherit() != Inherit::Nothing
            && request.streams.iter().any(|stream| stream.is_uprobe);
        if needs_swap_guards && !features::can_prevent_context_swaps() {
            let cpus = Vec::from_iter(request.rings.rings.iter().map(|ring| ring.cpu));
            attachment.keepalive = Some(UprobeKeepalive::new(request.streams, &cpus, readers.own)?);
        }
        let mut seen = HashSet::<u32>::from_iter(readers.all.iter().copied());
        for _ in 0..MAX_SCANS {
            let mut tasks = request.scope.tasks();
            tasks.retain(|task| seen.insert(task.tid));
            if tasks.is_empty() {
                break;
            }
            for task in tasks {
                let guarded = if needs_swap_guards {
                    attachment
                        .swap_guard(request.scope, task.tid)
                        .map_err(|cause| (cause, "an event"))
                } else {
                    Ok(())
                };
                match guarded.and_then(|()| attachment.add(request, Subject::Thread(task.tid))) {
                    Ok(()) => attachment.tasks.push(task),
                    Err((Errno::ESRCH, _)) => {}
                    Err((cause, what)) => {
                        return Err(open_error(
                            &format!(
                                "attach {what} to thread {} of process {}",
                                task.tid, task.pid
                            ),
                            cause,
                        ));
                    }
                }
            }
        }
        if attachment.tasks.is_empty() {
            Err(crate::os::target::exited_early())
        } else {
            Ok(attachment)
        }
    }

    /// Stops the scheduler from swapping the thread's events with another's: see [`UprobeKeepalive`].
    fn swap_guard(&mut self, scope: &Scope, tid: u32) -> nix::Result<()> {
        match &mut self.keepalive {
            Some(keepalive) => keepalive.watch(tid, scope),
            None => open(
                scope.config(PerfEventKind::ContextSwapGuard),
                Subject::Thread(tid),
                None,
                None,
            )
            .map(|swap_guard| self.swap_guards.push(swap_guard)),
        }
    }

    fn add<'a>(&mut self, request: AttachRequest<'a>, subject: Subject) -> Result<(), Refusal<'a>> {
        for ring in
            request.rings.rings.iter().filter(|ring| request.scope.may_run_on(subject, ring.cpu))
        {
            let mut leader = None;
            for &counter in request.counters {
                let config = request
                    .scope
                    .config(PerfEventKind::Count { counter, is_pinned: leader.is_none() });
                let event = open(config, subject, ring.cpu, leader.as_ref())
                    .map_err(|cause| (cause, "a counter"))?;
                match leader {
                    None => leader = Some(event),
                    Some(_) => self.members.push(event),
                }
            }
            for (index, stream) in request.streams.iter().enumerate() {
                let sideband = if index == 0 { request.sideband } else { Sideband::default() };
                let opened = open(
                    request.scope.config(stream.source(sideband)),
                    subject,
                    ring.cpu,
                    leader.as_ref(),
                )
                .and_then(|event| {
                    event.redirect(&ring.owner)?;
                    stream.filter.iter().try_for_each(|filter| event.set_filter(filter))?;
                    self.streams.insert(event.id()?, index);
                    Ok(event)
                });
                self.events.push(opened.map_err(|cause| (cause, &*stream.name))?);
                if stream.sampling == Sampling::Rationed {
                    self.rationed.push(self.events.len() - 1);
                }
            }
            self.leaders.extend(leader);
        }
        Ok(())
    }

    /// These become readable when [`UprobeKeepalive::poll`] has work.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.keepalive
            .iter()
            .flat_map(|keepalive| &keepalive.rings.rings)
            .map(|ring| ring.owner.as_fd())
    }

    /// An event whose thread has gone may refuse, which does no harm.
    pub fn switch_rationed(&self, is_on: bool) {
        for event in self.rationed.iter().map(|index| &self.events[*index]) {
            let _ = if is_on { event.enable() } else { event.disable() };
        }
    }

    /// Twice: a thread that starts during the first round may copy a parent that is still off.
    pub fn enable(&self) -> Result<()> {
        let all = || self.events.iter().chain(&self.members).chain(&self.leaders);
        all().chain(all()).try_for_each(PerfEvent::enable).or_cannot("enable a perf event")
    }
}
