//! The memory that a service and a tool share.
//!
//! Everything is a 64-bit word, and every position is an index in words.
//!
//! Services outlive tools, and tools outlive services, so the meaning of a word never changes. An
//! addition takes a word that was free or a new one at the end of the control block, and a bit of
//! [`capability`] that says so. A tool ignores the bits that it does not know, and a service ignores
//! unknown [`arena::FLAGS`].

/// The version of control blocks and arenas. Only a change that no capability can express needs another.
pub const VERSION: u64 = 1;
/// The ELF section that holds one control block for each copy of this crate in the file.
pub const SECTION: &str = ".flat.control";
/// `PID:DESCRIPTOR:INODE` of each run's arena, separated by spaces.
pub const VARIABLE: &str = "FLAT_RECORD";
/// How many runs may record one process at a time.
pub const RUNS: usize = 4;
/// The longest that a process waits for its last figures to be read. See [`slot::IS_KEEPER`].
pub const EXIT_PATIENCE_NANOS: u64 = 250_000_000;

/// What a service can do beyond the first release, whose word for these bits is zero.
pub mod capability {
    /// The block leads to the process's one [`HOME`](super::control::HOME), which is never unmapped.
    /// Without this, a block is used where it is, and a library's vanishes at `dlclose`.
    pub const HOME: u64 = 1;
    /// The process has [`STANDING_ARENAS`](super::control::STANDING_ARENAS), and knows the state
    /// [`STANDING`](super::state::STANDING) and the words of a slot from [`FLAGS`](super::slot::FLAGS) on.
    pub const STANDING_ARENAS: u64 = 2;
    /// The process follows the program of an arena that has
    /// [`FLAG_HAS_PROGRAM`](super::arena::FLAG_HAS_PROGRAM), and knows the rest of a slot's words.
    pub const SCRIPTS: u64 = 4;
    /// The capabilities of a service that is built with this version.
    pub const ALL: u64 = HOME | STANDING_ARENAS | SCRIPTS;
}

/// The control block, which says which runs are recording.
pub mod control {
    pub const MAGIC_VALUE: u64 = u64::from_le_bytes(*b"flat-ctl");
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    /// The size of the block in words.
    pub const SIZE: usize = 2;
    /// Byte `n` in memory is 1 while slot `n` records.
    pub const ENABLE_MASK: usize = 3;
    /// One of [`super::clock`], for all runs.
    pub const CLOCK: usize = 4;
    /// The address of one private arena for each slot, or 0 before the constructors have run.
    pub const PRIVATE_ARENAS: usize = 5;
    /// The bits of [`super::capability`]. They are in the file too.
    pub const CAPABILITIES: usize = 6;
    pub const SLOTS: usize = 8;
    /// Every block has this many words. The rest depend on its capabilities.
    pub const BASE_WORDS: usize = SLOTS + super::RUNS * super::slot::WORDS;

    /// The address of the block that is in use, or 0 before the constructors have run. That block
    /// holds its own address here, and is the only one that a tool may write to.
    pub const HOME: usize = BASE_WORDS;
    /// How many loaded copies of `flat` use the block.
    pub const USERS: usize = BASE_WORDS + 1;
    /// The address of the standing arenas, or 0 if they could not be mapped. They are one shared
    /// anonymous mapping, so a process has the same ones as its forks.
    pub const STANDING_ARENAS: usize = BASE_WORDS + 2;
    pub const WORDS: usize = BASE_WORDS + 8;
}

/// One run's part of the control block.
pub mod slot {
    /// The run's random id. The slot records only while its arena has the same one.
    pub const RUN: usize = 0;
    /// Changes whenever what was cached about the arena stops being true.
    pub const EPOCH: usize = 1;
    /// One of [`super::state`].
    pub const STATE: usize = 2;
    /// The tool's answer to [`EXITING`]: see [`super::state`].
    pub const ANSWER: usize = 3;
    /// The address of the arena that was found in the environment. Only the target writes it.
    pub const MAPPING: usize = 4;
    /// When to look at the heartbeat next, and what it was last time.
    pub const CHECK_AT: usize = 5;
    pub const SEEN_HEARTBEAT: usize = 6;
    /// 1 while the process is counted in [`super::arena::CLEAN_EXITS`].
    pub const HAS_LEFT: usize = 7;
    /// Until when the tool can be expected to answer.
    pub const LEASE: usize = 8;
    /// The process's id in its own namespace, once the tool knows this block; 0 after a fork.
    pub const KNOWN_AS: usize = 9;
    /// Set while the process waits for its last figures to be read.
    pub const EXITING: usize = 10;
    /// The run's [`super::arena::FLAGS`], where other processes cannot change them.
    pub const FLAGS: usize = 11;
    /// Which of the standing arenas the run has.
    pub const ARENA: usize = 12;
    /// 1 if the tool can read the arena only through this process. It then waits for a last
    /// reading when its last copy of `flat` ends, at exit or at `dlclose`.
    pub const IS_KEEPER: usize = 13;
    /// The process's id in its own namespace. Unlike [`KNOWN_AS`], a fork sets it anew.
    pub const PID: usize = 14;
    /// Tells this program from an earlier one of the same process.
    pub const SALT: usize = 15;
    pub const WORDS: usize = 16;
}

/// Where a slot's arena is, and how a process that is ending hands its last figures over.
///
/// | State | Set by | Arena | At exit |
/// |---|---|---|---|
/// | `ARMED` | The first release's tool | Private | The first call turns it into `PRIVATE` |
/// | `PRIVATE` | Either side | Private | `EXITING` becomes 1, and the process waits for [`PRIVATE_READ`](state::PRIVATE_READ) |
/// | `INHERITED` | The program, as it loads | The command's | The process does not wait |
/// | `STANDING` | The tool | Shared with forks | A keeper puts the time in `EXITING`, and waits for that in `ANSWER` |
///
/// The first release's services also use 2 and 3, but only after `ARMED`.
pub mod state {
    pub const ARMED: u64 = 1;
    /// The arena is this slot's among [`super::control::PRIVATE_ARENAS`].
    pub const PRIVATE: u64 = 4;
    /// The arena is at [`super::slot::MAPPING`].
    pub const INHERITED: u64 = 5;
    /// The arena is among [`super::control::STANDING_ARENAS`].
    pub const STANDING: u64 = 6;
    /// The tool's [`super::slot::ANSWER`] once it has read a private arena for the last time.
    pub const PRIVATE_READ: u64 = 4;
}

pub mod clock {
    pub const MONOTONIC: u64 = 0;
    /// The TSC, or aarch64's virtual counter.
    pub const COUNTER: u64 = 1;
}

/// An arena holds one run's figures. Its header is followed by blocks that are never freed.
pub mod arena {
    pub const PRIVATE_WORDS: usize = (1 << 20) / 8;
    pub const STANDING_WORDS: usize = (8 << 20) / 8;
    pub const INHERITED_WORDS: usize = (32 << 20) / 8;

    pub const VERSION: usize = 0;
    pub const RUN: usize = 1;
    /// The tool changes this several times a second.
    pub const HEARTBEAT: usize = 2;
    pub const CLOCK: usize = 3;
    /// Nanoseconds in a tick, times 2^32.
    pub const TICK: usize = 4;
    /// The number of shards, a power of two, less one.
    pub const SHARD_MASK: usize = 5;
    pub const FLAGS: usize = 6;
    pub const FLAG_NO_DESCENDANTS: u64 = 1;
    pub const FLAG_HAS_RDPID: u64 = 2;
    /// The first block is a program of scripts.
    pub const FLAG_HAS_PROGRAM: u64 = 4;
    /// The tool reads [`super::cell::FAILED`]. For one that does not, a failed call counts as completed.
    pub const FLAG_READS_FAILURES: u64 = 8;
    /// Until when a standing arena is its run's, in nanoseconds of the monotonic clock.
    pub const LEASE: usize = 7;
    /// The first word that is not yet allocated.
    pub const USED: usize = 8;
    /// Calls that could not be recorded.
    pub const LOST: usize = 9;
    /// Programs that found the run in their environment, and had no free slot.
    pub const TURNED_AWAY: usize = 10;
    /// Times that a process stopped recording for want of a heartbeat.
    pub const HEARTBEAT_TIMEOUTS: usize = 11;
    /// Processes that the tool knew of and that have run their exit handlers, as `exec` does not.
    pub const CLEAN_EXITS: usize = 12;
    /// Programs that found the run in their environment, and joined it.
    pub const JOINS: usize = 13;
    /// With a program, where the blocks that the target allocates begin.
    pub const BASE: usize = 14;
    /// The tool writes these words; the rest start as zero.
    pub const HEADER_WORDS: usize = 16;

    /// The heads of hash chains of [`super::function`] blocks.
    pub const CHAINS: usize = HEADER_WORDS;
    pub const CHAIN_COUNT: usize = 256;
    /// Calls under way: 0, or the start above [`FUNCTION_BITS`] of the function's position / 8.
    pub const OPEN: usize = CHAINS + CHAIN_COUNT;
    pub const OPEN_COUNT: usize = 8192;
    pub const FUNCTION_BITS: u32 = 20;
    /// The low bits of the clock that a start leaves out.
    pub const START_SHIFT: u32 = 10;
    pub const FIRST_BLOCK: usize = OPEN + OPEN_COUNT;
}

/// A function: these words, a cell's position for each shard, and its text.
pub mod function {
    pub const NEXT: usize = 0;
    pub const FLAGS: usize = 1;
    pub const FLAG_FUTURE: u64 = 2;
    pub const FLAG_MAKES_FUTURE: u64 = 4;
    /// The tool sets this on functions that were not asked for.
    pub const IGNORED: usize = 2;
    /// The text is the markers' stem, a space, and the path as `type_name` gives it.
    pub const TEXT_BYTES: usize = 3;
    pub const LONGEST_TEXT: usize = 4096;
    pub const CELLS: usize = 4;
}

/// One function's figures on one shard.
pub mod cell {
    /// Open calls that found no place in the arena's table, modulo 2^64.
    pub const UNLISTED: usize = 0;
    pub const POLLS: usize = 1;
    pub const BUSY: usize = 2;
    pub const LONGEST_POLL: usize = 3;
    /// The position of the unwound calls' series.
    pub const UNWOUND: usize = 4;
    /// The completed calls' series starts here.
    pub const COMPLETED: usize = 5;
    /// The position of the failed calls' series. The first release's cells have padding here.
    pub const FAILED: usize = COMPLETED + super::series::WORDS;
    pub const WORDS: usize = FAILED + 1;
}

/// A histogram, whose counters come in blocks as they are needed.
pub mod series {
    /// By how much the values exceed their buckets' starts, in all.
    pub const EXCESS: usize = 0;
    /// Inverted, so that zero means none.
    pub const MIN: usize = 1;
    pub const MAX: usize = 2;
    /// The position of each block.
    pub const BLOCKS: usize = 3;
    pub const BLOCK_WORDS: usize = 64;
    pub const WORDS: usize = BLOCKS + crate::grid::BUCKETS / BLOCK_WORDS;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_keeps_its_sizes() {
        assert_eq!(
            (VERSION, control::BASE_WORDS, arena::FIRST_BLOCK, cell::FAILED),
            (1, 72, 8464, 124)
        );
        let positions = 8_usize << arena::FUNCTION_BITS;
        assert!(arena::INHERITED_WORDS <= positions && arena::FIRST_BLOCK.is_multiple_of(8));
    }
}
