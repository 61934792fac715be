//! Turns a plan's arguments into the words that a stub collects, and what a script reads of them.
//!
//! A hook runs in the target, where a bad pointer would be a crash. So it reads only registers and
//! the stack, and the rest is left to the kernel.

use crate::engine::patch::code::{Word, Words};
use crate::engine::recorder::program::{Field, Reads, kind_of};
use crate::model::register::Register;
use crate::plan::{Arguments, Fetch, Number, Operand};
use flat_recorder::script::value::Source;

const MAY_FAULT: &str =
    "an argument is behind a pointer, which only the kernel can follow without the risk of a fault";
const IS_DESCRIPTOR: &str = "only the kernel sees when a descriptor is closed (:fd)";
const TOO_MANY: &str = "its arguments take more than 8 registers";
/// How far from its base a word on the stack may be, so that one instruction reaches it.
const STACK_REACH: i64 = 3968;

/// Where a hook is.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    /// It may be in any function that the call has jumped to, or in its caller.
    Unknown,
    Known {
        has_frame_pointer: bool,
    },
}

/// Adds what is needed to `words`.
pub(super) fn reads_of(
    arguments: &Arguments,
    key: Option<&Operand>,
    stack: Stack,
    words: &mut Words,
) -> Result<Reads, &'static str> {
    let mut field = |operand| field_of(operand, stack, words);
    let mut reads = Reads {
        key: key.map(&mut field).transpose()?,
        group: arguments.group.as_ref().map(&mut field).transpose()?,
        ..Reads::default()
    };
    for (operand, filter) in &arguments.filters {
        reads.filters.push((field(operand)?.source, filter.clone()));
    }
    for (label, operand) in &arguments.shown {
        reads.shown.push((Some(label.as_str().into()), field(operand)?));
    }
    Ok(reads)
}

fn field_of(operand: &Operand, stack: Stack, words: &mut Words) -> Result<Field, &'static str> {
    let (number, enumerators) = match operand {
        Operand::Number(number) => (number, None),
        Operand::Enum(number, names) => (number, Some(names.clone())),
        Operand::Descriptor(_) => return Err(IS_DESCRIPTOR),
        _ => return Err(MAY_FAULT),
    };
    let index = words.add(word_of(number, stack).ok_or(MAY_FAULT)?).ok_or(TOO_MANY)?;
    let source = Source::of_word(index, number.shift, number.width, kind_of(number.style));
    Ok(Field { source, enumerators })
}

fn word_of(number: &Number, stack: Stack) -> Option<Word> {
    let (base, offset) = match &number.word {
        _ if number.index.is_some() => return None,
        Fetch::Constant(value) => return Some(Word::Constant(*value)),
        Fetch::Register(register @ Register::General(own))
            if *register != Register::STACK_POINTER =>
        {
            return Some(Word::Register(*own));
        }
        Fetch::Load(base, offset) => (base, *offset),
        _ => return None,
    };
    let (Fetch::Register(register @ Register::General(base)), Stack::Known { has_frame_pointer }) =
        (&**base, stack)
    else {
        return None;
    };
    let is_on_stack = *register == Register::STACK_POINTER
        || has_frame_pointer && *register == Register::FRAME_POINTER;
    (is_on_stack && offset.abs() <= STACK_REACH)
        .then_some(Word::OnStack { base: *base, offset: offset as i16 })
}
