//! The registers of this machine's architecture.

/// A register that holds an integer or an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    /// A general register, with its DWARF number.
    General(u8),
    InstructionPointer,
}

/// The general registers in DWARF's order, by their names in assembly.
const NAMES: &[&str] = if cfg!(target_arch = "aarch64") {
    &[
        "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
        "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26",
        "x27", "x28", "x29", "x30", "sp",
    ]
} else {
    &[
        "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12",
        "r13", "r14", "r15",
    ]
};

impl Register {
    pub const STACK_POINTER: Self =
        Self::General(if cfg!(target_arch = "aarch64") { 31 } else { 7 });

    pub const FRAME_POINTER: Self =
        Self::General(if cfg!(target_arch = "aarch64") { 29 } else { 6 });

    /// A general register, by the name of all its 64 bits.
    pub fn named(name: &str) -> Option<Self> {
        let number = NAMES.iter().position(|known| *known == name)?;
        Some(Self::General(number as u8))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::General(number) => NAMES[usize::from(number)],
            Self::InstructionPointer if cfg!(target_arch = "aarch64") => "pc",
            Self::InstructionPointer => "rip",
        }
    }
}
