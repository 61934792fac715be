//! The time and the CPU number, without a system call.

#![allow(unsafe_code)]

use super::layout::arena;
use crate::script::layout::UNKNOWN_CPU;
use core::arch::asm;

/// `tick` is the nanoseconds in a tick, times 2^32.
#[inline(always)]
pub fn to_nanos(ticks: u64, tick: u64) -> u64 {
    ((u128::from(ticks) * u128::from(tick)) >> 32) as u64
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: the tool picks this clock only where the kernel's own reads the TSC in user space.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets user space read the virtual counter. The barrier keeps the read in order.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

/// The ticks in a second of aarch64's counter, which the firmware states.
#[cfg(target_arch = "aarch64")]
pub fn counter_frequency() -> u64 {
    let hertz;
    // SAFETY: Linux lets user space read this register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    hertz
}

/// Whether this CPU has `rdpid`.
pub fn has_rdpid() -> bool {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    unsafe {
        use core::arch::x86_64::{__cpuid, __cpuid_count};
        __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & (1 << 22) != 0
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The CPU's number, from what [`shard`] has given. Above it, Linux keeps the number of the node.
#[inline(always)]
pub fn cpu_of(shard: usize) -> u32 {
    if cfg!(target_arch = "x86_64") { shard as u32 & 0xfff } else { UNKNOWN_CPU }
}

/// A number that two threads running at once are unlikely to share. Any value would be correct.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn shard(flags: u64) -> usize {
    /// The segment whose limit Linux sets to the CPU's number.
    const CPU_SEGMENT: usize = 15 * 8 + 3;
    let mut cpu = 0;
    // SAFETY: `rdpid` runs only where the tool has found it, and `lsl` cannot fault.
    unsafe {
        if flags & arena::FLAG_HAS_RDPID != 0 {
            asm!("rdpid {}", out(reg) cpu, options(nomem, nostack, preserves_flags));
        } else {
            asm!("lsl {:e}, {:e}", inout(reg) cpu, in(reg) CPU_SEGMENT, options(nomem, nostack));
        }
    }
    cpu
}

/// aarch64 has no instruction for the CPU's number, so this is a hash of the thread pointer.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn shard(_flags: u64) -> usize {
    let _ = arena::FLAG_HAS_RDPID;
    let thread: usize;
    // SAFETY: it reads a register of the thread's own.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) thread, options(nomem, nostack, preserves_flags)) };
    super::arena::scatter(thread)
}
