//! Recording by script: groups, filters, call trees and single events, inside the target.
//!
//! A run that wants more than one histogram for each function writes a *program* into its arena.
//! The program has a *script* for each function or site, which says what to read at a hit and what
//! to do with it. Annotated and patched functions differ only in how they provide a [`Hit`].
//!
//! | Module | Its job |
//! |---|---|
//! | [`layout`] | The words of all this |
//! | [`calls`] | Following a script as a call begins and ends |
//! | [`nodes`] | Finding a function's or a group's figures by its key |
//! | [`trees`] | Holding the calls inside a call until it is known to be slow |
//! | [`rings`] | Handing records to the tool |
//!
//! The tool and the target can both write anywhere in an arena. So every position is checked and
//! every loop is bounded: nonsense can spoil a result, and nothing else.

pub mod calls;
mod filters;
pub mod layout;
pub mod nodes;
pub mod rings;
pub mod trees;
mod usual;
pub mod value;

use crate::arena::Arena;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use value::{Source, Value};

/// An arena that holds a program.
#[derive(Clone, Copy)]
pub struct Program<'a>(pub Arena<'a>);

impl<'a> Program<'a> {
    #[inline(always)]
    pub fn get(self, at: usize) -> u64 {
        self.0.0.get(at).map_or(0, |word| word.load(Relaxed))
    }

    #[inline(always)]
    pub fn set(self, at: usize, value: u64) {
        if let Some(word) = self.0.0.get(at) {
            word.store(value, Relaxed);
        }
    }

    /// The position that the word at `at` holds. The cast bounds all sums of positions.
    #[inline(always)]
    pub fn position(self, at: usize) -> usize {
        self.get(at) as u32 as usize
    }

    #[inline(always)]
    fn block<const N: usize>(self, at: usize) -> Option<Block<'a, N>> {
        Some(Block(self.0.0.get(at..)?.first_chunk()?))
    }
}

/// Some words whose bounds have been checked once.
#[derive(Clone, Copy)]
struct Block<'a, const N: usize>(&'a [AtomicU64; N]);

impl<const N: usize> Block<'_, N> {
    #[inline(always)]
    fn get(self, word: usize) -> u64 {
        self.0[word % N].load(Relaxed)
    }

    #[inline(always)]
    fn position(self, word: usize) -> usize {
        self.get(word) as u32 as usize
    }

    #[inline(always)]
    fn set(self, word: usize, value: u64) {
        self.0[word % N].store(value, Relaxed);
    }
}

/// Tells a call from the others that are under way in its process.
#[derive(Clone, Copy)]
pub struct CallId {
    /// A goroutine, or 0 if `position` is an address.
    pub stack: u64,
    pub position: u64,
}

/// What is known where a call begins or ends, or a site is passed.
pub trait Hit {
    /// Whether any value can be text. Without text, no code for it is built.
    const HAS_TEXT: bool;

    /// An argument or a result.
    fn value(&self, source: Source) -> Value<'_>;

    /// Whether the text matches a shell's glob.
    fn matches(&self, glob: &[u8], text: &[u8]) -> bool;

    fn call(&self) -> CallId;

    /// Whether the call on this stack that has begun at this position and tick has not ended yet.
    fn is_under_way(&self, _position: u64, _start: u64) -> bool {
        true
    }

    /// The process's id in the high half, and the thread's in the low, in their own namespace.
    fn task(&self) -> u64;

    /// Names the thread or goroutine, among all that ever record in the arena.
    fn strand(&self) -> u64;

    /// The CPU's number, or [`layout::UNKNOWN_CPU`].
    fn cpu(&self) -> u32;

    /// A number that two threads running at once are unlikely to share.
    fn shard(&self) -> usize;

    /// The time in the run's ticks.
    fn now(&self) -> u64;
}

/// Spreads every bit of a word over the high half.
#[inline(always)]
pub fn mix(word: u64) -> u64 {
    (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
