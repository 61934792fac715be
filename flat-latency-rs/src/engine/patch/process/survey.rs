//! Finds which of a run's files a process has loaded, and which of those are not patched yet.

use super::address_space::{AddressSpace, crowded};
use super::{Ledger, Setup};
use crate::engine::patch::planning::{Loading, PatchedFile};
use crate::model::mapping::{Mapping, without_patches};
use crate::os::procfs;
use crate::os::stopping::{Failure, Memory};
use crate::symbols::binaries::{Binary, FileId, has_short_name};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

const ROOM_FOR_WAITS: u64 = 256 << 10;

/// How far a process has come.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::patch) enum Stage {
    /// It has just run `exec`, and its loader has not begun.
    Starting,
    /// It has the libraries that it needs, and has run none of its own code.
    Loaded,
    Running,
}

/// A file at one place in a process.
pub(super) struct Instance {
    pub file: Arc<PatchedFile>,
    pub bias: u64,
    /// The inode as its mappings show it.
    pub inode: u64,
}

/// What a report may have to say about a process.
#[derive(Default)]
pub(in crate::engine::patch) struct Findings {
    /// The run's files that it has loaded.
    pub loaded: Vec<FileId>,
    /// Whether any file with calls to time was not patched yet.
    pub had_unpatched_calls: bool,
    /// The run's files of which it has another build, or another copy at this path.
    pub rebuilt: Vec<FileId>,
    pub namesakes: Vec<(FileId, PathBuf)>,
    /// Whether it will wait for the tool at `exec`, and whenever it loads a library that matters.
    pub waits_at_exec: bool,
    pub waits_for_libraries: bool,
}

impl Findings {
    /// For a process into which the waits could not be put.
    pub fn without_waits(self) -> Self {
        Self { waits_at_exec: false, waits_for_libraries: false, ..self }
    }
}

pub(in crate::engine::patch) struct Survey {
    pub(super) pid: u32,
    pub(super) mappings: Vec<Mapping>,
    pub(super) ledgers: Vec<Ledger>,
    pub(super) work: Vec<Instance>,
    pub findings: Findings,
}

impl Survey {
    pub fn of(setup: &Setup, pid: u32, memory: &Memory, stage: Stage) -> Result<Self, Failure> {
        let mappings = procfs::all_mappings(pid)?;
        if mappings.is_empty() {
            return Err(Failure::Gone);
        }
        let ledgers = Ledger::all_in(memory, &mappings);
        let mut survey =
            Self { pid, mappings, ledgers, work: Vec::new(), findings: Findings::default() };
        let (with_calls, mut with_waits): (Vec<_>, Vec<_>) =
            setup.blueprint.files.iter().cloned().partition(|file| file.has_calls);
        let (mut needs_loader, mut has_probes) = (false, false);
        for file in &with_calls {
            let is_loaded = survey.add(setup, memory, file)?;
            survey.note_other_copies(file);
            if is_loaded {
                survey.findings.loaded.push(file.open.id);
                has_probes |= !file.probes.is_empty();
            }
            needs_loader |= match file.loading {
                Loading::Program => false,
                Loading::Needed => !is_loaded,
                Loading::Optional => !is_loaded || stage == Stage::Running,
            };
        }
        // The other files only hold the functions that timed ones jump to.
        survey.findings.had_unpatched_calls = has_probes && !survey.work.is_empty();
        if stage == Stage::Starting {
            return Ok(survey);
        }

        survey.findings.waits_at_exec = !setup.blueprint.misses_exec;
        with_waits.extend(survey.later_files(setup));
        for file in with_waits.iter().filter(|file| file.waits.at_exec || needs_loader) {
            // Without its waits, a process is only followed less well.
            if survey.add(setup, memory, file).is_err() && file.waits.at_exec {
                survey.findings.waits_at_exec = false;
            }
        }
        survey.findings.waits_for_libraries |= !needs_loader;
        Ok(survey)
    }

    /// The mappings that the process has made itself.
    fn own_mappings(&self) -> impl Iterator<Item = &Mapping> + Clone {
        without_patches(&self.mappings).filter(|mapping| mapping.file.inode != 0)
    }

    /// Returns whether the process has loaded the file.
    fn add(
        &mut self,
        setup: &Setup,
        memory: &Memory,
        file: &Arc<PatchedFile>,
    ) -> Result<bool, Failure> {
        let own = self.own_mappings().filter(|mapping| file.is_behind(self.pid, mapping));
        let own = Vec::from_iter(own.cloned());
        let Some(inode) = own.first().map(|mapping| mapping.file.inode) else { return Ok(false) };
        let name = file.open.name();
        if file.was_overwritten() {
            self.findings.rebuilt.push(file.open.id);
            return Ok(true);
        }
        let in_use =
            |ledger: &&Ledger| ledger.inode == inode && ledger.is_in_use(memory, &self.mappings);
        let ledgers = Vec::from_iter(self.ledgers.iter().filter(in_use));
        let bias_of = |code: &Mapping| {
            code.addresses.start.wrapping_sub(code.offset).wrapping_sub(file.address_less_offset)
        };
        let biases = own.iter().filter(|mapping| mapping.executable).map(bias_of);
        let biases = BTreeSet::from_iter(biases.chain(ledgers.iter().map(|ledger| ledger.bias)));

        let (mut is_loaded, mut work) = (false, Vec::new());
        for bias in biases {
            let ledgers = Vec::from_iter(ledgers.iter().filter(|ledger| ledger.bias == bias));
            if ledgers.iter().any(|ledger| ledger.owner == setup.owner) {
                is_loaded = true;
                continue;
            }
            let instance = Instance { file: Arc::clone(file), bias, inode };
            let is_mapped = |page: &u64| {
                let offset = page.wrapping_sub(file.address_less_offset);
                let code = own.iter().filter(|mapping| mapping.executable && !mapping.writable);
                code.into_iter().any(|it| it.address_of(offset) == Some(page.wrapping_add(bias)))
            };
            let mut pages = file.image.page_addresses();
            if pages.clone().all(|page| is_mapped(&page)) && instance.is_intact(setup, memory) {
                work.push(instance);
                is_loaded = true;
            } else if !ledgers.is_empty() {
                let reason = format!("another run of flat has patched that part of {name}");
                return Err(Failure::unsupported(reason));
            } else if pages.any(|page| is_mapped(&page)) {
                return Err(changed_by_another(&name));
            }
        }
        // A loader maps the data last, and a file that is only being read has none.
        if !is_loaded && own.iter().any(|mapping| mapping.writable && mapping.offset > 0) {
            return Err(Failure::unsupported(format!(
                "it has moved the code of {name}, as for huge pages, or made it writable"
            )));
        }
        // Waits that have no room must not keep the rest from being patched.
        let has_room = |it: &Instance| {
            AddressSpace::of(self.pid, &self.mappings)
                .take_near(it.reach(), ROOM_FOR_WAITS)
                .is_some()
        };
        if !file.has_calls && !work.iter().all(has_room) {
            return Err(crowded());
        }
        self.work.extend(work);
        self.findings.waits_for_libraries |= is_loaded && file.waits.at_loader;
        Ok(is_loaded)
    }

    fn note_other_copies(&mut self, file: &PatchedFile) {
        let name = file.real_path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split_once(".so").map_or(&*name, |(stem, _)| stem);
        let is_other = |it: &&Mapping| {
            it.executable && has_short_name(&it.path, stem) && !file.is_behind(self.pid, it)
        };
        let paths = Vec::from_iter(self.own_mappings().filter(is_other).map(|it| it.path.clone()));
        for path in paths {
            if path == file.real_path {
                self.findings.rebuilt.push(file.open.id);
            } else {
                self.findings.namesakes.push((file.open.id, path));
            }
        }
    }

    /// Its program, C library and loader, where the run did not know them beforehand.
    fn later_files(&self, setup: &Setup) -> Vec<Arc<PatchedFile>> {
        let executable = procfs::executable(self.pid);
        let is_runtime = |mapping: &&Mapping| {
            let name = mapping.path.file_name().unwrap_or_default().to_string_lossy();
            let has_its_name = name.starts_with("ld-") || has_short_name(&mapping.path, "libc");
            mapping.executable && (has_its_name || Some(&mapping.path) == executable.as_ref())
        };
        let is_planned = |mapping: &Mapping| {
            setup.blueprint.files.iter().any(|file| file.is_behind(self.pid, mapping))
        };
        let mut known = setup.later_files.lock().unwrap_or_else(PoisonError::into_inner);
        let mut files = Vec::<Arc<PatchedFile>>::new();
        for mapping in self.own_mappings().filter(is_runtime).filter(|it| !is_planned(it)) {
            let file = known.entry(mapping.file.clone()).or_insert_with(|| {
                let binary = Binary::mapped(self.pid, mapping).ok()?;
                // This run's uprobes may be anywhere in a file that it knew and left alone.
                let is_known = setup.blueprint.unpatched_files.contains(&binary.open.id);
                PatchedFile::with_waits_only(&binary, setup.blueprint.injected)
                    .filter(|_| !is_known)
                    .map(Arc::new)
            });
            let is_new = |file: &&Arc<_>| !files.iter().any(|other| Arc::ptr_eq(other, file));
            files.extend(file.as_ref().filter(is_new).filter(|it| !it.was_overwritten()).cloned());
        }
        files
    }
}

pub(super) fn changed_by_another(name: &str) -> Failure {
    Failure::unsupported(format!(
        "a uprobe, a debugger or the program itself has changed that part of {name}"
    ))
}

impl Instance {
    /// The addresses that its stubs must reach.
    pub fn reach(&self) -> std::ops::Range<u64> {
        let reach = self.file.image.reach();
        reach.start.wrapping_add(self.bias)..reach.end.wrapping_add(self.bias)
    }

    /// Whether the code that would be replaced or copied is as in the file.
    pub fn is_intact(&self, setup: &Setup, memory: &Memory) -> bool {
        self.file.image.pages.iter().all(|run| {
            let Some(live) = memory.read(run.address.wrapping_add(self.bias), run.bytes.len())
            else {
                return false;
            };
            let is_same = |span: std::ops::Range<u64>| {
                let within = (span.start - run.address) as usize..(span.end - run.address) as usize;
                live[within.clone()] == run.bytes[within]
            };
            let mut spans =
                self.file.image.spans().filter(|span| run.addresses().contains(&span.start));
            live == run.bytes || !setup.blueprint.copies_pages && spans.all(is_same)
        })
    }
}
