//! The places at which a process is about to run other code: `exec`, and the loader.

use super::Code;

/// Go passes the number to a function that makes any system call.
const GO_CALLERS: [&str; 2] = ["syscall.forkAndExecInChild1", "syscall.Exec"];

/// The most instructions between the one that sets the number of a system call, and the call.
pub(super) const MAX_DISTANCE: usize = 12;

pub(super) fn is_in_go_caller(code: &Code, address: u64) -> bool {
    let names = code.extent(address).map(|extent| code.at(extent.start)).unwrap_or_default();
    names.iter().any(|function| GO_CALLERS.contains(&function.symbol))
}

/// The empty function that a loader calls, for a debugger's sake, as it maps or unmaps libraries.
pub(crate) fn loader_site(code: &Code) -> Option<u64> {
    code.binary.elf.symbol_address("_dl_debug_state").ok().flatten()
}
