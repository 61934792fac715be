//! What a plan asks of patches, probe by probe: whole calls, or single places.

use super::operands::{Stack, reads_of};
use crate::engine::patch::code::Words;
use crate::engine::recorder::program::Reads;
use crate::model::purpose::{Observes, Purpose};
use crate::model::step::Step;
use crate::plan::resolve::is_usable;
use crate::plan::{Action, Pairing, Place, Plan, PlannedFunction};
use crate::symbols::binaries::Binary;
use crate::symbols::decode::{Code, Location};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const READ_DIFFERENTLY: &str = "another probe reads other arguments of the same function";

/// What is read of a function's calls.
#[derive(Clone, Default, PartialEq)]
pub(super) struct CallReads {
    pub begin: Reads,
    pub end: Reads,
    /// What its entry's stub collects.
    pub words: Words,
}

/// A place that has no end of its own.
pub(super) struct Point {
    pub location: Location,
    /// Whether it stands for the entry of the function there, which each call must pass only once.
    pub is_entry: bool,
    /// Hooks at one place run in this order.
    pub order: usize,
    pub step: Step,
    pub is_by_frame: bool,
    pub reads: Reads,
    pub words: Words,
}

#[derive(Default)]
pub(super) struct Wishes {
    /// The functions of each probe whose calls are paired in the target.
    pub calls: BTreeMap<usize, BTreeSet<Location>>,
    /// Only for the functions of measured probes.
    pub reads: HashMap<Location, CallReads>,
    /// A call may end in any patched function, so every exit collects the same.
    pub exit_words: Words,
    pub points: BTreeMap<usize, Vec<Point>>,
    /// Why some probes can have no patches, whatever their code.
    pub refused: BTreeMap<usize, &'static str>,
}

impl Wishes {
    /// With `only_counts`, the end of a span is of no interest.
    pub fn of(plan: &Plan, files: &[Code], only_counts: bool) -> Self {
        let mut wishes = Self::default();
        for function in &plan.functions {
            if let Err(reason) = wishes.add_function(plan, function) {
                wishes.refused.insert(function.probe, reason);
            }
        }
        for site in &plan.sites {
            let Some(location) = location_of(&site.place, files) else { continue };
            let mut actions = site.actions.clone();
            crate::plan::order_actions(&plan.probes, &mut actions);
            actions.retain(|it| {
                plan.probes[it.probe].kind.is_in_plain_code()
                    && !(only_counts && it.step == Step::End)
            });
            for (order, action) in actions.iter().enumerate() {
                match point_of(action, location, order, files) {
                    Ok(point) => wishes.points.entry(action.probe).or_default().push(point),
                    Err(reason) => drop(wishes.refused.insert(action.probe, reason)),
                }
            }
        }
        wishes
    }

    fn add_function(
        &mut self,
        plan: &Plan,
        function: &PlannedFunction,
    ) -> Result<(), &'static str> {
        let PlannedFunction { probe, location, ref begin, ref end } = *function;
        let mut words = Words::default();
        let begin = reads_of(begin, None, Stack::Known { has_frame_pointer: false }, &mut words)?;
        let (observes, purpose) = (plan.probes[probe].observes, plan.probes[probe].purpose);
        if observes == Observes::Entries {
            let points = self.points.entry(probe).or_default();
            if points.iter().all(|point| point.location != location) {
                // A gate opens or closes before anything else happens at the place.
                let order = usize::from(purpose == Purpose::Measured);
                let (is_entry, step, is_by_frame) = (true, Step::Point, true);
                points.push(Point {
                    location,
                    is_entry,
                    order,
                    step,
                    is_by_frame,
                    reads: begin,
                    words,
                });
            }
            return Ok(());
        }
        self.calls.entry(probe).or_default().insert(location);
        if purpose != Purpose::Measured {
            return Ok(());
        }
        let reads = CallReads {
            begin,
            end: reads_of(end, None, Stack::Unknown, &mut self.exit_words)?,
            words,
        };
        if *self.reads.entry(location).or_insert(reads.clone()) != reads {
            return Err(READ_DIFFERENTLY);
        }
        Ok(())
    }

    pub fn remove(&mut self, probe: usize) {
        self.calls.remove(&probe);
        self.points.remove(&probe);
    }

    pub fn probes(&self) -> impl Iterator<Item = usize> {
        self.calls.keys().chain(self.points.keys()).copied()
    }

    pub fn probes_in(&self, file: usize) -> impl Iterator<Item = usize> {
        let calls = self.calls.iter().filter(move |(_, all)| all.iter().any(|it| it.file == file));
        let points = self
            .points
            .iter()
            .filter(move |(_, all)| all.iter().any(|it| it.location.file == file));
        calls.map(|(probe, _)| *probe).chain(points.map(|(probe, _)| *probe))
    }

    /// The addresses of the semaphores of the markers that are among a file's points.
    pub fn semaphores_in(&self, file: usize, binary: &Binary) -> Vec<u64> {
        let points =
            self.points.values().flatten().filter(|it| it.location.file == file && !it.is_entry);
        let addresses = BTreeSet::from_iter(points.map(|point| point.location.address));
        let markers = if addresses.is_empty() { &[] } else { binary.markers().unwrap_or_default() };
        let markers = markers
            .iter()
            .filter(|marker| addresses.contains(&marker.address) && is_usable(marker));
        BTreeSet::from_iter(markers.filter_map(|marker| marker.semaphore)).into_iter().collect()
    }
}

pub(super) fn location_of(place: &Place, files: &[Code]) -> Option<Location> {
    let Place::User { file, offset, .. } = place else { return None };
    let index = files.iter().position(|code| code.binary.open.id == file.id)?;
    Some(Location { file: index, address: files[index].binary.elf.code_address(*offset)? })
}

fn point_of(
    action: &Action,
    location: Location,
    order: usize,
    files: &[Code],
) -> Result<Point, &'static str> {
    let key = if let Pairing::Key(key) = &action.pairing { Some(key) } else { None };
    let stack = Stack::Known {
        has_frame_pointer: files[location.file].uses_frame_pointer(location.address),
    };
    let mut words = Words::default();
    let reads = reads_of(&action.arguments, key, stack, &mut words)?;
    let is_by_frame = matches!(action.pairing, Pairing::Frame { .. });
    Ok(Point { location, is_entry: false, order, step: action.step, is_by_frame, reads, words })
}
