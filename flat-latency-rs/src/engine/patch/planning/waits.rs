//! The hooks at which a thread waits for the tool, before it runs code that is not patched yet.

use crate::engine::patch::code::{Event, Hook};
use crate::symbols::decode::Code;
use crate::symbols::decode::patching::{Windows, exec_sites, loader_site};
use flat_recorder::patch::layout::{Site, request};
use std::collections::BTreeMap;

/// Which of those hooks a file has.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::engine::patch) struct Waits {
    pub at_exec: bool,
    pub at_loader: bool,
    /// Whether it also runs `exec` at a place that has no hook.
    pub misses_exec: bool,
}

/// Whether this file may be where a program calls `exec`, or where it loads libraries.
pub(super) fn is_runtime(code: &Code) -> bool {
    let binary = code.binary;
    let is_static = binary.needed_libraries().is_empty();
    is_static || binary.is_go() || binary.soname().is_some_and(|name| name.starts_with("libc."))
}

/// Adds the hooks that `wanted` names, as far as the file has places for them.
pub(super) fn add_waits(
    code: &Code,
    wanted: Waits,
    windows: &mut Windows,
    hooks: &mut BTreeMap<u64, Vec<Hook>>,
) -> Waits {
    let mut add = |address, request| {
        let hook = Hook::new(Event::Wait(request), Site::default(), !code.binary.is_go());
        hooks.entry(address).or_default().push(hook);
    };
    let mut found = Waits::default();
    if !is_runtime(code) || code.binary.has_text_relocations() {
        return found;
    }
    // The C library's loader runs `exec` only when it is started by hand on a static program.
    let is_loader = code.binary.soname().is_some_and(|name| name.starts_with("ld-linux"));
    if wanted.at_exec && !is_loader {
        for instruction in exec_sites(code) {
            if windows.cover_alone(instruction.clone()).is_ok() {
                add(instruction.start, request::EXEC);
                found.at_exec = true;
            } else {
                found.misses_exec = true;
            }
        }
    }
    if wanted.at_loader
        && let Some(Ok(address)) = loader_site(code).map(|function| windows.cover_start(function))
    {
        add(address, request::LIBRARIES);
        found.at_loader = true;
    }
    found
}
