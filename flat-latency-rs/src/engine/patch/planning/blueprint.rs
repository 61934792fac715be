//! All that a run does to the code of its target.

use super::functions::{Functions, OPEN_TAIL, Outlines};
use super::neighbours::Uprobes;
use super::patched_file::{Loading, PatchedFile};
use super::tallies::Tallies;
use super::waits::{Waits, add_waits};
use crate::engine::patch::code::Injected;
use crate::engine::recorder::settings::Settings;
use crate::model::error::{Error, Result};
use crate::model::phrases::some_of;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::Plan;
use crate::symbols::binaries::FileId;
use crate::symbols::decode::patching::{Faults, HOOK_STACK_BYTES};
use crate::symbols::decode::{Code, Location, Reserved};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Each function that is left to uprobes may take room from others. If that has not ended after
/// this many rounds, all are left to them.
const MAX_ROUNDS: usize = 8;

const CROWDED: &str = "its code shares a page with functions that need uprobes";

/// What is known of the run.
pub(in crate::engine::patch) struct Situation<'a, 'b> {
    pub plan: &'a Plan,
    pub files: &'b [Code<'b>],
    pub settings: &'a Settings,
    pub injected: &'a Injected,
    /// Whether the perf engine takes the functions that are not patched.
    pub has_fallback: bool,
    pub may_recover_from_faults: bool,
    /// Whether this kernel leaves alone a uprobe's instruction that has been changed. It is slow to find out.
    pub uprobes_spare_patches: &'a dyn Fn() -> bool,
}

pub(in crate::engine::patch) struct Blueprint {
    pub files: Vec<Arc<PatchedFile>>,
    pub tallies: Tallies,
    /// Whether patched pages are replaced by copies, which no uprobe can reach.
    pub copies_pages: bool,
    /// Whether a thread may run `exec` without waiting for the tool.
    pub misses_exec: bool,
    /// Why each probe that is not patched is not.
    pub declined: BTreeMap<usize, &'static str>,
    /// The files that were known, and are left as they are.
    pub unpatched_files: Vec<FileId>,
    /// For each of the situation's files, where no uprobe would fire.
    pub reserved: Vec<Reserved>,
    pub warnings: Vec<Warning>,
}

impl Blueprint {
    pub fn new(situation: &Situation) -> Result<Self> {
        let Situation { plan, files, has_fallback, .. } = *situation;
        if files.iter().any(|code| code.binary.is_go())
            && situation.injected.stack_bytes() > HOOK_STACK_BYTES
        {
            let reason = "the compiler that built flat-probe made hooks that need more stack than a goroutine has";
            return Err(Error::Unsupported(reason.into()));
        }
        let mut members = BTreeMap::<usize, BTreeSet<Location>>::new();
        for function in &plan.functions {
            members.entry(function.probe).or_default().insert(function.location);
        }
        let faults = match (situation.may_recover_from_faults, has_fallback) {
            (false, _) => Faults::Move,
            (true, true) => Faults::Leave,
            (true, false) => Faults::Skip,
        };
        let mut uprobes =
            if has_fallback { Uprobes::of_markers(plan, files) } else { Uprobes::default() };
        let (mut outlines, mut declined) = (Outlines::default(), BTreeMap::new());
        for round in 1.. {
            let is_alone = uprobes.is_empty() || members.is_empty();
            let copies_pages = is_alone || !(situation.uprobes_spare_patches)();
            let reserved = |file| uprobes.reserved_in(file, copies_pages);
            let mut functions = Functions::new(files, &mut outlines, faults, reserved);
            let mut refused = patch_all(&mut functions, &members, has_fallback);
            if refused.is_empty() || !has_fallback {
                members.retain(|probe, _| !refused.contains_key(probe));
                declined.extend(refused);
                return Self::finish(situation, functions, &members, declined, copies_pages);
            }
            if round == MAX_ROUNDS {
                refused = members.keys().map(|probe| (*probe, CROWDED)).collect();
            }
            for (probe, reason) in refused {
                for function in members.remove(&probe).unwrap_or_default() {
                    uprobes.add_function(files, function);
                }
                declined.insert(probe, reason);
            }
        }
        unreachable!("a round with no probe left refuses none")
    }

    fn finish(
        situation: &Situation,
        mut functions: Functions,
        members: &BTreeMap<usize, BTreeSet<Location>>,
        declined: BTreeMap<usize, &'static str>,
        copies_pages: bool,
    ) -> Result<Self> {
        let Situation { plan, files, settings, injected, .. } = *situation;
        let timed = plan.functions.iter().filter(|it| members.contains_key(&it.probe));
        let tallies = Tallies::new(timed, settings.shards);
        let hooks = functions.hooks(|function| tallies.site_of(function, settings));
        let is_library = |file: usize| !hooks[file].is_empty() && !files[file].binary.is_program();
        let at_loader = (0..files.len()).any(is_library);
        let wanted = Waits { at_exec: !members.is_empty(), at_loader, misses_exec: false };
        let names_where = |is_chosen: &dyn Fn(&Location) -> bool| {
            let chosen = members.iter().filter(|(_, functions)| functions.iter().any(is_chosen));
            Vec::from_iter(chosen.map(|(probe, _)| plan.probes[*probe].name.clone()))
        };

        let late = names_where(&|function| functions.patched[function].begins_late());
        let mut blueprint = Self {
            files: Vec::new(),
            tallies,
            copies_pages,
            misses_exec: false,
            declined,
            unpatched_files: Vec::new(),
            reserved: vec![Reserved::default(); files.len()],
            warnings: Vec::from_iter((!late.is_empty()).then(|| late_entries(&late))),
        };
        let needed = needed_libraries(files);
        for (index, mut hooks) in hooks.into_iter().enumerate() {
            let windows = &mut functions.windows[index];
            let has_calls = !hooks.is_empty();
            let waits = add_waits(&files[index], wanted, windows, &mut hooks);
            blueprint.misses_exec |= waits.misses_exec;
            let file = PatchedFile::new(&files[index], injected, windows, hooks, has_calls, waits);
            let Some(mut file) = file.map_err(Error::Unsupported)? else {
                blueprint.unpatched_files.push(files[index].binary.open.id);
                continue;
            };
            file.probes = names_where(&|function| function.file == index);
            if needed.contains(&index) && file.loading == Loading::Optional {
                file.loading = Loading::Needed;
            }
            blueprint.reserved[index] = if copies_pages {
                Reserved::new(file.image.pages.iter().map(|run| run.addresses()))
            } else {
                Reserved::new(file.image.spans())
            };
            blueprint.files.push(Arc::new(file));
        }
        Ok(blueprint)
    }
}

/// Returns why each probe that cannot be patched cannot.
fn patch_all(
    functions: &mut Functions,
    members: &BTreeMap<usize, BTreeSet<Location>>,
    has_fallback: bool,
) -> BTreeMap<usize, &'static str> {
    let mut refused = BTreeMap::new();
    for (&probe, of_probe) in members {
        if let Err(reason) = functions.patch_together(of_probe) {
            refused.insert(probe, reason);
        }
    }
    for (&probe, of_probe) in members {
        if refused.contains_key(&probe) {
            continue;
        }
        let open = of_probe.iter().filter(|function| !functions.follow(**function));
        // Uprobes on its callers see what the patches would only flag.
        if open.count() > 0 && has_fallback {
            refused.insert(probe, OPEN_TAIL);
        }
    }
    refused
}

fn late_entries(names: &[String]) -> Warning {
    let text = format!(
        "the time of {} begins a few instructions late, after one that may fault. A call that faults there and does not go on is not counted",
        some_of(names)
    );
    Warning::new(WarningCode::LateEntry, text)
}

/// The indices of the libraries that the first file needs, directly or not.
fn needed_libraries(files: &[Code]) -> BTreeSet<usize> {
    let (mut needed, mut pending) = (BTreeSet::new(), vec![0]);
    while let Some(index) = pending.pop() {
        for name in files[index].binary.needed_libraries() {
            let is_it = |code: &Code| {
                code.binary.soname().as_ref() == Some(&name)
                    || code.binary.open.path.ends_with(&name)
            };
            pending.extend(files.iter().position(is_it).filter(|found| needed.insert(*found)));
        }
    }
    needed
}
