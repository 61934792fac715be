//! The processes that a run records, kept up with as they fork, load libraries, exec and exit.

use super::discover::{Finder, Memory};
use super::harvest::Harvest;
use super::link::{Found, Link, Phase};
use super::settings::Settings;
use crate::error::Result;
use crate::procfs;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

struct Member {
    memory: Memory,
    /// The size of its loaded code when it was last searched, and `None` to search again.
    code_size: Option<String>,
    faults_of_children: u64,
    /// By the address of the control block.
    links: BTreeMap<u64, Link>,
}

/// What a report must say about processes that were not fully measured.
#[derive(Default)]
pub(super) struct Gaps {
    /// Found only after they had started a program or loaded a library.
    pub found_late: BTreeSet<u32>,
    pub executed: BTreeSet<u32>,
    /// Gone with a private arena that had not been read to the end.
    pub cut_short: BTreeSet<u32>,
    /// One entry for each link that ended with no farewell seen, as after an `exec` and an exit.
    pub vanished: Vec<u32>,
    pub has_reaped_children: bool,
    pub refusals: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Family {
    members: BTreeMap<u32, Member>,
    pub finder: Finder,
    /// The figures of private arenas that are gone.
    pub departed: Harvest,
    pub gaps: Gaps,
}

impl Family {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.members.iter().filter(|(_, member)| !member.links.is_empty()).map(|(pid, _)| *pid)
    }

    pub fn links(&mut self) -> impl Iterator<Item = (u32, &mut Link)> {
        self.members
            .iter_mut()
            .flat_map(|(pid, member)| member.links.values_mut().map(|link| (*pid, link)))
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
        let mut has_claimed = false;
        for address in self.finder.addresses(pid)? {
            if member.links.contains_key(&address) {
                continue;
            }
            let found = Link::establish(pid, member.memory.at(address), settings)?;
            has_claimed |= matches!(found, Found::Claimed(_));
            match found {
                Found::Claimed(link) | Found::Joined(link) => {
                    drop(member.links.insert(address, link))
                }
                Found::NotReady | Found::Borrowed => member.code_size = None,
            }
        }
        Ok(has_claimed)
    }

    /// Examines these processes, and those that are known already, whoever their parent is now.
    pub fn update(&mut self, pids: Vec<u32>, settings: &Settings) {
        self.retire();
        for pid in BTreeSet::from_iter(pids.into_iter().chain(self.members.keys().copied())) {
            match self.examine(pid, settings) {
                Ok(has_claimed) => self.gaps.found_late.extend(has_claimed.then_some(pid)),
                Err(error)
                    if procfs::is_alive(pid) && !matches!(error, crate::Error::NotFound(_)) =>
                {
                    self.gaps.refusals.insert(error.to_string());
                }
                Err(_) => {}
            }
        }
    }

    /// Keeps the figures of what has ended, and lets go of it.
    pub fn retire(&mut self) {
        self.members.retain(|&pid, member| {
            let has_ended = member.memory.has_ended();
            let stat = procfs::stat(pid);
            let faults =
                stat.as_ref().map_or(member.faults_of_children, |stat| stat.faults_of_children);
            self.gaps.has_reaped_children |=
                std::mem::replace(&mut member.faults_of_children, faults) != faults;
            let has_executed =
                has_ended && !member.links.is_empty() && procfs::status(pid, "VmLib").is_some();
            self.gaps.executed.extend(has_executed.then_some(pid));
            member.links.retain(|_, link| {
                let is_over = has_ended || link.phase == Phase::Gone;
                if is_over {
                    // A library that is loaded again leaves the size of the code as it was.
                    member.code_size = None;
                    self.gaps
                        .vanished
                        .extend((!has_executed && !link.has_said_farewell).then_some(pid));
                    self.departed.merge(&link.private.harvest);
                    self.gaps.cut_short.extend(link.has_unread_figures.then_some(pid));
                }
                !is_over
            });
            !has_ended
        });
    }
}
