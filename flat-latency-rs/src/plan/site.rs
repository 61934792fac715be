//! The places at which probes fire.

use super::action::{Action, order_actions};
use super::probe::PlannedProbe;
use crate::model::cost::TrapCost;
use crate::os::kernel::Format;
use crate::os::sys::counter::Counter;
use crate::symbols::binaries::OpenFile;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// A place to probe, and what a hit there means.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub place: Place,
    /// The actions are in the order in which they happen.
    pub actions: Vec<Action>,
}

impl Site {
    /// One site for each place in a file, with the actions of all that were there.
    pub fn merged(probes: &[PlannedProbe], sites: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = Vec::<Self>::new();
        let mut indices = HashMap::new();
        for site in sites {
            let index = match &site.place {
                Place::User { file, offset, cost, .. } if *cost != TrapCost::Trampoline => {
                    *indices.entry((file.id, *offset)).or_insert(merged.len())
                }
                _ => merged.len(),
            };
            match merged.get_mut(index) {
                Some(known) => known.actions.extend(site.actions),
                None => merged.push(site),
            }
        }
        for site in &mut merged {
            order_actions(probes, &mut site.actions);
        }
        merged
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    User {
        file: Arc<OpenFile>,
        offset: u64,
        /// The semaphore's offset in the file.
        semaphore: Option<u64>,
        /// With [`TrapCost::Trampoline`], it fires when the function that starts here returns.
        cost: TrapCost,
        /// Whether it is a marker whose one-byte NOP is followed by one of ten bytes.
        has_long_nop: bool,
    },
    /// `function` is a symbol, or an address where several functions have that symbol.
    Kernel { function: String, at_return: bool },
}

/// An event that the kernel already has.
#[derive(Clone, Debug)]
pub(crate) struct KernelEvent {
    pub source: KernelEventSource,
    pub actions: Vec<Action>,
    /// Further actions for each system call, by the event's field `id`.
    pub by_syscall: BTreeMap<u64, Vec<Action>>,
    /// A filter in the kernel's syntax. `actions` need only the hits that pass it.
    pub filter: Option<String>,
    pub sampling: Sampling,
}

/// Which hits of a kernel event are seen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Sampling {
    #[default]
    All,
    /// The argument of each hit says how many it stands for.
    OneIn(u64),
    /// It is a clock, which fires as often as the budget allows. The argument is its period.
    Timer,
    /// It is switched off while it costs more than the budget allows.
    Rationed,
}

impl KernelEvent {
    pub fn new(source: KernelEventSource) -> Self {
        Self {
            source,
            actions: Vec::new(),
            by_syscall: BTreeMap::new(),
            filter: None,
            sampling: Sampling::All,
        }
    }

    pub fn all_actions(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().chain(self.by_syscall.values().flatten())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KernelEventSource {
    /// A tracepoint, with its `SYS:NAME` and the format of its records.
    Tracepoint(String, Arc<Format>),
    Counter(Counter),
}
