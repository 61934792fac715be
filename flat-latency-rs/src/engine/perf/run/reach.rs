//! Finds the parts of a target in which a probe could not have fired.
//!
//! A uprobe belongs to one inode. It misses a process that runs another build or copy of the file,
//! and code that has been moved to anonymous memory. And the kernel takes every perf event from a
//! process that gains privilege by `exec`.

use super::copies::CodeCopy;
use crate::engine::file_fate::FileFate;
use crate::model::event::{Event, EventKind};
use crate::model::mapping::Mapping;
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::os::procfs;
use crate::plan::{Place, Plan};
use crate::symbols::binaries::{Binary, OpenFile, has_short_name};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How many copies of code are mended at one time.
const MAX_COPIES: usize = 64;

struct TrackedFile {
    file: Arc<OpenFile>,
    /// The file's path, as a mapping spells it.
    real_path: PathBuf,
    /// The file's name up to the first dot, by which other copies are known.
    stem: String,
    /// The offsets of its sites, sorted.
    offsets: Vec<u64>,
    /// The probes that were asked for in it. `None` if it holds a gate, which affects every probe.
    probes: Option<BTreeSet<String>>,
    fate: FileFate,
    was_moved: bool,
}

/// A mapping of a probed file's code.
#[derive(Clone)]
struct MappedCode {
    file: usize,
    mapping: Mapping,
}

pub(super) struct ReachTracker {
    files: Vec<TrackedFile>,
    /// Whether the events follow processes. Otherwise the target is many unrelated programs.
    has_processes: bool,
    code: FxHashMap<u32, Vec<MappedCode>>,
    copies: Vec<CodeCopy>,
    /// The processes whose events reported an exit, and that ran on.
    escaped: BTreeSet<u32>,
}

impl ReachTracker {
    pub fn new(plan: &Plan, has_processes: bool) -> Self {
        let mut files = Vec::<TrackedFile>::new();
        for site in &plan.sites {
            let Place::User { file, offset, .. } = &site.place else { continue };
            let index =
                files.iter().position(|known| known.file.id == file.id).unwrap_or_else(|| {
                    files.push(TrackedFile::new(file));
                    files.len() - 1
                });
            let probed = &mut files[index];
            probed.offsets.push(*offset);
            for probe in site.actions.iter().map(|action| &plan.probes[action.probe]) {
                // A bracket may lie in another file than its probe's function.
                let is_its_own = probe.file.as_ref().is_some_and(|own| own.id == file.id);
                match (probe.purpose, &mut probed.probes) {
                    (
                        Purpose::Landing | Purpose::Closing | Purpose::Shared | Purpose::Cause(_),
                        _,
                    ) => {}
                    (Purpose::Measured, Some(probes)) if is_its_own || !probe.may_jump => {
                        probes.insert(probe.name.clone());
                    }
                    (Purpose::Measured, _) => {}
                    _ => probed.probes = None,
                }
            }
        }
        for file in files.iter_mut() {
            file.offsets.sort_unstable();
        }
        Self {
            files,
            has_processes,
            code: FxHashMap::default(),
            copies: Vec::new(),
            escaped: BTreeSet::new(),
        }
    }

    /// Looks at the mappings of a process that was running before the probes were attached.
    pub fn examine(&mut self, pid: u32) {
        if self.files.is_empty() {
            return;
        }
        let mappings = procfs::mappings(pid).unwrap_or_default();
        for mapping in mappings.iter().filter(|mapping| mapping.executable) {
            let is_behind = |file: &OpenFile| {
                Binary::mapped(pid, mapping).is_ok_and(|it| it.open.id == file.id)
            };
            self.note_file(pid, mapping, is_behind);
        }
        for probed in &mut self.files {
            // A file of another file system may have the same inode number.
            let has_its_name =
                |mapping: &&Mapping| mapping.path.file_name() == probed.real_path.file_name();
            let own =
                mappings.iter().filter(|mapping| probed.is_mapped_by(mapping)).filter(has_its_name);
            let own = Vec::from_iter(own);
            // A file that is only being read has no code mapped, and no private data.
            if !own
                .iter()
                .any(|mapping| mapping.executable || mapping.writable && mapping.offset > 0)
            {
                continue;
            }
            probed.fate.was_mapped = true;
            let is_in_place = |offset: &u64| {
                own.iter()
                    .any(|mapping| mapping.executable && mapping.address_of(*offset).is_some())
            };
            // The loader maps code before data, so with the data there it is not still at work.
            let is_loaded = own.iter().any(|mapping| mapping.writable);
            probed.was_moved |= is_loaded && !probed.offsets.iter().all(is_in_place);
        }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event) {
        let task = event.at.task;
        match event.kind {
            EventKind::Mapped(mapping) => self.note_mapping(task.pid, mapping),
            EventKind::Started { parent } if parent.pid != task.pid => {
                // What seemed to run on was this new process, with the same id.
                self.escaped.remove(&task.pid);
                if let Some(code) = self.code.get(&parent.pid) {
                    self.code.insert(task.pid, code.clone());
                }
            }
            EventKind::Executed(_) | EventKind::Exited if task.pid == task.tid => {
                self.code.remove(&task.pid);
                self.copies.retain(|copy| copy.pid != task.pid);
                let runs_on = || procfs::stat(task.pid).is_some_and(|stat| !stat.is_exiting);
                if event.kind == EventKind::Exited && self.has_processes && runs_on() {
                    self.escaped.insert(task.pid);
                } else {
                    // An `exec` by another thread ends the first one, and takes its id.
                    self.escaped.remove(&task.pid);
                }
            }
            _ => {}
        }
    }

    fn note_mapping(&mut self, pid: u32, mapping: &Mapping) {
        let range = &mapping.addresses;
        let overlaps = |code: &mut MappedCode| {
            code.mapping.addresses.start < range.end && range.start < code.mapping.addresses.end
        };
        let replaced =
            self.code.get_mut(&pid).map(|code| Vec::from_iter(code.extract_if(.., overlaps)));
        for code in replaced.unwrap_or_default() {
            let probed = &mut self.files[code.file];
            if probed.is_mapped_by(mapping) || !probed.has_site_under(&code.mapping, mapping) {
                self.code.entry(pid).or_default().push(code);
            } else if is_anonymous(mapping) && probed.is_still_loaded(pid) {
                probed.was_moved = true;
                if self.copies.len() < MAX_COPIES {
                    let offsets = probed.offsets.clone();
                    self.copies.push(CodeCopy::new(pid, &probed.file, code.mapping, offsets));
                }
            }
        }
        self.note_file(pid, mapping, |file| file.is_at(pid, &mapping.path));
    }

    /// An overlay may number a file otherwise in a mapping. `is_behind` then tells whether it is the same.
    fn note_file(&mut self, pid: u32, mapping: &Mapping, is_behind: impl Fn(&OpenFile) -> bool) {
        for (index, probed) in self.files.iter_mut().enumerate() {
            if probed.is_mapped_by(mapping) {
                probed.fate.was_mapped = true;
                let known = self.code.entry(pid).or_default();
                if !known.iter().any(|code| code.mapping.addresses == mapping.addresses) {
                    known.push(MappedCode { file: index, mapping: mapping.clone() });
                }
            } else if mapping.path == probed.real_path && self.has_processes {
                if is_behind(&probed.file) {
                    probed.fate.was_mapped = true
                } else {
                    probed.fate.was_replaced = true
                }
            } else if self.has_processes && has_short_name(&mapping.path, &probed.stem) {
                probed.fate.add_namesake(&mapping.path);
            }
        }
    }

    pub fn mend_copies(&mut self, now: u64) {
        self.copies.retain(|copy| copy.mend(now));
    }

    pub fn warnings(&self, is_final: bool) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if !self.escaped.is_empty() {
            let pids = some_of(&Vec::from_iter(self.escaped.iter().map(u32::to_string)));
            warnings.push(Warning::unmeasured(WarningCode::MissedProcess, format!(
                "process {pids} gained privilege by exec, so the kernel took its probes away: attach to it with -p"
            )));
        }
        for probed in &self.files {
            let serves_only_others = probed.probes.as_ref().is_some_and(BTreeSet::is_empty);
            if !serves_only_others || probed.was_moved {
                warnings.extend(self.warnings_of(probed, is_final));
            }
        }
        warnings
    }

    fn warnings_of(&self, probed: &TrackedFile, is_final: bool) -> Vec<Warning> {
        let (name, mut warnings) = (probed.file.name(), Vec::new());
        let probes = Vec::from_iter(probed.probes.iter().flatten().cloned());
        if probed.was_moved {
            warnings.push(Warning::unmeasured_in(probes.clone(), WarningCode::CodeMoved, format!(
                "the target has moved the code of {name} to anonymous memory, as for huge pages, where no probe fires. A copy made under a probe can also kill it with SIGTRAP: turn that feature off"
            )));
        }
        let is_probed = |path: &Path| self.files.iter().any(|file| file.real_path == path);
        let is_over = is_final && self.has_processes && !probed.was_moved;
        warnings.extend(probed.fate.warnings(&name, &probes, is_probed, is_over));
        warnings
    }
}

/// Huge pages and shared memory have names of the kernel's making.
fn is_anonymous(mapping: &Mapping) -> bool {
    let path = mapping.path.to_string_lossy();
    mapping.file.inode == 0
        || ["/anon_hugepage", "/memfd:", "/dev/zero", "/SYSV"]
            .iter()
            .any(|name| path.starts_with(name))
}

impl TrackedFile {
    fn new(file: &Arc<OpenFile>) -> Self {
        let real_path = file.real_path();
        let name = real_path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split_once(".so").map_or(&*name, |(stem, _)| stem).to_owned();
        Self {
            file: Arc::clone(file),
            real_path,
            stem,
            offsets: Vec::new(),
            probes: Some(BTreeSet::new()),
            fate: FileFate::default(),
            was_moved: false,
        }
    }

    fn is_mapped_by(&self, mapping: &Mapping) -> bool {
        self.file.is_mapped_by(mapping)
    }

    /// Whether `new` covers one of the sites that `code` held.
    fn has_site_under(&self, code: &Mapping, new: &Mapping) -> bool {
        let addresses = self.offsets.iter().filter_map(|offset| code.address_of(*offset));
        addresses.into_iter().any(|address| new.addresses.contains(&address))
    }

    /// After `dlclose`, a compiler at run time may get the same addresses. An executable is never
    /// unloaded, and of a process that has gone nothing else is known.
    fn is_still_loaded(&self, pid: u32) -> bool {
        match procfs::mappings(pid) {
            Ok(mappings) if !mappings.is_empty() => mappings.iter().any(|it| self.is_mapped_by(it)),
            _ => !self.real_path.to_string_lossy().contains(".so"),
        }
    }
}
