//! Functions, sites and groups, found by their keys in one hash table that only grows.

use super::layout::{kind, node, program};
use super::value::{Value, words_of};
use super::{Hit, Program, mix};
use core::sync::atomic::Ordering::*;

/// The bound is for a chain that was overwritten into a circle.
const LONGEST_CHAIN: usize = 2048;

/// What a node is found by.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    identity: u64,
    bits: u64,
    text: &'a [u8],
}

impl<'a> Key<'a> {
    /// `owner` is the node that it belongs to, or 0.
    #[inline(always)]
    pub fn new(owner: usize, value: Value<'a>) -> Self {
        let bits = words_of(value.text).fold(value.bits, |hash, word| mix(hash) ^ word);
        Self { identity: (owner as u64) << 32 | value.tag() as u32 as u64, bits, text: value.text }
    }

    #[inline(always)]
    fn chain(self) -> usize {
        let hash = mix(self.bits ^ self.identity.rotate_left(13));
        program::CHAINS + (hash >> (64 - program::CHAIN_COUNT.ilog2())) as usize
    }
}

impl Program<'_> {
    #[inline(always)]
    fn text_of(self, node: usize) -> usize {
        node + node::CELLS + self.0.shard_mask() + 1
    }

    #[inline(always)]
    fn has_key(self, at: usize, key: Key) -> bool {
        // The hash of one word is that word.
        let has_text = || {
            key.text.len() <= 8
                || words_of(key.text).zip(self.text_of(at)..).all(|(word, at)| self.get(at) == word)
        };
        self.get(at + node::KEY) == key.bits
            && self.get(at + node::IDENTITY) == key.identity
            && has_text()
    }

    #[inline(always)]
    pub fn find(self, key: Key) -> Option<usize> {
        let mut link = key.chain();
        for _ in 0..LONGEST_CHAIN {
            let at = self.0.get(link) as u32 as usize;
            if at < program::END {
                break;
            }
            if self.has_key(at, key) {
                return Some(at);
            }
            link = at + node::NEXT;
        }
        None
    }

    /// Finds a node or makes it. `fill` is given a new one before any other thread can see it.
    #[inline(always)]
    pub fn intern(self, key: Key, fill: impl FnOnce(usize)) -> Option<usize> {
        if let Some(found) = self.find(key) {
            return Some(found);
        }
        let draft = self.0.allocate(self.text_of(0) + key.text.len().div_ceil(8))?;
        self.set(draft + node::IDENTITY, key.identity);
        self.set(draft + node::KEY, key.bits);
        for (word, at) in words_of(key.text).zip(self.text_of(draft)..) {
            self.set(at, word);
        }
        fill(draft);

        let mut link = key.chain();
        for _ in 0..LONGEST_CHAIN {
            let Err(next) = self.0.0.get(link)?.compare_exchange(0, draft as u64, AcqRel, Acquire)
            else {
                return Some(draft);
            };
            let at = next as u32 as usize;
            if self.has_key(at, key) {
                return Some(at);
            }
            link = at + node::NEXT;
        }
        None
    }

    /// The node that holds the figures of a function's calls with this value.
    #[inline(always)]
    pub(super) fn group(self, function: usize, value: Value, hit: &impl Hit) -> usize {
        let value = value.cut();
        match self.find(Key::new(function, value)) {
            Some(group) => group,
            None => self.new_group(function, value.kind, value.bits, value.text, hit),
        }
    }

    #[cold]
    #[inline(never)]
    fn new_group<H: Hit>(
        self,
        function: usize,
        kind: u8,
        bits: u64,
        text: &[u8],
        hit: &H,
    ) -> usize {
        if kind == kind::MISSING {
            self.flag(function, node::LACKS_ARGUMENT);
            return function;
        }
        // The rest of the memory is for the histograms of the groups that exist.
        let has_room = self.get(function + node::GROUPS) < program::MAX_GROUPS
            && self.get(program::GROUPS) < program::MAX_GROUPS_IN_ALL
            && !self.0.is_half_full();
        let is_keyed = has_room && kind != kind::UNREADABLE;
        let value = if is_keyed {
            Value { kind, bits, text: if H::HAS_TEXT { text } else { &[] } }
        } else {
            Value::number(0, if kind == kind::UNREADABLE { kind } else { kind::OTHER })
        };
        let count = |_| {
            self.0.add(function + node::GROUPS, is_keyed.into());
            self.0.add(program::GROUPS, is_keyed.into());
        };
        let group = self.intern(Key::new(function, value), count);
        if is_keyed && (kind == kind::THREAD || kind == kind::PROCESS) {
            self.announce_task(hit);
        }
        group.unwrap_or(function)
    }

    /// Sets some of a node's flags.
    #[inline(always)]
    pub fn flag(self, at: usize, flags: u64) {
        self.set_bits(at + node::FLAGS, flags);
    }

    #[inline(always)]
    pub(in crate::script) fn set_bits(self, at: usize, flags: u64) {
        if let Some(word) = self.0.0.get(at)
            && word.load(Relaxed) & flags != flags
        {
            word.fetch_or(flags, Relaxed);
        }
    }
}
