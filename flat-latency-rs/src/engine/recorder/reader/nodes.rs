//! The functions, sites and groups of an arena: what each is, and its figures.

use super::tasks::{RawTask, Tasks, leader_of};
use super::values::{reading, text_of};
use crate::analysis::OTHER_LABEL;
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::{Meaning, Program, Subject};
use crate::engine::recorder::snapshot::{ArenaParser, FunctionTotals};
use crate::model::kind::Kind;
use crate::model::value::Value;
use flat_recorder::layout::function;
use flat_recorder::patch::layout::tally;
use flat_recorder::script::layout::{kind, node, program, script};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// What a node stands for.
#[derive(Clone)]
pub(in crate::engine) struct Label {
    pub subject: Arc<Subject>,
    /// The key, if the node is one of the subject's groups.
    pub group: Option<String>,
    /// For one instance of an annotated function, the names of its arguments.
    pub(super) argument_names: Vec<Arc<str>>,
    /// The thread that a group has its name from.
    task: Option<RawTask>,
}

/// All that was recorded in one node.
pub(in crate::engine) struct NodeFigures {
    pub subject: Arc<Subject>,
    pub group: Option<String>,
    pub totals: FunctionTotals,
    /// The calls that were found to have ended at some earlier time, as a tally counts them.
    pub unwound: u64,
    pub unseen: u64,
}

struct RawNode<'a> {
    position: usize,
    words: &'a [u64],
    text: &'a [u64],
}

impl RawNode<'_> {
    fn owner(&self) -> usize {
        (self.words[node::IDENTITY] >> 32) as usize
    }

    fn kind(&self) -> u8 {
        self.words[node::IDENTITY] as u8
    }

    fn text(&self) -> Vec<u8> {
        text_of(self.text, text_bytes(self.words))
    }
}

fn text_bytes(words: &[u64]) -> usize {
    (words[node::IDENTITY] as u32 >> 8) as usize
}

#[derive(Default)]
pub(super) struct Nodes {
    /// The key is a node's position. One that is not wanted has no label.
    pub labels: FxHashMap<usize, Label>,
    /// Where the lists of the longest durations are.
    pub slowest_lists: Vec<usize>,
}

impl Nodes {
    /// `None` if the arena makes no sense.
    pub fn read(
        &mut self,
        parser: &mut ArenaParser,
        program: &Program,
        tasks: &mut Tasks,
    ) -> Option<Vec<NodeFigures>> {
        let mut all = all_nodes(parser, program.settings.shards)?;
        // An owner is older than what it owns.
        all.sort_unstable_by_key(|node| node.position);
        let mut figures = Vec::new();
        self.slowest_lists.clear();
        for node in &all {
            if !self.labels.contains_key(&node.position) {
                let Some(label) = self.label(node, parser, program, tasks) else { continue };
                self.labels.insert(node.position, label);
            }
            if node.kind() == kind::BINDING {
                continue;
            }
            let (label, cells) = (&self.labels[&node.position], &node.words[node::CELLS..]);
            let mut totals = match program.mode {
                Mode::Counts => parser.counters(cells)?,
                _ => parser.cells_and_open_calls(cells, node.position + node::TALLY)?,
            };
            totals.flags = node.words[node::FLAGS];
            totals.task_name = label.task.and_then(|task| tasks.get(task).name.clone());
            self.slowest_lists
                .extend(Some(node.words[node::SLOWEST] as u32 as usize).filter(|at| *at != 0));
            figures.push(NodeFigures {
                subject: Arc::clone(&label.subject),
                group: label.group.clone(),
                totals,
                unwound: node.words[node::TALLY + tally::UNWOUND],
                unseen: node.words[node::TALLY + tally::UNSEEN],
            });
        }
        Some(figures)
    }

    fn label(
        &self,
        node: &RawNode,
        parser: &ArenaParser,
        program: &Program,
        tasks: &mut Tasks,
    ) -> Option<Label> {
        let of = |subject| Label { subject, group: None, argument_names: Vec::new(), task: None };
        if let Ok(index) = program.positions.binary_search(&node.position) {
            return Some(of(Arc::clone(&program.subjects[index])));
        }
        if node.kind() == kind::FUNCTION {
            return unlisted_function(node, parser, program).map(|subject| of(Arc::new(subject)));
        }
        let mut label = of(Arc::clone(&self.labels.get(&node.owner())?.subject));
        let bits = node.words[node::KEY];
        label.group = Some(match node.kind() {
            kind::BINDING => {
                let names = String::from_utf8_lossy(&node.text()).into_owned();
                return Some(Label {
                    argument_names: names.split(',').map(Arc::from).collect(),
                    ..label
                });
            }
            kind::OTHER => OTHER_LABEL.into(),
            kind::THREAD => {
                tasks.pin(*label.task.insert(bits));
                tasks.get(bits).task.shown_tid().to_string()
            }
            kind::PROCESS => {
                let leader = *label.task.insert(leader_of(bits << 32));
                tasks.pin(leader);
                tasks.get(leader).task.shown_pid().to_string()
            }
            kind => {
                let recipe = &label.subject.recipe;
                let field = recipe.begin.group.as_ref().or(recipe.end.group.as_ref());
                Value::of(reading(kind, bits, node.text(), field)?.borrowed()).to_string()
            }
        });
        Some(label)
    }
}

fn all_nodes<'a>(parser: &mut ArenaParser<'a>, shards: usize) -> Option<Vec<RawNode<'a>>> {
    let mut all = Vec::new();
    for &first in parser.block(program::CHAINS, program::CHAIN_COUNT)? {
        let mut position = first as usize;
        while position != 0 {
            let words = parser.block(position, node::CELLS + shards)?;
            let text = parser.block(position + words.len(), text_bytes(words).div_ceil(8))?;
            all.push(RawNode { position, words, text });
            position = words[node::NEXT] as usize;
        }
    }
    Some(all)
}

/// An annotated function that the target has picked by the program's patterns.
fn unlisted_function(node: &RawNode, parser: &ArenaParser, program: &Program) -> Option<Subject> {
    let script = Some(node.words[node::SCRIPT] as u32 as usize).filter(|at| *at != 0)?;
    let recipe = program.recipes.get(*parser.words(script + script::ID, 1)?.first()? as usize)?;
    Some(Subject {
        index: None,
        name: String::from_utf8_lossy(&node.text()).into(),
        kind: Kind::Probe,
        is_future: node.words[node::FLAGS] & function::FLAG_FUTURE != 0,
        recipe: Arc::clone(recipe),
        meaning: Meaning::of_calls(&[], &[]),
    })
}
