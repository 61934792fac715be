//! Taking and giving back the heads of trees, and the buffers that large trees move to.

use super::Entry;
use crate::script::layout::{BUFFER_WORDS, entry, head, program};
use crate::script::{Block, Hit, Program, mix};
use core::sync::atomic::{AtomicU64, Ordering::*, compiler_fence};

/// Futures leave this many keys of each bucket to threads.
const KEYS_FOR_THREADS: usize = 2;
/// How many buckets a future tries, and how many buffers a tree.
const TRIES: usize = 8;
/// The bound is for a chain of polls that was overwritten into a circle.
const DEEPEST_POLL: usize = 1024;

#[derive(Clone, Copy)]
pub(in crate::script) struct Tree<'a> {
    pub program: Program<'a>,
    /// The position of its head.
    pub position: usize,
    pub(super) head: Block<'a, { head::ENTRIES }>,
}

#[inline(always)]
fn take(word: &AtomicU64, value: u64) -> bool {
    word.load(Relaxed) == 0 && word.compare_exchange(0, value, Acquire, Relaxed).is_ok()
}

impl<'a> Program<'a> {
    #[inline(always)]
    pub(super) fn tree_at(self, position: usize) -> Option<Tree<'a>> {
        Some(Tree { program: self, position, head: self.block(position)? })
    }

    #[inline(always)]
    fn first_head(self) -> usize {
        let buckets = self.get(program::BUCKET_MASK) as u16 as usize + 1;
        self.position(program::TREES) + buckets * head::BUCKET_KEYS
    }

    /// The keys of a hash's bucket, and the position of the first one's head.
    #[inline(always)]
    fn bucket(self, hash: u64) -> Option<(&'a [AtomicU64; head::BUCKET_KEYS], usize)> {
        let index = (hash >> 48 & self.get(program::BUCKET_MASK)) as usize * head::BUCKET_KEYS;
        let keys = self.block(self.position(program::TREES) + index)?.0;
        Some((keys, self.first_head() + index * head::WORDS))
    }

    /// This thread's head, which signal handlers keep out of until [`Tree::let_go`].
    #[inline(always)]
    pub(super) fn hold_thread(self, hit: &impl Hit, may_take: bool) -> Option<Tree<'a>> {
        let key = mix(hit.strand()) | 1;
        let (keys, heads) = self.bucket(key)?;
        if let Some(index) = keys.iter().position(|word| word.load(Relaxed) == key) {
            let tree = self.tree_at(heads + index * head::WORDS)?;
            if tree.head.get(head::IS_READY) == 0 {
                return None;
            }
            tree.head.set(head::IS_READY, 0);
            compiler_fence(SeqCst);
            return Some(tree);
        }
        let index = keys.iter().position(|word| may_take && take(word, key))?;
        let tree = self.tree_at(heads + index * head::WORDS)?;
        tree.head.set(head::TASK, task_of_head(hit));
        tree.head.set(head::IS_KEPT, (index == 0).into());
        Some(tree)
    }

    /// A signal handler jumps out of a hook that holds this thread's head, and leaves it half done.
    pub(super) fn abandon_thread(self, hit: &impl Hit) -> Option<()> {
        let key = mix(hit.strand()) | 1;
        let (keys, heads) = self.bucket(key)?;
        let index = keys.iter().position(|word| word.load(Relaxed) == key)?;
        let tree = self.tree_at(heads + index * head::WORDS)?;
        tree.head.set(head::POLLED, 0);
        tree.release();
        Some(())
    }

    pub(super) fn take_for_future(self, hit: &impl Hit) -> Option<Tree<'a>> {
        let mut hash = hit.call().position ^ hit.strand();
        for _ in 0..TRIES {
            hash = mix(hash).wrapping_add(1);
            let (keys, heads) = self.bucket(hash)?;
            // No thread's key is even.
            let found = keys.iter().skip(KEYS_FOR_THREADS).position(|word| take(word, 2));
            if let Some(index) = found {
                let tree = self.tree_at(heads + (KEYS_FOR_THREADS + index) * head::WORDS)?;
                tree.head.set(head::TASK, hit.task() >> 32 << 32);
                return Some(tree);
            }
        }
        None
    }

    /// From now on, the thread's calls are inside the future whose head this is.
    pub(in crate::script) fn enter_poll(self, future: usize, hit: &impl Hit) {
        let Some(thread) = self.hold_thread(hit, true) else {
            if let Some(root) = self.tree_at(future).and_then(|tree| tree.entry(0)) {
                root.mark(entry::PARTIAL);
            }
            return;
        };
        self.set(
            future + head::POLLER,
            (thread.position as u64) << 32 | thread.head.get(head::POLLED),
        );
        thread.head.set(head::POLLED, future as u64);
        thread.let_go();
    }

    pub(in crate::script) fn leave_poll(self, future: usize) {
        let poller = self.get(future + head::POLLER);
        self.set(future + head::POLLER, 0);
        let Some(thread) = self.tree_at((poller >> 32) as usize).filter(|_| poller != 0) else {
            return;
        };
        thread.head.set(head::IS_READY, 0);
        compiler_fence(SeqCst);
        if thread.head.position(head::POLLED) == future {
            thread.head.set(head::POLLED, poller as u32 as u64);
        } else {
            self.unlink_poll(thread.head.position(head::POLLED), future, poller as u32);
        }
        thread.let_go();
    }

    /// The spans of `tracing` may be left in any order. The poll that began inside `future`'s then
    /// goes back to what that was inside.
    #[cold]
    fn unlink_poll(self, mut inner: usize, future: usize, outer: u32) {
        for _ in 0..DEEPEST_POLL {
            let poller = self.get(inner + head::POLLER);
            if inner == 0 {
                return;
            } else if poller as u32 as usize == future {
                return self.set(inner + head::POLLER, poller >> 32 << 32 | u64::from(outer));
            }
            inner = poller as u32 as usize;
        }
    }

    #[inline(always)]
    pub(super) fn copy(self, from: usize, to: usize, words: usize) {
        for index in 0..words {
            self.set(to + index, self.get(from + index));
        }
    }
}

/// The tool frees a head whose thread has gone. A goroutine outlives threads, so it names only its process.
#[inline(always)]
fn task_of_head(hit: &impl Hit) -> u64 {
    if hit.call().stack == 0 { hit.task() } else { hit.task() >> 32 << 32 }
}

impl<'a> Tree<'a> {
    /// For a thread's head, the tree that its calls go to.
    #[inline(always)]
    pub fn current(self) -> Self {
        match self.head.position(head::POLLED) {
            0 => self,
            future => self.program.tree_at(future).unwrap_or(self),
        }
    }

    /// Ends a hook's work on a thread's head, and gives that back if no call is under way.
    #[inline(always)]
    pub fn let_go(self) {
        if self.head.get(head::USED) | self.head.get(head::POLLED) == 0 {
            let has_grown = self.head.get(head::BUFFER) | self.head.get(head::HANDED_AT) != 0;
            if has_grown || self.head.get(head::IS_KEPT) == 0 {
                return self.release();
            }
        }
        self.keep();
    }

    /// Ends a hook's work on a thread's head.
    #[inline(always)]
    pub fn keep(self) {
        compiler_fence(SeqCst);
        self.head.set(head::IS_READY, 1);
    }

    #[inline(always)]
    pub fn release(self) {
        self.release_buffer();
        self.head.set(head::IS_READY, 0);
        self.head.set(head::BUFFER, 0);
        self.head.set(head::USED, 0);
        self.head.set(head::INNERMOST, 0);
        self.head.set(head::HANDED_AT, 0);
        let program = self.program;
        let index = self.position.wrapping_sub(program.first_head()) as u32 as usize / head::WORDS;
        if let Some(key) = program.0.0.get(program.position(program::TREES) + index) {
            key.store(0, Release);
        }
    }

    #[inline(always)]
    fn release_buffer(self) {
        if let Some(taken) = self.head.position(head::BUFFER).checked_sub(1)
            && let Some(word) = self.program.0.0.get(taken)
        {
            word.store(0, Release);
        }
    }

    /// The position of its first entry.
    #[inline(always)]
    pub fn start(self) -> usize {
        match self.head.position(head::BUFFER) {
            0 => self.position + head::ENTRIES,
            buffer => buffer,
        }
    }

    #[inline(always)]
    pub fn room(self) -> usize {
        match self.head.get(head::BUFFER) >> 32 {
            0 => head::WORDS - head::ENTRIES,
            room => room as u16 as usize,
        }
    }

    #[inline(always)]
    pub fn used(self) -> usize {
        self.head.get(head::USED) as u16 as usize
    }

    #[inline(always)]
    pub(super) fn entry(self, offset: usize) -> Option<Entry<'a>> {
        self.program.block(self.start() + offset)
    }

    /// Its entries may move.
    #[inline(always)]
    pub fn make_room(self, words: usize) -> Option<()> {
        while words > self.room() {
            self.grow()?;
        }
        Some(())
    }

    /// Moves to the next larger buffer, if one is free.
    #[inline(always)]
    pub fn grow(self) -> Option<()> {
        let [small, large] = BUFFER_WORDS;
        let (class, size) = if self.room() < small - 1 { (0, small) } else { (1, large) };
        if self.room() >= large - 1 {
            return None;
        }
        self.program.move_tree(self.position, class, size)
    }
}

impl Program<'_> {
    #[inline(never)]
    fn move_tree(self, position: usize, class: usize, size: usize) -> Option<()> {
        let tree = self.tree_at(position)?;
        let first = self.position(program::BUFFERS + 2 * class);
        let mask = self.position(program::BUFFERS + 2 * class + 1).checked_sub(1)?;
        let hash = (mix(position as u64) >> 40) as usize;
        let mut buffers = (0..TRIES).map(|step| first + ((hash + step) & mask) * size);
        let buffer = buffers.find(|at| self.0.0.get(*at).is_some_and(|word| take(word, 1)))?;
        self.copy(tree.start(), buffer + 1, tree.used());
        tree.release_buffer();
        tree.head.set(head::BUFFER, (size as u64 - 1) << 32 | (buffer as u64 + 1));
        Some(())
    }
}
