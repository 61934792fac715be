//! Finds the script that a run has for a function, at that function's first call.
//!
//! The call may be in an allocator or a signal handler, so nothing here allocates.

use crate::path::{declared_path_in, is_declared};
use crate::pattern::{matches, names_function_in};
use crate::text::StackText;
use flat_recorder::functions::Function;
use flat_recorder::script::Program;
use flat_recorder::script::layout::{LONGEST_LIST, LONGEST_TEXT, kind, node, program};
use flat_recorder::script::nodes::Key;
use flat_recorder::script::value::Value;

type Path = StackText<{ node::LONGEST_PATH }>;

/// The index that stands for an argument which the function lacks.
const NO_ARGUMENT: usize = 15;

#[cold]
#[inline(never)]
pub(super) fn bind(program: Program, function: &impl Function) -> Option<usize> {
    let owner = if !is_declared(function.path()) {
        node_of_respelled(program, function)?
    } else {
        node_of(program, function, function.path())?
    };
    program.flag(owner, function.flags());
    let names = function.argument_names();
    let key = Key::new(owner, Value::text(names.as_bytes(), kind::BINDING));
    program.intern(key, |binding| program.set(binding + node::ARGUMENTS, indices(program, names)))
}

/// Only this needs much of the stack.
#[inline(never)]
fn node_of_respelled(program: Program, function: &impl Function) -> Option<usize> {
    node_of(program, function, &declared_path_in::<Path>(function.path()))
}

/// The tool has made the nodes of the functions that it knew of. Others go by its patterns.
fn node_of(program: Program, function: &impl Function, path: &str) -> Option<usize> {
    let names_it = |pattern: u64| {
        let mut buffer = [0; LONGEST_TEXT];
        let pattern = str::from_utf8(program.text(pattern as u32 as usize, &mut buffer));
        pattern.is_ok_and(|it| names_function_in::<Path>(it, path) || matches(it, function.stem()))
    };
    let list = |word| program.items(program.position(word), program::MAX_PATTERNS);
    let script = || {
        if !list(program::WANTED).any(names_it) || list(program::EXCEPTED).any(names_it) {
            return None;
        }
        let mut rules = list(program::RULES);
        loop {
            let (pattern, script) = (rules.next()?, rules.next()?);
            if names_it(pattern) {
                return Some(script);
            }
        }
    };
    let key = Key::new(0, Value::text(path.as_bytes(), kind::FUNCTION));
    program.intern(key, |node| program.set(node + node::SCRIPT, script().unwrap_or(0)))
}

/// Four bits for each name that the run asks for: its index among `names`.
fn indices(program: Program, names: &str) -> u64 {
    let mut indices = 0;
    for (place, wanted) in program.items(program.position(program::NAMES), LONGEST_LIST).enumerate()
    {
        let mut buffer = [0; LONGEST_TEXT];
        let wanted = program.text(wanted as u32 as usize, &mut buffer);
        let index = names.split(',').position(|name| name.as_bytes() == wanted);
        indices |= (index.unwrap_or(NO_ARGUMENT) as u64) << (4 * place);
    }
    indices
}
