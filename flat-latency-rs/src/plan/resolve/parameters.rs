//! The arguments of a plain function: by position where that is sure, and otherwise by DWARF.

use super::caveats::as_twin;
use super::values::{self, Convention};
use crate::model::event::Style;
use crate::plan::{Fetch, Number, Operand};
use crate::spec::pattern::Pattern;
use crate::spec::{Arg, ArgName, PathStep};
use crate::symbols::decode::{Code, GoFrame, Spills};
use crate::symbols::name::is_clone;
use flat_symbols::{Bits, DebugInfo, NumberKind, Request, Root, Step, Value, Word};
use std::sync::Arc;

/// Only these of Go's packages may have assembly that takes its arguments in registers.
const GO_INTERNALS: [&str; 4] = ["runtime", "internal/", "reflect.", "syscall."];

/// A function, at its entry or at a return.
pub(super) struct Parameters<'a, 'b> {
    pub code: &'a Code<'b>,
    /// What its probe is called.
    pub name: &'a str,
    pub address: u64,
    pub go_frame: Option<GoFrame>,
    pub at_return: bool,
}

impl Parameters<'_, '_> {
    /// Errors continue a sentence that starts with the function.
    pub fn read(&self, arg: &Arg) -> Result<Operand, String> {
        let root = match &arg.which {
            _ if arg.is_result() != self.at_return => {
                return Err(format!("has no {} there", arg.which));
            }
            _ if arg.is_result()
                && (arg.path.is_empty() || self.convention() == Convention::GoStack) =>
            {
                return self.by_position(arg);
            }
            _ if arg.is_result() => Root::Result(values::RESULT_REGISTER.into()),
            ArgName::Index(index) if arg.path.is_empty() && !self.may_have_moved(*index) => {
                return self.by_position(arg);
            }
            ArgName::Index(index) => Root::Register(*index),
            ArgName::Name(name) => Root::Named(name),
        };
        let steps = Vec::from_iter(arg.path.iter().map(|step| match step {
            PathStep::Arrow(field) | PathStep::Dot(field) => Step::Field(field.clone()),
            PathStep::Element(index) => Step::Index(*index),
        }));
        // Where it stands for a register, it must read as that does in any other function.
        let is_register = matches!(root, Root::Register(_)) && steps.is_empty();
        let wants_text = match arg.cast {
            _ if !arg.offsets.is_empty() => Some(false),
            None if !is_register => None,
            _ => Some(arg.is_text()),
        };
        let unreadable = |cause: &flat_symbols::Error| match cause {
            flat_symbols::Error::Argument(problem) => problem.clone(),
            _ => format!("is in {}, and {cause}", self.code.binary.open.name()),
        };
        let info =
            self.code.debug_info().map_err(unreadable)?.ok_or_else(|| self.undescribed(arg))?;
        if let Some(twin) = self.described_twin(info) {
            return Err(format!(
                "is folded with {twin}, and the debug information has only that one's parameters"
            ));
        }
        let value = info.argument(
            self.address,
            Request::new(root, &steps, wants_text),
            &Spills::of(self.code, self.address),
        );
        let value =
            value.map_err(|cause| unreadable(&cause))?.ok_or_else(|| self.undescribed(arg))?;
        let operand = self.operand(value).map(|operand| match operand {
            Operand::Number(number) | Operand::Enum(number, _) if is_register => {
                let is_signed = number.style == Style::Signed || number.width == 64;
                Operand::Number(Number {
                    style: if is_signed { Style::Signed } else { Style::Unsigned },
                    ..number
                })
            }
            other => other,
        });
        operand.ok_or_else(|| {
            format!("has {} in a place that a kernel probe cannot read, such as a floating-point register", arg.label())
        })
    }

    /// Another function at this address, if that is the one which DWARF describes.
    fn described_twin(&self, info: &DebugInfo) -> Option<String> {
        let (aliases, described) =
            (self.code.at(self.address), info.symbol_at(self.address).ok()??);
        let own = aliases.iter().find(|it| Pattern::new(self.name).name_of(it).is_some())?;
        as_twin(self.code, self.name, own, aliases.iter().find(|it| it.symbol == described)?)
    }

    fn convention(&self) -> Convention {
        let is_assembly =
            || self.code.at(self.address).iter().any(|it| it.symbol.ends_with(".abi0"));
        match self.go_frame {
            None => Convention::C,
            Some(_) if self.code.has_go_registers() && !is_assembly() => Convention::Go,
            Some(_) => Convention::GoStack,
        }
    }

    fn by_position(&self, arg: &Arg) -> Result<Operand, String> {
        let convention = self.convention();
        let is_internal = |symbol: &str| GO_INTERNALS.iter().any(|start| symbol.starts_with(start));
        if convention == Convention::GoStack
            && self.code.has_go_registers()
            && self.code.binary.is_stripped()
            && self.code.at(self.address).iter().any(|it| is_internal(it.symbol))
        {
            return Err(
                "is assembly, and a stripped program does not tell where that takes its arguments"
                    .into(),
            );
        }
        values::function_argument(arg, convention, self.at_return)
    }

    /// The symbol of a clone, unless the same code has a plain name too.
    fn clone_symbol(&self) -> Option<&str> {
        let names = self.code.at(self.address);
        Some(names.first()?.symbol)
            .filter(|_| self.go_frame.is_none() && names.iter().all(|it| is_clone(it.symbol)))
    }

    /// DWARF is consulted only where that is quick, since few functions need it.
    fn may_have_moved(&self, index: usize) -> bool {
        let is_rearranged = || {
            let info = self.code.debug_info().ok()??;
            info.is_rearranged(self.address, index, &Spills::of(self.code, self.address)).ok()
        };
        self.clone_symbol().is_some()
            || self.go_frame.is_none()
                && self.code.binary.has_own_dwarf()
                && is_rearranged() == Some(true)
    }

    fn undescribed(&self, arg: &Arg) -> String {
        let file = self.code.binary.open.name();
        let cure = "Build it with -g, install its debug package or set DEBUGINFOD_URLS";
        match self.clone_symbol() {
            Some(clone) => format!(
                "is compiled as the clone {clone}, which may have dropped or moved {}, and {file} has no debug information to tell. {cure}",
                arg.which
            ),
            None => format!(
                "has no {}, since {file} has no debug information on it. {cure}; or use arg0, arg1 ... and ret, with offsets as in arg0+8",
                arg.label()
            ),
        }
    }

    fn operand(&self, value: Value) -> Option<Operand> {
        let (bits, kind) = match value {
            Value::Text(pointer, None) => {
                return Some(Operand::Text { pointer: self.fetch(pointer)?, length: None });
            }
            Value::Text(pointer, Some(length)) => {
                let length = Some(self.number(length, Style::Unsigned)?);
                return Some(Operand::Text { pointer: self.fetch(pointer)?, length });
            }
            Value::Characters(start, count) => {
                let length = Some(Number::new(Fetch::Constant(count), 8, Style::Unsigned));
                return Some(Operand::UntilNul(Box::new(Operand::Text {
                    pointer: self.fetch(start)?,
                    length,
                })));
            }
            Value::Number(bits, kind) => (bits, kind),
            _ => return None,
        };
        let style = match (&kind, bits.width) {
            (NumberKind::Unsigned | NumberKind::Enum(false, _), _) => Style::Unsigned,
            (NumberKind::Signed | NumberKind::Enum(true, _), _) => Style::Signed,
            (NumberKind::Address, _) => Style::Address,
            (NumberKind::Bool, _) => Style::Bool,
            (NumberKind::Char, _) => Style::Char,
            (NumberKind::Float, 32) => Style::Float32,
            (NumberKind::Float, 64) => Style::Float64,
            _ => return None,
        };
        let number = self.number(bits, style)?;
        let NumberKind::Enum(_, names) = kind else { return Some(Operand::Number(number)) };
        // Of two names for one value, the first stays.
        let names =
            names.into_iter().rev().map(|(value, name)| (number.as_read(value), name)).collect();
        Some(Operand::Enum(number, Arc::new(names)))
    }

    fn number(&self, bits: Bits, style: Style) -> Option<Number> {
        Some(Number {
            shift: bits.shift,
            width: bits.width,
            ..Number::new(self.fetch(bits.word)?, 8, style)
        })
    }

    fn fetch(&self, word: Word) -> Option<Fetch> {
        Some(match word {
            Word::Constant(value) => Fetch::Constant(value),
            Word::Register(_) if self.at_return => values::result(),
            // A compiler may name the register that a parameter is moved to, which holds something else yet.
            Word::Register(number) => values::argument_register(number, self.convention())?,
            Word::Stack(offset) => values::on_stack(offset),
            Word::Load(pointer, offset) => self.fetch(*pointer)?.follow(offset),
            Word::Sum(word, addend) => Fetch::Sum(Box::new(self.fetch(*word)?), addend),
            _ => return None,
        })
    }
}
