//! Collects a plan, so that no probe and no site is in it twice.

use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::model::step::Step;
use crate::plan::{Action, KernelEvent, KernelEventSource, Place, Plan, PlannedProbe, Site};
use crate::symbols::binaries::{Binary, FileId};
use flat::__private::Count;
use std::collections::HashMap;

/// The kernel searches an event's sites for duplicates each time it gains one.
pub(super) const MAX_SITES: usize = 50_000;
pub(super) const MAX_PROBES: usize = 10_000;
/// Each takes a descriptor for each thread and CPU, and tens of milliseconds to close.
const MAX_KERNEL_EVENTS: usize = 256;

#[derive(PartialEq, Eq, Hash)]
struct ProbeKey {
    kind: Kind,
    name: String,
    purpose: Purpose,
    key: Option<String>,
    file: Option<FileId>,
}

/// With whether it is at a return.
#[derive(PartialEq, Eq, Hash)]
enum SiteId {
    User(FileId, u64, bool),
    Kernel(String, bool),
}

#[derive(Default)]
pub(super) struct Builder {
    pub plan: Plan,
    /// Of the probes that are now being added.
    pub purpose: Purpose,
    /// Set while the functions that are being added stand for one step of theirs.
    pub instant: Option<Step>,
    probes: HashMap<ProbeKey, usize>,
    sites: HashMap<SiteId, usize>,
}

impl Builder {
    /// Functions of one name in two files are two probes; markers of one name are one.
    pub fn probe(&mut self, mut probe: PlannedProbe) -> Result<usize> {
        if let Some(step) = self.instant {
            let space = if probe.kind == Kind::Kprobe { "k" } else { "u" };
            probe.name = format!(
                "{space}{}probe:{}",
                if step == Step::End { "ret" } else { "" },
                probe.name
            );
        }
        (probe.purpose, probe.instant) = (self.purpose, self.instant);
        let file = probe.file.as_ref().filter(|_| probe.kind == Kind::Uprobe).map(|file| file.id);
        let id = ProbeKey {
            kind: probe.kind,
            name: probe.name.clone(),
            purpose: probe.purpose,
            key: probe.key.clone(),
            file,
        };
        let index = *self.probes.entry(id).or_insert(self.plan.probes.len());
        match self.plan.probes.get_mut(index) {
            Some(known) => {
                known.missed_exit_reason =
                    known.missed_exit_reason.take().or(probe.missed_exit_reason);
                known.is_optional &= probe.is_optional;
            }
            None => self.plan.probes.push(probe),
        }
        check_limit(self.plan.probes.len(), MAX_PROBES, "functions").map(|()| index)
    }

    /// `semaphore` is an offset in the file.
    pub fn in_file(
        &mut self,
        binary: &Binary,
        address: u64,
        cost: TrapCost,
        semaphore: Option<u64>,
        action: Action,
    ) -> Result<()> {
        let outside = || {
            binary.error(sdt_reader::Error::Corrupt(format!(
                "{address:#x} is not loaded from the file"
            )))
        };
        let offset = binary.elf.file_offset(address).ok_or_else(outside)?;
        let id = SiteId::User(binary.open.id, offset, cost == TrapCost::Trampoline);
        let site = self.site(
            id,
            Place::User { file: binary.open.clone(), offset, semaphore, cost },
            action,
        )?;
        if let Place::User { semaphore: known @ None, .. } = &mut site.place {
            *known = semaphore;
        }
        Ok(())
    }

    pub fn in_kernel(&mut self, function: &str, at_return: bool, action: Action) -> Result<()> {
        let place = Place::Kernel { function: function.into(), at_return };
        self.site(SiteId::Kernel(function.into(), at_return), place, action).map(drop)
    }

    fn site(&mut self, id: SiteId, place: Place, action: Action) -> Result<&mut Site> {
        let sites = &mut self.plan.sites;
        let index = *self.sites.entry(id).or_insert(sites.len());
        sites.extend((index == sites.len()).then(|| Site { place, actions: Vec::new() }));
        check_limit(sites.len(), MAX_SITES, "places to probe")?;
        add_once(&mut sites[index].actions, action);
        Ok(&mut sites[index])
    }

    /// `filter` says which hits this use of it needs.
    pub fn kernel_event(
        &mut self,
        source: KernelEventSource,
        filter: Option<&str>,
    ) -> Result<&mut KernelEvent> {
        let kernel_events = &mut self.plan.kernel_events;
        let index = kernel_events
            .iter()
            .position(|kernel_event| kernel_event.source == source)
            .unwrap_or_else(|| {
                kernel_events.push(KernelEvent {
                    filter: filter.map(str::to_owned),
                    ..KernelEvent::new(source)
                });
                kernel_events.len() - 1
            });
        check_limit(kernel_events.len(), MAX_KERNEL_EVENTS, "tracepoints")?;
        kernel_events[index].filter.take_if(|known| Some(known.as_str()) != filter);
        Ok(&mut kernel_events[index])
    }

    pub fn warn(&mut self, warning: String) {
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }
}

pub(super) fn add_once(actions: &mut Vec<Action>, action: Action) {
    if !actions.iter().any(|known| (known.probe, known.step) == (action.probe, action.step)) {
        actions.push(action);
    }
}

pub(super) fn check_limit(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let limit = Count(limit as u64);
    Err(Error::Limit(format!(
        "this matches more than {limit} {what}, the limit of one run: narrow the glob, or name a FILE"
    )))
}
