//! Joining the runs that started this program or one of its ancestors.
//!
//! This happens once in a process, at load time. Nobody has checked for a seccomp filter, so it
//! makes only system calls that the dynamic loader makes too.

#![allow(unsafe_code)]

use super::home::{ThisProcess, map};
use core::ffi::CStr;
use core::sync::atomic::Ordering::*;
use flat_recorder::arena::Arena;
use flat_recorder::clock::has_rdpid;
use flat_recorder::control::Control;
use flat_recorder::host::Host;
use flat_recorder::layout::{RUNS, VERSION, arena, control, slot, state};
use flat_recorder::script::layout::record;
use flat_recorder::script::{Program, mix};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

const ARENA_BYTES: usize = arena::INHERITED_WORDS * 8;

/// No tool may have found `home` yet.
pub(super) fn join_runs(home: Control) {
    // SAFETY: this runs at load time, and the text is not kept. A setuid program's environment is
    // its caller's, who may not debug it.
    let runs = unsafe {
        let value = libc::getenv(c"FLAT_RECORD".as_ptr());
        if value.is_null() || libc::getauxval(libc::AT_SECURE) != 0 {
            return;
        }
        CStr::from_ptr(value).to_str().unwrap_or_default()
    };
    for run in runs.split(' ') {
        let mut numbers = run.split(':').map(|number| number.parse::<u64>().ok());
        if let (Some(Some(tool)), Some(Some(descriptor)), Some(Some(inode))) =
            (numbers.next(), numbers.next(), numbers.next())
        {
            join(home, tool, descriptor as RawFd, inode);
        }
    }
}

fn join(home: Control, tool: u64, inherited: RawFd, inode: u64) -> Option<()> {
    // A wrapper may have closed the inherited descriptor; then the tool's own may be in reach.
    let reopened =
        if is_arena(inherited, c"", inode) { None } else { Some(reopen(tool, inherited, inode)?) };
    let memory = reopened.as_ref().map_or(inherited, AsRawFd::as_raw_fd);
    let header = read_header(memory)?;
    let mut flags = header[arena::FLAGS];
    let mut known_as = 0;
    if flags & arena::FLAG_NO_DESCENDANTS != 0 {
        known_as = Ids::read().filter(|ids| ids.parent == tool)?.process;
    }
    // Any process of the run can write to the header, and the instruction may be illegal here.
    if !has_rdpid() {
        flags &= !arena::FLAG_HAS_RDPID;
    }

    let clock_fits =
        home.enabled_runs() == 0 || home.0[control::CLOCK].load(Relaxed) == header[arena::CLOCK];
    let free = (0..RUNS).find(|run| clock_fits && !home.is_enabled(*run));
    let place = free.and_then(|run| Some((run, map(ARENA_BYTES, libc::MAP_SHARED, memory)?)));
    let Some((run, address)) = place else {
        // SAFETY: it writes one word of the arena from a valid buffer.
        unsafe {
            libc::pwrite(memory, (&raw const inode).cast(), 8, 8 * arena::TURNED_AWAY as i64)
        };
        return None;
    };
    home.0[control::CLOCK].store(header[arena::CLOCK], Relaxed);
    for (field, word) in [
        (slot::RUN, header[arena::RUN]),
        (slot::EPOCH, 1),
        (slot::FLAGS, flags),
        (slot::KNOWN_AS, known_as),
        (slot::MAPPING, address),
        (slot::STATE, state::INHERITED),
    ] {
        home.slot(run, field).store(word, Release);
    }
    home.set_enabled(run, true);
    let arena = Arena(ThisProcess.arena(run)?);
    arena.add(arena::JOINS, 1);
    if home.has_program(run) {
        let (now, task) =
            (ThisProcess.now(), process_id() << 32 | u64::from(ThisProcess.thread_id()));
        home.slot(run, slot::SALT).store(mix(now), Relaxed);
        Program(arena).announce(record::NEW_PROGRAM, 0, task, now);
    }
    Some(())
}

/// Without `/proc`, the thread that loads this crate is taken to be the first of its process.
pub(super) fn process_id() -> u64 {
    Ids::read().map_or(ThisProcess.thread_id().into(), |ids| ids.process)
}

/// `None` if the run is over, or its arena is of an unknown version.
fn read_header(memory: RawFd) -> Option<[u64; arena::HEADER_WORDS]> {
    let mut header = [0; arena::HEADER_WORDS];
    // SAFETY: `header` is valid to write for its size.
    let length =
        unsafe { libc::pread(memory, header.as_mut_ptr().cast(), size_of_val(&header), 0) };
    let is_known = header[arena::VERSION] == VERSION;
    (length == size_of_val(&header) as isize && is_known).then_some(header)
}

/// The ids of this process and its parent. `getpid` is not among the loader's system calls.
pub(super) struct Ids {
    pub process: u64,
    parent: u64,
}

impl Ids {
    pub fn read() -> Option<Self> {
        let mut stat = [0; 64];
        let length = File::open("/proc/self/stat").ok()?.read(&mut stat).ok()?;
        // The line is `PID (NAME) STATE PARENT`, and the name may hold anything.
        let process = stat[..length].split(|byte| *byte == b' ').next()?;
        let after_name = stat[..length].rsplit(|byte| *byte == b')').next()?;
        Some(Self {
            process: str::from_utf8(process).ok()?.parse().ok()?,
            parent: str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?,
        })
    }
}

/// Whether `path`, or without one `descriptor`, is the arena with this inode.
fn is_arena(descriptor: RawFd, path: &CStr, inode: u64) -> bool {
    // SAFETY: zeroes are a valid `stat`, and both pointers are valid for the call.
    unsafe {
        let mut found: libc::stat = core::mem::zeroed();
        libc::fstatat(descriptor, path.as_ptr(), &mut found, libc::AT_EMPTY_PATH) == 0
            && (found.st_ino, found.st_size, found.st_nlink) == (inode, ARENA_BYTES as i64, 0)
    }
}

fn reopen(tool: u64, descriptor: RawFd, inode: u64) -> Option<OwnedFd> {
    let mut path = [0; 64];
    write!(&mut path[..], "/proc/{tool}/fd/{descriptor}").ok()?;
    // The tool may be gone and its id another's, whose files must not be opened.
    let path = CStr::from_bytes_until_nul(&path)
        .ok()
        .filter(|path| is_arena(libc::AT_FDCWD, path, inode))?;
    // SAFETY: the path is a C string, and the descriptor is new.
    unsafe {
        let opened = libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        (opened >= 0).then(|| OwnedFd::from_raw_fd(opened))
    }
}
