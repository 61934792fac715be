//! Which calls are counted together. A probe may have several functions, such as the instances of a
//! template, and a function may belong to several probes. Those with the same probes share a tally,
//! unless their arguments are in different places. Under a program, each tally is a subject.

use super::scripts::Recipes;
use super::wishes::{CallReads, Wishes};
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::{Draft, Geometry, Limits, Meaning, Program};
use crate::engine::recorder::settings::Settings;
use crate::model::error::Result;
use crate::model::purpose::Purpose;
use crate::plan::PlannedProbe;
use crate::symbols::decode::Location;
use flat_recorder::layout::{arena, cell};
use flat_recorder::patch::layout::{Site, tally};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

const MEBIBYTE_WORDS: usize = (1 << 20) / 8;
/// How many places for cells the tallies share, unless there are very many of them.
const OWN_CELLS_IN_ALL: usize = 1 << 14;
/// Enough for the slots' own cells, with calls of many lengths in each.
const LEAST_WORDS: usize = 16 * MEBIBYTE_WORDS;
const MOST_WORDS: usize = 64 * MEBIBYTE_WORDS;

pub(in crate::engine::patch) struct Tallies {
    /// The probes of each tally.
    pub probes: Vec<Vec<usize>>,
    of_function: HashMap<Location, usize>,
    /// For each probe that has points, the tally of the first. The others follow it.
    of_points: HashMap<usize, usize>,
    /// The lengths of a tally's two lists of cells.
    own_cells: usize,
    shards: usize,
    pub program: Option<(Arc<Program>, Geometry)>,
}

impl Tallies {
    pub(super) fn new(
        wishes: &Wishes,
        recipes: Recipes,
        limits: Limits,
        planned: &[PlannedProbe],
        settings: &Settings,
    ) -> Result<Self> {
        let mut probes_of = BTreeMap::<Location, Vec<usize>>::new();
        for (probe, functions) in &wishes.calls {
            for function in functions {
                probes_of.entry(*function).or_default().push(*probe);
            }
        }
        let (mut tallies, mut draft) = (Self::empty(settings), Draft::default());
        let (mut known, unread) =
            (HashMap::<_, Vec<(&CallReads, usize)>>::new(), CallReads::default());
        for (location, probes) in probes_of {
            let measured =
                probes.iter().find(|probe| planned[**probe].purpose == Purpose::Measured);
            let reads = measured.and_then(|_| wishes.reads.get(&location)).unwrap_or(&unread);
            let alike = known.entry(probes.clone()).or_default();
            let index = alike.iter().find(|(known, _)| *known == reads).map(|(_, index)| *index);
            tallies.of_function.insert(location, index.unwrap_or(tallies.probes.len()));
            if index.is_none() {
                alike.push((reads, tallies.probes.len()));
                let named_after = &planned[*measured.unwrap_or(&probes[0])];
                draft.add(
                    named_after,
                    recipes.of_calls(reads),
                    Meaning::of_calls(planned, &probes),
                );
                tallies.probes.push(probes);
            }
        }
        for (&probe, points) in &wishes.points {
            tallies.of_points.insert(probe, tallies.probes.len());
            for point in points {
                let meaning =
                    Meaning::Point { probe, step: point.step, is_by_frame: point.is_by_frame };
                draft.add(&planned[probe], recipes.of_point(point), meaning);
                tallies.probes.push(vec![probe]);
            }
        }
        let program = (recipes.mode != Mode::Plain)
            .then(|| Program::new(draft, recipes.mode, limits, *settings, planned));
        Ok(tallies.with_program(program.transpose()?))
    }

    /// For one function, and the probe 0.
    pub fn of_one(function: Location, settings: &Settings, program: Option<Program>) -> Self {
        let of_function = [(function, 0)].into();
        Self { probes: vec![vec![0]], of_function, ..Self::empty(settings) }.with_program(program)
    }

    fn empty(settings: &Settings) -> Self {
        let (probes, of_function, of_points) = Default::default();
        Self {
            probes,
            of_function,
            of_points,
            own_cells: 0,
            shards: settings.shards,
            program: None,
        }
    }

    fn with_program(self, program: Option<Program>) -> Self {
        let own_cells =
            (OWN_CELLS_IN_ALL / self.probes.len().max(1)).next_power_of_two().clamp(8, 512);
        let program = program.map(|program| (Geometry::ample(&program), program));
        Self { own_cells, program: program.map(|(geometry, it)| (Arc::new(it), geometry)), ..self }
    }

    /// Where tally `index` is in an arena.
    pub fn position(&self, index: usize) -> usize {
        match &self.program {
            Some((program, _)) => program.positions[index],
            None => arena::FIRST_BLOCK + index * self.words_each(),
        }
    }

    pub fn index_at(&self, position: usize) -> Option<usize> {
        if let Some((program, _)) = &self.program {
            return program.positions.binary_search(&position).ok();
        }
        let index = position.checked_sub(arena::FIRST_BLOCK)? / self.words_each();
        (index < self.probes.len()).then_some(index)
    }

    /// Whether the hits of this tally are events, rather than sums.
    pub fn streams(&self, index: usize) -> bool {
        self.program.as_ref().is_some_and(|(program, _)| program.subjects[index].recipe.streams())
    }

    /// What a function's hooks are told, as far as that is known before it has a number and a home.
    pub fn site_of(&self, function: Location, settings: &Settings) -> Site {
        Site {
            address: function.address,
            tally: self.of_function.get(&function).map_or(0, |index| self.position(*index) as u32),
            flags: settings.flags as u16 & Site::HAS_RDPID,
            own_cell_mask: self.own_cells as u16 - 1,
            ..Site::default()
        }
    }

    /// Where the tally of a probe's point with this index is.
    pub fn position_of_point(&self, probe: usize, index: usize) -> usize {
        self.position(self.of_points[&probe] + index)
    }

    /// How many cells a tally may have.
    pub fn cells_each(&self) -> usize {
        self.own_cells + self.shards
    }

    fn words_each(&self) -> usize {
        (tally::CELLS + self.cells_each()).next_multiple_of(8)
    }

    /// Where the blocks that the target allocates begin.
    pub fn end(&self) -> usize {
        self.program
            .as_ref()
            .map_or_else(|| self.position(self.probes.len()), |(_, it)| it.reserved.end)
    }

    /// Enough for calls of many lengths on every shard. Only what is used takes memory.
    pub fn arena_words(&self) -> usize {
        let for_functions = self.probes.len() * self.shards * 32 * cell::WORDS;
        let wanted =
            if self.program.is_some() { MOST_WORDS } else { for_functions.min(MOST_WORDS) };
        (self.end() + LEAST_WORDS + wanted).next_multiple_of(MEBIBYTE_WORDS)
    }
}
