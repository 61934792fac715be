//! The header that a run gives each arena: its id, its clock and its shards.

use crate::os::clock::{Clock, has_cpu_flag};
use crate::os::procfs::online_cpus;
use flat_recorder::layout::arena;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

const MAX_SHARDS: usize = 256;

#[derive(Clone, Copy)]
pub(in crate::engine) struct Settings {
    pub run: u64,
    pub clock: Clock,
    pub shards: usize,
    pub flags: u64,
    pub heartbeat: u64,
}

impl Settings {
    pub fn new(descendants: bool) -> Self {
        static CLOCK: LazyLock<Clock> = LazyLock::new(|| Clock::best(Duration::from_millis(3)));
        let cpus = online_cpus()
            .ok()
            .and_then(|cpus| cpus.into_iter().max())
            .map_or(MAX_SHARDS, |last| last as usize + 1);
        // Where shards go by a hash of the thread, more of them make collisions rare.
        let shards = if cfg!(target_arch = "x86_64") { cpus } else { 8 * cpus };
        let flags = [
            (arena::FLAG_NO_DESCENDANTS, !descendants),
            (arena::FLAG_HAS_RDPID, has_cpu_flag("rdpid")),
            (arena::FLAG_READS_FAILURES, true),
        ];
        Self {
            run: RandomState::new().hash_one(0) | 1,
            clock: *CLOCK,
            shards: shards.next_power_of_two().min(MAX_SHARDS),
            flags: flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).sum(),
            heartbeat: 1,
        }
    }

    pub fn header(&self) -> [u64; arena::HEADER_WORDS] {
        let mut header = [0; arena::HEADER_WORDS];
        header[arena::VERSION] = flat_recorder::layout::VERSION;
        header[arena::RUN] = self.run;
        header[arena::HEARTBEAT] = self.heartbeat;
        header[arena::CLOCK] = self.clock.which;
        header[arena::TICK] = self.clock.tick;
        header[arena::SHARD_MASK] = self.shards as u64 - 1;
        header[arena::FLAGS] = self.flags;
        header[arena::USED] = arena::FIRST_BLOCK as u64;
        header
    }

    pub fn with_program(self) -> Self {
        Self { flags: self.flags | arena::FLAG_HAS_PROGRAM, ..self }
    }

    pub fn has_program(&self) -> bool {
        self.flags & arena::FLAG_HAS_PROGRAM != 0
    }

    pub fn has_descendants(&self) -> bool {
        self.flags & arena::FLAG_NO_DESCENDANTS == 0
    }
}
