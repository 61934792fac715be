//! Finds the parts of a target in which a user probe could not have fired.
//!
//! A uprobe belongs to one inode. It misses a process that runs another build or copy of the file,
//! and code that has been moved to anonymous memory.

use crate::binaries::{OpenFile, has_short_name};
use crate::event::{Event, EventKind};
use crate::plan::{Place, Plan, Purpose};
use crate::procfs::{self, Mapping};
use crate::report::{Coverage, Unmeasured};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

const BREAKPOINT: &[u8] =
    if cfg!(target_arch = "aarch64") { &[0xa0, 0x00, 0x20, 0xd4] } else { &[0xcc] };
/// How many copies of code are remembered, and how many other files of a name.
const MAX_COPIES: usize = 64;
const MAX_NAMESAKES: usize = 4;

struct ProbedFile {
    file: Arc<OpenFile>,
    /// Its path as a mapping spells it.
    real_path: PathBuf,
    /// Its name up to the first dot, by which other copies are known.
    stem: String,
    /// The offsets of its sites, sorted.
    offsets: Vec<u64>,
    /// The rows that were asked for in it. `None` if it holds a gate, which affects every row.
    rows: Option<BTreeSet<String>>,
    was_mapped: bool,
    was_replaced: bool,
    was_moved: bool,
    namesakes: BTreeSet<PathBuf>,
}

/// A mapping of a probed file's code.
#[derive(Clone)]
struct Code {
    file: usize,
    mapping: Mapping,
}

pub(super) struct Reach {
    files: Vec<ProbedFile>,
    /// Whether the events follow processes. Otherwise the target is many unrelated programs.
    has_processes: bool,
    code: FxHashMap<u32, Vec<Code>>,
    /// The code that a process has replaced with a copy, which may hold breakpoints.
    copies: Vec<(u32, Code)>,
}

impl Reach {
    pub fn new(plan: &Plan, has_processes: bool) -> Self {
        let mut files = Vec::<ProbedFile>::new();
        for site in &plan.sites {
            let Place::User { file, offset, .. } = &site.place else { continue };
            let index =
                files.iter().position(|known| known.file.id == file.id).unwrap_or_else(|| {
                    files.push(ProbedFile::new(file));
                    files.len() - 1
                });
            let probed = &mut files[index];
            probed.offsets.push(*offset);
            for row in site.actions.iter().map(|action| &plan.rows[action.row]) {
                // A bracket may lie in another file than its row's function.
                let is_its_own = row.file.as_ref().is_some_and(|own| own.id == file.id);
                match (row.purpose, &mut probed.rows) {
                    (Purpose::Landing | Purpose::Shared | Purpose::Cause(_), _) => {}
                    (Purpose::Measured, Some(rows)) if is_its_own || !row.may_jump => {
                        rows.insert(row.name.clone());
                    }
                    (Purpose::Measured, _) => {}
                    _ => probed.rows = None,
                }
            }
        }
        files.iter_mut().for_each(|file| file.offsets.sort_unstable());
        Self { files, has_processes, code: FxHashMap::default(), copies: Vec::new() }
    }

    /// For a process that was running before the probes were attached.
    pub fn examine(&mut self, pid: u32) {
        if self.files.is_empty() {
            return;
        }
        let mappings = procfs::mappings(pid).unwrap_or_default();
        for mapping in mappings.iter().filter(|mapping| mapping.executable) {
            self.note_file(pid, mapping);
        }
        for probed in &mut self.files {
            let own = mappings.iter().filter(|mapping| probed.is_mapped_by(mapping));
            let own = Vec::from_iter(own);
            // A file that is only being read has no code mapped, and no private data.
            if !own
                .iter()
                .any(|mapping| mapping.executable || mapping.writable && mapping.offset > 0)
            {
                continue;
            }
            probed.was_mapped = true;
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
                if let Some(code) = self.code.get(&parent.pid) {
                    self.code.insert(task.pid, code.clone());
                }
            }
            EventKind::Executed(_) | EventKind::Exited if task.pid == task.tid => {
                self.code.remove(&task.pid);
                self.copies.retain(|(pid, _)| *pid != task.pid);
            }
            _ => {}
        }
    }

    fn note_mapping(&mut self, pid: u32, mapping: &Mapping) {
        let range = &mapping.addresses;
        let overlaps = |code: &mut Code| {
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
                    self.copies.push((pid, code));
                }
            }
        }
        self.note_file(pid, mapping);
    }

    fn note_file(&mut self, pid: u32, mapping: &Mapping) {
        for (index, probed) in self.files.iter_mut().enumerate() {
            if probed.is_mapped_by(mapping) {
                probed.was_mapped = true;
                let known = self.code.entry(pid).or_default();
                if !known.iter().any(|code| code.mapping.addresses == mapping.addresses) {
                    known.push(Code { file: index, mapping: mapping.clone() });
                }
            } else if mapping.path == probed.real_path && self.has_processes {
                probed.was_replaced = true;
            } else if self.has_processes
                && probed.namesakes.len() < MAX_NAMESAKES
                && has_short_name(&mapping.path, &probed.stem)
            {
                probed.namesakes.insert(mapping.path.clone());
            }
        }
    }

    /// Takes the breakpoints out of copied code, where they would kill the process even after the
    /// run. The copying may still be under way, so this is done again and again.
    pub fn mend_copies(&self) {
        for (pid, code) in &self.copies {
            let path = format!("/proc/{}/mem", procfs::live_thread(*pid));
            let Ok(memory) = OpenOptions::new().read(true).write(true).open(path) else { continue };
            let mappings = procfs::mappings(*pid).unwrap_or_default();
            let probed = &self.files[code.file];
            for &offset in &probed.offsets {
                let Some(address) = code.mapping.address_of(offset) else { continue };
                let is_the_kernels = |mapping: &Mapping| {
                    probed.is_mapped_by(mapping) && mapping.addresses.contains(&address)
                };
                // The rest of these bytes show that the memory still holds that code.
                let (mut copy, mut original) = ([0; 16], [0; 16]);
                if !mappings.iter().any(is_the_kernels)
                    && memory.read_exact_at(&mut copy, address).is_ok()
                    && copy.starts_with(BREAKPOINT)
                    && probed.file.file.read_exact_at(&mut original, offset).is_ok()
                    && copy.iter().zip(original).filter(|(one, other)| **one == *other).count() >= 8
                {
                    let _ = memory.write_all_at(&original[..BREAKPOINT.len()], address);
                }
            }
        }
    }

    pub fn report(&self, is_final: bool, coverage: &mut Coverage) {
        for probed in &self.files {
            if probed.rows.as_ref().is_some_and(BTreeSet::is_empty) && !probed.was_moved {
                continue;
            }
            let name = probed.file.name();
            let mut reasons = Vec::new();
            if probed.was_moved {
                reasons.push(format!(
                    "the target has moved the code of {name} to anonymous memory, as for huge pages, where no probe fires. A copy made under a probe can also kill it with SIGTRAP: turn that feature off"
                ));
            }
            if probed.was_replaced {
                reasons.push(format!(
                    "the target has run another build of {name}, which has no probes, and whose calls are unmeasured: start a new run after each build"
                ));
            }
            // Another probed file is no stranger.
            let is_probed =
                |path: &&PathBuf| self.files.iter().any(|file| file.real_path == **path);
            let namesake = probed.namesakes.iter().find(|path| !is_probed(path)).map(|path| {
                format!(
                    "the target has loaded {}, which has no probes: they are in {name}. Name that file by its path",
                    path.display()
                )
            });
            match namesake {
                Some(namesake) if probed.was_mapped => coverage.warnings.push(namesake),
                Some(namesake) => reasons.push(namesake),
                None if is_final
                    && self.has_processes
                    && !probed.was_mapped
                    && reasons.is_empty() =>
                {
                    coverage.warnings.push(format!(
                        "the target never loaded {name}, so its probes could not fire"
                    ));
                }
                None => {}
            }
            for reason in reasons {
                let probes = probed.rows.iter().flatten().cloned().collect();
                coverage.add_unmeasured(Unmeasured { probes, reason });
            }
        }
    }
}

/// Huge pages and shared memory have names of the kernel's making.
fn is_anonymous(mapping: &Mapping) -> bool {
    let path = mapping.path.to_string_lossy();
    mapping.file.1 == 0
        || ["/anon_hugepage", "/memfd:", "/dev/zero", "/SYSV"]
            .iter()
            .any(|name| path.starts_with(name))
}

impl ProbedFile {
    fn new(file: &Arc<OpenFile>) -> Self {
        let real_path = file.real_path();
        let name = real_path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.split_once(".so").map_or(&*name, |(stem, _)| stem).to_owned();
        Self {
            file: Arc::clone(file),
            real_path,
            stem,
            offsets: Vec::new(),
            rows: Some(BTreeSet::new()),
            was_mapped: false,
            was_replaced: false,
            was_moved: false,
            namesakes: BTreeSet::new(),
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
