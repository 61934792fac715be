//! From a parameter's name, through pointers and fields, to a number or a string.

use super::DebugInfo;
use super::entry::{Entry, LONGEST_CHAIN, endless};
use super::location::{Bits, Place, Prologue, Word};
use super::passing::Passed;
use super::types::Type;
use crate::Error;

/// The types that are text without being asked to be, by how their names start.
const STRINGS: [&str; 7] = [
    "&str",
    "&mut str",
    "alloc::boxed::Box<str,",
    "alloc::boxed::Box<str>",
    "basic_string<char,",
    "basic_string_view<char,",
    "string",
];
/// What the members are called that hold the length of some text.
const LENGTHS: [&str; 6] = ["len", "length", "size", "_M_len", "_M_string_length", "__size_"];
/// The most members that are searched for some text's pointer and length.
const MAX_PARTS: usize = 64;

/// Where a path starts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Root<'r> {
    /// The parameter of this name.
    Named(&'r str),
    /// The parameter that the calling convention would put in this one of its integer registers.
    Register(usize),
    /// What the function returns, in the register with this DWARF number.
    Result(u16),
}

/// One step along a path. Pointers on the way are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A member.
    Field(String),
    /// An element of an array, or of what a pointer points to.
    Index(u32),
}

/// What to read of a call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'r> {
    root: Root<'r>,
    steps: &'r [Step],
    wants_text: Option<bool>,
}

impl<'r> Request<'r> {
    /// With `wants_text` unset, the type decides between a string and a number.
    pub fn new(root: Root<'r>, steps: &'r [Step], wants_text: Option<bool>) -> Self {
        Self { root, steps, wants_text }
    }
}

/// How to read an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// These bits.
    Number(Bits, NumberKind),
    /// The bytes that a word points to, up to the length or else a NUL.
    Text(Word, Option<Bits>),
    /// The bytes that a word points to, up to a NUL or else this many.
    Characters(Word, u64),
}

/// What the bits of a number mean.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum NumberKind {
    Unsigned,
    Signed,
    Address,
    Bool,
    Char,
    Float,
    /// Whether it is signed, and the name of each value.
    Enum(bool, Vec<(u64, String)>),
}

/// Something of the program's, as the function is entered.
#[derive(Clone)]
struct Object<'d, 'a> {
    /// The path to it, for a message.
    path: String,
    /// `None` is `void`.
    kind: Option<Type<'d, 'a>>,
    place: Place,
    /// For a bit field, the bits below it and its own.
    field: Option<(u64, u64)>,
}

impl DebugInfo<'_> {
    /// How to read an argument of the function at `address`. `None` if that function is not described.
    pub fn argument(
        &self,
        address: u64,
        request: Request,
        prologue: &dyn Prologue,
    ) -> Result<Option<Value>, Error> {
        let Some(function) = self.subprogram_at(address)? else { return Ok(None) };
        let mut object = root_of(&function, address, request.root, prologue)?;
        for step in request.steps {
            object = match step {
                Step::Field(name) => object.dereferenced(prologue)?.member(name)?,
                Step::Index(index) => object.element(*index, prologue)?,
            };
        }
        let text = match request.wants_text {
            Some(false) => None,
            wanted => object.text(wanted.is_some(), prologue)?,
        };
        match text {
            None if request.wants_text == Some(true) => Err(object
                .fails(&format!("is of the type `{}`, which holds no text", object.type_name()?))),
            None => object.number(prologue).map(Some),
            text => Ok(text),
        }
    }
}

fn root_of<'d, 'a>(
    function: &Entry<'d, 'a>,
    address: u64,
    root: Root,
    prologue: &dyn Prologue,
) -> Result<Object<'d, 'a>, Error> {
    let passed = Passed::to(function, address, prologue)?;
    let (wanted, found) = match root {
        Root::Result(register) => {
            // Anything larger comes back in other ways.
            let kind = Type::of(function)?.filter(Type::is_integer);
            let place = if kind.is_some() {
                Place::Inside(Word::Register(register), 0)
            } else {
                Place::Lost("is no integer or pointer")
            };
            return Ok(Object { path: "ret".into(), kind, place, field: None });
        }
        Root::Named(name) => (name.to_owned(), passed.iter().find(|it| it.name == name)),
        Root::Register(index) => {
            (format!("arg{index}"), passed.iter().find(|it| it.position == Some(index)))
        }
    };
    let Some(Passed { name, kind, place, .. }) = found.cloned() else {
        let names = Vec::from_iter(passed.iter().map(|it| it.name).filter(|name| !name.is_empty()));
        let known = if names.is_empty() { "no parameters".into() } else { names.join(", ") };
        return Err(Error::Argument(format!("has no {wanted}: it has {known}")));
    };
    Ok(Object { path: name.into(), kind, place, field: None })
}

impl<'d, 'a> Object<'d, 'a> {
    /// `problem` continues a sentence that starts with the object.
    fn fails(&self, problem: &str) -> Error {
        Error::Argument(format!("has {}, but that {problem}", self.path))
    }

    fn type_name(&self) -> Result<String, Error> {
        self.kind.as_ref().map_or(Ok("void".into()), Type::name)
    }

    /// What it points to, through any number of pointers.
    fn dereferenced(&self, prologue: &dyn Prologue) -> Result<Self, Error> {
        let mut object = self.clone();
        for _ in 0..LONGEST_CHAIN {
            let Some(pointer) = object.kind.as_ref().filter(|kind| kind.is_pointer()) else {
                return Ok(object);
            };
            (object.kind, object.place) = (Type::of(&pointer.0)?, object.place.followed(prologue));
        }
        Err(endless())
    }

    fn members(&self) -> Result<Vec<(&'a str, Self)>, Error> {
        let Some(record) = self.kind.as_ref().filter(|kind| kind.is_record()) else {
            return Ok(Vec::new());
        };
        let mut members = Vec::new();
        for member in record.members()? {
            members.push((
                member.name,
                Self {
                    path: format!("{}.{}", self.path, member.name),
                    kind: Type::of(&member.entry)?,
                    place: self.place.clone().advanced((member.bit_offset / 8) as i64),
                    field: member.bits.map(|bits| (member.bit_offset % 8, bits)),
                },
            ));
        }
        Ok(members)
    }

    fn member(&self, wanted: &str) -> Result<Self, Error> {
        let members = self.members()?;
        // Rust's tuples have `__0`, which its source calls `0`.
        let spelled = if wanted.starts_with(char::is_numeric) {
            format!("__{wanted}")
        } else {
            wanted.into()
        };
        let is_it = |(name, _): &&(&str, _)| *name == spelled;
        if let Some((_, member)) = members.iter().find(is_it) {
            return Ok(member.clone());
        }
        let names = Vec::from_iter(members.iter().map(|(name, _)| *name));
        let known =
            if names.is_empty() { "no fields that can be named".into() } else { names.join(", ") };
        Err(self
            .fails(&format!("has no field {wanted}. Its type `{}` has {known}", self.type_name()?)))
    }

    fn element(&self, index: u32, prologue: &dyn Prologue) -> Result<Self, Error> {
        let (container, start) = match &self.kind {
            Some(kind) if kind.is_array() && kind.0.children()?.len() <= 1 => {
                (kind, self.place.clone())
            }
            Some(kind) if kind.is_pointer() => (kind, self.place.followed(prologue)),
            _ => return Err(self.fails("is no pointer, and no array of one dimension")),
        };
        let kind = Type::of(&container.0)?.map(|kind| kind.defined()).transpose()?;
        let size = kind
            .as_ref()
            .and_then(Type::size)
            .ok_or_else(|| self.fails("has elements of unknown size"))?;
        let place = start.advanced(size.wrapping_mul(index.into()) as i64);
        Ok(Self { path: format!("{}[{index}]", self.path), kind, place, field: None })
    }

    /// Unless `is_asked`, only the types that are nothing but text count.
    fn text(&self, is_asked: bool, prologue: &dyn Prologue) -> Result<Option<Value>, Error> {
        let Some(kind) = &self.kind else { return Ok(None) };
        if kind.is_pointer() || kind.is_array() {
            let target = Type::of(&kind.0)?;
            let is_char =
                target.as_ref().map(Type::name).transpose()?.is_some_and(|name| name == "char");
            // Rust's `char` has four bytes.
            let is_char = is_char && target.as_ref().and_then(Type::size) == Some(1);
            if is_char
                || is_asked && target.as_ref().is_none_or(|it| !it.is_record() && !it.is_pointer())
            {
                let start = if kind.is_array() {
                    self.place.clone()
                } else {
                    self.place.followed(prologue)
                };
                let start = start.address().map_err(|problem| self.fails(problem))?;
                // An array of one at the end of a record is how C used to say "any number".
                return Ok(Some(match kind.elements()?.filter(|count| *count > 1) {
                    Some(count) => Value::Characters(start, count),
                    None => Value::Text(start, None),
                }));
            }
        }
        let record = self.dereferenced(prologue)?;
        let name = record.type_name()?;
        let is_string = name == "String"
            || STRINGS
                .iter()
                .any(|start| name == *start || start.contains('<') && name.starts_with(start));
        if !is_string && !is_asked {
            return Ok(None);
        }
        let (mut pointers, mut length) = (Vec::new(), None);
        let mut pending = std::collections::VecDeque::from(record.members()?);
        for _ in 0..MAX_PARTS {
            let Some((name, part)) = pending.pop_front() else { break };
            match &part.kind {
                Some(kind) if kind.is_pointer() => pointers.push(part),
                Some(kind) if kind.is_integer() && LENGTHS.contains(&name) => {
                    length = length.or(Some(part));
                }
                _ => pending.extend(part.members()?),
            }
        }
        // The strings of LLVM's C++ library keep short text in the place of the pointer.
        let ([pointer], Some(length), false) = (
            &pointers[..],
            length,
            name.starts_with("basic_string<") && record.member("_M_dataplus").is_err(),
        ) else {
            return Ok(None);
        };
        Ok(Some(Value::Text(pointer.bits(prologue)?.word, Some(length.bits(prologue)?))))
    }

    fn bits(&self, prologue: &dyn Prologue) -> Result<Bits, Error> {
        let size = self.kind.as_ref().and_then(Type::size).unwrap_or(8);
        let (shift, width) = self.field.unwrap_or((0, size.saturating_mul(8)));
        self.place.read(shift, width, prologue).map_err(|problem| self.fails(problem))
    }

    fn number(&self, prologue: &dyn Prologue) -> Result<Value, Error> {
        let is_signed = |kind: &Type| {
            matches!(kind.encoding(), Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char))
        };
        let kind = match (&self.kind, &self.place) {
            (_, Place::Lost(problem)) => return Err(self.fails(problem)),
            (Some(kind), _) if kind.is_pointer() => NumberKind::Address,
            (Some(kind), _) if kind.0.tag() == gimli::DW_TAG_enumeration_type => {
                let is_signed =
                    is_signed(kind) || Type::of(&kind.0)?.is_some_and(|base| is_signed(&base));
                NumberKind::Enum(is_signed, enumerators(&kind.0)?)
            }
            (Some(kind), _) if kind.0.tag() == gimli::DW_TAG_base_type => match kind.encoding() {
                Some(gimli::DW_ATE_boolean) => NumberKind::Bool,
                Some(gimli::DW_ATE_float) => NumberKind::Float,
                Some(gimli::DW_ATE_UTF) => NumberKind::Char,
                _ if is_signed(kind) => NumberKind::Signed,
                _ => NumberKind::Unsigned,
            },
            _ => {
                let names = Vec::from_iter(self.members()?.into_iter().map(|(name, _)| name));
                let advice = if names.is_empty() {
                    String::new()
                } else {
                    format!(". Name one of its fields: {}", names.join(", "))
                };
                return Err(self.fails(&format!(
                    "is of the type `{}`, which is no number or string{advice}",
                    self.type_name()?
                )));
            }
        };
        Ok(Value::Number(self.bits(prologue)?, kind))
    }
}

fn enumerators(kind: &Entry) -> Result<Vec<(u64, String)>, Error> {
    let mut names = Vec::new();
    for child in kind.children()? {
        let Some(value) = child.die.attr(gimli::DW_AT_const_value) else { continue };
        let value = value.udata_value().or(value.sdata_value().map(|value| value as u64));
        names.extend(value.zip(child.name()?.map(String::from)));
    }
    Ok(names)
}
