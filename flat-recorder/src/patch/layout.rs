//! The memory in which patched code records. It is called the *home*, and its words are 64 bits.
//!
//! Its first page is private to each process, and a fork finds that page zeroed. The rest is shared
//! with forks and with the tool.

const PAGE_WORDS: usize = 4096 / 8;

/// The number of this process among those that share the home. It is 0 in a fork that has made no call.
pub const PROCESS: usize = 0;
/// How many threads of this process are waiting for the tool.
pub const WAITING: usize = 1;
/// 1 while the tool is stepping this process through its loader, when waiting would be of no use.
pub const IS_FOLLOWED: usize = 2;
/// The process's id in its own namespace, for scripts. Nothing tells a fork its id. It takes that of
/// its first thread to make a call, and puts a part of its number above it, by which the tool finds it.
pub const PID: usize = 3;
pub const PID_BITS: u32 = 22;

/// The first word that is shared.
pub const SHARED: usize = PAGE_WORDS;
/// One of [`state`].
pub const STATE: usize = SHARED;
/// Until which tick the tool can be expected to be there.
pub const LEASE: usize = SHARED + 1;
/// Nanoseconds in a tick, times 2^32.
pub const TICK: usize = SHARED + 2;
/// 1 if forks record too.
pub const HAS_DESCENDANTS: usize = SHARED + 3;
/// How many ticks a thread waits for the tool. With 0 it does not wait.
pub const PATIENCE: usize = SHARED + 4;
/// The last number that a process has taken.
pub const PROCESSES: usize = SHARED + 8;
/// Calls that could not be recorded.
pub const LOST: usize = SHARED + 9;
/// The waits for the tool that have begun, and those that it did not answer in time.
pub const WAITS: usize = SHARED + 10;
pub const UNANSWERED: usize = SHARED + 11;
/// The longest of those waits, in ticks.
pub const LONGEST_WAIT: usize = SHARED + 12;
/// How many cells have become some slot's own. See [`tally`].
pub const OWN_CELLS: usize = SHARED + 13;
pub const MAX_OWN_CELLS: u64 = 512;

/// A byte for each value of a frame's low 16 bits. It is set once a timed call in such a frame has
/// jumped to another function. Other calls of that function look no further than this byte.
pub const JUMP_FILTER: usize = SHARED + PAGE_WORDS;
pub const JUMP_FILTER_WORDS: usize = (1 << 16) / 8;

/// The table of open calls, in which each [`slot`] is one cache line. The first slots are *kept*:
/// each stays with the first frame that uses it. The others are taken for one call at a time.
pub const TABLE: usize = JUMP_FILTER + JUMP_FILTER_WORDS;
pub const KEPT_SLOTS: usize = 1 << 15;
pub const LENT_SLOTS: usize = 1 << 17;
pub const TABLE_WORDS: usize = (KEPT_SLOTS + LENT_SLOTS) * slot::WORDS;

/// An [`Arena`](crate::arena::Arena) takes the rest. The tool allocates a [`tally`] for each set of
/// functions that are counted together.
pub const ARENA: usize = TABLE + TABLE_WORDS;

pub mod state {
    /// Every hook returns at once.
    pub const OFF: u64 = 0;
    pub const RECORDING: u64 = 1;
    /// Calls may end, and no more begin.
    pub const DRAINING: u64 = 2;
}

/// One open call. The first call in a frame is its *head*, and those that it reaches by tail calls
/// follow it.
pub mod slot {
    /// 0 while the slot is free.
    pub const KEY: usize = 0;
    /// The tick at which the call began. It is 0 until the other words are valid.
    pub const START: usize = 1;
    /// The position of the call's [`super::tally`] in the arena. Under a script, that of its site's
    /// node; the high half then has its group's node, plus one if the call is in a tree.
    pub const TALLY: usize = 2;
    pub const PROCESS: usize = 3;
    pub const RETURN_ADDRESS: usize = 4;
    /// In the low half, the number of the function that runs in the frame. In the high half, how
    /// many calls follow the head.
    pub const HOLDER: usize = 5;
    /// Where the frame is jumping: one of [`super::destination`], or an address.
    pub const DESTINATION: usize = 6;
    /// How many calls belong in this slot and are in another. It outlasts the slot's own call.
    pub const OVERFLOW: usize = 7;
    /// A kept slot has no overflow. If this is past its start, it is the tick at which its call ended.
    pub const END: usize = OVERFLOW;
    pub const WORDS: usize = 8;

    /// The group's node, from the word at [`TALLY`]. It is 0 if a filter has left the call out.
    pub const fn group_of(tally: u64) -> u32 {
        (tally >> 32) as u32 & !1
    }
}

pub mod destination {
    /// The frame is in its holder.
    pub const NONE: u64 = 0;
    /// It is on its way to one of several patched functions, as the loader decides.
    pub const IMPORT: u64 = 1;
    /// It has gone to a function that is not patched. An address may be either.
    pub const UNPATCHED: u64 = 2;

    /// It is on its way to the patched function with this number. No address is so high.
    pub const fn function(number: u32) -> u64 {
        !(number as u64)
    }
}

/// The figures of some functions: these words, and two lists of the positions of cells.
///
/// Each cell of the first list is some kept slot's own, and is written without atomic instructions.
/// The high half of its word is that slot's index. The second list has a cell for each shard.
pub mod tally {
    /// Calls whose frame was gone when another took its place.
    pub const UNWOUND: usize = 0;
    /// The same, for calls that had jumped to code that is not patched, and so may have returned.
    pub const UNSEEN: usize = 1;
    pub const CELLS: usize = crate::layout::function::CELLS;
}

/// What a hook is told of its place. Each is a constant in the injected code.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Site {
    /// The address of the home.
    pub home: u64,
    /// The address of the function, or for a return site its own. For a jump whose operand may
    /// fault, it is that of the file's data, of which so many bytes can be read.
    pub address: u64,
    pub readable_bytes: u64,
    pub arena_words: u32,
    /// The position of the function's [`tally`], or 0 if only its tail callers are timed.
    pub tally: u32,
    /// A number that no other patched function has.
    pub function: u32,
    pub flags: u16,
    /// One less than the length of each tally's first list, which is a power of two.
    pub own_cell_mask: u16,
    /// Where the thread's id is, from the thread pointer or in Go from the start of its `m`. It is 0
    /// if the id is not needed or not known.
    pub thread_id_offset: i64,
}

impl Site {
    /// The same as the arena's flag.
    pub const HAS_RDPID: u16 = crate::layout::arena::FLAG_HAS_RDPID as u16;
    /// Go moves stacks, so a frame is known by its goroutine and its depth.
    pub const IS_IN_GOROUTINE: u16 = 4;
    /// The register in which Go keeps the goroutine is valid, as it is with the flag above.
    pub const HAS_GOROUTINE: u16 = 8;
    /// The most words that a stub collects for a script.
    pub const MAX_WORDS: usize = 8;

    pub fn to_bytes(self) -> [u8; size_of::<Self>()] {
        let mut bytes = [0; size_of::<Self>()];
        for (place, word) in
            bytes.chunks_exact_mut(8).zip([self.home, self.address, self.readable_bytes])
        {
            place.copy_from_slice(&word.to_ne_bytes());
        }
        let last = u32::from(self.own_cell_mask) << 16 | u32::from(self.flags);
        let halves = [self.arena_words, self.tally, self.function, last];
        for (place, half) in bytes[24..].chunks_exact_mut(4).zip(halves) {
            place.copy_from_slice(&half.to_ne_bytes());
        }
        bytes[40..].copy_from_slice(&self.thread_id_offset.to_ne_bytes());
        bytes
    }
}

/// The most stack that the hook of a script may take.
pub const SCRIPT_STACK_BYTES: u64 = 2048;

/// While a thread waits for the tool, a register holds this.
pub const WAITING_MARK: u64 = u64::from_le_bytes(*b"flatwait");
/// The loop in which it waits is no longer than this.
pub const WAITING_LOOP_BYTES: u64 = 64;

/// What a thread waits for the tool to do.
pub mod request {
    /// To follow it through `exec`.
    pub const EXEC: u64 = 1;
    /// To look at the libraries that it has loaded or unloaded.
    pub const LIBRARIES: u64 = 2;
}
