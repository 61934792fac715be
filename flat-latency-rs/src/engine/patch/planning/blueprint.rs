//! All that a run does to the code of its target.

use super::demands::Demands;
use super::functions::{Functions, Outlines};
use super::layout::{Layout, function_site};
use super::neighbours::Uprobes;
use super::patched_file::{Loading, PatchedFile};
use super::scripts::Recipes;
use super::tallies::Tallies;
use super::waits::{Waits, add_waits};
use super::wishes::Wishes;
use crate::engine::Job;
use crate::engine::patch::code::{Hook, Injected};
use crate::engine::recorder::Mode;
use crate::engine::recorder::program::Limits;
use crate::engine::recorder::settings::Settings;
use crate::model::error::{Error, Result};
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::Plan;
use crate::symbols::binaries::FileId;
use crate::symbols::decode::patching::{Faults, HOOK_STACK_BYTES};
use crate::symbols::decode::{Code, Reserved};
use flat_recorder::patch::layout::Site;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Each function that is left to uprobes may take room from others. If that has not ended after
/// this many rounds, all are left to them.
const MAX_ROUNDS: usize = 8;

const CROWDED: &str = "its code shares a page with functions that need uprobes";

/// What is known of the run.
#[derive(Clone, Copy)]
pub(in crate::engine::patch) struct Situation<'a, 'b> {
    pub plan: &'a Plan,
    pub files: &'b [Code<'b>],
    pub settings: &'a Settings,
    pub job: Job<'a>,
    /// Whether the perf engine takes the functions that are not patched.
    pub has_fallback: bool,
    pub may_recover_from_faults: bool,
    /// Whether this kernel leaves alone a uprobe's instruction that has been changed. It is slow to find out.
    pub uprobes_spare_patches: &'a dyn Fn() -> bool,
}

pub(in crate::engine::patch) struct Blueprint {
    pub files: Vec<Arc<PatchedFile>>,
    pub injected: &'static Injected,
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
        let Situation { plan, files, has_fallback, job, .. } = *situation;
        let faults = match (situation.may_recover_from_faults, has_fallback) {
            (false, _) => Faults::Move,
            (true, true) => Faults::Leave,
            (true, false) => Faults::Skip,
        };
        let mut wishes = Wishes::of(plan, files, Mode::of(job, true) == Mode::Counts);
        let (mut declined, mut outlines) =
            (std::mem::take(&mut wishes.refused), Outlines::default());
        for round in 1.. {
            for probe in declined.keys() {
                wishes.remove(*probe);
            }
            let recipes = Recipes::new(job, plan, &wishes, has_fallback);
            let injected = injected_for(recipes.mode, files)?;
            let uprobes = uprobes_of(situation, &wishes, &declined, recipes.mode);
            let is_alone = uprobes.is_empty() || wishes.probes().next().is_none();
            let copies_pages = is_alone || !(situation.uprobes_spare_patches)();

            let demands = Demands::new(files, injected);
            let check = |place| function_site(&demands, recipes, place, Site::default()).map(drop);
            let reserved = |file| uprobes.reserved_in(file, copies_pages);
            let mut functions = Functions::new(files, &mut outlines, faults, reserved);
            functions.check = &check;
            for point in wishes.points.values().flatten().filter(|point| !point.is_entry) {
                functions.windows[point.location.file].free_marker(point.location.address);
            }
            let mut layout = Layout::new(functions, &wishes, &demands, recipes, has_fallback);
            // Without a point, the run may need another program.
            let has_all_points =
                layout.refused.keys().all(|probe| !wishes.points.contains_key(probe));
            let is_done = layout.refused.is_empty() || !has_fallback && has_all_points;
            declined.append(&mut layout.refused);
            if is_done {
                for probe in declined.keys() {
                    wishes.remove(*probe);
                }
                let tallies = Tallies::new(
                    &wishes,
                    recipes,
                    Limits::of(job),
                    &plan.probes,
                    situation.settings,
                )?;
                let hooks =
                    layout.hooks(&wishes, &demands, recipes, &tallies, situation.settings, files);
                let blueprint = Self {
                    files: Vec::new(),
                    injected,
                    tallies,
                    copies_pages,
                    misses_exec: false,
                    declined,
                    unpatched_files: Vec::new(),
                    reserved: vec![Reserved::default(); files.len()],
                    warnings: Vec::new(),
                };
                return blueprint.with_files(situation, layout.functions, &wishes, hooks);
            }
            if round == MAX_ROUNDS {
                for probe in wishes.probes() {
                    declined.entry(probe).or_insert(CROWDED);
                }
            }
        }
        unreachable!("a round with no probe left refuses none")
    }

    fn with_files(
        mut self,
        situation: &Situation,
        mut functions: Functions,
        wishes: &Wishes,
        hooks: Vec<BTreeMap<u64, Vec<Hook>>>,
    ) -> Result<Self> {
        let Situation { plan, files, .. } = *situation;
        let is_library = |file: usize| !hooks[file].is_empty() && !files[file].binary.is_program();
        let at_loader = (0..files.len()).any(is_library);
        let wanted =
            Waits { at_exec: wishes.probes().next().is_some(), at_loader, misses_exec: false };
        let name = |probe: &usize| plan.probes[*probe].name.clone();
        let calls = wishes.calls.iter();
        let late =
            calls.filter(|(_, all)| all.iter().any(|it| functions.patched[it].begins_late()));
        let late = Vec::from_iter(late.map(|(probe, _)| name(probe)));
        self.warnings.extend((!late.is_empty()).then(|| late_entries(&late)));

        // A patch raises a semaphore in time, whenever its library is loaded.
        let of_sites = wishes.points.keys().flat_map(|probe| &plan.probes[*probe].site_warnings);
        self.warnings.extend(of_sites.filter(|it| it.code != WarningCode::LateSemaphore).cloned());

        let needed = needed_libraries(files);
        for (index, mut hooks) in hooks.into_iter().enumerate() {
            let windows = &mut functions.windows[index];
            let has_calls = !hooks.is_empty();
            let waits = add_waits(&files[index], wanted, windows, &mut hooks);
            self.misses_exec |= waits.misses_exec;
            let file =
                PatchedFile::new(&files[index], self.injected, windows, hooks, has_calls, waits);
            let Some(mut file) = file.map_err(Error::Unsupported)? else {
                self.unpatched_files.push(files[index].binary.open.id);
                continue;
            };
            let probes =
                wishes.probes_in(index).filter(|it| plan.probes[*it].purpose != Purpose::Landing);
            file.probes = probes.map(|probe| name(&probe)).collect();
            file.semaphores = wishes.semaphores_in(index, files[index].binary);
            if needed.contains(&index) && file.loading == Loading::Optional {
                file.loading = Loading::Needed;
            }
            self.reserved[index] = if self.copies_pages {
                Reserved::new(file.image.pages.iter().map(|run| run.addresses()))
            } else {
                Reserved::new(file.image.spans())
            };
            self.files.push(Arc::new(file));
        }
        Ok(self)
    }

    /// Whether calls are kept in trees, where only its own landings are of any use.
    pub fn keeps_trees(&self) -> bool {
        self.tallies.program.as_ref().is_some_and(|(program, _)| program.mode == Mode::Trees)
    }
}

fn injected_for(mode: Mode, files: &[Code]) -> Result<&'static Injected> {
    let injected =
        Injected::get(mode != Mode::Plain).map_err(|it| Error::Unsupported(it.into()))?;
    // The hooks of scripts are checked function by function.
    if mode == Mode::Plain
        && files.iter().any(|code| code.binary.is_go())
        && injected.stack_bytes() > HOOK_STACK_BYTES
    {
        let reason = "the compiler that built flat-probe made hooks that need more stack than a goroutine has";
        return Err(Error::Unsupported(reason.into()));
    }
    Ok(injected)
}

/// The places that the perf engine may probe, if it takes all that is not wished for.
fn uprobes_of(
    situation: &Situation,
    wishes: &Wishes,
    declined: &BTreeMap<usize, &str>,
    mode: Mode,
) -> Uprobes {
    let (Situation { plan, files, has_fallback, .. }, mut uprobes) =
        (*situation, Uprobes::default());
    if has_fallback && mode != Mode::Trees {
        uprobes.add_sites(plan, files, |probe| !wishes.points.contains_key(&probe));
        for function in plan.functions.iter().filter(|it| declined.contains_key(&it.probe)) {
            uprobes.add_function(files, function.location);
        }
    }
    uprobes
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
