//! Whether an instruction that may fault may be moved.
//!
//! A handler that mends the fault, jumps away or reports a crash does not mind. One that throws an
//! exception finds no unwinding information for the new address, and a runtime such as Go's or the
//! JVM does not know the address as its own. What a handler does cannot be told from outside, so
//! this goes by what the program's files could do.

use crate::symbols::binaries::has_short_name;
use crate::symbols::decode::Code;

const INSTALLERS: [&str; 6] =
    ["sigaction", "signal", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal"];
/// How C++, Ada and D throw.
const THROWERS: [&str; 4] =
    ["__cxa_throw", "__gnat_raise_exception", "_d_throwdwarf", "_d_throw_exception"];
/// Runtimes that turn a fault into an exception of their own, by its address.
const RUNTIMES: [&str; 4] = ["libjvm", "libcoreclr", "libmonosgen", "libjulia-internal"];

/// Whether a program made of these files may come to have a handler that minds. For one that is
/// running, `has_handler` says whether it has any handler for faults now.
pub(crate) fn may_recover_from_faults(files: &[Code], has_handler: Option<bool>) -> bool {
    let mentions_any = |code: &Code, names: &[&str]| names.iter().any(|name| code.mentions(name));
    let installs = |code: &Code| {
        !has_short_name(&code.binary.open.path, "libc") && mentions_any(code, &INSTALLERS)
    };
    let has_any_handler = || has_handler == Some(true) || files.iter().any(installs);
    files.iter().any(|code| {
        let binary = code.binary;
        // A static program without symbols shows only that it has tables for exceptions.
        let is_opaque =
            binary.is_stripped() && binary.needed_libraries().is_empty() && binary.is_program();
        binary.is_go()
            || RUNTIMES.iter().any(|name| has_short_name(&binary.open.path, name))
            || is_opaque && binary.elf.section_range(".gcc_except_table").is_some()
            || mentions_any(code, &THROWERS)
                && (installs(code) || binary.is_program() && has_any_handler())
    })
}
