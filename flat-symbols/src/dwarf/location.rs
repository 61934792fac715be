//! Where a parameter is as its function is entered.
//!
//! Optimised code says that directly. Other code names a place in the function's own frame, which is
//! still empty then. The [`Prologue`] tells what will be put there.

use super::Slice;
use super::entry::Entry;
use super::types::Type;
use super::units::Unit;
use crate::Error;
use gimli::{AttributeValue, Expression, Operation, RawLocListEntry as Raw};

/// A 64-bit word that can be read as the function is entered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Word {
    /// This value.
    Constant(u64),
    /// A register, by its DWARF number.
    Register(u16),
    /// The word so many bytes above the stack pointer.
    Stack(i64),
    /// The word so many bytes past where another points.
    Load(Box<Word>, i64),
    /// Another word plus this.
    Sum(Box<Word>, i64),
}

/// A part of a word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bits {
    /// The word.
    pub word: Word,
    /// How many bits lie below the part.
    pub shift: u8,
    /// How many it has. Together they are at most 64.
    pub width: u8,
}

/// What a function's first instructions do. Offsets count from the stack pointer at its entry.
pub trait Prologue {
    /// The registers in which C passes integers, in order.
    fn argument_registers(&self) -> &[u16];
    /// The offset of the canonical frame address.
    fn frame_address(&self) -> i64;
    /// Whether this register is the stack pointer or the frame pointer.
    fn is_frame_register(&self, register: u16) -> bool;
    /// The offset that it holds once the frame is set up, if that is known.
    fn offset_in(&self, register: u16) -> Option<i64>;
    /// The word that these bytes are first filled from, and how many of its bits lie below them.
    fn source_of(&self, offset: i64, bytes: u8) -> Option<(Word, u8)>;
}

pub(super) const OPTIMISED_AWAY: &str = "is optimised away";
const TOO_INVOLVED: &str = "is in a place that is too involved to read";
const UNKNOWN_SLOT: &str = "is in the function's frame, and what is put there cannot be told";

/// Where an object is.
#[derive(Clone)]
pub(super) enum Place {
    /// Nowhere that can be read. The text continues a sentence that starts with the object.
    Lost(&'static str),
    /// In this word, so many bytes from its low end.
    Inside(Word, i64),
    /// In this word, of which only so many low bits count.
    Masked(Word, u32),
    /// So many bytes past where this word points.
    Memory(Word, i64),
    Frame(i64),
    /// So many bytes into an object that is in pieces. Each has its size.
    Pieces(Vec<(u64, Place)>, i64),
}

impl Place {
    /// The place that this word points to.
    pub fn at(word: Word) -> Self {
        match word {
            Word::Sum(word, offset) => Self::Memory(*word, offset),
            word => Self::Memory(word, 0),
        }
    }

    pub fn advanced(mut self, bytes: i64) -> Self {
        if matches!(self, Self::Masked(..)) && bytes != 0 {
            return Self::Lost(TOO_INVOLVED);
        }
        if let Self::Inside(_, offset)
        | Self::Memory(_, offset)
        | Self::Frame(offset)
        | Self::Pieces(_, offset) = &mut self
        {
            *offset = offset.wrapping_add(bytes);
        }
        self
    }

    pub fn address(&self) -> Result<Word, &'static str> {
        match self {
            Self::Memory(word, 0) => Ok(word.clone()),
            Self::Memory(word, offset) => Ok(Word::Sum(Box::new(word.clone()), *offset)),
            Self::Lost(reason) => Err(reason),
            _ => Err("is passed by value, and has no address yet"),
        }
    }

    /// The `width` bits that start `shift` bits into it.
    pub fn read(
        &self,
        shift: u64,
        width: u64,
        prologue: &dyn Prologue,
    ) -> Result<Bits, &'static str> {
        let bytes = shift.saturating_add(width).div_ceil(8);
        if width == 0 || bytes > 8 {
            return Err("is wider than 64 bits");
        }
        let (word, below) = match self {
            Self::Lost(reason) => return Err(reason),
            Self::Inside(word, offset @ 0..8) => (word.clone(), 8 * *offset as u64),
            Self::Masked(word, bits) if shift + width <= u64::from(*bits) => (word.clone(), 0),
            // This is how a `bool` is described.
            Self::Masked(word, 1) if (shift, width) == (0, 8) => {
                return Ok(Bits { word: word.clone(), shift: 0, width: 1 });
            }
            Self::Inside(..) | Self::Masked(..) => return Err(TOO_INVOLVED),
            Self::Memory(word, offset) => (Word::Load(Box::new(word.clone()), *offset), 0),
            Self::Frame(offset) => {
                let (word, below) = prologue.source_of(*offset, bytes as u8).ok_or(UNKNOWN_SLOT)?;
                (word, below.into())
            }
            Self::Pieces(pieces, offset) => {
                let mut offset = *offset as u64;
                for (size, piece) in pieces {
                    if offset.saturating_add(bytes) <= *size {
                        return piece.clone().advanced(offset as i64).read(shift, width, prologue);
                    }
                    offset = offset.checked_sub(*size).ok_or(TOO_INVOLVED)?;
                }
                return Err(OPTIMISED_AWAY);
            }
        };
        if below + shift + width > 64 {
            return Err(TOO_INVOLVED);
        }
        Ok(Bits { word, shift: (below + shift) as u8, width: width as u8 })
    }

    /// The place that the pointer here points to.
    pub fn followed(&self, prologue: &dyn Prologue) -> Self {
        self.read(0, 64, prologue).map_or_else(Self::Lost, |pointer| Self::at(pointer.word))
    }
}

/// Where `parameter` is at `address`, the entry of `function`.
pub(super) fn locate(
    function: &Entry,
    parameter: &Entry,
    address: u64,
    prologue: &dyn Prologue,
) -> Result<Place, Error> {
    if let Some(constant) = parameter.die.attr(gimli::DW_AT_const_value) {
        let value = constant.udata_value().or(constant.sdata_value().map(|value| value as u64));
        return Ok(
            value.map_or(Place::Lost(TOO_INVOLVED), |it| Place::Inside(Word::Constant(it), 0))
        );
    }
    let Some(expression) = expression_at(parameter, gimli::DW_AT_location, address)? else {
        return Ok(Place::Lost(OPTIMISED_AWAY));
    };
    let encoding = parameter.unit.unit.encoding();
    let base = expression_at(function, gimli::DW_AT_frame_base, address)?;
    let frame_base = match base.map(|base| base.operations(encoding).next()).transpose()?.flatten()
    {
        Some(Operation::CallFrameCFA) => Some(prologue.frame_address()),
        Some(Operation::Register { register }) => prologue.offset_in(register.0),
        _ => None,
    };
    let mut evaluation = Evaluation {
        unit: parameter.unit,
        prologue,
        encoding,
        frame_base,
        stack: Vec::new(),
        result: None,
        pieces: Vec::new(),
    };
    let mut operations = expression.operations(encoding);
    for _ in 0..MAX_OPERATIONS {
        match operations.next()? {
            Some(operation) => evaluation.apply(operation),
            None if evaluation.pieces.is_empty() => return Ok(evaluation.take_result()),
            None if is_misdescribed(parameter, &evaluation.pieces)? => {
                return Ok(Place::Lost("is wrongly described by its compiler"));
            }
            None => return Ok(Place::Pieces(evaluation.pieces, 0)),
        }
    }
    Ok(Place::Lost(TOO_INVOLVED))
}

/// Some versions of Go leave out the padding between pieces, or put an unused piece where its neighbour is.
fn is_misdescribed(parameter: &Entry, pieces: &[(u64, Place)]) -> Result<bool, Error> {
    let language = parameter.unit.root()?.die.attr_value(gimli::DW_AT_language);
    if language != Some(AttributeValue::Language(gimli::DW_LANG_Go)) {
        return Ok(false);
    }
    let described = pieces.iter().fold(0_u64, |sum, (size, _)| sum.saturating_add(*size));
    let is_doubled = |pair: &[(u64, Place)]| matches!(pair, [(_, Place::Frame(one)), (_, Place::Frame(other))] if one == other);
    Ok(Type::of(parameter)?.and_then(|kind| kind.size()) != Some(described)
        || pieces.windows(2).any(is_doubled))
}

const MAX_OPERATIONS: usize = 200;

fn expression_at<'a>(
    entry: &Entry<'_, 'a>,
    name: gimli::DwAt,
    address: u64,
) -> Result<Option<Expression<Slice<'a>>>, Error> {
    let unit = entry.unit.unit;
    let offset = match entry.die.attr_value(name) {
        Some(AttributeValue::Exprloc(expression)) => return Ok(Some(expression)),
        Some(value) => unit.attr_locations_offset(value)?,
        None => None,
    };
    let Some(offset) = offset else { return Ok(None) };
    // GCC gives the value at the entry an empty range if the first statement changes it, and only the raw
    // list has those.
    let (mut list, mut base) = (unit.raw_locations(offset)?, unit.low_pc);
    while let Some(item) = list.next()? {
        let (start, end, expression) = match item {
            Raw::BaseAddress { addr } => {
                base = addr;
                continue;
            }
            Raw::BaseAddressx { addr } => {
                base = unit.address(addr)?;
                continue;
            }
            Raw::AddressOrOffsetPair { begin, end, data }
            | Raw::OffsetPair { begin, end, data } => {
                (base.wrapping_add(begin), base.wrapping_add(end), data)
            }
            Raw::StartEnd { begin, end, data } => (begin, end, data),
            Raw::StartLength { begin, length, data } => (begin, begin.wrapping_add(length), data),
            Raw::StartxEndx { begin, end, data } => {
                (unit.address(begin)?, unit.address(end)?, data)
            }
            Raw::StartxLength { begin, length, data } => {
                (unit.address(begin)?, unit.address(begin)?.wrapping_add(length), data)
            }
            Raw::DefaultLocation { .. } => continue,
        };
        if start == address || (start..end).contains(&address) {
            return Ok(Some(expression));
        }
    }
    Ok(None)
}

/// Runs an expression on places rather than numbers. A value on its stack is the place that it points to.
struct Evaluation<'p, 'a> {
    unit: Unit<'p, 'a>,
    prologue: &'p dyn Prologue,
    encoding: gimli::Encoding,
    frame_base: Option<i64>,
    stack: Vec<Place>,
    /// Set once the present piece is known not to be in memory.
    result: Option<Place>,
    pieces: Vec<(u64, Place)>,
}

impl Evaluation<'_, '_> {
    fn pop(&mut self) -> Place {
        self.stack.pop().unwrap_or(Place::Lost(OPTIMISED_AWAY))
    }

    fn take_result(&mut self) -> Place {
        let place = self.result.take().unwrap_or_else(|| match self.pop() {
            Place::Masked(..) => Place::Lost(TOO_INVOLVED),
            address => address,
        });
        self.stack.clear();
        place
    }

    fn apply(&mut self, operation: Operation<Slice>) {
        let in_frame = |base: Option<i64>, offset| {
            base.map_or(Place::Lost(UNKNOWN_SLOT), Place::Frame).advanced(offset)
        };
        let place = match operation {
            Operation::Piece { size_in_bits, bit_offset: None } => {
                let place = self.take_result();
                return self.pieces.push((size_in_bits / 8, place));
            }
            Operation::Register { register } => return self.finish(Ok(Word::Register(register.0))),
            Operation::And => match self.pop() {
                Place::Memory(Word::Constant(mask), 0)
                    if mask.trailing_ones() == mask.count_ones() =>
                {
                    self.masked(mask.count_ones())
                }
                _ => Place::Lost(TOO_INVOLVED),
            },
            // LLVM gives a type of one bit the size 0.
            Operation::Convert { base_type } => match self
                .unit
                .entry(base_type)
                .ok()
                .and_then(|it| it.number(gimli::DW_AT_byte_size))
            {
                Some(bytes @ 0..=8) if self.unit.is_llvms() => {
                    self.masked((8 * bytes as u32).max(1))
                }
                _ => Place::Lost(TOO_INVOLVED),
            },
            Operation::StackValue if matches!(self.stack.last(), Some(Place::Masked(..))) => {
                let value = self.pop();
                self.result.get_or_insert(value);
                return;
            }
            Operation::StackValue => {
                let value = self.pop().address();
                return self.finish(value);
            }
            Operation::RegisterOffset { register, offset, .. }
                if self.prologue.is_frame_register(register.0) =>
            {
                in_frame(self.prologue.offset_in(register.0), offset)
            }
            Operation::RegisterOffset { register, offset, .. } => {
                Place::Memory(Word::Register(register.0), offset)
            }
            Operation::FrameOffset { offset } => in_frame(self.frame_base, offset),
            Operation::CallFrameCFA => Place::Frame(self.prologue.frame_address()),
            Operation::UnsignedConstant { value } => Place::at(Word::Constant(value)),
            Operation::SignedConstant { value } => Place::at(Word::Constant(value as u64)),
            Operation::PlusConstant { value } => self.pop().advanced(value as i64),
            Operation::Deref { size: 8, .. }
                if !matches!(self.stack.last(), Some(Place::Masked(..))) =>
            {
                self.pop().followed(self.prologue)
            }
            Operation::EntryValue { expression } => match Expression(expression)
                .operations(self.encoding)
                .next()
            {
                Ok(Some(Operation::Register { register })) => Place::at(Word::Register(register.0)),
                _ => Place::Lost(TOO_INVOLVED),
            },
            _ => return self.finish(Err(TOO_INVOLVED)),
        };
        self.stack.push(place);
    }

    /// Keeps the low bits of a value. Unlike the rest of the stack, the result is no place to load from.
    fn masked(&mut self, bits: u32) -> Place {
        match self.pop() {
            Place::Memory(word, 0) => Place::Masked(word, bits),
            Place::Masked(word, earlier) => Place::Masked(word, bits.min(earlier)),
            _ => Place::Lost(TOO_INVOLVED),
        }
    }

    /// The first verdict on a piece stands.
    fn finish(&mut self, value: Result<Word, &'static str>) {
        self.result.get_or_insert(value.map_or_else(Place::Lost, |word| Place::Inside(word, 0)));
    }
}
