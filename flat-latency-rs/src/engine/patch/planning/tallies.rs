//! Which calls are counted together. A probe may have several functions, such as the instances of a
//! template, and a function may belong to several probes. Those with the same probes share a tally.

use crate::engine::recorder::settings::Settings;
use crate::plan::PlannedFunction;
use crate::symbols::decode::Location;
use flat_recorder::layout::{arena, cell};
use flat_recorder::patch::layout::{Site, tally};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MEBIBYTE_WORDS: usize = (1 << 20) / 8;
/// How many places for cells the tallies share, unless there are very many of them.
const OWN_CELLS_IN_ALL: usize = 1 << 14;
/// Enough for the slots' own cells, with calls of many lengths in each.
const LEAST_WORDS: usize = 16 * MEBIBYTE_WORDS;

pub(in crate::engine::patch) struct Tallies {
    /// The probes of each tally.
    pub probes: Vec<Vec<usize>>,
    of_function: HashMap<Location, usize>,
    /// The lengths of a tally's two lists of cells.
    own_cells: usize,
    shards: usize,
}

impl Tallies {
    pub fn new<'a>(functions: impl Iterator<Item = &'a PlannedFunction>, shards: usize) -> Self {
        let mut probes_of = BTreeMap::<Location, BTreeSet<usize>>::new();
        for function in functions {
            probes_of.entry(function.location).or_default().insert(function.probe);
        }
        let mut tallies =
            Self { probes: Vec::new(), of_function: HashMap::new(), own_cells: 0, shards };
        let mut indices = HashMap::new();
        for (location, probes) in probes_of {
            let probes = Vec::from_iter(probes);
            let index = *indices.entry(probes.clone()).or_insert(tallies.probes.len());
            if index == tallies.probes.len() {
                tallies.probes.push(probes);
            }
            tallies.of_function.insert(location, index);
        }
        tallies.own_cells =
            (OWN_CELLS_IN_ALL / tallies.probes.len().max(1)).next_power_of_two().clamp(8, 512);
        tallies
    }

    /// Where tally `index` is in an arena.
    pub fn position(&self, index: usize) -> usize {
        arena::FIRST_BLOCK + index * self.words_each()
    }

    pub fn index_at(&self, position: usize) -> Option<usize> {
        let index = position.checked_sub(arena::FIRST_BLOCK)? / self.words_each();
        (index < self.probes.len()).then_some(index)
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

    /// How many cells a tally may have.
    pub fn cells_each(&self) -> usize {
        self.own_cells + self.shards
    }

    fn words_each(&self) -> usize {
        (tally::CELLS + self.cells_each()).next_multiple_of(8)
    }

    /// Enough for calls of many lengths on every shard. Only what is used takes memory.
    pub fn arena_words(&self) -> usize {
        let wanted = self.probes.len() * self.shards * 32 * cell::WORDS;
        let end = self.position(self.probes.len());
        (end + LEAST_WORDS + wanted.min(64 * MEBIBYTE_WORDS)).next_multiple_of(MEBIBYTE_WORDS)
    }
}
