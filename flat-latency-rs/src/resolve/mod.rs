//! From what was typed to the sites that measure it.

mod annotated;
mod functions;
mod markers;
mod names;
mod values;

pub(crate) use names::Pattern;

use crate::binaries::{Binaries, Binary, FileId};
use crate::decode::{Code, Cost};
use crate::error::{Error, Result};
use crate::plan::{Action, Plan, Row, Site, Step};
use crate::report::Kind;
use crate::spec::{Arg, Probe, ReturnProbe, What};
use flat::__private::Count;
use sdt_reader::Architecture;
use std::collections::HashMap;
use std::rc::Rc;

/// The kernel searches an event's sites for duplicates each time it gains one.
const MAX_SITES: usize = 50_000;
const MAX_ROWS: usize = 10_000;

const NATIVE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// Which annotated functions go to the in-process engine.
pub(crate) enum Recording {
    /// None, for this reason if it was not asked for.
    Never(Option<String>),
    WherePossible,
    /// All, and the perf engine may not be used.
    Only,
}

pub(crate) struct Request<'a> {
    pub recording: Recording,
    pub probes: &'a [Probe],
    pub group_by: Option<&'a Arg>,
    pub return_probe: ReturnProbe,
    /// Whether the sites are attached before the target starts.
    pub before_exec: bool,
}

pub(crate) fn resolve(request: &Request, binaries: &Binaries) -> Result<Plan> {
    let everything = [Probe { file: None, what: What::Annotated("*".into()) }];
    let probes = if request.probes.is_empty() { &everything } else { request.probes };

    // Tail calls may lead into any of these files.
    let mut files = binaries.loaded.clone();
    let mut scopes = Vec::new();
    for probe in probes {
        let chosen = binaries.select(probe.file.as_deref())?;
        let is_native = |binary: &Rc<Binary>| {
            binary.elf.architecture() == NATIVE && binary.elf.address_size() == 8
        };
        if let Some(foreign) = chosen.first().filter(|_| !chosen.iter().any(is_native)) {
            let (path, arch) = (foreign.open.name(), std::env::consts::ARCH);
            return Err(Error::Unsupported(format!(
                "{path} is not {arch} code, which is all that can be timed here"
            )));
        }
        scopes.push(Vec::from_iter(chosen.into_iter().filter(is_native).map(|binary| {
            files.iter().position(|known| known.open.id == binary.open.id).unwrap_or_else(|| {
                files.push(binary);
                files.len() - 1
            })
        })));
    }

    let files: Vec<_> = files.iter().map(|binary| Code::new(binary)).collect();
    let mut resolver = Resolver {
        request,
        files: &files,
        loaded: binaries.loaded.len(),
        builder: Builder::default(),
    };
    resolver
        .builder
        .plan
        .warnings
        .extend(binaries.unreadable.iter().map(|(_, cause)| format!("left out: {cause}")));
    for (probe, scope) in probes.iter().zip(&scopes) {
        resolver.add(probe, scope)?;
    }
    resolver.finish()
}

struct Resolver<'a> {
    request: &'a Request<'a>,
    files: &'a [Code<'a>],
    /// How many of them, from the first, the target has loaded.
    loaded: usize,
    builder: Builder,
}

impl Resolver<'_> {
    /// `scope` holds indices into `files`.
    fn add(&mut self, probe: &Probe, scope: &[usize]) -> Result<()> {
        let names_file = probe.file.is_some();
        let may_use_perf = !matches!(self.request.recording, Recording::Only);
        match &probe.what {
            What::Annotated(name) if self.add_annotated(name, scope, names_file)? => Ok(()),
            What::Any(name) if self.add_annotated(name, scope, names_file)? => {
                self.note_plain_namesakes(name, scope);
                Ok(())
            }
            What::Any(name) if may_use_perf => match self.add_functions(name, scope) {
                Err(Error::NotFound(_)) if !names_file && self.await_annotated(name, scope)? => {
                    Ok(())
                }
                outcome => outcome,
            },
            What::Annotated(name) | What::Any(name)
                if !names_file && self.await_annotated(name, scope)? =>
            {
                Ok(())
            }
            What::Annotated(name) | What::Any(name) => Err(self.no_annotated(name, scope)),
            _ if !may_use_perf => Err(Error::Usage(
                "the in-process engine times only #[flat::probe] functions: leave --engine out"
                    .into(),
            )),
            What::Span(span) => self.add_span(span, scope),
            What::Address(address) => self.add_address(*address, scope),
            What::Function(name) => self.add_functions(name, scope),
        }
    }

    /// Where a search looked, for a message.
    fn describe(&self, scope: &[usize]) -> String {
        match scope {
            [] => "the target, which is not an ELF program".into(),
            [only] => self.files[*only].binary.open.name(),
            [first, ..] => format!("{} or its libraries", self.files[*first].binary.open.name()),
        }
    }

    fn finish(self) -> Result<Plan> {
        let Builder { mut plan, group_failure, .. } = self.builder;
        let has_groups =
            plan.sites.iter().flat_map(|site| &site.actions).any(|action| action.group.is_some());
        match group_failure {
            Some(failure) if !has_groups => return Err(Error::NotFound(failure)),
            Some(failure) => {
                plan.warnings.push(format!("{failure}; such calls are in the group (none)"))
            }
            None => {}
        }
        if plan.rows.is_empty() && plan.recorded_patterns.is_empty() {
            return Err(Error::Unsupported(format!(
                "nothing is left to time: {}",
                some_of(&plan.warnings)
            )));
        }
        for site in &mut plan.sites {
            // A marker may end one span and begin the next; a function may be a lone `ret`.
            site.actions.sort_by_key(|action| match (action.step, plan.rows[action.row].kind) {
                (Step::End, Kind::Sdt) | (Step::NoLoop, _) => 0,
                (Step::Begin, _) => 1,
                _ => 2,
            });
        }
        Ok(plan)
    }
}

/// Kind, name, pairing key and file.
type RowId = (Kind, String, Option<String>, Option<FileId>);

/// Collects a plan, so that no row and no site is in it twice.
#[derive(Default)]
struct Builder {
    plan: Plan,
    rows: HashMap<RowId, usize>,
    sites: HashMap<(FileId, u64, bool), usize>,
    /// Why some site cannot give the argument to group by.
    group_failure: Option<String>,
}

impl Builder {
    /// Functions of one name in two files are two rows; markers of one name are one.
    fn row(&mut self, row: Row) -> Result<usize> {
        let key = (
            row.kind,
            row.name.clone(),
            row.key.clone(),
            (row.kind == Kind::Uprobe).then_some(row.file.id),
        );
        let index = *self.rows.entry(key).or_insert(self.plan.rows.len());
        match self.plan.rows.get_mut(index) {
            Some(known) => known.blind_spot = known.blind_spot.take().or(row.blind_spot),
            None => self.plan.rows.push(row),
        }
        check_limit(self.plan.rows.len(), MAX_ROWS, "functions").map(|()| index)
    }

    fn action(
        &mut self,
        binary: &Binary,
        address: u64,
        cost: Cost,
        action: Action,
    ) -> Result<&mut Site> {
        let outside = || {
            binary.error(sdt_reader::Error::Corrupt(format!(
                "{address:#x} is not loaded from the file"
            )))
        };
        let offset = binary.elf.file_offset(address).ok_or_else(outside)?;
        let sites = &mut self.plan.sites;
        let index = *self
            .sites
            .entry((binary.open.id, offset, cost == Cost::Trampoline))
            .or_insert_with(|| {
                sites.push(Site {
                    file: binary.open.clone(),
                    offset,
                    semaphore: None,
                    cost,
                    actions: Vec::new(),
                });
                sites.len() - 1
            });
        check_limit(sites.len(), MAX_SITES, "places to probe")?;
        let site = &mut sites[index];
        if !site.actions.iter().any(|known| (known.row, known.step) == (action.row, action.step)) {
            site.actions.push(action);
        }
        Ok(site)
    }

    fn warn(&mut self, warning: String) {
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }
}

fn check_limit(count: usize, limit: usize, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let limit = Count(limit as u64);
    Err(Error::Limit(format!(
        "this matches more than {limit} {what}, the limit of one run: narrow the glob, or name a FILE"
    )))
}

pub(crate) fn makes_future(function: &str) -> String {
    format!(
        "{function} returns a future: its times cover making the future, not running it. Put #[flat::probe] on an `async fn` to time that"
    )
}

/// Up to three names, and how many more there are.
pub(crate) fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    let shown = names.iter().take(3).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(3) {
        0 => shown,
        more => format!("{shown} and {} more", Count(more as u64)),
    }
}
