//! The hooks of a run that has a program. Each stub passes the words that it has collected.

use super::{frame_at, home_of};
use flat_recorder::clock::shard;
use flat_recorder::patch::accounts::{BELOW_STACK_POINTER, PatchedHit};
use flat_recorder::patch::hooks::Frame;
use flat_recorder::patch::layout::Site;
use flat_recorder::script::CallId;

type Words = [u64; Site::MAX_WORDS];

/// Where a goroutine has the top of its stack, and the `m` that it runs on, in words.
const STACK_TOP: usize = 1;
const MACHINE: usize = 6;

#[inline(always)]
fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: it reads a register of the thread's own. The engine asks for that only where the
    // kernel allows it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("rdfsbase {}", out(reg) pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    pointer
}

#[inline(always)]
fn hit_at<'a>(site: &Site, frame: Frame, place: u64, words: &'a Words, goroutine: *const u64) -> PatchedHit<'a> {
    let mut call = CallId { stack: frame.stack, position: frame.position };
    if frame.stack == 0 {
        call.position = place.wrapping_add(BELOW_STACK_POINTER);
    }
    let mut holder = core::ptr::null();
    if site.flags & Site::HAS_GOROUTINE != 0 {
        if !goroutine.is_null() {
            // SAFETY: the flag is set only in functions that are known to have the register valid.
            let [top, machine] = [STACK_TOP, MACHINE].map(|word| unsafe { goroutine.add(word).read_volatile() });
            call = CallId { stack: goroutine.addr() as u64, position: top.wrapping_sub(place) };
            if site.thread_id_offset != 0 {
                holder = core::ptr::with_exposed_provenance::<u8>(machine as usize);
            }
        }
    } else if site.thread_id_offset != 0 {
        holder = thread_pointer();
    }
    let home = home_of(site);
    let thread_id = if holder.is_null() {
        // A program has one thread until its runtime has set that up.
        home.process_id()
    } else {
        // SAFETY: the engine has found that the runtime keeps the id there.
        unsafe { holder.offset(site.thread_id_offset as isize).cast::<u32>().read_volatile() }
    };
    PatchedHit { home, call, words, thread_id, shard: shard(site.flags.into()) }
}

pub extern "C" fn enter(site: &Site, place: *const u64, words: &Words, goroutine: *const u64) {
    let frame = frame_at(site, place, goroutine);
    let hit = hit_at(site, frame, place.addr() as u64, words, goroutine);
    if site.tally == 0 || hit.home.enter_quickly(site, frame, &hit).is_none() {
        enter_slowly(site, frame, &hit);
    }
}

#[inline(never)]
fn enter_slowly(site: &Site, frame: Frame, hit: &PatchedHit) {
    hit.home.enter(site, frame, hit);
}

pub extern "C" fn exit(site: &Site, place: *const u64, words: &Words, goroutine: *const u64) {
    let frame = frame_at(site, place, goroutine);
    let hit = hit_at(site, frame, place.addr() as u64, words, goroutine);
    if hit.home.exit_alone(site, frame, &hit).is_none() {
        exit_slowly(site, frame, &hit);
    }
}

#[inline(never)]
fn exit_slowly(site: &Site, frame: Frame, hit: &PatchedHit) {
    hit.home.exit(site, frame, hit);
}

pub extern "C" fn returned(site: &Site, place: u64, words: &Words) {
    let frame = Frame { stack: 0, position: place, return_address: site.address };
    let hit = hit_at(site, frame, place, words, core::ptr::null());
    hit.home.returned(site, frame, &hit);
}

pub extern "C" fn point(site: &Site, place: u64, words: &Words, goroutine: *const u64) {
    let frame = Frame { stack: 0, position: place, return_address: 0 };
    hit_at(site, frame, place, words, goroutine).pass(site);
}

/// The hook has no room on its stack.
pub extern "C" fn lose(site: &Site) {
    home_of(site).lose();
}

pub extern "C" fn count(site: &Site) {
    if home_of(site).count_quickly(site).is_none() {
        home_of(site).count(site);
    }
}

/// Serves the usual call on x86-64, with few registers. It returns `false` if [`count`] must run.
#[cfg(target_arch = "x86_64")]
pub extern "C" fn count_quickly(site: &Site) -> bool {
    home_of(site).count_quickly(site).is_some()
}
