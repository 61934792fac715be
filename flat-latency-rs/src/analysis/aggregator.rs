//! The figures of each probe, split into groups.

use super::{CallEnd, CallOutcome, Comm, EventContext};
use crate::model::event::{Hit, Reading, Style};
use crate::results::report::{Figures, Group, Value};
use crate::spec::By;
use flat::__private::Tally;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, HashMap};

/// The most groups of one probe. Further keys share the group `(other)`.
pub(crate) const MAX_GROUPS: usize = 1024;
/// The most groups of a run, since each holds a histogram.
const MAX_GROUPS_IN_ALL: usize = 16 * 1024;
const LONGEST_KEY: usize = 256;

/// The groups that every probe has.
pub(crate) const NO_KEY_LABEL: &str = "(none)";
pub(crate) const OTHER_LABEL: &str = "(other)";
const NO_KEY: usize = 0;
const OTHER: usize = 1;
const UNREADABLE: usize = 2;

#[derive(Debug)]
pub(crate) struct Labelled<T> {
    pub key: String,
    /// The process's or thread's name.
    pub name: Comm,
    pub figures: T,
}

/// One probe's groups.
#[derive(Debug)]
pub(crate) struct Groups<T> {
    pub all: Vec<Labelled<T>>,
    pub has_overflowed: bool,
    by_number: FxHashMap<u64, usize>,
    /// Whole strings, and cut ones. The target chooses the keys, so the hasher is the safe one.
    by_text: [HashMap<Box<[u8]>, usize>; 2],
}

impl<T: Default> Default for Groups<T> {
    fn default() -> Self {
        let all = [NO_KEY_LABEL, OTHER_LABEL, "(unreadable)"].map(|key| Labelled {
            key: key.into(),
            name: Comm::default(),
            figures: T::default(),
        });
        Self {
            all: all.into(),
            has_overflowed: false,
            by_number: FxHashMap::default(),
            by_text: Default::default(),
        }
    }
}

impl<T: Default> Groups<T> {
    /// Starts a new interval. The groups stay, since open calls refer to them.
    pub fn clear(&mut self) {
        self.all.iter_mut().for_each(|group| group.figures = T::default());
        self.has_overflowed = false;
    }
}

impl Groups<Tally> {
    pub fn merged(&self) -> Tally {
        let mut all = Tally::default();
        self.all.iter().for_each(|group| all.merge(&group.figures));
        all
    }

    /// Returns the groups that have calls, the greatest total first.
    pub fn report(&self, is_future: bool) -> Vec<Group> {
        // Keys that differ only in bytes that are not UTF-8 read the same, and so are one group.
        let mut tallies = BTreeMap::<_, Tally>::new();
        for group in self.all.iter().filter(|group| !group.figures.is_empty()) {
            tallies.entry((&group.key, group.name.text())).or_default().merge(&group.figures);
        }
        let group = |((key, name), tally): ((&String, _), Tally)| Group {
            key: key.clone(),
            name,
            figures: Figures::of(&tally, is_future),
        };
        let mut groups = Vec::from_iter(tallies.into_iter().map(group));
        groups.sort_by_key(|group| std::cmp::Reverse(group.figures.times.total_ns));
        groups
    }
}

/// Sorts hits into groups, within the limits of a run.
pub(crate) struct Grouping {
    pub by: Option<By>,
    groups_in_all: usize,
}

impl Grouping {
    pub fn new(by: Option<By>) -> Self {
        Self { by, groups_in_all: 0 }
    }

    /// The index of the group for what happens in `context`, with this argument.
    #[inline]
    pub fn index<T: Default>(
        &mut self,
        groups: &mut Groups<T>,
        context: Option<&EventContext>,
        argument: Option<Reading>,
    ) -> usize {
        let number = |value: u32| Some(Reading::Number(value.into(), Style::Unsigned));
        let (key, name) = match (&self.by, context) {
            (Some(By::Process), Some(context)) => {
                (number(context.at.task.shown_pid()), Some(context.names.process))
            }
            (Some(By::Thread), Some(context)) => {
                (number(context.at.task.shown_tid()), Some(context.names.thread))
            }
            (Some(By::Cpu), Some(context)) => (number(context.at.cpu), None),
            _ => (argument, None),
        };
        let (key, known) = match key {
            None => return NO_KEY,
            Some(Reading::Unreadable) => return UNREADABLE,
            Some(key @ (Reading::Number(value, _) | Reading::Named(value, ..))) => {
                (key, groups.by_number.get(&value))
            }
            Some(key @ Reading::Bytes(bytes)) => (key, groups.by_text[0].get(bytes)),
            Some(Reading::Text { bytes, is_cut }) => {
                let (bytes, is_cut) =
                    (&bytes[..bytes.len().min(LONGEST_KEY)], is_cut || bytes.len() > LONGEST_KEY);
                (Reading::Text { bytes, is_cut }, groups.by_text[usize::from(is_cut)].get(bytes))
            }
        };
        if let Some(&index) = known {
            // A process has another name after `exec`.
            if let Some(name) = name {
                groups.all[index].name = name;
            }
            return index;
        }
        let index = groups.all.len();
        if index > UNREADABLE + MAX_GROUPS || self.groups_in_all >= MAX_GROUPS_IN_ALL {
            groups.has_overflowed = true;
            return OTHER;
        }
        match key {
            Reading::Text { bytes, is_cut } => {
                groups.by_text[usize::from(is_cut)].insert(bytes.into(), index)
            }
            Reading::Bytes(bytes) => groups.by_text[0].insert(bytes.into(), index),
            Reading::Number(value, _) | Reading::Named(value, ..) => {
                groups.by_number.insert(value, index)
            }
            Reading::Unreadable => None,
        };
        groups.all.push(Labelled {
            key: Value::of(key).to_string(),
            name: name.unwrap_or_default(),
            figures: T::default(),
        });
        self.groups_in_all += 1;
        index
    }
}

pub(crate) struct Aggregator {
    pub probes: Vec<Groups<Tally>>,
    pub grouping: Grouping,
}

impl Aggregator {
    pub fn new(probes: usize, grouping: Grouping) -> Self {
        Self { probes: (0..probes).map(|_| Groups::default()).collect(), grouping }
    }

    #[inline]
    pub fn group(&mut self, context: &EventContext, hit: &Hit) -> usize {
        self.grouping.index(&mut self.probes[hit.probe], Some(context), hit.argument)
    }

    /// The key of a probe's group, if the run is split into groups.
    pub fn key(&self, probe: usize, group: usize) -> Option<&str> {
        self.grouping.by.as_ref().map(|_| self.probes[probe].all[group].key.as_str())
    }

    /// Returns the call's group, unless the arguments at its end filter it out.
    #[inline]
    pub fn record(&mut self, mut group: usize, ending: &CallEnd) -> Option<usize> {
        let groups = &mut self.probes[ending.probe];
        match ending.hit {
            Some(Hit { is_wanted: false, .. }) => return None,
            Some(Hit { argument: key @ Some(_), .. }) => {
                group = self.grouping.index(groups, None, *key)
            }
            _ => {}
        }
        count(&mut groups.all[group].figures, ending);
        Some(group)
    }
}

#[inline]
pub(super) fn count(tally: &mut Tally, ending: &CallEnd) {
    match ending.outcome {
        CallOutcome::Completed => {
            tally.completed.record(ending.length);
            tally.polls.merge(&ending.polls);
        }
        CallOutcome::Failed => tally.failed.record(ending.length),
        CallOutcome::Unwound => tally.add_unwound(Some(ending.length)),
        CallOutcome::Replaced => tally.add_unwound(None),
        CallOutcome::Unfinished => tally.add_unfinished(ending.length),
        CallOutcome::Forgotten => {}
    }
}
