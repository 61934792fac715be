//! What a list holds.

use crate::model::kind::Engine;
use crate::results::report::{Header, hex};
use crate::symbols::name::function_of;
use sdt_reader::{Location, ValueType};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::time::SystemTime;

/// The result of a [`List`](super::List).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// When and where it was made.
    #[serde(flatten)]
    pub header: Header,
    /// The files in the order given. For a process, its executable is first.
    pub files: Vec<File>,
    /// From [`List::kernel`](super::List::kernel). In JSON it is `in_kernel`, since `kernel` is the release.
    #[serde(rename = "in_kernel", skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
}

impl Listing {
    pub(super) fn of(files: Vec<File>) -> Self {
        Self { header: Header::new("list", SystemTime::now()), files, kernel: None }
    }
}

/// What can be probed in the running kernel. Each list is sorted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The system calls of this architecture.
    pub syscalls: Vec<String>,
    /// The tracepoints, with their fields.
    pub tracepoints: Vec<Tracepoint>,
    /// Whether its functions can be probed.
    pub has_kprobes: bool,
    /// If they can, and they or a pattern were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub functions: Option<Vec<String>>,
}

/// One of the kernel's tracepoints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tracepoint {
    /// `SYS:NAME`.
    pub name: String,
    /// The fields, without those that every tracepoint has.
    pub fields: Vec<Field>,
}

/// A tracepoint's field.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// The name by which an argument refers to it.
    pub name: String,
    /// The type, as C spells it.
    #[serde(rename = "type")]
    pub type_name: String,
}

/// One ELF file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct File {
    /// The path as it was given, or as the process sees it.
    pub path: String,
    /// The GNU build id, in hexadecimal.
    pub build_id: Option<String>,
    /// Why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why its debug information could not be read, so that functions lack lines and signatures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debug_error: Option<String>,
    /// One for each site.
    pub markers: Vec<Marker>,
    /// If they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub functions: Option<Vec<Function>>,
}

/// One site of a marker.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Marker {
    /// The provider.
    pub provider: String,
    /// The name.
    pub name: String,
    /// The NOP's address in the file.
    #[serde(with = "hex")]
    pub address: u64,
    /// The semaphore's address, or 0.
    #[serde(with = "hex")]
    pub semaphore: u64,
    /// The operands, as in the note.
    pub arguments: String,
    /// The operands, parsed.
    pub args: Vec<Argument>,
    /// The function that holds a site made by `flat`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// What keeps it from firing or from being read.
    pub problems: Vec<Problem>,
}

impl Marker {
    pub(super) fn of(marker: sdt_reader::Marker) -> Self {
        Self {
            provider: marker.provider,
            name: marker.name,
            address: marker.address,
            semaphore: marker.semaphore.unwrap_or(0),
            arguments: marker.arguments,
            args: marker.args.into_iter().map(Argument::of).collect(),
            function: marker.site.as_ref().map(function_of),
            problems: marker
                .problems
                .iter()
                .map(|problem| Problem {
                    code: problem.code().into(),
                    message: problem.to_string(),
                })
                .collect(),
        }
    }
}

/// One operand.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    /// The operand, as the note spells it.
    pub text: String,
    /// The size in bytes.
    pub size: u8,
    /// Whether it is a signed integer.
    pub signed: bool,
    /// `i32`, `u8`, `f64`, or for `flat`'s sites also `bool`, `char`, `ptr`, `str`, `bytes`, `cstr`
    /// and `len`.
    #[serde(rename = "type")]
    pub value_type: Cow<'static, str>,
    /// `constant`, `register`, `memory`, or `unknown` if it could not be parsed.
    pub kind: Cow<'static, str>,
    /// The constant, the register, or the address as a sum: `rbp+rax*8-96`.
    pub location: Option<String>,
    /// The parameter's name, at an annotated function's entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Argument {
    fn of(argument: sdt_reader::Argument) -> Self {
        let sized = |names: [&'static str; 5]| {
            let index = [1, 2, 4, 8, 16].iter().position(|size| *size == argument.size);
            index.map_or("unknown", |index| names[index])
        };
        let value_type = match argument.value_type {
            Some(ValueType::Bool) => "bool",
            Some(ValueType::Char) => "char",
            Some(ValueType::Pointer) => "ptr",
            Some(ValueType::Str) => "str",
            Some(ValueType::Bytes) => "bytes",
            Some(ValueType::CStr) => "cstr",
            Some(ValueType::Length) => "len",
            kind if argument.is_float || kind == Some(ValueType::Float) => {
                sized(["f8", "f16", "f32", "f64", "f128"])
            }
            _ if argument.is_signed => sized(["i8", "i16", "i32", "i64", "i128"]),
            _ => sized(["u8", "u16", "u32", "u64", "u128"]),
        };
        let kind = match argument.location {
            Some(Location::Constant(_)) => "constant",
            Some(Location::Register(_)) => "register",
            Some(Location::Memory(_)) => "memory",
            _ => "unknown",
        };
        Self {
            text: argument.text,
            size: argument.size,
            signed: argument.is_signed,
            value_type: value_type.into(),
            kind: kind.into(),
            location: argument.location.map(|location| location.to_string()),
            name: argument.name,
        }
    }
}

/// A fault of a site.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// A stable name, such as `junk-address`.
    pub code: Cow<'static, str>,
    /// The cause and the cure.
    pub message: String,
}

/// A function that has a symbol.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Function {
    /// Demangled, without its hash.
    pub name: String,
    /// The symbol, as the file spells it.
    pub symbol: String,
    /// Its address in the file.
    #[serde(with = "hex")]
    pub address: u64,
    /// The size in bytes.
    pub size: u64,
    /// Whether it is a resolver that picks an implementation at load time.
    pub ifunc: bool,
    /// The engine that would time it by default. A resolver has none, nor has foreign code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<Engine>,
    /// Why that is not the patch engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_reason: Option<Cow<'static, str>>,
    /// Whether the patch engine takes it if that is asked for, or if there is no other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub patchable: bool,
    /// The source file that defines it, if debug information or Go's table tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line in that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Its parameters and result, as in `(c: client *, flags: int) -> int`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}
