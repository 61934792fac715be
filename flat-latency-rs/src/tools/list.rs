//! The markers and functions of files and of running processes, and what the kernel has.

use crate::engine::patch::Forecast;
use crate::model::error::Result;
use crate::model::kind::Engine;
use crate::os::kernel::syscalls;
use crate::os::stopping::tasks;
use crate::os::target::Scope;
use crate::results::report::{Header, hex};
use crate::symbols::binaries::{Binaries, Binary};
use crate::symbols::decode::{self, Code};
use crate::symbols::kernel::Kernel as Running;
use crate::symbols::name::{Name, function_of};
use flat::__private::{matches, names_function};
use sdt_reader::{Location, ValueType};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::SystemTime;

/// What to list.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct List {
    pattern: Option<String>,
    functions: bool,
}

impl List {
    /// Every marker, and no functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the markers whose `PROVIDER:NAME`, provider, name or function matches this glob, and
    /// the functions that it names.
    pub fn matching(self, glob: impl Into<String>) -> Self {
        Self { pattern: Some(glob.into()), ..self }
    }

    /// Lists functions too.
    pub fn with_functions(self) -> Self {
        Self { functions: true, ..self }
    }

    /// Lists these files. One that cannot be read has its `error` set.
    pub fn files(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Listing {
        let list = |path: &Path| {
            let binary = Binary::open(path).map(Rc::new);
            let mut file = self.file(path.to_string_lossy().into_owned(), binary.as_deref());
            if let Some(binary) = binary.ok().filter(|_| self.functions) {
                forecast_engines(std::slice::from_mut(&mut file), &with_libraries(binary), None);
            }
            file
        };
        Listing::of(paths.into_iter().map(|path| list(path.as_ref())).collect())
    }

    /// Lists the executables and libraries that these processes have mapped.
    pub fn processes(&self, pids: &[u32]) -> Result<Listing> {
        Scope::of_processes(pids, false)?;
        let Binaries { loaded, unreadable, .. } = Binaries::of_processes(pids, &[])?;
        let mut files =
            Vec::from_iter(loaded.iter().map(|binary| self.file(binary.open.name(), Ok(binary))));
        if self.functions {
            forecast_engines(
                &mut files,
                &loaded,
                Some(pids.iter().copied().any(tasks::handles_faults)),
            );
        }
        for (path, error) in &unreadable {
            files.push(self.file(path.to_string_lossy().into_owned(), Err(error)));
        }
        Ok(Listing::of(files))
    }

    /// Lists the running kernel's system calls and tracepoints, and its functions if those were
    /// asked for. It takes root.
    pub fn kernel(&self) -> Result<Listing> {
        let (kernel, pattern) = (Running::default(), self.pattern.as_deref().unwrap_or("*"));
        let tracefs = kernel.tracefs()?;
        let tracepoint = |name: String| {
            let field = |field: &crate::os::kernel::Field| Field {
                name: field.name.clone(),
                type_name: field.type_name.clone(),
            };
            Some(Tracepoint {
                fields: tracefs.format(&name).ok()?.own_fields().map(field).collect(),
                name,
            })
        };
        let mut names = tracefs.tracepoints(pattern);
        names.extend(if pattern.contains(':') {
            Vec::new()
        } else {
            tracefs.tracepoints(&format!("{pattern}:*"))
        });
        let has_kprobes = tracefs.has_kprobes();
        let wants_functions = has_kprobes && (self.functions || self.pattern.is_some());
        let mut syscalls = Vec::from_iter(
            syscalls::all()
                .filter(|call| call.has_name && matches(pattern, &call.name))
                .map(|call| call.name),
        );
        syscalls.sort_unstable();
        let kernel = Kernel {
            syscalls,
            tracepoints: BTreeSet::from_iter(names).into_iter().filter_map(tracepoint).collect(),
            has_kprobes,
            functions: wants_functions.then(|| kernel.probeable_functions(pattern)).transpose()?,
        };
        Ok(Listing { kernel: Some(kernel), ..Listing::of(Vec::new()) })
    }

    fn file(&self, path: String, binary: Result<&Binary, &crate::model::error::Error>) -> File {
        let mut file =
            File { path, build_id: None, error: None, markers: Vec::new(), functions: None };
        file.error = match binary {
            Ok(binary) => self.fill(&mut file, binary).err().map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        };
        file
    }

    fn fill(&self, file: &mut File, binary: &Binary) -> Result<()> {
        let pattern = self.pattern.as_deref();
        file.build_id.clone_from(&binary.open.build_id);
        let is_wanted = |marker: &sdt_reader::Marker| {
            pattern.is_none_or(|pattern| {
                let label = format!("{}:{}", marker.provider, marker.name);
                [&label, &marker.provider, &marker.name].iter().any(|name| matches(pattern, name))
                    || marker
                        .site
                        .as_ref()
                        .is_some_and(|site| names_function(pattern, &function_of(site)))
            })
        };
        let markers = binary.elf.markers().map_err(|cause| binary.error(cause))?;
        file.markers = markers.into_iter().filter(is_wanted).map(Marker::of).collect();
        if self.functions {
            let functions = binary.functions()?.into_iter().filter_map(|function| {
                let name = Name::demangle(function.symbol);
                let is_wanted = pattern.is_none_or(|pattern| {
                    names_function(pattern, &name.path) || matches(pattern, function.symbol)
                });
                let (symbol, address, size) =
                    (function.symbol.into(), function.address, function.size);
                (is_wanted && !name.is_fragment).then_some(Function {
                    name: name.full,
                    symbol,
                    address,
                    size,
                    ifunc: function.is_indirect,
                    engine: None,
                    engine_reason: None,
                    patchable: false,
                })
            });
            file.functions = Some(functions.collect());
        }
        Ok(())
    }
}

/// A file, and then the installed libraries that its tail calls may lead to.
fn with_libraries(binary: Rc<Binary>) -> Vec<Rc<Binary>> {
    let installed = |name: String| Binaries::none().select(Some(&name)).unwrap_or_default();
    let libraries = binary.needed_libraries().into_iter().filter(|name| !name.contains('/'));
    [binary].into_iter().chain(libraries.flat_map(installed)).collect()
}

/// `binaries` starts with the same files. See [`Forecast::new`] for `has_handler`.
fn forecast_engines(files: &mut [File], binaries: &[Rc<Binary>], has_handler: Option<bool>) {
    let code = Vec::from_iter(binaries.iter().map(|binary| Code::new(binary)));
    let mut forecast = Forecast::new(&code, has_handler);
    for (index, file) in
        files.iter_mut().enumerate().filter(|(index, _)| binaries[*index].is_native())
    {
        for function in file.functions.iter_mut().flatten().filter(|function| !function.ifunc) {
            let hindrance =
                forecast.hindrance(decode::Location { file: index, address: function.address });
            function.engine = Some(if hindrance.is_some() { Engine::Perf } else { Engine::Patch });
            function.engine_reason = hindrance.map(|it| it.reason.into());
            function.patchable = hindrance.is_none_or(|it| it.is_patchable);
        }
    }
}

/// The result of a [`List`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// When and where it was made.
    #[serde(flatten)]
    pub header: Header,
    /// The files in the order given. For a process, its executable is first.
    pub files: Vec<File>,
    /// From [`List::kernel`]. In JSON it is `in_kernel`, since `kernel` is the release.
    #[serde(rename = "in_kernel", skip_serializing_if = "Option::is_none")]
    pub kernel: Option<Kernel>,
}

impl Listing {
    fn of(files: Vec<File>) -> Self {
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
    fn of(marker: sdt_reader::Marker) -> Self {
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
}
