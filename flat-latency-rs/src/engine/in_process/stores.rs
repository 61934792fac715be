//! The arenas of a run, and which of them each control block records in.

use super::discover::Memory;
use super::harvest::Harvest;
use super::link::{Link, Snapshot, StoreId, take_turn, too_many_runs};
use super::settings::Settings;
use super::standing;
use super::store::{Access, Store};
use crate::model::error::{Error, Result};
use crate::model::mapping::Mapping;
use flat::__private::layout::first;
use std::collections::BTreeMap;

/// What a control block has to do with this run.
pub(super) enum Found {
    /// Its program has not run its constructors yet, or a fork has not run its handlers.
    NotReady,
    /// It has been recording for this run, through a fork or its environment.
    Joined(Link),
    /// It starts to record only now.
    Claimed(Link),
}

/// A process that is being examined.
pub(super) struct Subject<'a> {
    pub pid: u32,
    pub memory: &'a Memory,
    pub mappings: &'a [Mapping],
}

#[derive(Default)]
pub(super) struct Stores {
    pub open: BTreeMap<StoreId, Store>,
    /// The index of each standing arena.
    indices: BTreeMap<StoreId, usize>,
    /// The figures of arenas that are gone.
    pub departed: Harvest,
}

impl Stores {
    /// Links to the block at `address`. A new claim is armed, but its gate is still shut.
    pub fn link(&mut self, subject: &Subject, address: u64, settings: &Settings) -> Result<Found> {
        let Subject { pid, memory, mappings } = *subject;
        let block = memory.at(address);
        let _turn = take_turn(&block.file);
        let Some(snapshot) = Snapshot::of(&block) else { return Ok(Found::NotReady) };
        if snapshot.home().is_some_and(|home| home != address) {
            return Ok(Found::NotReady);
        }
        let joined = snapshot.slot_of(settings);
        if joined.is_some_and(|run| snapshot.is_borrowed(run, pid)) {
            return Ok(Found::NotReady);
        }
        let run = joined.map_or_else(|| snapshot.free_slot(pid, settings), Ok)?;
        let link = |store| Link::new(pid, block.clone(), &snapshot, run, store);
        let arenas = memory.at(snapshot.arenas());
        if joined.is_some() && snapshot.has_inherited_arena(run) {
            return Ok(Found::Joined(link((StoreId::Inherited, arenas))));
        }

        let refused = |cause: &str| Error::Unsupported(format!("process {pid} {cause}"));
        let unwritable = || refused("would not take a write to its memory");
        let mut is_recording = joined.is_some() && snapshot.is_open(run);
        let (link, index) = if snapshot.is_first_version() {
            let (id, words) =
                (StoreId::Private(pid, address), arenas.skip(run * first::ARENA_WORDS));
            let store = Store::new(words.clone(), Access::Keeper, first::ARENA_WORDS);
            if !is_recording && !store.reset(settings) {
                return Err(unwritable());
            }
            self.open.insert(id.clone(), store);
            (link((id, words)), 0)
        } else {
            let mapping = standing::mapping_at(mappings, snapshot.arenas())
                .ok_or_else(|| refused("had no memory for the recorder when it started"))?;
            let id = StoreId::Standing(mapping.file.clone());
            if !self.open.contains_key(&id) {
                let (index, store) = standing::claim(pid, mapping, &arenas, settings)
                    .ok_or_else(|| too_many_runs(pid))?;
                self.open.insert(id.clone(), store);
                self.indices.insert(id.clone(), index);
                is_recording = false;
            }
            let index = self.indices[&id];
            (link((id, standing::arena_of(&arenas, index))), index)
        };
        if is_recording {
            Ok(Found::Joined(link))
        } else if link.arm(&snapshot, index, settings) {
            Ok(Found::Claimed(link))
        } else {
            Err(unwritable())
        }
    }

    /// Keeps an arena's figures as they were last read, and lets go of it.
    pub fn retire(&mut self, id: &StoreId, settings: &Settings) {
        if let Some(store) = self.open.remove(id) {
            self.departed.merge(&store.harvest);
            store.wipe(settings);
        }
        self.indices.remove(id);
    }

    /// The figures of all arenas.
    pub fn total(&self) -> Harvest {
        let mut total = self.departed.clone();
        self.open.values().for_each(|store| total.merge(&store.harvest));
        total
    }

    pub fn forget_extremes(&mut self) {
        self.departed.forget_extremes();
        self.open.values_mut().for_each(Store::forget_extremes);
    }
}
