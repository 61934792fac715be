//! What an empty call measures, and what a hit costs, on this machine now.
//!
//! The run gains a few sites on stubs in this very program, and on a trivial system call. One
//! thread calls them before the target is watched.

use super::fields::Unknown;
use super::open_error;
use super::record::{Record, Sample};
use super::rings::Rings;
use super::stream::{Stream, Streams};
use crate::model::cost::TrapCost;
use crate::model::error::{Error, OrCannot, Result};
use crate::model::kind::Kind;
use crate::model::step::{Mark, Step};
use crate::os::kernel::Tracefs;
use crate::os::sys::perf::{Config, PerfEvent, PerfEventKind, Sideband, Subject};
use crate::os::sys::stubs::Stub;
use crate::os::{procfs, sys};
use crate::plan::{
    Action, KernelEvent, KernelEventSource, Pairing, Place, Plan, PlannedProbe, Site,
};
use crate::symbols::binaries::Binary;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Few enough that the smallest ring holds them, many enough for a steady median.
const BATCH: usize = 6;
const BATCHES: usize = 24;
/// More than the second-level cache of most CPUs.
const EVICTING_BYTES: usize = 2 << 20;
const COLD_CALLS: usize = 9;
/// The kernel's side of `getpgid`.
const TRIVIAL_FUNCTION: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_getpgid" } else { "__x64_sys_getpgid" };

/// What probing adds, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overhead {
    /// The part that lies between a call's two timestamps.
    pub floor: u64,
    /// What the target pays for each hit.
    pub hit: u64,
    /// What it pays besides for the first hit after other work has filled the caches.
    pub cold: u64,
    /// What it pays for a system call that passes a tracepoint and is not wanted.
    pub miss: u64,
}

/// An empty call that is probed as some probe is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CalibrationCase {
    /// A user function, with the costs of the traps at its beginning and its end.
    User([TrapCost; 2]),
    Kprobe,
    Tracepoint,
}

impl CalibrationCase {
    /// One for each probe, and then one for each class of site.
    pub fn of_plan(plan: &Plan) -> Vec<Self> {
        let mut classes = BTreeSet::new();
        for site in &plan.sites {
            if let Place::User { cost, .. } = site.place {
                classes.insert(cost);
            }
        }
        if plan.probes.iter().any(|probe| probe.may_jump) || classes.contains(&TrapCost::Trampoline)
        {
            classes.extend([TrapCost::Emulated, TrapCost::Stepped]);
        }
        Self::of_probes(plan).into_iter().chain(classes.into_iter().map(Self::of_class)).collect()
    }

    pub(super) fn of_class(cost: TrapCost) -> Self {
        Self::User([if cost == TrapCost::Trampoline { TrapCost::Emulated } else { cost }, cost])
    }

    fn of_probes(plan: &Plan) -> Vec<Self> {
        let mut costs = vec![[None; 2]; plan.probes.len()];
        for site in &plan.sites {
            let Place::User { cost, .. } = site.place else { continue };
            for action in &site.actions {
                let is_end = match action.step {
                    Step::Point | Step::Begin => false,
                    Step::End | Step::Tail(Mark::Return(_) | Mark::Returned(_)) => true,
                    _ => continue,
                };
                let known = &mut costs[action.probe][usize::from(is_end)];
                *known = Some(cost).max(*known);
            }
        }
        let case = |(probe, [begin, end]): (&PlannedProbe, [Option<TrapCost>; 2])| match probe.kind
        {
            Kind::Kprobe => Self::Kprobe,
            Kind::Syscall | Kind::Tracepoint | Kind::Counter | Kind::Busy => Self::Tracepoint,
            // Every kernel can probe the stub with a plain NOP.
            Kind::Probe | Kind::Uprobe | Kind::Sdt | Kind::Span => Self::User(
                [begin, end.or(begin.filter(|cost| *cost == TrapCost::TrapFree))]
                    .map(|cost| cost.unwrap_or(TrapCost::Emulated)),
            ),
        };
        plan.probes.iter().zip(costs).map(case).collect()
    }

    fn call(self) {
        match self {
            Self::User([begin, end]) => Stub::like(begin, end).call(),
            Self::Kprobe => drop(nix::unistd::getpgid(None)),
            Self::Tracepoint => drop(nix::unistd::getppid()),
        }
    }

    /// Nanoseconds a call.
    pub(super) fn time(self) -> u64 {
        median((0..BATCHES).map(|_| self.time_batch()).collect()).unwrap_or(0)
    }

    /// Returns the nanoseconds of a call that finds the caches full of other data.
    fn time_cold(self) -> u64 {
        let mut other_data = vec![0_u8; EVICTING_BYTES];
        let time_one = |_| {
            other_data.iter_mut().step_by(64).for_each(|byte| *byte += 1);
            std::hint::black_box(&other_data);
            // This warms the clock's own code.
            sys::now();
            let start = sys::now();
            self.call();
            sys::now() - start
        };
        median((0..COLD_CALLS).map(time_one).collect()).unwrap_or(0)
    }

    fn time_batch(self) -> u64 {
        let start = sys::now();
        (0..BATCH).for_each(|_| self.call());
        (sys::now() - start) / BATCH as u64
    }
}

pub(super) struct Calibration {
    /// Each case, with what it costs unprobed. The cases' probes are numbered after the plan's.
    cases: Vec<(CalibrationCase, u64)>,
    first_probe: usize,
    /// For each probe, which case resembles it.
    case_of_probe: Vec<usize>,
    pub sites: Vec<Site>,
}

impl Calibration {
    /// `wanted` has each probe's case.
    pub fn new(wanted: Vec<CalibrationCase>) -> Result<Self> {
        let mut calibration = Self {
            cases: Vec::new(),
            first_probe: wanted.len(),
            case_of_probe: Vec::new(),
            sites: Vec::new(),
        };
        for case in wanted {
            let known = calibration.cases.iter().position(|(known, _)| *known == case);
            calibration.case_of_probe.push(known.unwrap_or(calibration.cases.len()));
            if known.is_none() {
                calibration.add(case)?;
            }
        }
        Ok(calibration)
    }

    fn add(&mut self, case: CalibrationCase) -> Result<()> {
        let places = match case {
            CalibrationCase::User(costs @ [begin, end]) => {
                let addresses = Stub::like(begin, end).sites();
                addresses
                    .into_iter()
                    .zip(costs)
                    .map(|(address, cost)| own_place(address, cost))
                    .collect::<Result<_>>()?
            }
            CalibrationCase::Kprobe => [false, true]
                .map(|at_return| Place::Kernel { function: TRIVIAL_FUNCTION.into(), at_return })
                .into(),
            CalibrationCase::Tracepoint => Vec::new(),
        };
        let actions = self.actions(self.cases.len());
        for (place, action) in places.into_iter().zip(actions) {
            // Two cases may share a stub's site, which must then serve both.
            match self.sites.iter_mut().find(|site| is_same_place(&site.place, &place)) {
                Some(site) => site.actions.push(action),
                None => self.sites.push(Site { place, actions: vec![action] }),
            }
        }
        self.cases.push((case, case.time()));
        Ok(())
    }

    fn actions(&self, case: usize) -> [Action; 2] {
        [Step::Begin, Step::End]
            .map(|step| Action::new(self.first_probe + case, step, Pairing::Thread))
    }

    /// The price of each probe.
    pub fn measure(&self, streams: &Streams) -> Result<Vec<Overhead>> {
        let overhead = |(index, &(case, _)): (usize, &(CalibrationCase, u64))| {
            let serves = |stream: &&Stream| stream.has_probe(self.first_probe + index);
            match case {
                CalibrationCase::User(_) => self.run(index, streams.all.iter().filter(serves))?.ok_or_else(|| {
                    Error::Unsupported("the kernel accepts probes but does not fire them, even on this program's own code".into())
                }),
                // A kernel without these still has what was asked for, at a price that is not known.
                CalibrationCase::Kprobe => Ok(self.run(index, streams.all.iter().filter(serves))?.unwrap_or_default()),
                CalibrationCase::Tracepoint => {
                    let streams = self.syscall_streams(index);
                    Ok(streams.and_then(|streams| self.run(index, streams.iter())).ok().flatten().unwrap_or_default())
                }
            }
        };
        let overheads = self.cases.iter().enumerate().map(overhead).collect::<Result<Vec<_>>>()?;
        Ok(self.case_of_probe.iter().map(|case| overheads[*case]).collect())
    }

    fn syscall_streams(&self, case: usize) -> Result<Vec<Stream>> {
        let tracefs = Tracefs::open()?;
        let stream = |(name, action): (&str, Action)| {
            let mut kernel_event = KernelEvent::new(KernelEventSource::Tracepoint(
                name.into(),
                Arc::new(tracefs.format(name)?),
            ));
            kernel_event.by_syscall.insert(libc::SYS_getppid as u64, vec![action]);
            Ok(Stream::of_kernel_event(&kernel_event, &Plan::default()))
        };
        crate::os::kernel::syscalls::TRACEPOINTS
            .into_iter()
            .zip(self.actions(case))
            .map(stream)
            .collect()
    }

    /// `None` if nothing fired.
    fn run<'a>(
        &self,
        index: usize,
        streams: impl Iterator<Item = &'a Stream>,
    ) -> Result<Option<Overhead>> {
        let (tid, (case, unprobed)) = (sys::thread_id(), self.cases[index]);
        let mut rings = Rings::open(tid, &[None], super::smallest_ring(), 0)?;
        let mut events = Vec::new();
        for stream in streams {
            let mut source = stream.source(Sideband::default());
            if let PerfEventKind::Samples { shape, .. } = &mut source {
                shape.counters = false;
            }
            let event = PerfEvent::open(Config::plain(source), Subject::Thread(tid), None, None)
                .map_err(|cause| open_error("probe this program's own code", cause))?;
            let id = event
                .redirect(&rings.rings[0].owner)
                .and_then(|()| stream.filter.iter().try_for_each(|filter| event.set_filter(filter)))
                .and_then(|()| event.enable())
                .and_then(|()| event.id());
            events.push((id.or_cannot("enable a perf event")?, stream, event));
        }

        let (mut floors, mut calls) =
            (Vec::with_capacity(BATCH * BATCHES), Vec::with_capacity(BATCHES));
        for _ in 0..BATCHES {
            calls.push(case.time_batch());
            let mut begun = None;
            rings.drain(sys::now(), |entry| {
                let Record::Sample { event, body, .. } = entry.record else { return };
                let Some((_, stream, _)) = events.iter().find(|(id, ..)| *id == event) else {
                    return;
                };
                let Some(sample) =
                    Sample::parse(body, &sys::perf::Shape { counters: false, ..stream.shape })
                else {
                    return;
                };
                stream.decode(&sample, &Unknown, |hit| match hit.step {
                    _ if hit.probe != self.first_probe + index => {}
                    Step::Begin => begun = Some(entry.time),
                    _ => floors.extend(begun.take().map(|begun| entry.time.saturating_sub(begun))),
                });
            });
        }
        let cold_call = case.time_cold();
        let miss = if case == CalibrationCase::Tracepoint {
            CalibrationCase::Kprobe.time().saturating_sub(unprobed)
        } else {
            0
        };
        Ok(median(floors).zip(median(calls)).map(|(floor, call)| Overhead {
            floor,
            hit: call.saturating_sub(unprobed) / 2,
            cold: cold_call.saturating_sub(call),
            miss,
        }))
    }
}

fn own_place(address: u64, cost: TrapCost) -> Result<Place> {
    let pid = std::process::id();
    let mappings = procfs::mappings(pid)?;
    let mapping = mappings.iter().find(|mapping| mapping.addresses.contains(&address));
    let mapping = mapping.ok_or_else(|| {
        Error::Unsupported("this program's own code is not mapped from a file".into())
    })?;
    let offset = address - mapping.addresses.start + mapping.offset;
    Ok(Place::User {
        file: Binary::mapped(pid, mapping)?.open,
        offset,
        semaphore: None,
        cost,
        has_long_nop: false,
    })
}

fn is_same_place(one: &Place, other: &Place) -> bool {
    let key = |place: &Place| match place {
        Place::User { offset, cost, .. } => Some((*offset, *cost == TrapCost::Trampoline)),
        Place::Kernel { .. } => None,
    };
    key(one).is_some() && key(one) == key(other)
}

pub(super) fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
