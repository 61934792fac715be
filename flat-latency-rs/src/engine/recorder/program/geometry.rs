//! Where an arena has its rings and trees, and how large they are. This bounds the target's memory.

use super::Program;
use crate::engine::recorder::Mode;
use flat_recorder::layout::arena::STANDING_WORDS;
use flat_recorder::script::layout::{BUFFER_WORDS, head, program, ring};
use std::ops::Range;

const MEBIBYTE_WORDS: usize = (1 << 20) / 8;
/// Several of the largest trees fit in a ring of this size.
const LEAST_RING_WORDS: usize = MEBIBYTE_WORDS / 2;
const MAX_RINGS: usize = 16;
/// The buckets and buffers of the smallest arena, which take 3 MiB.
const BUCKETS: usize = 256;
const BUFFERS: [usize; 2] = [256, 8];
/// How many times as many an arena has whose size is chosen for the run.
const AMPLE: usize = 4;

#[derive(Clone, Debug)]
pub(in crate::engine) struct Geometry {
    /// All of it. What the tool has prepared comes before, and what the target allocates after.
    pub reserved: Range<usize>,
    pub rings: usize,
    pub ring_words: usize,
    /// Where the keys of the heads start.
    pub keys: usize,
    pub heads: usize,
    /// The position and the number of the buffers of each size.
    pub buffers: [(usize, usize); 2],
}

impl Geometry {
    /// For an arena of a fixed size. `None` if the program leaves too little of it.
    pub fn within(program: &Program, capacity: usize) -> Option<Self> {
        let in_all = if program.mode == Mode::Events { capacity / 2 } else { capacity / 4 };
        let rings = (in_all / LEAST_RING_WORDS).clamp(1, program.settings.shards);
        let ring_words = program.ring_words.unwrap_or(usize::MAX).min(in_all / rings);
        let geometry = Self::new(program, rings, ring_words, capacity / STANDING_WORDS);
        (geometry.reserved.end <= capacity / 8 * 7).then_some(geometry)
    }

    /// For an arena that is made to fit.
    pub fn ample(program: &Program) -> Self {
        let usual = if program.mode == Mode::Events { 8 } else { 4 } * MEBIBYTE_WORDS;
        let rings = program.settings.shards.min(MAX_RINGS);
        Self::new(program, rings, program.ring_words.unwrap_or(usual), AMPLE)
    }

    fn new(program: &Program, rings: usize, ring_words: usize, scale: usize) -> Self {
        let has_trees = program.mode == Mode::Trees;
        let (rings, ring_words) = match &program.recipes {
            all if has_trees || all.iter().any(|recipe| recipe.streams()) => (rings, ring_words),
            // They only announce new tasks.
            all if all.iter().any(|recipe| recipe.groups_by_task()) => (1, LEAST_RING_WORDS),
            _ => (0, 0),
        };
        let scale = if has_trees { scale } else { 0 };
        let start = program.prepared.len();
        let (keys, heads) =
            (start + rings * (ring::WORDS + ring_words), scale * BUCKETS * head::BUCKET_KEYS);
        let mut end = keys + heads * (1 + head::WORDS);
        let buffers = [0, 1].map(|class| {
            let (position, count) = (end, scale * BUFFERS[class]);
            end += count * BUFFER_WORDS[class];
            (position, count)
        });
        Self { reserved: start..end, rings, ring_words, keys, heads, buffers }
    }

    pub fn ring_header(&self, ring: usize) -> usize {
        self.reserved.start + ring * ring::WORDS
    }

    pub fn ring(&self, ring: usize) -> usize {
        self.ring_header(self.rings) + ring * self.ring_words
    }

    pub fn head(&self, index: usize) -> usize {
        self.keys + self.heads + index * head::WORDS
    }

    /// Tells the program of all this.
    pub(super) fn write(&self, words: &mut [u64]) {
        let [small, large] = self.buffers;
        for (at, word) in [
            (program::RINGS, self.reserved.start),
            (program::RING_MASK, self.rings.saturating_sub(1)),
            (program::RING_WORDS, self.ring_words),
            (program::TREES, self.keys),
            (program::BUCKET_MASK, (self.heads / head::BUCKET_KEYS).saturating_sub(1)),
            (program::BUFFERS, small.0),
            (program::BUFFERS + 1, small.1),
            (program::BUFFERS + 2, large.0),
            (program::BUFFERS + 3, large.1),
        ] {
            words[at] = word as u64;
        }
    }
}
