//! Operands and argument registers, as values that an engine can fetch.

use crate::model::event::Style;
use crate::model::register::Register;
use crate::plan::{Fetch, Number, Operand, Pairing};
use crate::spec::{Arg, ArgName, Cast};
use crate::symbols::binaries::Binary;
use crate::symbols::binaries::NATIVE;
use sdt_reader::{Architecture, Argument, Location, Marker, ValueType};

/// Where functions take and leave their values. The numbers are DWARF's.
struct CallingConvention {
    arguments: &'static [u8],
    go_arguments: &'static [u8],
    goroutine: u8,
    result: u8,
}

const CONVENTION: CallingConvention = match NATIVE {
    Architecture::Aarch64 => CallingConvention {
        arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
        go_arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
        goroutine: 28,
        result: 0,
    },
    _ => CallingConvention {
        // rdi, rsi, rdx, rcx, r8 and r9.
        arguments: &[5, 4, 1, 2, 8, 9],
        // rax, rbx, rcx, rdi, rsi, and r8 to r11.
        go_arguments: &[0, 3, 2, 5, 4, 8, 9, 10, 11],
        goroutine: 14,
        result: 0,
    },
};

/// On aarch64, this holds the return address.
const LINK_REGISTER: u8 = 30;
const STACK_POINTER: Fetch = Fetch::Register(Register::STACK_POINTER);
/// The address of the probed instruction.
pub(super) const INSTRUCTION_POINTER: Fetch = Fetch::Register(Register::InstructionPointer);

fn general(number: u8) -> Fetch {
    Fetch::Register(Register::General(number))
}

/// The frame of an ordinary function, at its entry or a `ret`; or after that `ret`.
pub(super) fn frame(has_returned: bool) -> Pairing {
    let popped = if has_returned && NATIVE == Architecture::X86_64 { 8 } else { 0 };
    Pairing::Frame { address: STACK_POINTER, popped }
}

/// A Go function's frame. The goroutine's record starts with its stack's bottom and top.
pub(super) fn goroutine_frame() -> Pairing {
    let id = general(CONVENTION.goroutine);
    Pairing::Goroutine {
        stack_top: Fetch::Load(Box::new(id.clone()), 8),
        id,
        stack_pointer: STACK_POINTER,
    }
}

/// The identity that an annotated function's sites carry.
pub(super) fn call_identity() -> Pairing {
    Pairing::Frame { address: general(CONVENTION.arguments[0]), popped: 0 }
}

pub(super) fn return_address() -> Fetch {
    match NATIVE {
        Architecture::Aarch64 => general(LINK_REGISTER),
        _ => Fetch::Load(Box::new(STACK_POINTER), 0),
    }
}

/// How a function takes its arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Convention {
    C,
    Go,
    /// Go's assembly, and all of Go before it came to use registers.
    GoStack,
}

/// The word so many bytes above the stack pointer.
pub(super) fn on_stack(offset: i64) -> Fetch {
    Fetch::Load(Box::new(STACK_POINTER), offset)
}

pub(super) fn goroutine() -> Fetch {
    general(CONVENTION.goroutine)
}

pub(super) const RESULT_REGISTER: u8 = CONVENTION.result;

/// `None` unless a function may take an argument in the register with this DWARF number.
pub(super) fn argument_register(number: u16, convention: Convention) -> Option<Fetch> {
    let registers =
        if convention == Convention::C { CONVENTION.arguments } else { CONVENTION.go_arguments };
    registers.iter().find(|known| u16::from(**known) == number).copied().map(general)
}

pub(super) fn result() -> Fetch {
    general(CONVENTION.result)
}

/// A function's integer argument or result, by its position. Errors continue a sentence that starts
/// with the function.
pub(super) fn function_argument(
    arg: &Arg,
    convention: Convention,
    at_return: bool,
) -> Result<Operand, String> {
    let registers =
        if convention == Convention::C { CONVENTION.arguments } else { CONVENTION.go_arguments };
    let word_at = |index: usize| match convention {
        Convention::GoStack => (index < registers.len()).then(|| on_stack(8 + 8 * index as i64)),
        _ => registers.get(index).copied().map(general),
    };
    let number = |word| Number::new(word, 8, Style::Signed);
    let missing = || {
        format!(
            "has no {}: a plain function has arg0 to arg{}, and ret",
            arg.which,
            registers.len() - 1
        )
    };
    // Go passes a string's length in the next word, and returns values where it takes them.
    let (word, next) = match arg.which {
        ArgName::Index(index) => (word_at(index).ok_or_else(missing)?, index + 1),
        _ if arg.is_result() && convention == Convention::GoStack => {
            return Err("leaves its results on the stack, where ret cannot be read".into());
        }
        _ if at_return && arg.is_result() => (result(), 1),
        _ => return Err(missing()),
    };
    Ok(if arg.is_text() {
        Operand::Text {
            pointer: word,
            length: word_at(next).filter(|_| convention != Convention::C).map(number),
        }
    } else {
        Operand::Number(number(word))
    })
}

/// A marker's operands, by name where they have one, with strings as strings.
pub(super) fn operands(marker: &Marker) -> Vec<Arg> {
    let operand = |(index, argument): (usize, &Argument)| {
        let which = match &argument.name {
            _ if argument.value_type == Some(ValueType::Length) => return None,
            Some(name) => ArgName::Name(name.clone()),
            None if is_return(marker) => Arg::named("ret").which,
            None => ArgName::Index(index),
        };
        Some(Arg { cast: is_string(argument).then_some(Cast::Text), ..Arg::plain(which) })
    };
    marker.args.iter().enumerate().filter_map(operand).collect()
}

fn is_return(marker: &Marker) -> bool {
    marker.site.as_ref().is_some_and(|site| site.role == sdt_reader::Role::Return)
}

fn index_of(arg: &Arg, marker: &Marker) -> Option<usize> {
    match &arg.which {
        ArgName::Index(index) => Some(*index).filter(|index| *index < marker.args.len()),
        _ if arg.is_result() && is_return(marker) && !marker.args.is_empty() => Some(0),
        ArgName::Name(name) => {
            marker.args.iter().position(|argument| argument.name.as_ref() == Some(name))
        }
    }
}

fn is_string(argument: &Argument) -> bool {
    matches!(argument.value_type, Some(ValueType::Str | ValueType::Bytes | ValueType::CStr))
}

/// Whether `arg` asks for a string where one of an annotated function's markers has none.
pub(super) fn follows_raw_pointer(arg: &Arg, marker: &Marker) -> bool {
    let is_read_here = is_return(marker) == arg.is_result();
    let index = index_of(arg, marker).filter(|_| is_read_here && arg.is_text());
    index.is_some_and(|index| !is_string(&marker.args[index]))
}

/// A marker's operand. Errors continue a sentence that starts with it.
pub(super) fn marker_argument(
    arg: &Arg,
    binary: &Binary,
    marker: &Marker,
) -> Result<Operand, String> {
    let index =
        index_of(arg, marker).ok_or_else(|| format!("has no {arg}: {}", operands_of(marker)))?;
    let operand = |index: usize| {
        let argument = marker.args.get(index).ok_or("lacks its string's length")?;
        number(argument, binary, marker.address).ok_or_else(|| {
            format!("has arg{index} at `{}`, where the kernel cannot read it", argument.text)
        })
    };

    let value_type = marker.args[index].value_type;
    let is_slice = matches!(value_type, Some(ValueType::Str | ValueType::Bytes));
    let number = operand(index)?;
    if !(arg.is_text() || is_string(&marker.args[index]) && matches!(arg.which, ArgName::Name(_))) {
        return Ok(Operand::Number(number));
    }
    if number.width != 64 || number.index.is_some() || matches!(number.word, Fetch::Constant(_)) {
        return Err(format!(
            "has no readable pointer in arg{index} (`{}`)",
            marker.args[index].text
        ));
    }
    Ok(Operand::Text {
        pointer: number.word,
        length: is_slice.then(|| operand(index + 1)).transpose()?,
    })
}

fn operands_of(marker: &Marker) -> String {
    let describe = |(index, argument): (usize, &Argument)| match &argument.name {
        Some(name) => format!("arg{index} ({name})"),
        None => format!("arg{index}"),
    };
    match marker.args.iter().enumerate().map(describe).collect::<Vec<_>>().join(", ") {
        list if !list.is_empty() => format!("it has {list}"),
        _ if marker.site.as_ref().is_some_and(|site| site.role == sdt_reader::Role::Entry) => {
            "list it in #[flat::probe(args(..))]".into()
        }
        _ => "it has no arguments".into(),
    }
}

fn number(argument: &Argument, binary: &Binary, site: u64) -> Option<Number> {
    let style = match (argument.value_type, argument.size) {
        (_, 16) => return None,
        (Some(ValueType::Bool), _) => Style::Bool,
        (Some(ValueType::Char), _) => Style::Char,
        (Some(ValueType::Pointer | ValueType::Str | ValueType::Bytes | ValueType::CStr), _) => {
            Style::Address
        }
        (kind, size) if argument.is_float || kind == Some(ValueType::Float) => match size {
            4 => Style::Float32,
            8 => Style::Float64,
            _ => return None,
        },
        _ if argument.is_signed => Style::Signed,
        _ => Style::Unsigned,
    };
    let plain = |word| Number::new(word, argument.size, style);
    match argument.location.as_ref()? {
        Location::Constant(value) => Some(plain(Fetch::Constant(*value as u64))),
        Location::Register(name) => Some(Number { shift: name.shift, ..plain(register(name)?) }),
        Location::Memory(memory) => {
            let index =
                memory.index.as_ref().map(register).map_or(Some(None), |index| index.map(Some))?;
            let (word, index) = match (&memory.symbol, &memory.base) {
                (None, Some(base)) => {
                    (Fetch::Load(Box::new(register(base)?), memory.offset), index)
                }
                (None, None) => return None,
                (Some(symbol), base) => {
                    let distance = binary
                        .symbol_address(symbol)?
                        .wrapping_sub(site)
                        .wrapping_add_signed(memory.offset);
                    let start =
                        Fetch::Static(binary.elf.file_offset(site)?.wrapping_add(distance) as i64);
                    // In `table(%rax)` the base is the index.
                    match (base, index) {
                        (Some(base), None) => (start, Some(register(base)?)),
                        (None, index) => (start, index),
                        _ => return None,
                    }
                }
            };
            Some(Number { index: index.map(|index| (index, memory.scale)), ..plain(word) })
        }
        _ => None,
    }
}

fn register(register: &sdt_reader::Register) -> Option<Fetch> {
    Register::named(&register.name).map(Fetch::Register)
}
