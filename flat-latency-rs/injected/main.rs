//! The code that the patch engine puts into a process. `build.rs` compiles it, and the engine copies
//! its `.text` section, which is all that there is of it.
//!
//! A stub saves the first argument registers, puts the address of its [`Site`] in the first and that
//! of its frame in the second, and calls one of the thunks in the architecture's assembly file. A
//! thunk keeps every other register and the flags, and calls the recorder.
//!
//! It is built twice: plain, and with `--cfg scripted` for the runs that have a program.

#![no_std]
#![no_main]

#[cfg_attr(scripted, path = "scripted.rs")]
#[cfg_attr(not(scripted), path = "plain.rs")]
mod calls;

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
    returned = sym calls::returned,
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
    jump = sym jump,
    jump_to = sym jump_to,
    jump_through = sym jump_through,
    join = sym join,
    returned = sym calls::returned,
    wait = sym wait,
    jump_filter = const 8 * layout::JUMP_FILTER,
    waiting_mark = const WAITING_MARK,
);

#[cfg(not(scripted))]
use calls::{enter, exit};

#[cfg(scripted)]
unsafe extern "C" {
    #[link_name = "flat_enter_with_room"]
    fn enter();
    #[link_name = "flat_exit_with_room"]
    fn exit();
}

/// This uses the macro and the section of the file above. The numbers are offsets in Go's `g`.
#[cfg(scripted)]
macro_rules! thunks_of_scripts {
    ($file:literal) => {
        global_asm!(
            include_str!($file),
            ".globl flat_enter_with_room, flat_exit_with_room",
            ".hidden flat_enter_with_room, flat_exit_with_room",
            "WITH_ROOM flat_enter_with_room, {enter}",
            "WITH_ROOM flat_exit_with_room, {exit}",
            "WITH_ROOM flat_point_with_room, {point}",
            "THUNK flat_point, flat_point_with_room",
            "THUNK flat_count, {count}",
            enter = sym calls::enter,
            exit = sym calls::exit,
            point = sym calls::point,
            count = sym calls::count,
            lose = sym calls::lose,
            flags = const core::mem::offset_of!(Site, flags),
            has_goroutine = const Site::HAS_GOROUTINE,
            room = const layout::SCRIPT_STACK_BYTES,
            guard_for_c = const 24,
            machine = const 48,
            saved_stack_pointer = const 56,
        );
    };
}
#[cfg(all(scripted, target_arch = "aarch64"))]
thunks_of_scripts!("aarch64_go.s");
#[cfg(all(scripted, target_arch = "x86_64"))]
thunks_of_scripts!("x86_64_go.s");

// A stub calls these functions directly. The jumps only show the engine where they are.
#[cfg(all(target_arch = "x86_64", not(scripted)))]
global_asm!(
    ".section .text.flat_thunks",
    "flat_enter_quickly: jmp {enter}",
    "flat_exit_quickly: jmp {exit}",
    enter = sym calls::enter_quickly,
    exit = sym calls::exit_quickly,
);
#[cfg(all(target_arch = "x86_64", scripted))]
global_asm!(".section .text.flat_thunks", "flat_count_quickly: jmp {}", sym calls::count_quickly);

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

extern "C" fn wait(site: &Site, _: u64, request: u64) {
    home_of(site).wait_for_tool(|deadline| flat_spin(deadline, request) != 0);
}
