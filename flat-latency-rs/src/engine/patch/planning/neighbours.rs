//! Keeps patches out of the way of this run's own uprobes.
//!
//! A uprobe does not fire on bytes that are patched, nor on a page that is a copy.

use super::wishes::location_of;
use crate::engine::patch::code::PAGE;
use crate::plan::Plan;
use crate::symbols::decode::{Code, FunctionSites, Location, Reserved};
use std::collections::BTreeSet;

/// As many as the perf engine would probe for one function.
const MAX_CALLEES: usize = 64;

/// The places at which the perf engine may put uprobes.
#[derive(Default)]
pub(super) struct Uprobes(BTreeSet<Location>);

impl Uprobes {
    /// Adds the sites that the plan has already for the chosen probes.
    pub fn add_sites(&mut self, plan: &Plan, files: &[Code], is_chosen: impl Fn(usize) -> bool) {
        let sites =
            plan.sites.iter().filter(|site| site.actions.iter().any(|it| is_chosen(it.probe)));
        self.0.extend(sites.filter_map(|site| location_of(&site.place, files)));
    }

    /// Adds the sites of a function, and of those that it jumps to.
    pub fn add_function(&mut self, files: &[Code], function: Location) {
        let (mut pending, mut seen) = (vec![function], BTreeSet::from([function]));
        while let Some(function) = pending.pop() {
            let Ok(sites) = FunctionSites::of(files, function, false) else { continue };
            let jumps = sites.jumps.iter().flat_map(|jump| [Some(jump.place), jump.otherwise]);
            for site in sites.returns.iter().copied().chain([sites.entry]).chain(jumps.flatten()) {
                self.0.insert(Location { file: site.file, address: site.address });
            }
            for &target in sites.jumps.iter().flat_map(|jump| &jump.targets) {
                if seen.len() <= MAX_CALLEES && seen.insert(target) {
                    pending.push(target);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What no patch may touch in a file.
    pub fn reserved_in(&self, file: usize, copies_pages: bool) -> Reserved {
        let sites = self.0.iter().filter(|site| site.file == file).map(|site| site.address);
        let size = if copies_pages { PAGE } else { 1 };
        Reserved::new(sites.map(|address| address / size * size..(address / size + 1) * size))
    }
}
