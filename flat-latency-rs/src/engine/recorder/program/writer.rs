//! Lays a program's scripts, lists and nodes out as words.

use super::ranges::{STYLES, passing_ranks};
use super::recipe::{Field, Reads, Recipe};
use crate::spec::Filter;
use flat_recorder::arena::Arena;
use flat_recorder::layout::arena;
use flat_recorder::script::Program;
use flat_recorder::script::layout::{filter, node, program, reading, script};
use flat_recorder::script::nodes::Key;
use flat_recorder::script::value::{Source, Value, words_of};
use std::cmp::Ordering;
use std::sync::atomic::AtomicU64;

const CACHE_LINE_WORDS: usize = 8;

pub(super) struct ProgramWriter {
    pub words: Vec<u64>,
}

impl ProgramWriter {
    pub fn new(header: &[u64]) -> Self {
        let mut words = header.to_vec();
        words.resize(program::END, 0);
        Self { words }
    }

    /// Returns the position.
    fn add(&mut self, words: impl IntoIterator<Item = u64>) -> u64 {
        let position = self.words.len();
        self.words.extend(words);
        position as u64
    }

    /// An empty list is 0.
    pub fn list(&mut self, items: Vec<u64>) -> u64 {
        if items.is_empty() { 0 } else { self.add([items.len() as u64].into_iter().chain(items)) }
    }

    pub fn text(&mut self, text: &str) -> u64 {
        self.add([text.len() as u64].into_iter().chain(words_of(text.as_bytes())))
    }

    pub fn texts(&mut self, texts: &[String]) -> u64 {
        let positions = texts.iter().map(|text| self.text(text)).collect();
        self.list(positions)
    }

    pub fn script(&mut self, id: usize, recipe: &Recipe) -> u64 {
        let mut words = [0; script::WORDS];
        (words[script::FLAGS], words[script::ID]) = (recipe.flags, id as u64);
        for (at, reads) in [(script::BEGIN, &recipe.begin), (script::END, &recipe.end)] {
            words[at..][..reading::WORDS].copy_from_slice(&self.reading(reads));
        }
        self.add(words)
    }

    fn reading(&mut self, reads: &Reads) -> [u64; reading::WORDS] {
        let source = |field: &Option<Field>| field.as_ref().map_or(0, |field| field.source.0);
        let filters = reads.filters.iter().map(|(source, filter)| self.filter(*source, filter));
        let filters = filters.collect();
        let mut words = [0; reading::WORDS];
        words[reading::GROUP] = source(&reads.group);
        words[reading::KEY] = source(&reads.key);
        words[reading::FILTERS] = self.list(filters);
        words[reading::SHOWN] = self.list(reads.shown.iter().map(|(_, it)| it.source.0).collect());
        words
    }

    fn filter(&mut self, source: Source, condition: &Filter) -> u64 {
        let mut words = [0; filter::TEXT];
        words[filter::SOURCE] = source.0;
        for (order, bit) in [
            (Ordering::Less, filter::LESS),
            (Ordering::Equal, filter::EQUAL),
            (Ordering::Greater, filter::GREATER),
        ] {
            words[filter::PASSING] |= if condition.passes(order) { bit } else { 0 };
        }
        for (index, style) in STYLES.into_iter().enumerate() {
            if let Some(range) = passing_ranks(condition, style) {
                words[filter::STYLES] |= 1 << index;
                words[filter::RANGES + 2 * index..][..2].copy_from_slice(&range);
            }
        }
        let position = self.add(words);
        self.text(&condition.value);
        position
    }

    /// Adds a node for each key, with its script. Returns all the words, and the nodes' positions.
    pub fn finish(
        mut self,
        nodes: &[(Value, u64)],
        shards: usize,
    ) -> Option<(Vec<u64>, Vec<usize>)> {
        let used = self.words.len().next_multiple_of(CACHE_LINE_WORDS);
        let room = |(key, _): &(Value, _)| node::CELLS + shards + key.words() + CACHE_LINE_WORDS;
        self.words.resize(used + nodes.iter().map(room).sum::<usize>(), 0);
        self.words[arena::USED] = used as u64;

        // The recorder's own code makes them, so that it finds them.
        let shared = Vec::from_iter(self.words.into_iter().map(AtomicU64::new));
        let program = Program(Arena(&shared));
        let intern = |(key, script): &(Value, u64)| {
            program.intern(Key::new(0, *key), |at| program.set(at + node::SCRIPT, *script))
        };
        let positions = nodes.iter().map(intern).collect::<Option<_>>()?;
        let used = program.position(arena::USED);
        Some((shared.into_iter().take(used).map(AtomicU64::into_inner).collect(), positions))
    }
}
