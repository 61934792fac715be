//! What programs and the kernel hold: their files, names, machine code and stacks.

pub(crate) mod binaries;
pub(crate) mod decode;
pub(crate) mod kallsyms;
pub(crate) mod kernel;
pub(crate) mod name;
pub(crate) mod stacks;
