//! A file, and what is done to it in each process that has it loaded.

use super::waits::{Waits, add_waits};
use crate::engine::patch::code::{Hook, Image, Injected};
use crate::model::mapping::Mapping;
use crate::symbols::binaries::{Binary, OpenFile};
use crate::symbols::decode::patching::{Faults, Windows};
use crate::symbols::decode::{Code, goroutine_list};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

pub(in crate::engine::patch) struct PatchedFile {
    pub open: Arc<OpenFile>,
    /// Its path as a mapping spells it.
    pub real_path: PathBuf,
    pub image: Image,
    /// By how much an address in its code exceeds the offset in the file.
    pub address_less_offset: u64,
    pub waits: Waits,
    /// Whether it has hooks besides the waits.
    pub has_calls: bool,
    /// The names of the probes whose functions it holds.
    pub probes: Vec<String>,
    /// The addresses of the semaphores that its hooked markers wait for.
    pub semaphores: Vec<u64>,
    pub loading: Loading,
    /// The address of Go's list of goroutines, if it has one.
    pub goroutines: Option<u64>,
    /// How copies of its pages are mapped.
    pub code_access: i32,
    contents: Option<Contents>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::patch) enum Loading {
    Program,
    /// A library that the target's program needs, and so never unloads.
    Needed,
    Optional,
}

/// Changes when a file is written to.
#[derive(PartialEq)]
struct Contents {
    size: u64,
    modified: std::time::SystemTime,
}

impl Contents {
    fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self { size: metadata.len(), modified: metadata.modified().ok()? })
    }
}

impl PatchedFile {
    /// `None` if there is nothing to do. It fails if the code is not where the headers say.
    pub(super) fn new(
        code: &Code,
        injected: &Injected,
        windows: &mut Windows,
        mut hooks: BTreeMap<u64, Vec<Hook>>,
        has_calls: bool,
        waits: Waits,
    ) -> Result<Option<Self>, String> {
        let binary = code.binary;
        let Some(&first) = hooks.keys().next() else { return Ok(None) };
        for of_instruction in hooks.values_mut() {
            of_instruction.sort_by_key(|hook| (hook.is_trailing, hook.event));
        }
        let shift_at = |address: u64| Some(address.wrapping_sub(binary.elf.file_offset(address)?));
        let scattered = || format!("the code of {} is in several segments", binary.open.name());
        let address_less_offset = shift_at(first).ok_or_else(scattered)?;
        if hooks.keys().any(|address| shift_at(*address) != Some(address_less_offset)) {
            return Err(scattered());
        }
        let read = |pages: Range<u64>| {
            let offset = pages.start.wrapping_sub(address_less_offset);
            let mut bytes = vec![0; (pages.end - pages.start) as usize];
            // The last page may go past the end of the file.
            let stored = binary.open.file.metadata().ok()?.len().checked_sub(offset)?;
            let stored = bytes.len().min(stored as usize);
            binary.open.file.read_exact_at(&mut bytes[..stored], offset).ok().map(|()| bytes)
        };
        let image = Image::new(injected, windows.all().cloned().collect(), &hooks, read)
            .ok_or_else(|| format!("the code of {} cannot be read", binary.open.name()))?;
        // Nothing can be inside a window of one instruction.
        let needs_goroutines = has_calls && binary.is_go() && cfg!(target_arch = "x86_64");
        let unknown = || format!("the goroutines of {} cannot be found", binary.open.name());
        let goroutines =
            needs_goroutines.then(|| goroutine_list(code).ok_or_else(unknown)).transpose()?;
        Ok(Some(Self {
            open: Arc::clone(&binary.open),
            real_path: binary.open.real_path(),
            image,
            address_less_offset,
            waits,
            has_calls,
            probes: Vec::new(),
            semaphores: Vec::new(),
            loading: if binary.is_program() { Loading::Program } else { Loading::Optional },
            goroutines,
            code_access: libc::PROT_READ | libc::PROT_EXEC | guard_of_branches(binary),
            contents: Contents::of(&binary.open.file),
        }))
    }

    /// For a file that was not known when the run began.
    pub fn with_waits_only(binary: &Binary, injected: &Injected) -> Option<Self> {
        let code = Code::new(binary);
        let mut windows = Windows::new(&code, Faults::Leave, Default::default());
        let all = Waits { at_exec: true, at_loader: true, misses_exec: false };
        let mut hooks = BTreeMap::new();
        let waits = add_waits(&code, all, &mut windows, &mut hooks);
        Self::new(&code, injected, &mut windows, hooks, false, waits).ok()?
    }

    /// Whether the mapping is of this very file. An overlay may number it otherwise there.
    pub fn is_behind(&self, pid: u32, mapping: &Mapping) -> bool {
        let has_its_number = self.open.is_mapped_by(mapping);
        if has_its_number == (mapping.path == self.real_path) {
            return has_its_number;
        }
        let identity =
            |file: &File| file.metadata().ok().map(|it| (it.ino(), it.len(), it.mtime_nsec()));
        match Binary::mapped(pid, mapping) {
            Ok(binary) => identity(&binary.open.file) == identity(&self.open.file),
            Err(_) => has_its_number && mapping.path.file_name() == self.real_path.file_name(),
        }
    }

    pub fn was_overwritten(&self) -> bool {
        Contents::of(&self.open.file) != self.contents
    }
}

/// `PROT_BTI`, if the file asks aarch64 to check where its indirect branches land.
fn guard_of_branches(binary: &Binary) -> i32 {
    const FEATURES_OF_AARCH64: u32 = 0xc000_0000;
    const PROT_BTI: i32 = 0x10;
    let note = binary.elf.section_data(".note.gnu.property").ok().flatten().unwrap_or_default();
    let words = Vec::from_iter(note.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    let has_bti =
        |property: &[u32]| property[..2] == [FEATURES_OF_AARCH64, 4] && property[2] & 1 != 0;
    if cfg!(target_arch = "aarch64") && words.windows(3).any(has_bti) { PROT_BTI } else { 0 }
}
