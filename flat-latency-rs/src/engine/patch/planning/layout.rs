//! One attempt at finding room for all that is wished for, and the hooks that come of it.

use super::demands::Demands;
use super::functions::{Functions, OPEN_TAIL};
use super::points::CoveredPoint;
use super::scripts::Recipes;
use super::tallies::Tallies;
use super::wishes::{CallReads, Point, Wishes};
use crate::engine::patch::code::{Event, Hook, Words};
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::Reads;
use crate::engine::recorder::settings::Settings;
use crate::symbols::decode::{Code, Location};
use flat_recorder::patch::layout::Site;
use flat_recorder::script::layout::{node, script};
use std::collections::BTreeMap;

const LATE_ARGUMENTS: &str =
    "its entry has no room for a jump until its arguments may have changed";

pub(super) struct Layout<'a, 'b> {
    pub functions: Functions<'a, 'b>,
    /// By probe, in the order of its wishes.
    points: BTreeMap<usize, Vec<CoveredPoint>>,
    /// Why each probe that cannot be patched cannot.
    pub refused: BTreeMap<usize, &'static str>,
}

/// Fails unless the hooks of a function, timed or not, can run in it.
pub(super) fn function_site(
    demands: &Demands,
    recipes: Recipes,
    function: Location,
    site: Site,
) -> Result<Site, &'static str> {
    if recipes.mode == Mode::Plain {
        return Ok(site);
    }
    demands.meet(function, recipes.of_calls(&CallReads::default()).needs_task(), site)
}

impl<'a, 'b> Layout<'a, 'b> {
    pub fn new(
        functions: Functions<'a, 'b>,
        wishes: &Wishes,
        demands: &Demands,
        recipes: Recipes,
        has_fallback: bool,
    ) -> Self {
        let mut layout = Self { functions, points: BTreeMap::new(), refused: BTreeMap::new() };
        let Self { functions, points, refused } = &mut layout;
        for (&probe, of_probe) in &wishes.calls {
            let reads_late = |functions: &Functions, function: &Location| {
                let words = wishes.reads.get(function).map(|reads| reads.words).unwrap_or_default();
                functions.patched[function].begins_late() && words != Words::default()
            };
            match functions.patch_together(of_probe) {
                Ok(()) if of_probe.iter().any(|it| reads_late(functions, it)) => {
                    refused.insert(probe, LATE_ARGUMENTS)
                }
                Ok(()) => None,
                Err(reason) => refused.insert(probe, reason),
            };
        }
        for (&probe, of_probe) in &wishes.points {
            let meet = |point: &Point| {
                demands
                    .meet(point.location, recipes.of_point(point).needs_task(), Site::default())
                    .map(drop)
            };
            match of_probe.iter().try_for_each(meet).and_then(|()| functions.cover_points(of_probe))
            {
                Ok(covered) => drop(points.insert(probe, covered)),
                Err(reason) => drop(refused.insert(probe, reason)),
            }
        }
        for (&probe, of_probe) in &wishes.calls {
            if refused.contains_key(&probe) {
                continue;
            }
            let open = of_probe.iter().filter(|function| !functions.follow(**function));
            // Uprobes on its callers see what the patches would only flag.
            if open.count() > 0 && has_fallback {
                refused.insert(probe, OPEN_TAIL);
            }
        }
        layout
    }

    /// The hooks of each file, by address. `wishes` are those that were not refused.
    pub fn hooks(
        &self,
        wishes: &Wishes,
        demands: &Demands,
        recipes: Recipes,
        tallies: &Tallies,
        settings: &Settings,
        files: &[Code],
    ) -> Vec<BTreeMap<u64, Vec<Hook>>> {
        let site_of = |function| {
            let site = tallies.site_of(function, settings);
            function_site(demands, recipes, function, site).unwrap_or(site)
        };
        let entry_words =
            |function| wishes.reads.get(&function).map(|it| it.words).unwrap_or_default();
        let mut hooks = self.functions.hooks(site_of, entry_words, wishes.exit_words);

        let mut all = Vec::new();
        for (probe, points) in &wishes.points {
            let covered = points.iter().zip(&self.points[probe]).enumerate();
            all.extend(covered.map(|(index, (point, covered))| {
                (point, covered, tallies.position_of_point(*probe, index))
            }));
        }
        all.sort_by_key(|(point, ..)| point.order);
        for (point, covered, position) in all {
            let (recipe, location) = (recipes.of_point(point), point.location);
            let only_counts = recipe.flags == script::COUNTS && recipe.begin == Reads::default();
            let (event, tally) = if only_counts {
                (Event::Count, position + node::TALLY)
            } else {
                (Event::Point, position)
            };
            let site = Site { tally: tally as u32, ..tallies.site_of(location, settings) };
            let site = demands.meet(location, recipe.needs_task(), site).unwrap_or(site);
            let has_red_zone = !files[location.file].is_go_code(location.address);
            let mut add = |address, event| {
                let hook = Hook { words: point.words, ..Hook::new(event, site, has_red_zone) };
                hooks[location.file].entry(address).or_default().push(hook);
            };
            add(covered.address, event);
            covered.restarts.iter().for_each(|address| add(*address, Event::Restart));
        }
        hooks
    }
}
