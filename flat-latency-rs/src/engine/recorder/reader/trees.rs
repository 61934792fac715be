//! Turns the entries of a tree into calls. `flat_recorder::script::layout::entry` has their words.

use super::anchors::Anchors;
use super::arena::ScriptedArena;
use super::nodes::Label;
use super::tasks::RawTask;
use super::values::shown;
use crate::analysis::NO_KEY_LABEL;
use crate::engine::recorder::program::{Reads, Subject};
use crate::model::call::{Call, CallTree, State, add_end_arguments};
use crate::model::value::Value;
use crate::os::clock::Clock;
use flat::__private::Polls;
use flat_recorder::script::layout::{entry, step};
use std::sync::Arc;

pub(super) struct RawTree<'a> {
    pub task: RawTask,
    pub words: &'a [u64],
    /// The offset that the first entry had in the target.
    pub base: usize,
    /// Set if its open calls will not be seen to end, to a tick at which they were under way.
    pub until: Option<u64>,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    offset: usize,
    words: &'a [u64],
}

impl Entry<'_> {
    fn has(self, bits: u64) -> bool {
        self.words[entry::LABEL] & bits != 0
    }

    fn step(self) -> u8 {
        (self.words[entry::LABEL] & entry::STEP_MASK) as u8
    }

    fn site(self) -> usize {
        (self.words[entry::LABEL] >> 32) as usize
    }

    fn group(self) -> usize {
        self.words[entry::GROUP] as u32 as usize
    }

    fn parent(self) -> Option<usize> {
        usize::from((self.words[entry::LABEL] >> entry::PARENT_SHIFT) as u16).checked_sub(1)
    }

    fn has_ended_before(self, other: Self) -> bool {
        let end = self.words[entry::START].saturating_add(self.words[entry::TICKS]);
        matches!(self.step(), step::COMPLETED | entry::FAILED) && end < other.words[entry::START]
    }

    fn calls_inside(self) -> u64 {
        self.words[entry::GROUP] >> 32
    }

    fn arguments(
        self,
        reads: &Reads,
        label: &Label,
    ) -> impl Iterator<Item = (String, Value)> + use<> {
        let values = shown(&self.words[entry::WORDS..], reads, &label.argument_names).into_iter();
        values.map(|(name, value)| (name.to_string(), Value::of(value.borrowed())))
    }
}

/// What an entry has become.
#[derive(Clone, Copy)]
enum Fate {
    /// The call with this index.
    Listed(usize),
    /// It is left out, and the calls inside it are those of the call with this index.
    Skipped(usize),
    Hidden,
}

impl<'a> RawTree<'a> {
    fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let (mut rest, mut offset) = (self.words, self.base);
        std::iter::from_fn(move || {
            let length = usize::from(*rest.first()? as u16 >> entry::LENGTH_SHIFT);
            let words = rest.split_off(..length).filter(|_| length >= entry::WORDS)?;
            offset += length;
            Some(Entry { offset: offset - length, words })
        })
    }

    /// The latest tick that any of its calls shows.
    pub fn latest(&self) -> u64 {
        let end = |call: Entry| {
            let ticks = if call.step() == step::BEGUN { 0 } else { call.words[entry::TICKS] };
            call.words[entry::START].saturating_add(ticks)
        };
        self.entries().filter(|entry| !entry.has(entry::ANNEX)).map(end).max().unwrap_or(0)
    }

    /// Whether it names a node that has not been read yet.
    pub fn has_new_nodes(&self, arena: &ScriptedArena) -> bool {
        let calls = self.entries().filter(|entry| !entry.has(entry::ANNEX));
        calls
            .flat_map(|it| [it.site(), it.group()])
            .any(|node| node != 0 && arena.label(node).is_none())
    }

    /// The subject of its outermost call, and how many ticks that has taken, unless it is still under way.
    pub fn root(&self, arena: &ScriptedArena) -> Option<(Arc<Subject>, Option<u64>)> {
        let root = self.entries().next()?;
        Some((Arc::clone(&arena.label(root.site())?.subject), self.ticks(root)))
    }

    fn ticks(&self, call: Entry) -> Option<u64> {
        match call.step() {
            step::BEGUN => self.until.map(|until| until.saturating_sub(call.words[entry::START])),
            step::COMPLETED | entry::FAILED | step::UNWOUND => Some(call.words[entry::TICKS]),
            _ => None,
        }
    }

    pub fn calls(&self, arena: &mut ScriptedArena, anchors: &mut Anchors) -> CallTree {
        let Some(root) = self.entries().next() else { return Vec::new() };
        let (clock, is_trace) =
            (arena.program.settings.clock, arena.program.limits.threshold.is_some());
        let (first_tick, origin) =
            (root.words[entry::START], anchors.nanos(root.words[entry::START]));
        let (mut tree, mut fates) = (CallTree::new(), Vec::<(Entry, Fate)>::new());
        for entry in self.entries() {
            let find = |offset| fates.binary_search_by_key(&offset, |(known, _)| known.offset).ok();
            let parent = entry.parent().and_then(find).map(|index| fates[index]);
            if entry.has(entry::ANNEX) {
                if let Some((owner, Fate::Listed(index))) = parent {
                    add_annex(&mut tree[index], entry, arena.label(owner.site()), clock);
                }
                continue;
            }
            // A signal handler may run after its parent's end is read, and before that is noted.
            let mut parent = parent;
            while let Some((late, fate)) =
                parent.filter(|(parent, _)| parent.has_ended_before(entry))
            {
                parent = late.parent().and_then(find).map(|index| fates[index]);
                move_time(
                    &mut tree,
                    clock.nanos(entry.words[entry::TICKS]),
                    fate,
                    parent.map(|it| it.1),
                );
            }
            let around = match parent {
                Some((_, Fate::Listed(index) | Fate::Skipped(index))) => Some(index),
                _ => None,
            };
            let is_wanted = !entry.has(entry::UNWANTED) && (around.is_some() || fates.is_empty());
            let Some(mut call) = is_wanted.then(|| self.call(entry, arena)).flatten() else {
                // In a trace, a call that is left out takes those inside it along.
                fates.push((
                    entry,
                    around.filter(|_| !is_trace).map_or(Fate::Hidden, Fate::Skipped),
                ));
                continue;
            };
            // Only the first is put on the other clock, so that each call stays inside its parent.
            call.start = origin
                .saturating_add(clock.nanos(entry.words[entry::START].saturating_sub(first_tick)));
            if let Some(parent) = around.map(|index| &mut tree[index]) {
                call.depth = parent.depth + 1;
                if entry.step() != step::BEGUN {
                    parent.omitted = parent.omitted.saturating_sub(1 + entry.calls_inside());
                }
            }
            fates.push((entry, Fate::Listed(tree.len())));
            tree.push(call);
        }
        tree
    }

    /// It has neither its start nor its depth yet, and all calls inside it count as omitted.
    fn call(&self, entry: Entry, arena: &mut ScriptedArena) -> Option<Call> {
        let (clock, thread) = (arena.program.settings.clock, entry.words[entry::THREAD]);
        let label = arena.nodes.labels.get(&entry.site())?;
        let Subject { name, kind, is_future, recipe, .. } = &*label.subject;
        let key = arena.nodes.labels.get(&entry.group()).and_then(|group| group.group.clone());
        let is_grouped = recipe.begin.group.is_some() || recipe.end.group.is_some();
        let known = arena.tasks.get(self.task >> 32 << 32 | u64::from(thread as u32));
        let has_all_inside = !entry.has(entry::PARTIAL) && entry.step() != step::BEGUN;
        Some(Call {
            name: Arc::clone(name),
            kind: *kind,
            task: known.task,
            thread: known.name.clone(),
            cpu: (thread >> 32) as u32,
            start: 0,
            duration: self.ticks(entry).map(|ticks| clock.nanos(ticks)),
            inside: has_all_inside.then(|| clock.nanos(entry.words[entry::INSIDE])),
            omitted: entry.calls_inside(),
            depth: 0,
            state: match entry.step() {
                step::BEGUN if self.until.is_none() => State::Running,
                step::COMPLETED => State::Completed,
                entry::FAILED => State::Failed,
                step::UNWOUND | step::GONE => State::Unwound,
                _ => State::Unfinished,
            },
            args: entry.arguments(&recipe.begin, label).collect(),
            is_future: *is_future,
            polls: None,
            group: key.or_else(|| is_grouped.then(|| NO_KEY_LABEL.into())),
        })
    }
}

/// A call of this length was taken to be directly inside one call, and is inside another.
fn move_time(tree: &mut CallTree, nanos: u64, from: Fate, to: Option<Fate>) {
    if let Fate::Listed(index) = from {
        let call = &mut tree[index];
        call.inside = call.inside.map(|inside| inside.saturating_sub(nanos));
        call.omitted = call.omitted.saturating_sub(1);
    }
    if let Some(Fate::Listed(index)) = to {
        let call = &mut tree[index];
        call.inside = call.inside.map(|inside| inside.saturating_add(nanos));
        call.omitted = call.omitted.saturating_add(1);
    }
}

fn add_annex(call: &mut Call, annex: Entry, label: Option<&Label>, clock: Clock) {
    if let Some(label) = label {
        add_end_arguments(&mut call.args, annex.arguments(&label.subject.recipe.end, label));
    }
    let [count, busy, longest] =
        [entry::START, entry::TICKS, entry::INSIDE].map(|word| annex.words[word]);
    call.polls = call.is_future.then(|| Polls { count, busy, longest }.in_nanos(clock.tick));
}
