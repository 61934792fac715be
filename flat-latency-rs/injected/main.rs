//! The code that the patch engine puts into a process. `build.rs` compiles it, and the engine copies
//! its `.text` section, which is all that there is of it.
//!
//! A stub saves the first argument registers, puts the address of its [`Site`] in the first and that
//! of its frame in the second, and calls one of the thunks in the architecture's assembly file. A
//! thunk keeps every other register and the flags, and calls the recorder.

#![no_std]
#![no_main]

use core::arch::global_asm;
use core::sync::atomic::AtomicU64;
use flat_recorder::arena::Arena;
use flat_recorder::patch::hooks::{Frame, Home};
use flat_recorder::patch::layout::{self, Site, WAITING_MARK};

#[cfg(target_arch = "aarch64")]
global_asm!(
    include_str!("aarch64.s"),
    enter = sym enter,
    exit = sym exit,
    jump = sym jump,
    jump_to = sym jump_to,
    jump_through = sym jump_through,
    join = sym join,
    returned = sym returned,
    wait = sym wait,
    jump_filter = const 8 * layout::JUMP_FILTER,
    waiting_mark = const WAITING_MARK,
    waiting_loop_bytes = const layout::WAITING_LOOP_BYTES,
);

#[cfg(target_arch = "x86_64")]
global_asm!(
    include_str!("x86_64.s"),
    enter = sym enter,
    exit = sym exit,
    enter_quickly = sym enter_quickly,
    exit_quickly = sym exit_quickly,
    jump = sym jump,
    jump_to = sym jump_to,
    jump_through = sym jump_through,
    join = sym join,
    returned = sym returned,
    wait = sym wait,
    jump_filter = const 8 * layout::JUMP_FILTER,
    waiting_mark = const WAITING_MARK,
);

unsafe extern "C" {
    /// Returns 1 if the tool has answered before the tick `deadline`.
    safe fn flat_spin(deadline: u64, request: u64) -> u64;
    /// Nothing defines this, so the program links only if it cannot panic.
    safe fn flat_injected_code_may_panic() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    flat_injected_code_may_panic()
}

#[inline(always)]
fn home_of(site: &Site) -> Home<'static> {
    let words = core::ptr::with_exposed_provenance::<AtomicU64>(site.home as usize);
    // SAFETY: the engine maps a home of this size before any stub that names it, and unmaps it
    // only once no thread is in those stubs.
    unsafe {
        let arena = core::slice::from_raw_parts(words.add(layout::ARENA), site.arena_words as usize);
        Home { fixed: &*words.cast(), arena: Arena(arena) }
    }
}

/// A function may have signed its return address by the time of one hook, and not of another.
#[inline(always)]
fn without_signature(mut address: u64) -> u64 {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this is `xpaclri`, which changes only x30, and which older CPUs ignore.
    unsafe {
        core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// `goroutine` is the register in which Go keeps the present one.
#[inline(always)]
fn frame_at(site: &Site, frame: *const u64, goroutine: *const u64) -> Frame {
    // SAFETY: a stub passes the place of its function's return address.
    let return_address = without_signature(unsafe { frame.read_volatile() });
    if site.flags & Site::IS_IN_GOROUTINE == 0 || goroutine.is_null() {
        return Frame { stack: 0, position: frame.addr() as u64, return_address };
    }
    // SAFETY: the flag is set only in functions that are known to have the register valid. The
    // second word of a goroutine is the top of its stack.
    let top = unsafe { goroutine.add(1).read_volatile() };
    let position = top.wrapping_sub(frame.addr() as u64);
    Frame { stack: goroutine.addr() as u64, position, return_address }
}

extern "C" fn enter(site: &Site, frame: *const u64, _: u64, goroutine: *const u64) {
    let (home, frame) = (home_of(site), frame_at(site, frame, goroutine));
    if site.tally == 0 || home.enter_quickly(site, frame).is_none() {
        home.enter(site, frame);
    }
}

extern "C" fn exit(site: &Site, frame: *const u64, _: u64, goroutine: *const u64) {
    let (home, frame) = (home_of(site), frame_at(site, frame, goroutine));
    let has_been_tried = cfg!(target_arch = "x86_64") && frame.stack == 0;
    if has_been_tried || home.exit_quickly(site, frame).is_none() {
        home.exit(site, frame);
    }
}

/// These two serve the usual call of a timed function that is not Go's, on x86-64. They need few
/// registers, and return `false` if the others must run.
extern "C" fn enter_quickly(site: &Site, frame: *const u64) -> bool {
    home_of(site).enter_quickly(site, frame_at(site, frame, core::ptr::null())).is_some()
}

extern "C" fn exit_quickly(site: &Site, frame: *const u64) -> bool {
    home_of(site).exit_quickly(site, frame_at(site, frame, core::ptr::null())).is_some()
}

extern "C" fn jump(site: &Site, frame: *const u64, to: u64, goroutine: *const u64) {
    home_of(site).jump(site, frame_at(site, frame, goroutine), to);
}

extern "C" fn jump_to(site: &Site, frame: *const u64, function: u64, goroutine: *const u64) {
    jump(site, frame, layout::destination::function(function as u32), goroutine);
}

/// The jump will read its destination at `operand`, and may fault there.
extern "C" fn jump_through(site: &Site, frame: *const u64, operand: *const u64, goroutine: *const u64) {
    let is_readable = (operand.addr() as u64).wrapping_sub(site.address) < site.readable_bytes;
    // SAFETY: the data of the file is mapped for as long as its code is.
    let to = if is_readable { unsafe { operand.read_unaligned() } } else { 0 };
    jump(site, frame, to.max(layout::destination::UNPATCHED), goroutine);
}

extern "C" fn join(site: &Site, frame: *const u64, function: u64, goroutine: *const u64) {
    home_of(site).join_function(site, frame_at(site, frame, goroutine), function as u32);
}

extern "C" fn returned(site: &Site, frame: u64) {
    home_of(site).returned(site, Frame { stack: 0, position: frame, return_address: site.address });
}

extern "C" fn wait(site: &Site, _: u64, request: u64) {
    home_of(site).wait_for_tool(|deadline| flat_spin(deadline, request) != 0);
}
