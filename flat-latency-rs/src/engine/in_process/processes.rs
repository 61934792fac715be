//! The processes that a run records, kept up with as they fork, load libraries, exec and exit.

use super::connection::{ArenaId, ConnectionState, SlotConnection};
use super::control_block::ControlBlock;
use super::discover::{Finder, Memory};
use super::handle::Access;
use super::handles::{ConnectOutcome, ExaminedProcess, OpenArenas};
use super::unmeasured::{UnmeasuredProcesses, why_unloadable, why_unscripted};
use crate::engine::recorder::settings::Settings;
use crate::model::error::Result;
use crate::os::procfs;
use flat_recorder::layout::capability;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// An arena that no known process maps may still be an orphaned fork's. This many are kept.
const MAX_UNUSED_ARENAS: usize = 256;

struct TrackedProcess {
    memory: Memory,
    /// The size of its loaded code when it was last searched, and `None` to search again.
    code_size: Option<String>,
    faults_of_children: u64,
    /// The key is the address of the control block.
    connections: BTreeMap<u64, SlotConnection>,
}

#[derive(Default)]
pub(super) struct ProcessTracker {
    members: BTreeMap<u32, TrackedProcess>,
    pub finder: Finder,
    pub handles: OpenArenas,
    pub unmeasured: UnmeasuredProcesses,
    pub has_ever_connected: bool,
}

impl ProcessTracker {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members
            .iter()
            .filter(|(_, member)| !member.connections.is_empty())
            .map(|(pid, _)| *pid)
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut SlotConnection> {
        self.members.values_mut().flat_map(|member| member.connections.values_mut())
    }

    /// Connects to the blocks of `pid` that are new. Returns whether it had to claim any.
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
                unknown.insert(TrackedProcess {
                    memory: Memory::open(pid)?,
                    code_size: None,
                    faults_of_children,
                    connections: BTreeMap::new(),
                })
            }
        };
        member.code_size = code_size;
        let mappings = procfs::mappings(pid)?;
        let subject = ExaminedProcess { pid, memory: &member.memory, mappings: &mappings };
        let mut has_claimed = false;
        for found_block in self.finder.found_blocks(pid, &mappings) {
            let Some(control_block) = ControlBlock::read(&member.memory.at(found_block.address))
            else {
                member.code_size = None;
                continue;
            };
            let is_unscripted = settings.has_program() && !control_block.has(capability::SCRIPTS);
            if is_unscripted || found_block.may_vanish {
                if control_block.slot_of(settings).is_none() {
                    let why = if is_unscripted { why_unscripted } else { why_unloadable };
                    self.unmeasured.add_unusable(found_block.file, why);
                }
                continue;
            }
            let address = control_block.home().unwrap_or(found_block.address);
            let Entry::Vacant(place) = member.connections.entry(address) else { continue };
            let found = self.handles.connect(&subject, address, settings)?;
            has_claimed |= matches!(found, ConnectOutcome::Claimed(_));
            match found {
                ConnectOutcome::Claimed(connection) | ConnectOutcome::Joined(connection) => {
                    place.insert(connection);
                    self.has_ever_connected = true;
                }
                ConnectOutcome::NotReady => member.code_size = None,
            }
        }
        Ok(has_claimed)
    }

    /// Examines these processes, and those that are known already, whoever their parent is now.
    pub fn update(&mut self, pids: Vec<u32>, settings: &Settings) {
        self.retire(settings);
        for pid in BTreeSet::from_iter(pids.into_iter().chain(self.members.keys().copied())) {
            match self.examine(pid, settings) {
                Ok(true) => {
                    self.unmeasured.found_late.insert(pid);
                }
                Err(error)
                    if procfs::is_alive(pid)
                        && !matches!(error, crate::model::error::Error::NotFound(_)) =>
                {
                    self.unmeasured.refusals.insert(error.to_string());
                }
                Ok(false) | Err(_) => {}
            }
        }
        self.appoint_keepers();
        self.tell_arenas_of_members();
    }

    fn tell_arenas_of_members(&mut self) {
        let mut members = BTreeMap::<&ArenaId, Vec<u32>>::new();
        for (pid, member) in &self.members {
            // A command's wrappers have no recorder, but lead to those that do.
            let arenas = member.connections.values().map(|connection| &connection.arena_id);
            for id in BTreeSet::from_iter(arenas.chain([&ArenaId::Inherited])) {
                members.entry(id).or_default().push(*pid);
            }
        }
        for (id, pids) in members {
            if let Some(arena) = self.handles.open.get_mut(id).and_then(|it| it.scripted.as_mut()) {
                arena.set_members(&pids);
            }
        }
    }

    /// Makes sure that each arena without a file is read through a process that is staying.
    pub fn appoint_keepers(&mut self) {
        let connections =
            self.members.values_mut().flat_map(|member| member.connections.values_mut());
        let mut staying = Vec::from_iter(connections.filter(|connection| connection.is_staying()));
        // A keeper comes first, even if it had left and another has been read through since.
        staying.sort_by_key(|connection| !connection.is_keeper);
        let mut kept = BTreeSet::new();
        for connection in staying {
            if let Some(handle) = self.handles.open.get_mut(&connection.arena_id)
                && handle.access == Access::Keeper
                && kept.insert(connection.arena_id.clone())
            {
                handle.read_through(&connection.arena);
                if !connection.is_keeper {
                    connection.make_keeper();
                }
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
            if std::mem::replace(&mut member.faults_of_children, faults) != faults {
                self.unmeasured.has_reaped_children = true;
                if member.connections.values().any(SlotConnection::has_private_arena) {
                    self.unmeasured.with_private_forks.insert(pid);
                }
            }
            let has_executed = has_ended
                && !member.connections.is_empty()
                && procfs::status(pid, "VmLib").is_some();
            if has_executed {
                self.unmeasured.executed.insert(pid);
            }
            for (address, connection) in std::mem::take(&mut member.connections) {
                if !has_ended && !connection.is_gone {
                    member.connections.insert(address, connection);
                    continue;
                }
                member.code_size = None;
                if !has_executed && !connection.has_exited_cleanly() {
                    self.unmeasured.vanished.push(pid);
                }
                if connection.phase != ConnectionState::Left {
                    unread.insert(connection.arena_id, pid);
                }
            }
            !has_ended
        });
        self.appoint_keepers();

        let connected =
            BTreeSet::from_iter(self.connections().map(|connection| connection.arena_id.clone()));
        let unused = self.handles.open.iter().filter(|(id, _)| !connected.contains(id));
        let unused = unused.filter(|(id, _)| **id != ArenaId::Inherited);
        let unused = Vec::from_iter(unused.map(|(id, handle)| (id.clone(), handle.access)));
        for (index, (id, access)) in unused.iter().rev().enumerate() {
            if *access == Access::Keeper {
                self.unmeasured.cut_short.extend(unread.get(id));
                self.handles.retire(id, settings);
            } else if index >= MAX_UNUSED_ARENAS {
                if let Some(handle) = self.handles.open.get_mut(id) {
                    handle.read(settings, &mut |_| true);
                }
                self.handles.retire(id, settings);
            }
        }
    }
}
