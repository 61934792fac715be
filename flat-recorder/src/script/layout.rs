//! The words of a program. As in [`crate::layout`], their meaning never changes.
//!
//! An arena with [`FLAG_HAS_PROGRAM`](crate::layout::arena::FLAG_HAS_PROGRAM) holds, in this order:
//! its header, the [`program`], what the tool has prepared, the rings and trees, and the blocks that
//! the target allocates.

/// What stands for a CPU's number where no instruction gives it.
pub const UNKNOWN_CPU: u32 = u32::MAX;
/// The most bytes of a string that are kept.
pub const LONGEST_TEXT: usize = 256;
/// The most items of any one list of a script.
pub const LONGEST_LIST: usize = 16;

pub mod program {
    const START: usize = crate::layout::arena::FIRST_BLOCK;

    /// How many of each function's slowest calls are wanted, or 0.
    pub const SLOWEST: usize = START;
    /// A tree is wanted if its outermost call takes this many ticks, less one. With 0, none is.
    pub const THRESHOLD: usize = START + 1;
    /// After this many ticks, a tree that is still open is handed over in part.
    pub const PART_TICKS: usize = START + 2;
    /// The position of the first [`super::ring`]'s header, their number less one, and the words of
    /// each. Both numbers are powers of two.
    pub const RINGS: usize = START + 3;
    pub const RING_MASK: usize = START + 4;
    pub const RING_WORDS: usize = START + 5;
    /// The position of the keys of the [`super::head`]s, and their number of buckets less one. The
    /// heads follow the keys.
    pub const TREES: usize = START + 6;
    pub const BUCKET_MASK: usize = START + 7;
    /// The position and the number of the buffers of each of [`super::BUFFER_WORDS`].
    pub const BUFFERS: usize = START + 8;
    /// A list of the only threads that are recorded, or 0. A list is a length and its items.
    pub const THREADS: usize = START + 12;
    /// A list of the texts that name arguments. A text is a length in bytes, and the bytes.
    pub const NAMES: usize = START + 13;
    /// For functions that the tool has not listed: a list of the texts of the patterns that are
    /// wanted, and one of those that are left out.
    pub const WANTED: usize = START + 14;
    pub const EXCEPTED: usize = START + 15;
    /// A list in which each pattern is followed by the script of the functions that it names.
    pub const RULES: usize = START + 16;
    /// How many groups have been made.
    pub const GROUPS: usize = START + 24;
    /// What has gone wrong with trees since the tool last looked.
    pub const MISHAPS: usize = START + 25;
    /// A slow call was handed over without one.
    pub const HAD_NO_TREE: u64 = 1;
    /// A call has ended that was no longer in its thread's.
    pub const LEFT_ITS_TREE: u64 = 2;
    /// A call was not seen to end, so later ones may have been put inside it.
    pub const ENDED_UNSEEN: u64 = 4;
    /// The heads of the hash chains of [`super::node`]s.
    pub const CHAINS: usize = START + 32;
    pub const CHAIN_COUNT: usize = 4096;
    pub const END: usize = CHAINS + CHAIN_COUNT;

    /// The most groups of one function, and of all.
    pub const MAX_GROUPS: u64 = 1024;
    pub const MAX_GROUPS_IN_ALL: u64 = 16 * 1024;
    pub const MAX_SLOWEST: usize = 100;
    /// The most items of each list of patterns.
    pub const MAX_PATTERNS: usize = 4096;
}

pub mod script {
    pub const FLAGS: usize = 0;
    /// Each hit is a record in a ring, and nothing is summed up.
    pub const STREAMS: u64 = 1;
    /// Calls are counted as they begin, and not timed.
    pub const COUNTS: u64 = 2;
    pub const KEEPS_TREES: u64 = 4;
    /// Only the threads of [`super::program::THREADS`] are recorded.
    pub const PICKS_THREADS: u64 = 8;
    /// The site shows where unwinding ends: it catches, calls `setjmp`, or calls `longjmp`.
    pub const CATCHES: u64 = 16;
    pub const SETS_JUMP: u64 = 32;
    pub const JUMPS: u64 = 64;
    /// Something is read where a call ends.
    pub const READS_AT_END: u64 = 128;

    /// The tool's own number for the script.
    pub const ID: usize = 1;
    /// What is [read](super::reading) where a call begins or a site is passed, and where a call ends.
    pub const BEGIN: usize = 2;
    pub const END: usize = BEGIN + super::reading::WORDS;
    pub const WORDS: usize = END + super::reading::WORDS;
}

pub mod reading {
    /// The sources of the value to group by, and of the one that pairs the ends of a span, or 0.
    pub const GROUP: usize = 0;
    pub const KEY: usize = 1;
    /// A list of the positions of [`super::filter`]s, or 0.
    pub const FILTERS: usize = 2;
    /// A list of the sources of the values that a record carries, or 0.
    pub const SHOWN: usize = 3;
    pub const WORDS: usize = 4;
}

/// The kinds of [`Source`](super::value::Source).
pub mod source {
    /// One of the words that a patch's stub has collected.
    pub const WORD: u8 = 1;
    /// An operand of an annotated function's marker.
    pub const OPERAND: u8 = 2;
    /// The argument that has one of [`super::program::NAMES`].
    pub const NAMED: u8 = 3;
    /// An argument, which may take two operands. If there is none, the list ends here.
    pub const ARGUMENT: u8 = 4;
    pub const THREAD: u8 = 5;
    pub const PROCESS: u8 = 6;
    pub const CPU: u8 = 7;
}

/// How an annotated function's argument is read.
pub mod cast {
    pub const NONE: u8 = 0;
    pub const TEXT: u8 = 1;
    pub const INT: u8 = 2;
    pub const HEX: u8 = 3;
}

/// A value is a tag and its words. The tag's low byte is one of these, and the rest a text's length.
pub mod kind {
    pub const UNSIGNED: u8 = 0;
    pub const SIGNED: u8 = 1;
    pub const ADDRESS: u8 = 2;
    pub const BOOL: u8 = 3;
    pub const CHAR: u8 = 4;
    pub const FLOAT32: u8 = 5;
    pub const FLOAT64: u8 = 6;
    /// The kinds above are the numbers that a filter can compare.
    pub const STYLES: usize = 7;
    /// A task as [`Hit::task`](crate::script::Hit::task) gives it, and a process's id.
    pub const THREAD: u8 = 7;
    pub const PROCESS: u8 = 8;
    /// Each kind above has one word. A text has its bytes, and the rest have none.
    pub const TEXT: u8 = 9;
    pub const CUT_TEXT: u8 = 10;
    pub const MISSING: u8 = 11;
    pub const UNREADABLE: u8 = 12;
    /// The rest are only the keys of nodes. This one is for the keys that found no room.
    pub const OTHER: u8 = 13;
    /// An annotated function, by its path.
    pub const FUNCTION: u8 = 14;
    /// The names of the arguments of one instance of such a function, which is the node's owner.
    pub const BINDING: u8 = 15;
    /// A patched function or site, by the tool's number for it.
    pub const SITE: u8 = 16;
}

pub mod filter {
    pub const SOURCE: usize = 0;
    /// Which outcomes of comparing a text with the filter's own pass.
    pub const PASSING: usize = 1;
    pub const LESS: u64 = 1;
    pub const EQUAL: u64 = 2;
    pub const GREATER: u64 = 4;
    /// Bit `n` is set if some number of the style `n` passes.
    pub const STYLES: usize = 2;
    /// For each style, the first rank that passes, and how many follow it.
    /// Ranks are those of `value::rank`, and wrap around.
    pub const RANGES: usize = 3;
    pub const TEXT: usize = RANGES + 2 * super::kind::STYLES;
}

/// A function, a site or a group. These words are followed by a cell for each shard, and its text.
pub mod node {
    pub const NEXT: usize = 0;
    /// The position of its owner in the high half, and the tag of its key in the low.
    pub const IDENTITY: usize = 1;
    /// A number, or the hash of a text.
    pub const KEY: usize = 2;
    /// The position of its script, or 0 if it is not wanted.
    pub const SCRIPT: usize = 3;
    /// The position of a list of the longest durations so far, in ticks plus one. In the place of a
    /// length, it has the least of them.
    pub const SLOWEST: usize = 4;
    /// For a binding, four bits for each of [`super::program::NAMES`]: that argument's index.
    pub const ARGUMENTS: usize = SLOWEST;
    /// How many groups it has.
    pub const GROUPS: usize = 5;
    /// The bits of [`crate::layout::function::FLAGS`], and these two.
    pub const FLAGS: usize = 6;
    pub const LACKS_ARGUMENT: u64 = 1 << 8;
    pub const HAS_UNREADABLE: u64 = 1 << 9;
    /// From here on, it is a [`tally`](crate::patch::layout::tally) with one list of cells.
    pub const TALLY: usize = 8;
    pub const CELLS: usize = TALLY + crate::layout::function::CELLS;
    /// A cell that only counts has the count in the first of this many words.
    pub const COUNTER_WORDS: usize = 8;
    pub const LONGEST_PATH: usize = 512;
}

/// The header of a ring. The words of all rings follow the headers of all.
pub mod ring {
    /// How many words have ever been reserved.
    pub const HEAD: usize = 0;
    /// How many the tool has read.
    pub const TAIL: usize = 8;
    /// How many records have found no room.
    pub const LOST: usize = 9;
    pub const WORDS: usize = 16;
}

/// A record in a ring.
pub mod record {
    /// Its [seal](crate::script::rings::seal), which is written last.
    pub const SEAL: usize = 0;
    /// The low byte is its kind.
    pub const LABEL: usize = 1;
    pub const TASK: usize = 2;

    /// The label has a [step](super::step) in its second byte, the CPU in the next two, and the
    /// site's node in its high half. The values follow the call: the key, the group and those shown.
    pub const HIT: u8 = 1;
    pub const TIME: usize = 3;
    pub const STACK: usize = 4;
    pub const POSITION: usize = 5;
    pub const VALUES: usize = 6;
    /// These bits may be set in the step's byte: a filter has left the hit out, and the call that
    /// it completes has failed.
    pub const UNWANTED: u8 = 0x80;
    pub const FAILED: u8 = 0x40;

    /// The label's high half is the offset that the first of its [entries](super::entry) had.
    pub const TREE: u8 = 2;
    pub const ENTRIES: usize = 3;
    /// A task that the tool should look at while it is still there.
    pub const NEW_TASK: u8 = 3;
    /// The process has started a program, at [`TIME`].
    pub const NEW_PROGRAM: u8 = 4;
}

/// What happens to a call. Those from [`COMPLETED`](step::COMPLETED) on end it.
pub mod step {
    pub const BEGUN: u8 = 0;
    pub const POINT: u8 = 1;
    pub const SUSPENDED: u8 = 2;
    pub const RESUMED: u8 = 3;
    pub const COMPLETED: u8 = 4;
    pub const UNWOUND: u8 = 5;
    /// It was unwound at some earlier time.
    pub const GONE: u8 = 6;
    /// It ended at some earlier time, and may have returned.
    pub const UNSEEN: u8 = 7;
}

/// The sizes of the buffers that a tree moves to as it grows. The first word is 1 while one is taken.
pub const BUFFER_WORDS: [usize; 2] = [512, 16 * 1024];

/// The tree of a thread's calls, or of a future's. A head that is free is all zeroes up to its entries.
pub mod head {
    pub const BUCKET_KEYS: usize = 8;
    /// The task that took it.
    pub const TASK: usize = 0;
    /// 0 while a hook is at work here, so that a signal handler keeps out.
    pub const IS_READY: usize = 1;
    /// On a thread, the head of the future that it is polling, or 0.
    pub const POLLED: usize = 2;
    /// For a future that is being polled, its thread's head in the high half, and in the low what
    /// that was polling before.
    pub const POLLER: usize = 3;
    /// Not 0 for a thread that keeps it between its calls.
    pub const IS_KEPT: usize = POLLER;
    /// Where its entries are if they have outgrown the head, and the room there in the high half.
    pub const BUFFER: usize = 4;
    /// The words of its entries.
    pub const USED: usize = 5;
    /// The offset of the innermost open call, plus one.
    pub const INNERMOST: usize = 6;
    /// When a part of it was last handed over.
    pub const HANDED_AT: usize = 7;
    pub const ENTRIES: usize = 8;
    pub const WORDS: usize = 64;
}

/// A call in a tree. Each comes after the call that it is in, and is followed by its values.
pub mod entry {
    /// From the low bits up: a [step](super::step), these three flags, its length in words, its
    /// parent's offset plus one, and in the high half its site's node.
    pub const LABEL: usize = 0;
    pub const STEP_MASK: u64 = 7;
    /// It stands in the place of the step for a call that has failed. No call in a tree is a point.
    pub const FAILED: u8 = super::step::POINT;
    /// A filter has left it out.
    pub const UNWANTED: u64 = 8;
    /// Some calls inside it had no room, so their time is not known.
    pub const PARTIAL: u64 = 16;
    /// It is no call, and has the values at its parent's end. Its times are that one's polls.
    pub const ANNEX: u64 = 32;
    pub const LENGTH_SHIFT: u32 = 6;
    pub const PARENT_SHIFT: u32 = 16;

    pub const START: usize = 1;
    /// Its duration. While it is open, a bit for each buffer that `setjmp` has filled inside it.
    pub const TICKS: usize = 2;
    /// The time of the calls directly inside it.
    pub const INSIDE: usize = 3;
    /// The thread, and the CPU in the high half.
    pub const THREAD: usize = 4;
    /// Its group's node, and in the high half how many calls were inside it, listed or not.
    pub const GROUP: usize = 5;
    pub const POSITION: usize = 6;
    pub const WORDS: usize = 7;
}
