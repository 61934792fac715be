//! Getting an arena that outlives this process: the recorder's only system calls.
//!
//! A seccomp filter may punish a system call with death, and only the tool can see whether there
//! is one. So a running process asks first, and waits by spinning. All of this may run inside a
//! signal handler or an allocator: it never allocates or locks.

#![allow(unsafe_code)]

use super::clock::to_nanos;
use super::layout::{RUNS, VERSION, answer, arena, control, slot, state};
use super::process::{ThisProcess, own_control, private_arena};
use super::timing::Arenas;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, Ordering::*};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

const SHARED_BYTES: usize = arena::SHARED_WORDS * 8;
/// How long a call waits for each of the tool's two answers. They take about 1 ms unless the machine
/// is overloaded, and giving up costs the run its safety against crashes.
const PATIENCE_NANOS: u64 = 100_000_000;
const BYSTANDER_NANOS: u64 = 5_000_000;

#[inline(always)]
pub(super) fn shared_arena(run: usize) -> Option<&'static [AtomicU64]> {
    let address = own_control().slot(run, slot::MAPPING).load(Acquire) as usize;
    // SAFETY: only `map` and `map_first` set this word, to a mapping of this size. A later run replaces the
    // mapping in one step, and nothing unmaps it.
    (address != 0).then(|| unsafe {
        core::slice::from_raw_parts(
            core::ptr::with_exposed_provenance(address),
            arena::SHARED_WORDS,
        )
    })
}

/// Spins until `is_done`, up to `nanos` after `start`, and only while a tool can be expected to
/// answer.
pub(super) fn wait_for(run: usize, start: u64, nanos: u64, is_done: impl Fn() -> bool) {
    let tick = private_arena(run).get(arena::TICK).max(1 << 24);
    let is_attended = || start < own_control().slot(run, slot::LEASE).load(Relaxed);
    while !is_done()
        && is_attended()
        && to_nanos(own_control().now().saturating_sub(start), tick) < nanos
    {
        core::hint::spin_loop();
    }
}

/// The first call after a tool has armed a slot settles which arena it uses. Calls on other
/// threads wait a moment, and then get `None`.
#[cold]
pub(super) fn connect(run: usize) -> Option<&'static [AtomicU64]> {
    let field = |field| own_control().slot(run, field);
    let _ = field(slot::ASKED_AT).compare_exchange(0, own_control().now(), Relaxed, Relaxed);
    if field(slot::STATE).compare_exchange(state::ARMED, state::ASKING, AcqRel, Acquire).is_ok() {
        let epoch = field(slot::EPOCH).load(Relaxed);
        field(slot::ASKER).store(thread_id(), Release);
        let outcome =
            if keeping_errno(|| offer(run)).is_some() { state::SHARED } else { state::PRIVATE };
        // Meanwhile the tool may have left, and another armed the slot anew.
        if field(slot::EPOCH).load(Relaxed) == epoch {
            field(slot::STATE).store(outcome, Release);
        }
    }
    // Threads that spun for longer would keep the asker and the tool from their CPUs.
    wait_for(run, field(slot::ASKED_AT).load(Relaxed), BYSTANDER_NANOS, || {
        ThisProcess.current(run).is_some()
    });
    ThisProcess.current(run)
}

/// The caller of an annotated function may be about to read `errno`.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: `errno` is this thread's own.
    unsafe {
        let saved = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = saved;
        result
    }
}

/// The C library derives a thread's clock from its id, with no system call.
fn thread_id() -> u64 {
    let mut clock = 0;
    // SAFETY: the thread is this one, and `clock` is valid to write.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    u64::from(!(clock >> 3) as u32).max(1)
}

fn offer(run: usize) -> Option<()> {
    let answer = || own_control().slot(run, slot::ANSWER).load(Acquire);
    wait_for(run, own_control().now(), PATIENCE_NANOS, || answer() != 0);
    (answer() == answer::MAY_SHARE).then_some(())?;

    // SAFETY: the name is a C string, and the other calls act on the new descriptor alone.
    let memory = unsafe {
        let memory = owned(libc::syscall(
            libc::SYS_memfd_create,
            c"flat".as_ptr(),
            libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
        ) as RawFd)?;
        // Past the limit on file sizes, `ftruncate` would raise SIGXFSZ.
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        let is_ready = libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) == 0
            && limit.rlim_cur >= SHARED_BYTES as u64
            && libc::ftruncate(memory.as_raw_fd(), SHARED_BYTES as i64) == 0
            && libc::fcntl(
                memory.as_raw_fd(),
                libc::F_ADD_SEALS,
                libc::F_SEAL_SHRINK | libc::F_SEAL_GROW,
            ) == 0;
        is_ready.then_some(memory)?
    };
    map(run, memory.as_raw_fd())?;
    own_control().slot(run, slot::DESCRIPTOR).store(memory.as_raw_fd() as u64, Relaxed);
    own_control().slot(run, slot::STATE).store(state::OFFERING, Release);
    wait_for(run, own_control().now(), PATIENCE_NANOS, || answer() != answer::MAY_SHARE);
    (answer() == answer::TAKEN).then_some(())
}

/// # Safety
/// `descriptor` is negative, or open and owned by nothing else.
unsafe fn owned(descriptor: RawFd) -> Option<OwnedFd> {
    // SAFETY: the caller's promise.
    (descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Maps `memory` as the slot's shared arena, over the last run's if there was one: a thread may
/// still be about to write there.
fn map(run: usize, memory: RawFd) -> Option<()> {
    let mapping = own_control().slot(run, slot::MAPPING);
    let earlier = mapping.load(Relaxed) as usize;
    // SAFETY: the first mapping goes where the kernel likes, and is moved only over this slot's
    // own. Mapping it inaccessible at first keeps `mlockall` from making all of it resident.
    unsafe {
        let fresh = libc::mmap(
            core::ptr::null_mut(),
            SHARED_BYTES,
            libc::PROT_NONE,
            libc::MAP_SHARED,
            memory,
            0,
        );
        (fresh != libc::MAP_FAILED).then_some(())?;
        libc::munlock(fresh, SHARED_BYTES);
        libc::madvise(fresh, SHARED_BYTES, libc::MADV_DONTDUMP);
        let placed = match libc::mprotect(fresh, SHARED_BYTES, libc::PROT_READ | libc::PROT_WRITE) {
            0 if earlier == 0 => fresh,
            0 => libc::mremap(
                fresh,
                SHARED_BYTES,
                SHARED_BYTES,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                earlier,
            ),
            _ => libc::MAP_FAILED,
        };
        if placed == libc::MAP_FAILED {
            libc::munmap(fresh, SHARED_BYTES);
            return None;
        }
        mapping.store(placed.expose_provenance() as u64, Release);
    }
    Some(())
}

/// Joins the runs that started this program or one of its ancestors. Nobody has checked for a
/// seccomp filter, so this makes only system calls that the dynamic loader makes too.
pub(super) fn join_runs_in_environment() {
    // SAFETY: this runs at load time, and the text is not kept. A setuid program's environment is
    // its caller's, who may not debug it.
    let runs = unsafe {
        let value = libc::getenv(c"FLAT_RECORD".as_ptr());
        if value.is_null() || libc::getauxval(libc::AT_SECURE) != 0 {
            return;
        }
        CStr::from_ptr(value).to_str().unwrap_or_default()
    };
    let mut free = 0..RUNS;
    for run in runs.split(' ') {
        let mut numbers = run.split(':').map(|number| number.parse::<u64>().ok());
        if let (Some(Some(tool)), Some(Some(descriptor)), Some(Some(inode))) =
            (numbers.next(), numbers.next(), numbers.next())
        {
            keeping_errno(|| join(tool, descriptor as RawFd, inode, &mut free));
        }
    }
}

fn join(tool: u64, inherited: RawFd, inode: u64, free: &mut core::ops::Range<usize>) -> Option<()> {
    // A wrapper may have closed the inherited descriptor; then the tool's own may be in reach.
    let reopened =
        if is_arena(inherited, c"", inode) { None } else { Some(reopen(tool, inherited, inode)?) };
    let memory = reopened.as_ref().map_or(inherited, AsRawFd::as_raw_fd);
    let mut header = [0_u64; arena::HEADER_WORDS];
    // SAFETY: `header` is valid to write for its size.
    let length =
        unsafe { libc::pread(memory, header.as_mut_ptr().cast(), size_of_val(&header), 0) };
    let is_wanted =
        header[arena::FLAGS] & arena::FLAG_NO_DESCENDANTS == 0 || parent() == Some(tool);
    (length == size_of_val(&header) as isize && header[arena::VERSION] == VERSION && is_wanted)
        .then_some(())?;

    let is_free = |run: &usize| {
        own_control()
            .slot(*run, slot::RUN)
            .compare_exchange(0, header[arena::RUN], Relaxed, Relaxed)
            .is_ok()
    };
    let clock_fits = !(0..RUNS).any(|run| own_control().is_open(run))
        || own_control().0[control::CLOCK].load(Relaxed) == header[arena::CLOCK];
    let Some(run) =
        clock_fits.then(|| free.find(is_free)).flatten().filter(|run| map_first(*run, memory))
    else {
        // SAFETY: it writes one word of the arena from a valid buffer.
        unsafe {
            libc::pwrite(memory, (&raw const inode).cast(), 8, 8 * arena::TURNED_AWAY as i64)
        };
        return None;
    };
    own_control().0[control::CLOCK].store(header[arena::CLOCK], Relaxed);
    own_control().slot(run, slot::EPOCH).fetch_add(1, Relaxed);
    own_control().slot(run, slot::STATE).store(state::SHARED, Release);
    own_control().set_gate(run, true);
    Some(())
}

fn map_first(run: usize, memory: RawFd) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let placed = unsafe {
        libc::mmap(core::ptr::null_mut(), SHARED_BYTES, access, libc::MAP_SHARED, memory, 0)
    };
    if placed != libc::MAP_FAILED {
        own_control().slot(run, slot::MAPPING).store(placed.expose_provenance() as u64, Release);
    }
    placed != libc::MAP_FAILED
}

/// The parent's id, which follows the name and the state.
fn parent() -> Option<u64> {
    let mut stat = [0; 64];
    let length = File::open("/proc/self/stat").ok()?.read(&mut stat).ok()?;
    let after_name = stat[..length].rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()
}

/// Whether `path`, or without one `descriptor`, is the arena with this inode.
fn is_arena(descriptor: RawFd, path: &CStr, inode: u64) -> bool {
    // SAFETY: zeroes are a valid `stat`, and both pointers are valid for the call.
    unsafe {
        let mut found: libc::stat = core::mem::zeroed();
        libc::fstatat(descriptor, path.as_ptr(), &mut found, libc::AT_EMPTY_PATH) == 0
            && (found.st_ino, found.st_size, found.st_nlink) == (inode, SHARED_BYTES as i64, 0)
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
    unsafe { owned(libc::open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC)) }
}
