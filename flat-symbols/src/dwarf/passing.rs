//! Where a function's caller has put each parameter.
//!
//! DWARF describes a variable, not what was passed. If a function's first statement changes a parameter
//! and needs no instruction for that, LLVM describes only the new value. So its places are checked
//! against the order in which any caller fills the registers.

use super::DebugInfo;
use super::entry::Entry;
use super::location::{OPTIMISED_AWAY, Place, Prologue, Word, locate};
use super::subprogram::parameters_of;
use super::types::Type;
use crate::Error;

const CHANGED: &str = "is described only as the function has changed it, or as a constant";

#[derive(Clone)]
pub(super) struct Passed<'d, 'a> {
    pub name: &'a str,
    pub kind: Option<Type<'d, 'a>>,
    pub place: Place,
    /// Which of the integer registers the convention gives it, as far as that is known.
    pub position: Option<usize>,
}

impl<'d, 'a> Passed<'d, 'a> {
    /// The parameters of the function that starts at `address`, in the order of the source.
    pub fn to(
        function: &Entry<'d, 'a>,
        address: u64,
        prologue: &dyn Prologue,
    ) -> Result<Vec<Self>, Error> {
        // The address of a record that is returned may take the first register.
        let mut next = Type::of(function)?.is_none_or(|kind| !kind.is_record()).then_some(0);
        let mut all = Vec::new();
        for parameter in parameters_of(function)? {
            let kind = Type::of(&parameter.declared)?;
            let is_float =
                kind.as_ref().is_some_and(|it| it.encoding() == Some(gimli::DW_ATE_float));
            let position = next.filter(|_| kind.as_ref().is_some_and(Type::is_integer));
            if !is_float {
                next = position.map(|position| position + 1);
            }
            let place = match &parameter.compiled {
                Some(compiled) => locate(function, compiled, address, prologue)?,
                None => Place::Lost(OPTIMISED_AWAY),
            };
            all.push(Self { name: parameter.name, kind, place, position });
        }
        if function.unit.is_llvms() {
            discard_changed(&mut all, prologue.argument_registers());
        }
        Ok(all)
    }

    fn usual_register(&self, registers: &[u16]) -> Option<Word> {
        registers.get(self.position?).copied().map(Word::Register)
    }
}

fn discard_changed(all: &mut [Passed], registers: &[u16]) {
    for passed in all.iter_mut() {
        match &passed.place {
            Place::Inside(Word::Sum(word, _), 0)
                if Some(&**word) == passed.usual_register(registers).as_ref() =>
            {
                passed.place = Place::Inside((**word).clone(), 0);
            }
            _ => discard_computed(&mut passed.place),
        }
    }
    let order =
        Vec::from_iter(all.iter().map(|it| {
            registers.iter().position(|known| first_register(&it.place) == Some(*known))
        }));
    for (index, passed) in all.iter_mut().enumerate() {
        let Some(own) = order[index].filter(|own| Some(*own) != passed.position) else { continue };
        let is_out_of_order = order[..index].iter().flatten().any(|earlier| *earlier >= own)
            || order[index + 1..].iter().flatten().any(|later| *later <= own);
        if is_out_of_order {
            passed.place = Place::Lost(CHANGED);
        }
    }
}

fn discard_computed(place: &mut Place) {
    match place {
        Place::Inside(Word::Constant(_) | Word::Sum(..), _) => *place = Place::Lost(CHANGED),
        Place::Pieces(pieces, _) => {
            for (_, piece) in pieces {
                discard_computed(piece);
            }
        }
        _ => {}
    }
}

fn first_register(place: &Place) -> Option<u16> {
    match place {
        Place::Inside(Word::Register(register), _) | Place::Masked(Word::Register(register), _) => {
            Some(*register)
        }
        Place::Pieces(pieces, _) => pieces.iter().find_map(|(_, piece)| first_register(piece)),
        _ => None,
    }
}

impl DebugInfo<'_> {
    /// Whether the integer register of this index may not hold the parameter that the convention puts
    /// there. LLVM drops parameters from a function that no other file can call, and does not rename it.
    pub fn is_rearranged(
        &self,
        address: u64,
        index: usize,
        prologue: &dyn Prologue,
    ) -> Result<bool, Error> {
        let Some(function) = self.subprogram_at(address)? else { return Ok(false) };
        if !function.unit.is_llvms() || function.having(gimli::DW_AT_external)?.is_some() {
            return Ok(false);
        }
        let registers = prologue.argument_registers();
        let is_moved = |passed: &Passed| match passed.place.read(0, 8, prologue) {
            _ if passed
                .position
                .is_none_or(|position| position > index || position >= registers.len()) =>
            {
                false
            }
            Ok(bits) => Some(bits.word) != passed.usual_register(registers),
            Err(_) => passed.position == Some(index),
        };
        Ok(Passed::to(&function, address, prologue)?.iter().any(is_moved))
    }
}
