//! What was typed, resolved against the target. A plan names no engine.
//!
//! A [`Plan`] lists [`PlannedProbe`]s, which everything else refers to by index. Each [`Site`] or
//! [`KernelEvent`] is a place at which some of them fire, and its [`Action`]s say what a hit there
//! means for each.

mod action;
mod fetch;
mod late_warnings;
pub(crate) mod marks;
mod probe;
pub(crate) mod resolve;
mod site;

pub(crate) use action::{Action, Arguments, Pairing, WantedStacks, order_actions};
pub(crate) use fetch::{Enumerators, Fetch, Number, Operand};
pub(crate) use late_warnings::LateWarnings;
pub(crate) use probe::{
    AnnotatedFile, Counting, PlannedCounter, PlannedProbe, affected_names, some_names,
};
pub(crate) use site::{KernelEvent, KernelEventSource, Place, Sampling, Site};

use crate::model::warning::Warning;
use crate::os::sys::counter::Counter;
use crate::symbols::binaries::{FileId, OpenFile};
use crate::symbols::decode::{Location, Reserved};
use marks::SharedMarks;
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub probes: Vec<PlannedProbe>,
    /// These also name the annotated functions of programs and libraries that are loaded later.
    pub name_patterns: Vec<NamePattern>,
    /// The functions that probes of the kind `Uprobe` stand for.
    pub functions: Vec<PlannedFunction>,
    pub sites: Vec<Site>,
    pub kernel_events: Vec<KernelEvent>,
    /// Present if some probe's calls may go on in another function.
    pub shared: Option<SharedMarks>,
    /// How many bytes to copy where a user stack is wanted.
    pub stack_bytes: u32,
    /// Whether to report each time that a thread leaves or gets a CPU.
    pub follows_switches: bool,
    /// If stacks are sampled, the share of the target's CPU time that probing should stay below.
    pub budget_percent: Option<f64>,
    pub late_semaphores: Vec<LateSemaphore>,
    /// The target's program, if that is known.
    pub executable: Option<FileId>,
    pub warnings: Vec<Warning>,
    pub late_warnings: LateWarnings,
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedFunction {
    pub probe: usize,
    pub location: Location,
    /// What is read where a call begins, and where it ends.
    pub begin: Arguments,
    pub end: Arguments,
}

/// What an engine that rewrites code has taken of a plan's functions.
#[derive(Default)]
pub(crate) struct Claim {
    /// These probes need no sites.
    pub probes: HashSet<usize>,
    /// For each file that was searched, where no site would fire any more.
    pub reserved: Vec<Reserved>,
}

#[derive(Clone, Debug)]
pub(crate) struct NamePattern {
    pub text: String,
    pub matches: Matches,
}

/// What a pattern has matched before the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Matches {
    /// Annotated functions.
    Known,
    /// Those, and the target also names probes at run time.
    KnownAndNamed,
    /// Nothing, but the target names probes at run time.
    OnlyNamed,
    /// Nothing, since the command only starts the program of interest.
    LaterPrograms,
}

/// The probe that `in_current_call` puts around a task.
pub(crate) const SPAWNED_TASK: &str = "flat::spawned_task";

/// A marker's semaphore that the kernel finds only once RELRO has taken effect.
#[derive(Clone, Debug)]
pub(crate) struct LateSemaphore {
    pub probe: usize,
    pub file: Arc<OpenFile>,
    pub offset: u64,
    /// The address at which it was linked.
    pub address: u64,
}

impl Plan {
    /// The counters that are read at every sample.
    pub fn counters(&self) -> Vec<Counter> {
        self.probes.iter().filter_map(PlannedProbe::sampled_counter).collect()
    }

    pub fn has_places(&self) -> bool {
        !self.sites.is_empty() || !self.kernel_events.is_empty()
    }

    /// Whether it counts on probes that turn up only during the run.
    pub fn awaits_probes(&self) -> bool {
        self.name_patterns.iter().any(|pattern| pattern.matches != Matches::Known)
    }

    /// Removes these probes' actions, and the places that had no others. Every index stays valid.
    pub fn detach(&mut self, probes: &[usize]) {
        let probes = HashSet::<usize>::from_iter(probes.iter().copied());
        let stays = |action: &Action| !probes.contains(&action.probe);
        self.late_semaphores.retain(|semaphore| !probes.contains(&semaphore.probe));
        self.sites.retain_mut(|site| {
            site.actions.retain(stays);
            !site.actions.is_empty()
        });
        self.kernel_events.retain_mut(|event| {
            // One without actions is there so that counters are read.
            if event.all_actions().next().is_none() {
                return true;
            }
            event.actions.retain(stays);
            event.by_syscall.retain(|_, actions| {
                actions.retain(stays);
                !actions.is_empty()
            });
            event.all_actions().next().is_some()
        });
    }

    /// Puts the actions of every place in the order in which they happen.
    fn order_all_actions(&mut self) {
        for site in &mut self.sites {
            order_actions(&self.probes, &mut site.actions);
        }
        for event in &mut self.kernel_events {
            for actions in event.by_syscall.values_mut().chain([&mut event.actions]) {
                order_actions(&self.probes, actions);
            }
        }
    }
}
