//! From what was typed to the sites that measure it.

mod annotated;
mod arguments;
mod brackets;
mod builder;
mod causes;
mod caveats;
mod counters;
mod functions;
mod implicit_probes;
mod indirect;
mod inlining;
mod kprobes;
mod markers;
mod misses;
mod parameters;
mod spans;
mod tails;
mod timed;
mod tracepoints;
mod values;

pub(crate) use brackets::brackets_at;
pub(crate) use builder::{MAX_PROBES, MAX_SITES, check_limit};
pub(crate) use implicit_probes::interrupts;
pub(crate) use markers::is_usable;

use crate::model::error::{Error, Result};
use crate::model::phrases::some_of;
use crate::model::purpose::{Duty, Observes, Purpose};
use crate::model::warning::{Warning, WarningCode};
use crate::os::sys::perf::Inherit;
use crate::plan::{Claim, Plan};
use crate::spec::{Options, Point, PointKind, Probe, ProbeKind, ViewKind};
use crate::symbols::binaries::{Binaries, Binary, FileId, OpenFile};
use crate::symbols::decode::{Code, Reserved};
use crate::symbols::kernel::Kernel;
use builder::Builder;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

/// What to resolve, and what is known of the run.
pub(crate) struct Request<'a> {
    /// Whether a bare name may mean anything but an annotated function.
    pub allows_plain_code: bool,
    /// Whether a name may wait for probes that turn up later: those of a program that the command
    /// starts, and those that are named at run time.
    pub allows_later_programs: bool,
    pub options: &'a Options,
    /// Whether the sites are attached before the target starts.
    pub before_exec: bool,
    /// `None` where events watch CPUs rather than threads.
    pub inherit: Option<Inherit>,
    /// The kernel makes a probed call instruction's call without the shadow stack, and the return
    /// then kills the target.
    pub has_shadow_stack: bool,
    /// Processes whose loaders have picked the same implementations as the target's.
    pub loaded_in: &'a [u32],
    /// Whether another run has patched the code at this offset of a file.
    pub is_hidden: &'a dyn Fn(&OpenFile, u64) -> bool,
    /// It is called once every function is known, and before their sites are chosen.
    pub offer_functions: &'a dyn for<'b> Fn(&Plan, &'b [Code<'b>]) -> Claim,
}

#[derive(Clone, Copy)]
enum Requested<'a> {
    Calls(&'a Probe),
    Event(&'a Point),
}

impl<'a> Requested<'a> {
    /// The FILE of one that may be in a file.
    fn file(self) -> Option<Option<&'a str>> {
        match self {
            Self::Calls(spec)
            | Self::Event(Point(PointKind::Entry(spec) | PointKind::Return(spec))) => {
                let is_kernels = matches!(
                    spec.kind,
                    ProbeKind::Kernel(_) | ProbeKind::Syscall(_) | ProbeKind::Tracepoints(_)
                );
                (!is_kernels).then_some(spec.file.as_deref())
            }
            Self::Event(Point(PointKind::Marker { file, .. })) => Some(file.as_deref()),
            Self::Event(_) => None,
        }
    }
}

fn items(options: &Options) -> Vec<(Purpose, Requested<'_>)> {
    let gate = &options.gate;
    let calls = [
        (Purpose::Measured, &options.probes),
        (Purpose::Within, &gate.within),
        (Purpose::Outside, &gate.outside),
    ];
    let events =
        [(Purpose::Measured, &options.events), (Purpose::On, &gate.on), (Purpose::Off, &gate.off)];
    let calls = calls.into_iter().flat_map(|(purpose, specs)| {
        specs.iter().map(move |spec| (purpose, Requested::Calls(spec)))
    });
    let events = events.into_iter().flat_map(|(purpose, points)| {
        points.iter().map(move |point| (purpose, Requested::Event(point)))
    });
    calls.chain(events).collect()
}

/// Whether resolving this needs the target's files.
pub(crate) fn needs_binaries(options: &Options) -> bool {
    options.takes_every_annotated() || items(options).iter().any(|(_, item)| item.file().is_some())
}

pub(crate) fn resolve(request: &Request, binaries: &Binaries) -> Result<Plan> {
    let everything = Probe { file: None, kind: ProbeKind::Annotated("*".into()) };
    let mut items = items(request.options);
    if request.options.takes_every_annotated() {
        items.insert(0, (Purpose::Measured, Requested::Calls(&everything)));
    }

    // Tail calls may lead into any of these files.
    let mut files = binaries.loaded.clone();
    let mut scopes = Vec::new();
    for (_, item) in &items {
        let chosen = match item.file() {
            Some(file) => binaries.select(file)?,
            None => Vec::new(),
        };
        scopes.push(add_native_files(chosen, &mut files)?);
    }

    // A program that starts later catches its exceptions in a library that may not be loaded now.
    if files.len() > binaries.loaded.len() && request.inherit.is_some() && request.options.nests() {
        for runtime in ["libstdc++", "libc"]
            .into_iter()
            .filter_map(|name| binaries.select(Some(name)).ok())
            .flatten()
        {
            if runtime.is_native() && files.iter().all(|known| known.open.id != runtime.open.id) {
                files.push(runtime);
            }
        }
    }

    // Each round but the last has read further names of some file, which is done only once.
    loop {
        let files: Vec<_> = files.iter().map(|binary| Code::new(binary)).collect();
        let mut resolver = Resolver::new(request, &files, binaries.loaded.len());
        resolver.unreadable = &binaries.unreadable;
        match resolver.add_items(&items, &scopes) {
            Err(_) if resolver.has_new_names => continue,
            outcome => outcome?,
        }
        resolver.builder.plan.executable = binaries.loaded.first().map(|binary| binary.open.id);
        resolver.add_implicit_sites()?;
        resolver.offer_functions();
        resolver.add_timed_functions()?;
        resolver.add_implicit_probes()?;
        return resolver.finish();
    }
}

/// Returns the indices in `files` of those chosen that this machine can run.
fn add_native_files(chosen: Vec<Rc<Binary>>, files: &mut Vec<Rc<Binary>>) -> Result<Vec<usize>> {
    if let Some(foreign) = chosen.first()
        && !chosen.iter().any(|binary| binary.is_native())
    {
        let (path, arch) = (foreign.open.name(), std::env::consts::ARCH);
        return Err(Error::Unsupported(format!(
            "{path} is not {arch} code, which is all that can be timed here"
        )));
    }
    let mut indices = Vec::new();
    for binary in chosen.into_iter().filter(|binary| binary.is_native()) {
        let known = files.iter().position(|known| known.open.id == binary.open.id);
        indices.push(known.unwrap_or(files.len()));
        if known.is_none() {
            files.push(binary);
        }
    }
    Ok(indices)
}

struct Resolver<'a> {
    request: &'a Request<'a>,
    files: &'a [Code<'a>],
    /// How many of them, from the first, the target has loaded.
    loaded: usize,
    kernel: Kernel,
    builder: Builder,
    findings: arguments::Findings,
    /// Their sites are chosen once all of them are known.
    timed: Vec<timed::Timed>,
    reserved: HashMap<FileId, Reserved>,
    inlining: inlining::InliningSearch,
    /// The target's files that could not be opened.
    unreadable: &'a [(PathBuf, Error)],
    /// Set when a name that was missed is in a source that has only now been read.
    has_new_names: bool,
}

impl<'a> Resolver<'a> {
    fn new(request: &'a Request, files: &'a [Code<'a>], loaded: usize) -> Self {
        Self {
            request,
            files,
            loaded,
            kernel: Kernel::default(),
            builder: Builder::new(request.options.view == ViewKind::Count),
            findings: Default::default(),
            timed: Vec::new(),
            reserved: HashMap::new(),
            inlining: Default::default(),
            unreadable: &[],
            has_new_names: false,
        }
    }

    fn add_items(&mut self, items: &[(Purpose, Requested)], scopes: &[Vec<usize>]) -> Result<()> {
        for (_, cause) in self.unreadable {
            self.builder.warn(WarningCode::Skipped, format!("left out: {cause}"));
        }
        let options = self.request.options;
        let may_be_busy_periods = options.finds_causes && options.takes_every_annotated();
        for (&(purpose, item), scope) in items.iter().zip(scopes) {
            match item {
                Requested::Calls(_) if purpose == Purpose::Measured && may_be_busy_periods => {
                    if !self.add_annotated(purpose.into(), "*", scope, false)?
                        && !self.await_named(purpose.into(), "*", scope)?
                    {
                        self.add_busy_periods()?;
                    }
                }
                Requested::Calls(spec)
                    if purpose == Purpose::Measured && self.builder.only_counts =>
                {
                    self.add_calls(Duty { purpose, observes: Observes::Entries }, spec, scope)?
                }
                Requested::Calls(spec) => self.add_calls(purpose.into(), spec, scope)?,
                Requested::Event(point) => self.add_event(purpose, point, scope)?,
            }
        }
        self.add_spawned_tasks()
    }

    /// `--except` leaves the gate alone.
    fn is_excepted(&self, duty: Duty, name: &str) -> bool {
        duty.purpose == Purpose::Measured && self.request.options.is_excepted(name)
    }

    /// Whether the target has loaded this file, or will as it starts.
    fn is_loaded(&self, binary: &Binary) -> bool {
        self.files[..self.loaded].iter().any(|code| code.binary.open.id == binary.open.id)
    }

    /// `scope` holds indices into `files`.
    fn add_calls(&mut self, duty: Duty, spec: &Probe, scope: &[usize]) -> Result<()> {
        let names_file = spec.file.is_some();
        match &spec.kind {
            ProbeKind::Annotated(name) | ProbeKind::Any(name) => {
                let is_bare = matches!(spec.kind, ProbeKind::Any(_));
                if self.add_annotated(duty, name, scope, names_file)? {
                    if is_bare {
                        self.note_plain_namesakes(name, scope);
                    }
                    Ok(())
                } else if is_bare && self.request.allows_plain_code {
                    self.add_unannotated(duty, name, scope, names_file)
                } else if self.await_named(duty, name, scope)?
                    || !names_file && self.await_annotated(duty, name, scope)?
                {
                    Ok(())
                } else {
                    Err(self.no_annotated(name, scope))
                }
            }
            ProbeKind::Span(span) => self.add_span(duty, span, scope),
            ProbeKind::Address(address) => self.add_address(duty, *address, scope),
            ProbeKind::Function(name) if self.add_functions(duty, name, scope)? => Ok(()),
            ProbeKind::Function(name) => Err(self.no_function(name, scope)),
            ProbeKind::Functions(span) => self.add_function_span(duty, span, scope),
            ProbeKind::Kernel(name) => self.add_kernel_functions(duty, spec.file.as_deref(), name),
            ProbeKind::Syscall(names) => self.add_syscalls(duty, names),
            ProbeKind::Tracepoints(span) => self.add_tracepoint_span(duty, span),
        }
    }

    /// A bare name: a user function, or else a system call, or else a kernel function.
    fn add_unannotated(
        &mut self,
        duty: Duty,
        name: &str,
        scope: &[usize],
        names_file: bool,
    ) -> Result<()> {
        if self.add_functions(duty, name, scope)? {
            if !names_file {
                self.note_kernel_namesakes(name, "--uprobe");
            }
            if self.names_probes_at_run_time(scope)? {
                let text = format!(
                    "`{name}` was taken as --uprobe; for a span of tracing or a `probed` future of that name, write --probe"
                );
                self.builder.warn(WarningCode::AmbiguousName, text);
            }
            return Ok(());
        }
        let is_syscall = !names_file && !tracepoints::syscalls_named(name).is_empty();
        if !is_syscall && self.await_named(duty, name, scope)? {
            return Ok(());
        }
        if names_file {
            return Err(self.no_function(name, scope));
        }
        // Without the right to probe the kernel, the name may still be an annotated function's.
        if self.kernel.tracefs().is_ok() && !tracepoints::syscalls_named(name).is_empty() {
            self.note_kernel_namesakes(name, "--syscall");
            self.add_syscalls(duty, name)
        } else if !self.kernel_functions(None, name).unwrap_or_default().is_empty() {
            self.add_kernel_functions(duty, None, name)
        } else if self.await_annotated(duty, name, scope)? {
            Ok(())
        } else if tracepoints::syscalls_named(name).is_empty() {
            let others = if self.kernel.tracefs().is_ok_and(|tracefs| tracefs.has_kprobes()) {
                "No system call or kernel function has that name either."
            } else {
                "No system call has that name; for a kernel function, --kprobe says more."
            };
            Err(Error::NotFound(format!("{} {others}", self.no_function(name, scope))))
        } else {
            self.add_syscalls(duty, name)
        }
    }

    /// Says that a bare name, which was taken as the option `taken`, also names something in the
    /// kernel.
    fn note_kernel_namesakes(&mut self, typed: &str, taken: &str) {
        let syscalls =
            Vec::from_iter(tracepoints::syscalls_named(typed).into_iter().map(|call| call.name));
        // Reading the kernel's symbols takes longer than all the rest of attaching.
        let may_be_kernels = !typed.contains("::") && taken != "--probe";
        let functions = if may_be_kernels {
            self.kernel_functions(None, typed).unwrap_or_default()
        } else {
            Default::default()
        };
        for (option, names) in
            [("--syscall", syscalls), ("--kprobe", functions.into_keys().collect())]
        {
            if option != taken && !names.is_empty() {
                self.builder
                    .warn(WarningCode::AmbiguousName, also_matches(typed, taken, option, &names));
            }
        }
    }

    fn add_event(&mut self, purpose: Purpose, Point(kind): &Point, scope: &[usize]) -> Result<()> {
        let duty = Duty::from(purpose);
        match kind {
            PointKind::Marker { provider, name, .. } => {
                self.add_marker_events(duty, provider, name, scope)
            }
            PointKind::Tracepoint(pattern) => self.add_tracepoint_events(duty, pattern),
            PointKind::Counter(counter, name) => self.add_counter(duty, *counter, name),
            PointKind::Entry(spec) => {
                self.add_calls(Duty { purpose, observes: Observes::Entries }, spec, scope)
            }
            PointKind::Return(spec) => {
                self.add_calls(Duty { purpose, observes: Observes::Returns }, spec, scope)
            }
        }
    }

    /// Where a search looked, for a message.
    fn describe(&self, scope: &[usize]) -> String {
        match scope {
            [] if self.request.inherit.is_none() => "the target, which names no program".into(),
            [] => "the target, which is not an ELF program".into(),
            [only] => self.files[*only].binary.open.name(),
            [first, ..] => format!("{} or its libraries", self.files[*first].binary.open.name()),
        }
    }

    fn finish(mut self) -> Result<Plan> {
        let (plan, options) = (&self.builder.plan, self.request.options);
        let is_measured = plan.probes.iter().any(|probe| probe.purpose == Purpose::Measured);
        let is_empty = !is_measured && !plan.awaits_probes() && options.view != ViewKind::Locks;
        if is_empty && !options.excepted.is_empty() {
            return Err(Error::NotFound("--except leaves nothing to measure".into()));
        }
        self.check_arguments()?;
        let mut plan = self.builder.plan;
        if is_empty {
            return Err(nothing_left(&plan.warnings));
        }
        plan.late_warnings = self.inlining.start(self.files);
        plan.order_all_actions();
        Ok(plan)
    }
}

/// The error for a run whose every probe was skipped, with these warnings.
pub(crate) fn nothing_left(warnings: &[Warning]) -> Error {
    let reasons = some_of(&Vec::from_iter(warnings.iter().map(|warning| &warning.text)));
    Error::Unsupported(format!("nothing is left to time: {reasons}"))
}

fn also_matches(typed: &str, taken: &str, option: &str, names: &[String]) -> String {
    format!("`{typed}` was taken as {taken}; with {option} it also matches {}", some_of(names))
}
