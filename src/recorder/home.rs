//! The control block and the arenas that all copies of this crate in a process share.
//!
//! A tool writes to them from outside, and cannot make a check and a write in one step. So they must
//! never be unmapped, as a library's own data is by `dlclose`. The first copy to be loaded provides
//! this *home*: an executable uses its own block, and a library maps one. Later copies find it, so
//! a library that is loaded again and again takes no more memory, and is recorded from its first call.
//!
//! Pinning the library with `RTLD_NODELETE` would be simpler, but would break programs that reload it.

#![allow(unsafe_code)]

use super::private::turn_first_tool_away;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{from_ref, null, null_mut, with_exposed_provenance};
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};
use flat_recorder::control::Control;
use flat_recorder::functions::Function;
use flat_recorder::host::Host;
use flat_recorder::layout::{RUNS, VERSION, arena, capability, control, slot, state};
use flat_recorder::script::Program;
use std::io::Write;

/// The name under which the home's address is kept. It ends in the layout's version.
const DOMAIN: &CStr = c"flat-recorder-home-1";
const STANDING_BYTES: usize = arena::STANDING_WORDS * 8;
const PRIVATE_BYTES: usize = arena::PRIVATE_WORDS * 8;
/// Zeroes that take no memory until a run writes to them.
const UNTOUCHED: c_int = libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

#[repr(C, align(64))]
struct Block([AtomicU64; control::WORDS]);

/// The tool finds this by its section, which stripping leaves in place.
#[used]
#[unsafe(link_section = ".flat.control")]
static BLOCK: Block = {
    let mut words = [const { AtomicU64::new(0) }; control::WORDS];
    words[control::MAGIC] = AtomicU64::new(control::MAGIC_VALUE);
    words[control::VERSION] = AtomicU64::new(VERSION);
    words[control::SIZE] = AtomicU64::new(control::WORDS as u64);
    words[control::CAPABILITIES] = AtomicU64::new(capability::ALL);
    Block(words)
};

/// The home, or until the constructor has run, this copy's idle block.
static HOME: AtomicPtr<Block> = AtomicPtr::new(from_ref(&BLOCK).cast_mut());
/// What an idle call tests: the home's enable mask, or [`ALWAYS_ENABLED`] while this copy has hooks.
static ENABLE_MASK: AtomicPtr<AtomicU64> =
    AtomicPtr::new(from_ref(&BLOCK.0[control::ENABLE_MASK]).cast_mut());
static ALWAYS_ENABLED: AtomicU64 = AtomicU64::new(1);

#[inline(always)]
pub(super) fn own_control() -> Control<'static> {
    // SAFETY: it points to `BLOCK` or to a home, which is never unmapped.
    Control(unsafe { &(*HOME.load(Acquire)).0 })
}

/// Whether a run or a hook may be listening. An idle call pays for these loads, so they order nothing.
#[inline]
pub fn is_watched() -> bool {
    // SAFETY: it points to a static or into a home, which is never unmapped.
    unsafe { &*ENABLE_MASK.load(Relaxed) }.load(Relaxed) != 0
}

/// To be called when the home or the presence of hooks has changed.
pub(crate) fn refresh_enable_mask() {
    let mask =
        if crate::hooks::any() { &ALWAYS_ENABLED } else { &own_control().0[control::ENABLE_MASK] };
    ENABLE_MASK.store(from_ref(mask).cast_mut(), Relaxed);
}

#[derive(Clone, Copy)]
pub(crate) struct ThisProcess;

impl Host<'static> for ThisProcess {
    #[inline(always)]
    fn control(self) -> Control<'static> {
        own_control()
    }

    #[inline(always)]
    fn arena(self, run: usize) -> Option<&'static [AtomicU64]> {
        let home = own_control();
        let field = |field| home.slot(run, field).load(Acquire) as usize;
        let address = |word: usize| home.0[word].load(Relaxed) as usize;
        let present = home.slot(run, slot::STATE).load(Acquire);
        let (mapping, offset, words) = if present == state::STANDING {
            let offset = field(slot::ARENA) % RUNS * STANDING_BYTES;
            (address(control::STANDING_ARENAS), offset, arena::STANDING_WORDS)
        } else if present == state::INHERITED {
            (field(slot::MAPPING), 0, arena::INHERITED_WORDS)
        } else {
            (private_arenas(run)?, run % RUNS * PRIVATE_BYTES, arena::PRIVATE_WORDS)
        };
        // SAFETY: only this crate sets the three addresses of a home, to mappings that are large
        // enough and that nothing unmaps.
        (mapping != 0).then(|| unsafe {
            core::slice::from_raw_parts(with_exposed_provenance(mapping + offset), words)
        })
    }

    #[inline(always)]
    fn monotonic(self) -> u64 {
        crate::clock::monotonic_nanos()
    }

    /// The id of a thread's CPU clock is made from its own, which the C library keeps in memory.
    #[inline(always)]
    fn thread_id(self) -> u32 {
        let mut clock = 0;
        // SAFETY: the thread is this one, and `clock` is valid to write.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        !(clock >> 3) as u32
    }

    fn bind(self, program: Program, function: &impl Function) -> Option<usize> {
        super::binding::bind(program, function)
    }
}

/// The address of the private arenas, if this slot uses one of them.
#[cold]
#[inline(never)]
fn private_arenas(run: usize) -> Option<usize> {
    let (home, present) = (own_control(), own_control().slot(run, slot::STATE));
    match present.load(Acquire) {
        state::PRIVATE => {}
        // This tells the tool that calls have begun.
        state::ARMED => _ = present.compare_exchange(state::ARMED, state::PRIVATE, AcqRel, Relaxed),
        _ => return None,
    }
    Some(home.0[control::PRIVATE_ARENAS].load(Relaxed) as usize)
}

/// Moves into the process's home. If there is none yet, this makes it, and calls `furnish` before
/// any tool can see it. The loader runs one constructor at a time, so two copies do not race.
///
/// Returns `false` if there is no memory for one.
pub(super) fn move_in(furnish: impl FnOnce(Control)) -> bool {
    let existing = published_address();
    let Some(address) = existing.or_else(place_for_home) else { return false };
    HOME.store(with_exposed_provenance::<Block>(address as usize).cast_mut(), Release);
    let home = own_control();
    if existing.is_none() {
        for word in [control::MAGIC, control::VERSION, control::SIZE, control::CAPABILITIES] {
            home.0[word].store(BLOCK.0[word].load(Relaxed), Relaxed);
        }
        let standing = map(RUNS * STANDING_BYTES, libc::MAP_SHARED | UNTOUCHED, -1);
        home.0[control::STANDING_ARENAS].store(standing.unwrap_or(0), Relaxed);
        furnish(home);
        home.0[control::HOME].store(address, Release);
        publish_address(address);
    }
    refresh_enable_mask();
    if !core::ptr::eq(home.0, &BLOCK.0) {
        turn_first_tool_away(Control(&BLOCK.0));
    } else if let Some(private) = map(RUNS * PRIVATE_BYTES, libc::MAP_PRIVATE | UNTOUCHED, -1) {
        home.0[control::PRIVATE_ARENAS].store(private, Release);
    }
    BLOCK.0[control::HOME].store(address, Release);
    true
}

/// Whether [`move_in`] has succeeded.
pub(super) fn has_moved_in() -> bool {
    BLOCK.0[control::HOME].load(Relaxed) != 0
}

fn place_for_home() -> Option<u64> {
    let own = from_ref(&BLOCK).expose_provenance() as u64;
    if is_in_executable(own) {
        return Some(own);
    }
    map(size_of::<Block>(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
}

/// The address of a new mapping that can be read and written.
pub(super) fn map(bytes: usize, flags: c_int, descriptor: c_int) -> Option<u64> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks the address, so nothing is replaced.
    let placed = unsafe { libc::mmap(null_mut(), bytes, access, flags, descriptor, 0) };
    (placed != libc::MAP_FAILED).then(|| placed.expose_provenance() as u64)
}

fn is_in_executable(mut address: u64) -> bool {
    const INSIDE: c_int = 1;
    const OUTSIDE: c_int = 2;
    unsafe extern "C" fn look(file: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the C library describes a loaded file, and `data` is the address of `address`.
        let (file, segments, address) = unsafe {
            let segments =
                core::slice::from_raw_parts((*file).dlpi_phdr, (*file).dlpi_phnum.into());
            (&*file, segments, *data.cast::<u64>())
        };
        // The first file is the executable, except in a namespace that `dlmopen` made.
        // SAFETY: it has no preconditions.
        let is_executable =
            file.dlpi_phdr.addr() as u64 == unsafe { libc::getauxval(libc::AT_PHDR) };
        let holds_it = segments.iter().any(|segment| {
            let start = file.dlpi_addr.wrapping_add(segment.p_vaddr);
            segment.p_type == libc::PT_LOAD && address.wrapping_sub(start) < segment.p_memsz
        });
        if is_executable && holds_it { INSIDE } else { OUTSIDE }
    }
    // SAFETY: `address` outlives the call. Either answer ends it after the first file.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut address).cast()) == INSIDE }
}

// Copies share no symbol, and the first may have been unloaded when the second arrives. The C
// library's table of message directories is a map of strings that lasts as long as the process.
// Unlike the environment, it is safe with threads and is not passed on by `exec`.
unsafe extern "C" {
    fn bindtextdomain(domain: *const c_char, directory: *const c_char) -> *const c_char;
}

fn published_address() -> Option<u64> {
    // SAFETY: without a directory it only looks one up, and gives null or a C string.
    let text = unsafe {
        let found = bindtextdomain(DOMAIN.as_ptr(), null());
        (!found.is_null()).then(|| CStr::from_ptr(found))?
    };
    // For an unknown domain, glibc gives its default directory.
    text.to_str().ok()?.parse().ok()
}

fn publish_address(address: u64) {
    let mut text = [0_u8; 24];
    if write!(&mut text[..], "{address}").is_ok() {
        // SAFETY: both are C strings, since a number has at most 20 digits, and both are copied.
        unsafe { bindtextdomain(DOMAIN.as_ptr(), text.as_ptr().cast()) };
    }
}
