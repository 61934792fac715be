//! Copies records out of an arena's rings. `flat_recorder::script::rings` has the writer's side.
//!
//! **Order.** A hit's time is read once its record has its room. So if every record up to the heads
//! has been copied, no hit is still to come from before the heads were read.
//!
//! **Bursts.** Copying is many times faster than decoding. The copies wait here in small pieces, so
//! that the rings can be emptied again and again meanwhile.

use crate::engine::recorder::program::Geometry;
use crate::engine::recorder::remote_memory::RemoteMemory;
use crate::engine::recorder::settings::Settings;
use flat_recorder::layout::arena;
use flat_recorder::script::layout::{record, ring};
use flat_recorder::script::rings::{add_to_sum, seal, seed};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

pub(super) const PIECE_WORDS: usize = 16 << 10;
/// With 128 MiB waiting, the rings are left to fill up.
const MAX_BACKLOG_WORDS: usize = (128 << 20) / 8;
/// For how long a record may stay unfinished. Its thread is then taken to be stopped or dead.
const PATIENCE: Duration = Duration::from_secs(1);

/// Whole records, one after another.
pub(super) struct Piece {
    pub words: Vec<u64>,
    /// Later pieces of a ring have higher numbers.
    pub number: u64,
}

impl Piece {
    pub fn records(&self) -> impl Iterator<Item = &[u64]> {
        let mut rest = &self.words[..];
        std::iter::from_fn(move || rest.split_off(..usize::from(*rest.first()? as u16)))
    }
}

#[derive(Clone, Default)]
struct Ring {
    tail: u64,
    lost: u64,
    /// Every hit before this tick has been copied.
    horizon: u64,
    /// Since when the record at the tail has been unfinished.
    stuck_since: Option<Instant>,
}

/// What is missing from the records.
#[derive(Default)]
pub(super) struct Losses {
    pub records: u64,
    /// The ticks between which any hit may be missing.
    pub blind: Vec<Range<u64>>,
}

pub(super) struct Rings {
    rings: Vec<Ring>,
    /// The key is a piece's earliest tick and its number.
    pieces: BTreeMap<(u64, u64), Piece>,
    backlog_words: usize,
    last_number: u64,
    pub losses: Losses,
}

impl Rings {
    pub fn new(geometry: &Geometry) -> Self {
        let (pieces, losses) = Default::default();
        let rings = vec![Ring::default(); geometry.rings];
        Self { rings, pieces, backlog_words: 0, last_number: 0, losses }
    }

    /// Every hit before this tick has been copied.
    pub fn copied_until(&self) -> u64 {
        self.rings.iter().map(|ring| ring.horizon).min().unwrap_or(u64::MAX)
    }

    /// The earliest tick in any piece that waits.
    pub fn earliest(&self) -> Option<u64> {
        self.pieces.keys().next().map(|(earliest, _)| *earliest)
    }

    pub fn pieces(&self) -> usize {
        self.pieces.len()
    }

    pub fn has_room(&self) -> bool {
        self.backlog_words <= MAX_BACKLOG_WORDS
    }

    pub fn take_earliest(&mut self) -> Option<Piece> {
        let (_, piece) = self.pieces.pop_first()?;
        self.backlog_words -= piece.words.len();
        Some(piece)
    }

    /// Nothing more will be copied.
    pub fn close(&mut self) {
        self.rings.clear();
    }

    /// It goes past the limit on the backlog, which the caller may look at first.
    pub fn collect(&mut self, words: &RemoteMemory, geometry: &Geometry, settings: &Settings) {
        if self.rings.is_empty() {
            return;
        }
        let now = settings.clock.now();
        let headers = words.read(geometry.ring_header(0), self.rings.len() * ring::WORDS);
        let is_ours = words.get(arena::RUN) == Some(settings.run);
        let Some(headers) = headers.filter(|_| is_ours) else {
            // Another process may yet lead to it, and what that holds then comes late.
            return self.rings.iter_mut().for_each(|ring| ring.horizon = now);
        };
        for (index, header) in headers.chunks(ring::WORDS).enumerate() {
            let state = &mut self.rings[index];
            if (header[ring::HEAD], header[ring::LOST]) == (state.tail, state.lost) {
                state.horizon = now;
            } else {
                let source = Source { words, geometry, settings, index };
                self.copy_ring(&source, header[ring::HEAD], now);
            }
        }
    }

    fn copy_ring(&mut self, source: &Source, head: u64, now: u64) -> Option<()> {
        let (size, mut state) = (source.geometry.ring_words, self.rings[source.index].clone());
        if head.wrapping_sub(state.tail) > size as u64 {
            // The target has overwritten the header.
            self.lose(1, state.horizon..now);
            state.tail = head;
        }
        let copy = source.read(state.tail, head.wrapping_sub(state.tail) as usize)?;
        let length_at = |offset: usize| {
            sealed_length(
                &copy[offset..],
                source.settings.run,
                state.tail.wrapping_add(offset as u64),
            )
        };
        // A record finds no room only behind those that have nearly filled the ring.
        let (mut offset, mut whole_until) = (0, state.horizon);
        let (mut piece, mut earliest, mut is_patient) = (0, u64::MAX, true);
        while offset < copy.len() {
            let Some(length) = length_at(offset) else {
                let since = state.stuck_since.filter(|_| offset == 0).unwrap_or_else(Instant::now);
                is_patient &= since.elapsed() < PATIENCE;
                if is_patient && copy.len() - offset < size / 4 * 3 {
                    state.stuck_since = Some(since);
                    break;
                }
                self.add_piece(&copy[piece..offset], earliest);
                self.lose(1, now..now);
                offset = (offset + 1..copy.len())
                    .find(|at| length_at(*at).is_some())
                    .unwrap_or(copy.len());
                (piece, earliest) = (offset, u64::MAX);
                continue;
            };
            let time = time_of(&copy[offset..offset + length]);
            (offset, earliest) = (offset + length, earliest.min(time));
            if copy.len() > size / 2 && offset < size / 8 * 7 {
                whole_until = whole_until.max(time.min(now));
            }
            if offset - piece >= PIECE_WORDS {
                self.add_piece(&copy[piece..offset], earliest);
                (piece, earliest) = (offset, u64::MAX);
            }
        }
        self.add_piece(&copy[piece..offset], earliest);
        if offset == copy.len() {
            (state.horizon, state.stuck_since) = (now, None);
        }
        state.tail = state.tail.wrapping_add(offset as u64);

        let header = source.geometry.ring_header(source.index);
        source.words.set(header + ring::TAIL, state.tail);
        let lost = source.words.get(header + ring::LOST).unwrap_or(state.lost);
        if lost != state.lost {
            self.lose(lost.wrapping_sub(state.lost), whole_until..source.settings.clock.now());
        }
        self.rings[source.index] = Ring { lost, ..state };
        Some(())
    }

    fn add_piece(&mut self, words: &[u64], earliest: u64) {
        if !words.is_empty() {
            self.last_number += 1;
            self.backlog_words += words.len();
            let piece = Piece { words: words.to_vec(), number: self.last_number };
            self.pieces.insert((earliest, piece.number), piece);
        }
    }

    fn lose(&mut self, records: u64, ticks: Range<u64>) {
        self.losses.records = self.losses.records.saturating_add(records);
        self.losses.blind.push(ticks);
    }
}

/// One ring of an arena.
struct Source<'a> {
    words: &'a RemoteMemory,
    geometry: &'a Geometry,
    settings: &'a Settings,
    index: usize,
}

impl Source<'_> {
    fn read(&self, position: u64, length: usize) -> Option<Vec<u64>> {
        let (start, size) = (self.geometry.ring(self.index), self.geometry.ring_words);
        let first = position as usize % size;
        let mut copy = self.words.read(start + first, length.min(size - first))?;
        copy.extend(self.words.read(start, length - copy.len())?);
        Some(copy)
    }
}

/// The length of the record that `words` start with, if it is whole.
fn sealed_length(words: &[u64], run: u64, position: u64) -> Option<usize> {
    let (first, seed) = (words[record::SEAL], seed(run, position));
    let length = usize::from(first as u16);
    if length <= record::TIME || first as u32 != seal(seed, 0, length) as u32 {
        return None;
    }
    let sum = words.get(1..length)?.iter().copied().fold(seed, add_to_sum);
    (first == seal(seed, sum, length)).then_some(length)
}

/// A record that has no place in the order of events has the time 0.
fn time_of(words: &[u64]) -> u64 {
    match words[record::LABEL] as u8 {
        record::HIT | record::NEW_PROGRAM => words[record::TIME],
        _ => 0,
    }
}
