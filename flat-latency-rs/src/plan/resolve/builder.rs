//! Collects a plan, so that no probe and no site is in it twice.

use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::purpose::{Duty, Observes, Purpose};
use crate::model::warning::{Warning, WarningCode};
use crate::plan::{
    Action, KernelEvent, KernelEventSource, Place, Plan, PlannedProbe, Sampling, Site,
};
use crate::symbols::binaries::{Binary, FileId};
use flat::__private::Count;
use std::collections::HashMap;

/// The kernel searches an event's sites for duplicates each time it gains one.
pub(crate) const MAX_SITES: usize = 50_000;
pub(crate) const MAX_PROBES: usize = 10_000;
/// Each takes a descriptor for each thread and CPU, and tens of milliseconds to close.
const MAX_KERNEL_EVENTS: usize = 256;

/// Identifies a probe. Functions of one name in two files are two probes; markers of one name are one.
#[derive(PartialEq, Eq, Hash)]
struct ProbeKey {
    kind: Kind,
    name: String,
    purpose: Purpose,
    key: Option<String>,
    file: Option<FileId>,
}

/// Identifies a site. An entry probe and a return probe at one place are different sites.
#[derive(PartialEq, Eq, Hash)]
enum SiteKey {
    User { file: FileId, offset: u64, at_return: bool },
    Kernel { function: String, at_return: bool },
}

/// What a marker's site has that an ordinary instruction lacks.
#[derive(Default)]
pub(super) struct MarkerFeatures {
    /// The semaphore's offset in the file.
    pub semaphore: Option<u64>,
    pub has_long_nop: bool,
}

#[derive(Default)]
pub(super) struct Builder {
    pub plan: Plan,
    /// Whether the measured probes stand for calls, although only their entries are wanted.
    pub only_counts: bool,
    probes: HashMap<ProbeKey, usize>,
    sites: HashMap<SiteKey, usize>,
    /// Annotated functions may need no site at all, so the limits leave them to their engine.
    annotated_probes: usize,
    annotated_sites: usize,
}

impl Builder {
    pub fn new(only_counts: bool) -> Self {
        Self { only_counts, ..Self::default() }
    }

    /// Whether a probe with this duty is a row of calls in the result.
    pub fn measures_calls(&self, duty: Duty) -> bool {
        duty.purpose == Purpose::Measured && (duty.observes == Observes::Calls || self.only_counts)
    }

    /// Returns the probe's index.
    pub fn probe(&mut self, duty: Duty, mut probe: PlannedProbe) -> Result<usize> {
        (probe.purpose, probe.observes) = (duty.purpose, duty.observes);
        let space = if probe.kind == Kind::Kprobe { "k" } else { "u" };
        match duty.observes {
            Observes::Calls => {}
            _ if self.measures_calls(duty) => {}
            Observes::Entries => probe.name = format!("{space}probe:{}", probe.name),
            Observes::Returns => probe.name = format!("{space}retprobe:{}", probe.name),
        }
        let key = ProbeKey {
            kind: probe.kind,
            name: probe.name.clone(),
            purpose: probe.purpose,
            key: probe.key.clone(),
            file: probe.file.as_ref().filter(|_| probe.kind == Kind::Uprobe).map(|file| file.id),
        };
        if let Some(&index) = self.probes.get(&key) {
            let known = &mut self.plan.probes[index];
            known.missed_exit_reason = known.missed_exit_reason.take().or(probe.missed_exit_reason);
            known.is_optional &= probe.is_optional;
            known.annotated_in.append(&mut probe.annotated_in);
            return Ok(index);
        }
        let index = self.plan.probes.len();
        self.annotated_probes += usize::from(probe.kind == Kind::Probe);
        self.probes.insert(key, index);
        self.plan.probes.push(probe);
        check_limit(self.plan.probes.len() - self.annotated_probes, MAX_PROBES, "functions")?;
        Ok(index)
    }

    pub fn in_file(
        &mut self,
        binary: &Binary,
        address: u64,
        cost: TrapCost,
        marker: MarkerFeatures,
        action: Action,
    ) -> Result<()> {
        let Some(offset) = binary.elf.file_offset(address) else {
            let cause = format!("{address:#x} is not loaded from the file");
            return Err(binary.error(sdt_reader::Error::Corrupt(cause)));
        };
        let file = binary.open.clone();
        let key = SiteKey::User { file: file.id, offset, at_return: cost == TrapCost::Trampoline };
        let MarkerFeatures { semaphore, has_long_nop } = marker;
        let site =
            self.site(key, Place::User { file, offset, semaphore, cost, has_long_nop }, action)?;
        // A function's entry may have been given this place before the marker was.
        if let Place::User { semaphore: known @ None, .. } = &mut site.place {
            *known = semaphore;
        }
        Ok(())
    }

    pub fn in_kernel(&mut self, function: &str, at_return: bool, action: Action) -> Result<()> {
        let key = SiteKey::Kernel { function: function.into(), at_return };
        self.site(key, Place::Kernel { function: function.into(), at_return }, action)?;
        Ok(())
    }

    fn site(&mut self, key: SiteKey, place: Place, action: Action) -> Result<&mut Site> {
        let sites = &mut self.plan.sites;
        let index = *self.sites.entry(key).or_insert(sites.len());
        if index == sites.len() {
            sites.push(Site { place, actions: Vec::new() });
            self.annotated_sites += usize::from(self.plan.probes[action.probe].kind == Kind::Probe);
        }
        check_limit(sites.len() - self.annotated_sites, MAX_SITES, "places to probe")?;
        add_once(&mut sites[index].actions, action);
        Ok(&mut sites[index])
    }

    /// `filter` says which hits this use of the event needs.
    pub fn kernel_event(
        &mut self,
        source: KernelEventSource,
        filter: Option<&str>,
    ) -> Result<&mut KernelEvent> {
        let events = &mut self.plan.kernel_events;
        let serves =
            |event: &KernelEvent| event.source == source && event.sampling == Sampling::All;
        let index = events.iter().position(serves).unwrap_or(events.len());
        if index == events.len() {
            events.push(KernelEvent {
                filter: filter.map(str::to_owned),
                ..KernelEvent::new(source)
            });
        }
        check_limit(events.len(), MAX_KERNEL_EVENTS, "tracepoints")?;
        // Two uses that need different hits get all of them.
        if events[index].filter.as_deref() != filter {
            events[index].filter = None;
        }
        Ok(&mut events[index])
    }

    pub fn warn(&mut self, code: WarningCode, text: impl Into<String>) {
        add_warning(&mut self.plan.warnings, Warning::new(code, text));
    }

    /// Adds a warning that applies only if the probe's sites are used.
    pub fn warn_of_site(&mut self, probe: usize, code: WarningCode, text: String) {
        add_warning(&mut self.plan.probes[probe].site_warnings, Warning::new(code, text));
    }
}

fn add_warning(warnings: &mut Vec<Warning>, warning: Warning) {
    if !warnings.contains(&warning) {
        warnings.push(warning);
    }
}

pub(super) fn add_once(actions: &mut Vec<Action>, action: Action) {
    if !actions.iter().any(|known| (known.probe, known.step) == (action.probe, action.step)) {
        actions.push(action);
    }
}

pub(crate) fn check_limit(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let limit = Count(limit as u64);
    Err(Error::Limit(format!(
        "this matches more than {limit} {what}, the limit of one run: narrow the glob, or name a FILE"
    )))
}
