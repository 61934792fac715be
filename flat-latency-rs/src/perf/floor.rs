//! What an empty function measures, and what a hit costs, on this machine now.
//!
//! The run's trace event gains a few sites on stubs in this very program, which one thread calls
//! before the target is watched.

use super::record::Record;
use super::rings::Rings;
use super::{Defined, open_error};
use crate::binaries::Binary;
use crate::decode::Cost;
use crate::error::{Context, Error, Result};
use crate::plan::{Plan, Site, Step};
use crate::procfs;
use crate::sys;
use crate::sys::perf::{Config, Inherit, PerfEvent, Source};
use crate::sys::stubs::Stub;

/// Few enough that the smallest ring holds them, many enough for a steady median.
const BATCH: usize = 6;
const BATCHES: usize = 24;

/// What probing adds, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Price {
    /// The part that lies between a call's two timestamps.
    pub floor: u64,
    /// What the target pays for each hit.
    pub hit: u64,
}

pub(super) struct Calibration {
    stubs: Vec<Stub>,
    /// For each row, which stub resembles it.
    stub_of_row: Vec<usize>,
    /// Two for each stub.
    pub sites: Vec<Site>,
}

impl Calibration {
    pub fn plan(plan: &Plan) -> Result<Self> {
        let mut costs = vec![[Cost::TrapFree; 2]; plan.rows.len()];
        for (site, action) in
            plan.sites.iter().flat_map(|site| site.actions.iter().map(move |action| (site, action)))
        {
            if let Step::Begin | Step::End = action.step {
                let cost = &mut costs[action.row][usize::from(action.step == Step::End)];
                *cost = site.cost.max(*cost);
            }
        }
        Self::of_costs(costs)
    }

    /// `costs` has those of each row's beginning and end.
    pub fn of_costs(costs: Vec<[Cost; 2]>) -> Result<Self> {
        let mut calibration =
            Self { stubs: Vec::new(), stub_of_row: Vec::new(), sites: Vec::new() };
        let pid = std::process::id();
        let mappings = procfs::mappings(pid)?;
        for [begin, end] in costs {
            let stub = Stub::like(begin, end);
            let index = calibration
                .stubs
                .iter()
                .position(|known| *known == stub)
                .unwrap_or(calibration.stubs.len());
            calibration.stub_of_row.push(index);
            if index < calibration.stubs.len() {
                continue;
            }
            calibration.stubs.push(stub);
            for (address, cost) in stub.sites().into_iter().zip([begin, end]) {
                let mapping = mappings.iter().find(|mapping| mapping.addresses.contains(&address));
                let mapping = mapping.ok_or_else(|| {
                    Error::Unsupported("this program's own code is not mapped from a file".into())
                })?;
                let (file, offset) = (
                    Binary::mapped(pid, mapping)?.open,
                    address - mapping.addresses.start + mapping.offset,
                );
                calibration.sites.push(Site {
                    file,
                    offset,
                    semaphore: None,
                    cost,
                    actions: Vec::new(),
                });
            }
        }
        Ok(calibration)
    }

    /// The price of each row.
    pub fn measure(&self, defined: &Defined) -> Result<Vec<Price>> {
        let tid = sys::thread_id();
        let mut rings = Rings::open(tid, &[None], super::smallest_ring(), 0)?;
        let mut events = Vec::new();
        for event in &defined.events {
            let config = Config {
                source: Source::Trace { id: event.id, lifecycle: false },
                inherit: Inherit::Nothing,
                enable_on_exec: false,
            };
            let event = PerfEvent::open(config, tid, None)
                .map_err(|cause| open_error("probe this program's own code", cause))?;
            event
                .redirect(&rings.rings[0].owner)
                .and_then(|()| event.enable())
                .or_cannot("enable a perf event")?;
            events.push(event);
        }

        let first_site = defined.site_count - self.sites.len();
        let mut price_of = |(index, stub): (usize, &Stub)| {
            let (mut floors, mut calls) =
                (Vec::with_capacity(BATCH * BATCHES), Vec::with_capacity(BATCHES));
            for _ in 0..BATCHES {
                let start = sys::now();
                (0..BATCH).for_each(|_| stub.call());
                let end = sys::now();
                calls.push((end - start) / BATCH as u64);
                let mut begun = None;
                rings.drain(end, |entry| {
                    let Record::Sample { raw, .. } = entry.record else { return };
                    match defined
                        .site_of(raw)
                        .and_then(|site| site.checked_sub(first_site + 2 * index))
                    {
                        Some(0) => begun = Some(entry.time),
                        Some(1) => floors
                            .extend(begun.take().map(|begun| entry.time.saturating_sub(begun))),
                        _ => {}
                    }
                });
            }
            let silent = || {
                Error::Unsupported("the kernel accepts probes but does not fire them, even on this program's own code".into())
            };
            Ok(Price {
                floor: median(floors).ok_or_else(silent)?,
                hit: median(calls).unwrap_or(0) / 2,
            })
        };
        let prices =
            self.stubs.iter().enumerate().map(&mut price_of).collect::<Result<Vec<_>>>()?;
        Ok(self.stub_of_row.iter().map(|stub| prices[*stub]).collect())
    }
}

fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}
