//! Probes whose names are known only at run time: those of `probed` and of `tracing`'s spans.
//!
//! They have no sites of their own, so only the recorder and the hooks see them.

use super::function::Function;
use super::guard::flag;
use crate::once::LeakedOnce;

const BUCKETS: usize = 256;

struct Node {
    function: Function,
    next: LeakedOnce<Node>,
}

/// The probe of this name whose arguments have these names. It is made at its first use, and is
/// never freed.
pub(crate) fn function(name: &'static str, argument_names: &str) -> &'static Function {
    static TABLE: [LeakedOnce<Node>; BUCKETS] = [const { LeakedOnce::new() }; BUCKETS];

    let make = || {
        let names = String::from(argument_names).leak();
        let function = Function::new(name, flag::FUTURE | flag::MOVES, names, None);
        Node { function, next: LeakedOnce::new() }
    };
    let hash =
        name.bytes().fold(0_usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let mut node = TABLE[hash % BUCKETS].get_or_init(make);
    while (node.function.stem, node.function.argument_names) != (name, argument_names) {
        node = node.next.get_or_init(make);
    }
    &node.function
}

/// Leaves a marker in the program, which tells a tool that any name may be a probe's. It is inline,
/// so a program that names no probe at run time lacks it.
#[inline(always)]
#[allow(
    unsafe_code,
    named_asm_labels,
    unused_imports,
    reason = "lints see into this crate's own macros"
)]
pub(crate) fn declare() {
    crate::mark!(flat, named_at_run_time);
}
