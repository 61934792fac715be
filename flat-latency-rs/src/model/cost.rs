//! How the kernel handles a probe on an instruction.

/// What a probe on an instruction costs, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TrapCost {
    /// The kernel turns the long NOP into a call.
    TrapFree,
    /// The kernel's return trampoline.
    Trampoline,
    /// One trap: the kernel does the instruction's work itself.
    Emulated,
    /// Two traps: the instruction is single-stepped elsewhere.
    Stepped,
}
