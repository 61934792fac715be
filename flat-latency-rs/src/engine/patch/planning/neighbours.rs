//! Keeps patches out of the way of this run's own uprobes.
//!
//! A uprobe does not fire on bytes that are patched, nor on a page that is a copy.

use crate::engine::patch::code::PAGE;
use crate::plan::{Place, Plan};
use crate::symbols::decode::{Code, FunctionSites, Location, Reserved};
use std::collections::BTreeSet;

/// As many as the perf engine would probe for one function.
const MAX_CALLEES: usize = 64;

/// The places at which the perf engine may put uprobes.
#[derive(Default)]
pub(super) struct Uprobes(BTreeSet<Location>);

impl Uprobes {
    /// Starts with the sites of markers, which the plan has already.
    pub fn of_markers(plan: &Plan, files: &[Code]) -> Self {
        let location = |place: &Place| {
            let Place::User { file, offset, .. } = place else { return None };
            let index = files.iter().position(|code| code.binary.open.id == file.id)?;
            Some(Location { file: index, address: files[index].binary.elf.code_address(*offset)? })
        };
        Self(plan.sites.iter().filter_map(|site| location(&site.place)).collect())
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
