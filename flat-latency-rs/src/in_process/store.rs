//! One arena, from the tool's side.

use super::harvest::{Harvest, Places};
use super::settings::Settings;
use super::words::Words;
use crate::binaries::descriptor_path;
use crate::error::{Context, Error, Result};
use crate::procfs;
use flat::__private::layout::arena;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

const SHARED_BYTES: u64 = 8 * arena::SHARED_WORDS as u64;
const SEALS: SealFlag = SealFlag::F_SEAL_SHRINK.union(SealFlag::F_SEAL_GROW);

pub(super) struct Store {
    words: Words,
    capacity: usize,
    /// How much was in use at the last reading.
    used: usize,
    pub harvest: Harvest,
    places: Places,
}

impl Store {
    fn new(words: Words, capacity: usize) -> Self {
        Self { words, capacity, used: 0, harvest: Harvest::default(), places: Places::default() }
    }

    /// One of a process's own, at `words`.
    pub fn private(words: Words) -> Self {
        Self::new(words, arena::PRIVATE_WORDS)
    }

    /// A new shared one, for a command to inherit.
    pub fn create(settings: &Settings) -> Result<Self> {
        if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < SHARED_BYTES) {
            return Err(Error::Limit(
                "the recorder needs a sparse file of 32 MiB in memory: raise `ulimit -f`".into(),
            ));
        }
        let action = "make the recorder's shared memory";
        let file = File::from(
            memfd_create("flat", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
                .or_cannot(action)?,
        );
        file.set_len(SHARED_BYTES).or_cannot(action)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SEALS)).or_cannot(action)?;
        Self::shared(file, settings).ok_or(std::io::ErrorKind::OutOfMemory).or_cannot(action)
    }

    /// The shared one that a process offers. The tool may be root and is about to write to it, so
    /// it must be a sealed, empty memfd of the process's own user, and nothing else that is open there.
    pub fn take(task: u32, descriptor: u64, settings: &Settings) -> Option<Self> {
        let found = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(format!("/proc/{task}/fd/{descriptor}"))
            .ok()?;
        let (path, metadata) = (descriptor_path(&found), found.metadata().ok()?);
        let owner = procfs::status(task, "Uid")?.split_whitespace().last()?.parse().ok()?;
        let is_memfd =
            fs::read_link(&path).ok()?.as_os_str() == "/memfd:flat (deleted)" && metadata.is_file();
        (is_memfd
            && (metadata.uid(), metadata.len(), metadata.blocks()) == (owner, SHARED_BYTES, 0))
            .then_some(())?;
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&path)
            .ok()?;
        SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS).ok()?)
            .contains(SEALS)
            .then_some(())?;
        Self::shared(file, settings)
    }

    fn shared(file: File, settings: &Settings) -> Option<Self> {
        let words = Words::new(Arc::new(file), 0);
        words.write(0, &settings.header()).then(|| Self::new(words, arena::SHARED_WORDS))
    }

    pub fn file(&self) -> &File {
        &self.words.file
    }

    /// Clears what an earlier run left in a private arena, and writes the header.
    pub fn reset(&self, settings: &Settings) -> bool {
        let used = self.words.get(arena::USED).map_or(0, |used| used.min(self.capacity as u64));
        self.words.write(0, &vec![0; used as usize]) && self.words.write(0, &settings.header())
    }

    /// Frees a shared arena's memory. A process that still records there sees that, and stops.
    pub fn wipe(&self) {
        let _ = fallocate(
            self.file(),
            FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE,
            0,
            SHARED_BYTES as i64,
        );
    }

    /// Whether no process has a shared arena mapped any more: only then does this seal take.
    pub fn is_abandoned(&self) -> bool {
        fcntl(self.file(), FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE)).is_ok()
    }

    pub fn beat(&self, settings: &Settings) {
        self.words.set(arena::HEARTBEAT, settings.heartbeat);
    }

    pub fn is_in_use(&self) -> bool {
        self.in_use().is_some_and(|used| used > arena::FIRST_BLOCK)
    }

    /// Whether it may hold a function that has not been seen yet.
    pub fn has_grown(&self) -> bool {
        self.in_use().is_some_and(|used| used != self.used)
    }

    fn in_use(&self) -> Option<usize> {
        Some(self.words.get(arena::USED)?.clamp(arena::FIRST_BLOCK as u64, self.capacity as u64)
            as usize)
    }

    /// Reads the figures, and marks the functions that are not wanted. If the arena has gone with
    /// its process, the last figures stay.
    pub fn read(
        &mut self,
        settings: &Settings,
        is_wanted: &mut dyn FnMut(&str) -> bool,
    ) -> Option<()> {
        let mut words = Vec::new();
        // A block that is allocated during the copy lies past its end, and earlier words may point
        // to it. Each round takes what the last one could not see.
        for _ in 0..16 {
            self.used = self.in_use()?;
            let Some(more @ 1..) = self.used.checked_sub(words.len()) else { break };
            words.append(&mut self.words.read(words.len(), more)?);
        }
        let (harvest, places) = Harvest::read(&words, settings.lanes, settings.clock.now());
        self.places = places;
        self.harvest = Harvest {
            is_damaged: harvest.is_damaged || words.get(arena::RUN) != Some(&settings.run),
            ..harvest
        };
        for (_, flag) in self.places.ignore_flags.iter().filter(|(text, _)| !is_wanted(text)) {
            self.words.set(*flag, 1);
        }
        Some(())
    }

    /// A minimum or maximum cannot be subtracted, so each interval starts without one.
    pub fn forget_extremes(&mut self) {
        for at in self.places.extremes.drain(..) {
            self.words.set(at, 0);
        }
        self.harvest.forget_extremes();
    }
}
