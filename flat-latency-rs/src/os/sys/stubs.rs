//! Empty functions with known instructions, on which to measure what a probe itself costs.

use crate::model::cost::TrapCost;

/// A function and its two sites, as offsets into the block of stubs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stub {
    begin: usize,
    end: usize,
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use super::{Stub, TrapCost};

    pub(super) const ALIGNMENT: usize = 64;

    // Aligned, so that no long NOP crosses a page, where the kernel would refuse it.
    #[unsafe(naked)]
    pub(super) extern "C" fn code() {
        core::arch::naked_asm!(
            ".balign 64",
            ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0", // 0: the long NOP
            ".byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0", // 10
            "ret",
            ".balign 32",
            "nop; nop; ret", // 32
            ".balign 8",
            "nop; ret", // 40
            ".balign 4",
            "mov eax, eax; ret", // 44
            ".balign 4",
            "nop; ret", // 48
            ".balign 4",
            "mov eax, eax; ret", // 52
        )
    }

    pub(super) fn stub(begin: TrapCost, end: TrapCost) -> Stub {
        let (begin, end) = match (begin, end) {
            (TrapCost::TrapFree, _) => (0, 10),
            (TrapCost::Emulated, TrapCost::Stepped) => (40, 41),
            (TrapCost::Emulated, TrapCost::Trampoline) => (48, 48),
            (TrapCost::Stepped, TrapCost::Trampoline) => (52, 52),
            (TrapCost::Stepped, _) => (44, 46),
            _ => (32, 33),
        };
        Stub { begin, end }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use super::{Stub, TrapCost};

    pub(super) const ALIGNMENT: usize = 4;

    #[unsafe(naked)]
    pub(super) extern "C" fn code() {
        core::arch::naked_asm!(
            "b 1f; 1: ret",                // 0
            "mov x0, x0; ret",             // 8
            "mov x0, x0; mov x0, x0; ret", // 16
            "b 2f; 2: ret",                // 28
            "mov x0, x0; ret",             // 36
        )
    }

    // A branch is emulated by every kernel, and a NOP only by recent ones.
    pub(super) fn stub(begin: TrapCost, end: TrapCost) -> Stub {
        let (begin, end) = match (begin, end) {
            (TrapCost::Stepped, TrapCost::Trampoline) => (36, 36),
            (_, TrapCost::Trampoline) => (28, 28),
            (TrapCost::Stepped, TrapCost::Stepped) => (16, 20),
            (TrapCost::Stepped, _) | (_, TrapCost::Stepped) => (8, 12),
            _ => (0, 4),
        };
        Stub { begin, end }
    }
}

/// The address that the offsets of a [`Stub`] count from.
fn stubs() -> usize {
    (arch::code as *const ()).expose_provenance().next_multiple_of(arch::ALIGNMENT)
}

impl Stub {
    /// The stub whose two sites cost what a probe's do.
    pub fn like(begin: TrapCost, end: TrapCost) -> Self {
        arch::stub(begin, end)
    }

    /// The addresses of its two sites.
    pub fn sites(&self) -> [u64; 2] {
        [self.begin, self.end].map(|offset| (stubs() + offset) as u64)
    }

    pub fn call(&self) {
        let address = std::ptr::with_exposed_provenance::<()>(stubs() + self.begin);
        // SAFETY: each `begin` is the first instruction of a stub, which changes only a scratch
        // register and returns.
        unsafe { std::mem::transmute::<*const (), extern "C" fn()>(address)() }
    }
}
