//! Attaches a plan's places as perf events, and turns their rings into events in order of time.

mod attach;
mod calibration;
mod decoder;
mod definitions;
mod descriptors;
pub(crate) mod fields;
mod filters;
mod keepalive;
pub(crate) mod layout;
mod memory;
mod overhead_model;
pub(crate) mod record;
mod rings;
mod side_costs;
mod site_set;
mod slots;
mod stack_costs;
mod stream;
mod switches;

pub(crate) use calibration::{CalibrationCase, Overhead};
pub(crate) use keepalive::MAY_LOSE_UPROBES;
pub(crate) use site_set::SiteSetId;

use crate::model::error::{Error, Result};
use crate::model::event::{Event, Task};
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::advice::open_error;
use crate::os::kernel::Tracefs;
use crate::os::sys::perf::Sideband;
use crate::os::sys::ring::page_size;
use crate::os::target::{Readers, Scope};
use crate::os::{procfs, sys};
use crate::plan::{Action, Plan, Site};
use attach::{AttachRequest, Attachment};
use calibration::Calibration;
use decoder::{DecoderLosses, DecoderRules, SampleDecoder};
use definitions::{Definitions, UPROBES};
use overhead_model::OverheadModel;
use rings::Rings;
use side_costs::SideCosts;
use site_set::{Base, Closer, SiteSet};
use std::os::fd::{AsFd, BorrowedFd};
use stream::{Stream, Streams};

/// About 130 ms of the fastest stream of hits that one CPU can make.
const RING_BYTES: usize = 4 << 20;
/// With many CPUs, the rings shrink to share this much.
const ALL_RINGS_BYTES: usize = 64 << 20;
/// Rings for sampled stacks are this many times as large.
const ROOM_FOR_STACKS: usize = 4;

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
    Definitions::open(&Tracefs::open()?, UPROBES).map(drop)
}

/// Does on this program's own code all that a run does, and returns what each kind of call costs.
pub(crate) fn self_test(cases: Vec<CalibrationCase>) -> Result<Vec<Overhead>> {
    let calibration = Calibration::new(cases)?;
    let streams = Streams::new(&Plan::default(), &calibration.sites)?;
    let cpus: Vec<_> = procfs::online_cpus()?.into_iter().map(Some).collect();
    drop(Rings::open(sys::thread_id(), &cpus, ring_bytes(None, cpus.len()), 0)?);
    calibration.measure(&streams)
}

/// How to attach a plan.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub buffer_size: Option<usize>,
    pub readers: &'a Readers,
    /// Whether to measure what a hit of each probe costs.
    pub calibrates: bool,
}

/// Fields drop in order: the events must close before their definitions can go.
pub(crate) struct PerfSampler {
    side_costs: SideCosts,
    attachment: Attachment,
    sets: Vec<SiteSet>,
    closer: Closer,
    next_set: u32,
    discarded_by_sets: u64,
    readers: Readers,
    rings: Rings,
    streams: Streams,
    decoder: SampleDecoder,
    pub overheads: Vec<Overhead>,
    /// The warnings name the kernel functions that a glob matched and the kernel refused.
    pub warnings: Vec<Warning>,
}

impl PerfSampler {
    pub fn attach(plan: &Plan, scope: &Scope, setup: Setup) -> Result<Self> {
        let cases = if setup.calibrates { CalibrationCase::of_plan(plan) } else { Vec::new() };
        let calibration = Calibration::new(cases.clone())?;
        let mut streams = Streams::new(plan, &calibration.sites)?;
        if let Some(percent) = plan.budget_percent {
            stack_costs::fit_to_budget(&mut streams.all, percent);
        }
        let (is_live, warnings) = without_refused(plan, &streams)?;
        let cpus: Vec<_> = scope.cpus()?.into_iter().map(Some).collect();
        let counters = plan.counters();
        let group = counters.len() + streams.all.len();
        let largest =
            streams.all.iter().map(|stream| stream.largest_record(group)).max().unwrap_or(0);
        let mut size = ring_bytes(setup.buffer_size, cpus.len());
        if plan.budget_percent.is_some() && setup.buffer_size.is_none() {
            size *= ROOM_FOR_STACKS;
        }
        let rings = Rings::open(setup.readers.own, &cpus, size, largest)?;
        let has_syscalls = streams.all.iter().any(Stream::is_of_syscalls);
        let actions = plan.sites.iter().flat_map(|site| &site.actions);
        let reads_memory = actions.into_iter().any(Action::reads_memory);
        let sideband = Sideband {
            lifecycle: true,
            mappings: plan.stack_bytes > 0
                || has_syscalls
                || streams.all.iter().any(|it| it.is_uprobe),
            data_mappings: reads_memory,
            switches: plan.follows_switches,
        };
        let request = AttachRequest {
            scope,
            streams: &streams.all,
            counters: &counters,
            sideband,
            rings: &rings,
        };
        // Where the user's own probes filter system calls, those cost more, and are counted in full.
        let unprobed_syscall = (plan.budget_percent.is_some() && !has_syscalls)
            .then(|| CalibrationCase::Tracepoint.time());
        let mut attachment = Attachment::open(request, setup.readers)?;
        let mut side_costs = SideCosts::open(&streams.all, sideband, scope, setup);
        if let Some(unprobed) = unprobed_syscall {
            side_costs.economise(unprobed);
        }
        // With the target's events open, closing the calibration's is not the slow, last close.
        let overheads = calibration.measure(&streams)?;
        if !scope.is_before_exec() {
            side_costs.enable()?;
            attachment.enable()?;
        }
        let start = sys::now();
        let leaders = attachment.tasks.iter().filter(|task| {
            has_syscalls && (task.pid == task.tid || matches!(scope, Scope::Threads(_)))
        });
        let compat =
            Vec::from_iter(leaders.map(|task| task.pid).filter(|pid| procfs::is_32_bit(*pid)));
        let rules = DecoderRules {
            streams: std::mem::take(&mut attachment.streams),
            follows: scope.follows(),
            only_processes: scope.only_processes(),
            is_live,
            counters: counters.len(),
            sees_closings: plan.probes.iter().any(|probe| probe.purpose == Purpose::Closing),
            start,
            overhead_model: OverheadModel::new(&cases, &overheads),
        };
        let mut decoder = SampleDecoder::new(rules, cpus.len(), compat);
        if reads_memory && scope.follows().is_some() {
            attachment.tasks.iter().for_each(|task| decoder.readable.load(task.pid));
        }
        Ok(Self {
            side_costs,
            attachment,
            sets: Vec::new(),
            closer: Closer::default(),
            next_set: 0,
            discarded_by_sets: 0,
            readers: setup.readers.clone(),
            rings,
            streams,
            decoder,
            overheads,
            warnings,
        })
    }

    /// The threads that were there when it attached.
    pub fn tasks(&self) -> &[Task] {
        &self.attachment.tasks
    }

    /// For each probe, whether the kernel accepted it.
    pub fn live_probes(&self) -> &[bool] {
        &self.decoder.rules.is_live
    }

    /// These become readable when a ring is worth draining.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.rings.iter().map(|ring| ring.owner.as_fd()).chain(self.attachment.wakers())
    }

    /// Adds sites, whose actions belong to probes of the plan. Returns the set and its own wakers.
    pub fn add_set(
        &mut self,
        sites: &[Site],
        scope: &Scope,
    ) -> Result<(SiteSetId, Vec<BorrowedFd<'_>>)> {
        let DecoderRules { is_live, overhead_model, .. } = &self.decoder.rules;
        let base = Base {
            rings: &self.rings,
            readers: &self.readers,
            probes: is_live.len(),
            overhead_model: *overhead_model,
        };
        let id = SiteSetId(self.next_set);
        self.sets.push(SiteSet::attach(id, sites, scope, base)?);
        self.next_set += 1;
        Ok((id, self.sets[self.sets.len() - 1].attachment.wakers().collect()))
    }

    /// No hit of the set is passed on after this, even if it is in a ring already.
    pub fn remove_set(&mut self, id: SiteSetId) {
        for set in self.sets.extract_if(.., |set| set.id == id) {
            self.discarded_by_sets += set.discarded();
            self.closer.close(set);
        }
    }

    /// Turns the events that are rationed on or off.
    pub fn switch_rationed(&self, is_on: bool) {
        self.attachment.switch_rationed(is_on);
    }

    pub fn names_descriptors(&self) -> bool {
        self.decoder.rules.sees_closings
    }

    /// See [`MAY_LOSE_UPROBES`].
    pub fn may_have_lost_probes(&self) -> bool {
        self.attachment.keepalive.as_ref().is_some_and(|keepalive| keepalive.was_late)
    }

    /// Ignores hits before `time`, because another sampler has reported them.
    pub fn start_at(&mut self, time: u64) {
        self.decoder.rules.start = time;
    }

    /// Gives `sink` every event up to `until`, which is a time already past.
    pub fn drain(&mut self, until: u64, mut sink: impl FnMut(&Event)) {
        self.side_costs.tend(sys::now());
        let of_sets = self.sets.iter_mut().map(|set| &mut set.attachment);
        for attachment in of_sets.chain([&mut self.attachment]) {
            if let Some(keepalive) = &mut attachment.keepalive {
                keepalive.poll();
            }
        }
        self.rings.drain(until, |entry| {
            self.decoder.accept(&entry, &self.streams.all, &mut sink);
            for set in &mut self.sets {
                set.accept(&entry, &mut sink);
            }
        });
    }

    /// What the target has paid, since it attached, for context switches and for the system calls
    /// that are filtered out.
    pub fn cost_beside_hits(&self) -> u64 {
        let per_syscall = self.overheads.iter().map(|overhead| overhead.miss).max().unwrap_or(0);
        self.side_costs.total(per_syscall)
    }

    /// What has gone unseen since it attached.
    pub fn losses(&self) -> Losses {
        let DecoderLosses { discarded, reported_lost, compat_programs, unnamed_descriptors } =
            self.decoder.losses();
        let discarded = discarded
            + self.discarded_by_sets
            + self.sets.iter().map(SiteSet::discarded).sum::<u64>();
        // A ring reports a loss only when it next has room, which may be never.
        let counted = if discarded > 0 {
            self.attachment.events.iter().filter_map(|event| event.lost()).sum()
        } else {
            0
        };
        Losses {
            to_rings: discarded + reported_lost.max(counted),
            to_kprobes: self.streams.missed(),
            unnamed_descriptors,
            compat_programs: if self.streams.all.iter().any(Stream::is_of_syscalls) {
                compat_programs
            } else {
                0
            },
        }
    }

    /// Whether something else has taken the hardware from a group of counters, which stops it all.
    pub fn has_lost_counters(&self) -> bool {
        self.attachment.leaders.iter().any(|leader| leader.counted().is_none())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Losses {
    /// Hits that found a ring full, or were dropped around such a time.
    pub to_rings: u64,
    pub to_kprobes: u64,
    /// The 32-bit programs whose system calls were left out.
    pub compat_programs: u64,
    /// The hits whose descriptors were closed before their names could be read.
    pub unnamed_descriptors: u64,
}

impl Losses {
    pub fn combine(self, other: Self, how: fn(u64, u64) -> u64) -> Self {
        Self {
            to_rings: how(self.to_rings, other.to_rings),
            to_kprobes: how(self.to_kprobes, other.to_kprobes),
            unnamed_descriptors: how(self.unnamed_descriptors, other.unnamed_descriptors),
            compat_programs: how(self.compat_programs, other.compat_programs),
        }
    }
}

/// Which probes are left, and notes on what the kernel refused. A probe that was named must be there.
fn without_refused(plan: &Plan, streams: &Streams) -> Result<(Vec<bool>, Vec<Warning>)> {
    const WHY: &str = "the kernel forbids probes there, as in its own tracing and entry code";
    let mut is_live = vec![true; plan.probes.len()];
    let (mut skipped, mut partial) = (Vec::new(), Vec::new());
    for (index, refusals) in streams.refused.iter().filter(|(index, _)| **index < plan.probes.len())
    {
        let probe = &plan.probes[*index];
        let actions = plan
            .sites
            .iter()
            .flat_map(|site| &site.actions)
            .filter(|action| action.probe == *index);
        // Several functions may have one name.
        if actions.count() > refusals.len() {
            partial.push(&probe.name);
            continue;
        }
        is_live[*index] = false;
        skipped.push(&probe.name);
        let is_last = || {
            plan.probes
                .iter()
                .zip(&is_live)
                .all(|(other, is_live)| !is_live || other.purpose != probe.purpose)
        };
        if !probe.is_optional || is_last() {
            return Err(Error::Unsupported(format!(
                "{} cannot be probed: {WHY} ({}). Probe its caller",
                probe.name, refusals[0]
            )));
        }
    }
    let mut warnings = Vec::new();
    for (which, names) in [("", skipped), ("some of the functions named ", partial)] {
        if !names.is_empty() {
            let text = format!("skipped {which}{}: {WHY}", some_of(&names));
            warnings.push(Warning::new(WarningCode::Skipped, text));
        }
    }
    Ok((is_live, warnings))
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
