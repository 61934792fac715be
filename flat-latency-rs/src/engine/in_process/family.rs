//! The processes that a run records, kept up with as they fork, load libraries, exec and exit.

use super::discover::{Finder, Memory};
use super::gaps::Gaps;
use super::link::{Link, Snapshot, StoreId};
use super::settings::Settings;
use super::store::Access;
use super::stores::{Found, Stores, Subject};
use crate::model::error::Result;
use crate::os::procfs;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// An arena that no known process maps may still be an orphaned fork's. This many are kept.
const MAX_UNLINKED_STORES: usize = 256;

struct Member {
    memory: Memory,
    /// The size of its loaded code when it was last searched, and `None` to search again.
    code_size: Option<String>,
    faults_of_children: u64,
    /// By the address of the control block.
    links: BTreeMap<u64, Link>,
}

#[derive(Default)]
pub(super) struct Family {
    members: BTreeMap<u32, Member>,
    pub finder: Finder,
    pub stores: Stores,
    pub gaps: Gaps,
    pub has_ever_linked: bool,
}

impl Family {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members.iter().filter(|(_, member)| !member.links.is_empty()).map(|(pid, _)| *pid)
    }

    pub fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.members.values_mut().flat_map(|member| member.links.values_mut())
    }

    /// Links to the blocks of `pid` that are new. Returns whether it had to claim any.
    pub fn examine(&mut self, pid: u32, settings: &Settings) -> Result<bool> {
        let code_size = procfs::status(procfs::live_thread(pid), "VmLib");
        if self
            .members
            .get(&pid)
            .is_some_and(|member| member.code_size.is_some() && member.code_size == code_size)
        {
            return Ok(false);
        }
        let member = match self.members.entry(pid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let faults_of_children =
                    procfs::stat(pid).map_or(0, |stat| stat.faults_of_children);
                unknown.insert(Member {
                    memory: Memory::open(pid)?,
                    code_size: None,
                    faults_of_children,
                    links: BTreeMap::new(),
                })
            }
        };
        member.code_size = code_size;
        let mappings = procfs::mappings(pid)?;
        let subject = Subject { pid, memory: &member.memory, mappings: &mappings };
        let mut has_claimed = false;
        for sighting in self.finder.sightings(pid, &mappings) {
            let Some(snapshot) = Snapshot::of(&member.memory.at(sighting.address)) else {
                member.code_size = None;
                continue;
            };
            if let Some(file) = sighting.unloadable {
                if snapshot.slot_of(settings).is_none() {
                    self.gaps.add_unloadable(file);
                }
                continue;
            }
            let address = snapshot.home().unwrap_or(sighting.address);
            let Entry::Vacant(place) = member.links.entry(address) else { continue };
            let found = self.stores.link(&subject, address, settings)?;
            has_claimed |= matches!(found, Found::Claimed(_));
            match found {
                Found::Claimed(link) | Found::Joined(link) => {
                    place.insert(link);
                    self.has_ever_linked = true;
                }
                Found::NotReady => member.code_size = None,
            }
        }
        Ok(has_claimed)
    }

    /// Examines these processes, and those that are known already, whoever their parent is now.
    pub fn update(&mut self, pids: Vec<u32>, settings: &Settings) {
        self.retire(settings);
        for pid in BTreeSet::from_iter(pids.into_iter().chain(self.members.keys().copied())) {
            match self.examine(pid, settings) {
                Ok(has_claimed) => self.gaps.found_late.extend(has_claimed.then_some(pid)),
                Err(error)
                    if procfs::is_alive(pid)
                        && !matches!(error, crate::model::error::Error::NotFound(_)) =>
                {
                    self.gaps.refusals.insert(error.to_string());
                }
                Err(_) => {}
            }
        }
        self.appoint_keepers();
    }

    /// Makes sure that each arena without a file is read through a process that is staying.
    pub fn appoint_keepers(&mut self) {
        let is_staying = |link: &&mut Link| !link.has_left && !link.is_gone;
        let keepers = self.links().filter(is_staying).filter(|link| link.is_keeper);
        let mut kept = BTreeSet::from_iter(keepers.map(|link| link.store.clone()));
        let links = self.members.values_mut().flat_map(|member| member.links.values_mut());
        for link in links.filter(is_staying) {
            if let Some(store) = self.stores.open.get_mut(&link.store)
                && store.access == Access::Keeper
                && kept.insert(link.store.clone())
            {
                store.words = link.arena.clone();
                link.make_keeper();
            }
        }
    }

    /// Keeps the figures of what has ended, and lets go of it.
    pub fn retire(&mut self, settings: &Settings) {
        let mut unread = BTreeMap::new();
        self.members.retain(|&pid, member| {
            let has_ended = member.memory.has_ended();
            let stat = procfs::stat(pid);
            let faults =
                stat.as_ref().map_or(member.faults_of_children, |stat| stat.faults_of_children);
            self.gaps.has_reaped_children |=
                std::mem::replace(&mut member.faults_of_children, faults) != faults;
            let has_executed =
                has_ended && !member.links.is_empty() && procfs::status(pid, "VmLib").is_some();
            if has_executed {
                self.gaps.executed.insert(pid);
            }
            for (address, link) in std::mem::take(&mut member.links) {
                if !has_ended && !link.is_gone {
                    member.links.insert(address, link);
                    continue;
                }
                member.code_size = None;
                if !has_executed && !link.has_said_farewell() {
                    self.gaps.vanished.push(pid);
                }
                if !link.has_left {
                    unread.insert(link.store, pid);
                }
            }
            !has_ended
        });
        self.appoint_keepers();

        let linked = BTreeSet::from_iter(self.links().map(|link| link.store.clone()));
        let unlinked = self.stores.open.iter().filter(|(id, _)| !linked.contains(id));
        let unlinked = unlinked.filter(|(id, _)| **id != StoreId::Inherited);
        let unlinked = Vec::from_iter(unlinked.map(|(id, store)| (id.clone(), store.access)));
        for (index, (id, access)) in unlinked.iter().rev().enumerate() {
            if *access == Access::Keeper {
                self.gaps.cut_short.extend(unread.get(id));
                self.stores.retire(id, settings);
            } else if index >= MAX_UNLINKED_STORES {
                if let Some(store) = self.stores.open.get_mut(id) {
                    store.read(settings, &mut |_| true);
                }
                self.stores.retire(id, settings);
            }
        }
    }
}
