//! The markers and functions of files and of running processes, and what the kernel has.

mod listing;

pub use listing::{Argument, Field, File, Function, Kernel, Listing, Marker, Problem, Tracepoint};

use crate::engine::patch::Forecast;
use crate::model::error::Result;
use crate::model::kind::Engine;
use crate::os::kernel::syscalls;
use crate::os::stopping::tasks;
use crate::os::target::Scope;
use crate::symbols::binaries::{Binaries, Binary};
use crate::symbols::decode::{self, Code};
use crate::symbols::kernel::Kernel as Running;
use crate::symbols::name::{Name, function_of};
use flat::__private::{matches, names_function};
use flat_symbols::SymbolSource;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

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
        let mut file = File {
            path,
            build_id: None,
            error: None,
            debug_error: None,
            markers: Vec::new(),
            functions: None,
        };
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
            // A server that cannot be asked must not hide what the file itself has.
            let failure = binary.fetch().err();
            file.functions = Some(functions_of(binary, pattern)?);
            let described = file.functions.iter_mut().try_for_each(|all| describe(binary, all));
            file.debug_error =
                failure.or(described.err()).map(|cause| binary.symbols_error(cause).to_string());
        }
        Ok(())
    }
}

fn functions_of(binary: &Binary, pattern: Option<&str>) -> Result<Vec<Function>> {
    let functions = binary.functions()?.into_iter().filter_map(|function| {
        let name = Name::demangle(function.symbol);
        let is_wanted = pattern.is_none_or(|pattern| {
            names_function(pattern, &name.path) || matches(pattern, function.symbol)
        });
        (is_wanted && !name.is_fragment).then(|| Function {
            name: name.full,
            symbol: function.symbol.into(),
            address: function.address,
            size: function.size,
            ifunc: function.is_indirect,
            engine: None,
            engine_reason: None,
            patchable: false,
            file: None,
            line: None,
            signature: None,
        })
    });
    Ok(functions.collect())
}

/// Adds what DWARF, or else Go's table, says of each function.
fn describe(binary: &Binary, functions: &mut [Function]) -> Result<(), flat_symbols::Error> {
    let info = if functions.is_empty() || binary.elf.address_size() != 8 {
        None
    } else {
        binary.debug_info()?
    };
    let table = binary.go_table().ok().flatten();
    let source =
        info.as_ref().map(|it| it as &dyn SymbolSource).or(table.as_ref().map(|it| it as _));
    let Some(source) = source else { return Ok(()) };
    for function in functions {
        if let Some(line) = source.line_at(function.address)? {
            (function.file, function.line) = (Some(line.file), Some(line.number));
        }
        if let Some(info) = info.as_ref().filter(|_| !function.ifunc) {
            function.signature = info.signature_at(function.address)?;
        }
    }
    Ok(())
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
