//! Chooses the [`Mark`]s that end the calls of functions that make tail calls.
//!
//! A call of something else should not pay, so each function gets the first of these that works:
//!
//! 1. Nothing more, if it jumps only to functions that are timed anyway.
//! 2. Brackets around its calls, if all of them can be found.
//! 3. Marks in the functions that it jumps to, and brackets on the calls through pointers. These are
//!    shared with other calls, and so can be given up during the run.
//!
//! A call that none of these follows shows its return address, and the run then adds that bracket.

use super::builder::MAX_SITES;
use super::timed::{Timed, pairing_of};
use super::{Resolver, brackets, values};
use crate::model::error::Result;
use crate::model::kind::Kind;
use crate::model::purpose::{Observes, Purpose};
use crate::model::step::{BracketId, FunctionId, Mark, Step};
use crate::plan::marks::SharedMarks;
use crate::plan::{Action, Arguments, Site};
use crate::symbols::decode::{CallSite, Callers, Code, CodeSite, FunctionSites, Location};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

/// The most functions examined for one timed function, and the most of those that get marks.
const MAX_VISITS: usize = 256;
const MAX_CALLEES: usize = 64;
const MAX_CALLEES_IN_ALL: usize = 2000;
/// The most calls that are bracketed for one function, and for all.
const MAX_CALLERS: usize = 256;
const MAX_OWN_BRACKETS: usize = 4000;
const MAX_SHARED_BRACKETS: usize = 128;
/// The most calls through pointers that are bracketed on a guess for one function, and for all.
const MAX_GUESSES: usize = 200;
const MAX_GUESSES_IN_ALL: usize = 600;

const TOO_FAR: &str = "its tail calls lead to too many functions";
const UNKNOWN_CALLER: &str = "it ends in a tail call, and its caller was not known";

/// Where a function's frame may go.
#[derive(Default)]
struct TailTargets {
    /// The functions that are not timed.
    callees: BTreeSet<Location>,
    missed_exit_reason: Option<String>,
}

struct Tails<'a> {
    files: &'a [Code<'a>],
    /// The probe that each timed function's marks belong to.
    owners: BTreeMap<Location, usize>,
    /// The functions that get marks without being timed.
    callees: BTreeSet<Location>,
    known_functions: HashMap<Location, Result<Rc<FunctionSites>, String>>,
    needs_arguments: bool,
    ids: HashMap<Location, FunctionId>,
    /// Each call is known by the address that it returns to.
    bracketed: HashSet<Location>,
    guessed: HashSet<Location>,
    /// The marks that last as long as their probes.
    own: Vec<(CodeSite, Action)>,
    own_brackets_left: usize,
    shared: SharedMarks,
}

impl Resolver<'_> {
    /// `result` is what to read where a call returns.
    pub(super) fn follow_tail_calls(&mut self, timed: &[Timed], result: Arguments) -> Result<()> {
        let probes = &self.builder.plan.probes;
        let jumping_probes =
            Vec::from_iter((0..probes.len()).filter(|probe| probes[*probe].may_jump));
        if jumping_probes.is_empty() {
            return Ok(());
        }
        let mut owners = BTreeMap::new();
        for function in timed {
            let probe = &probes[function.probe];
            if probe.observes == Observes::Entries && !probe.may_jump {
                continue;
            }
            // A measured probe may be detached alone, so a gate is the better owner.
            let owner = owners.entry(function.location).or_insert(function.probe);
            if probe.purpose != Purpose::Measured {
                *owner = function.probe;
            }
        }
        let shared = SharedMarks {
            jumping_probes,
            callee_sites: Vec::new(),
            callee_probe: self.probe_for(Purpose::Shared, "tail callees", Kind::Uprobe)?,
            followed_probes: Vec::new(),
            guessed: Vec::new(),
            brackets: Vec::new(),
            bracket_probe: self.probe_for(Purpose::Shared, "call sites", Kind::Uprobe)?,
            next_bracket: BracketId(0),
            may_bracket: !self.request.has_shadow_stack,
            reserved: std::mem::take(&mut self.reserved),
            result,
        };
        let spare_sites = MAX_SITES.saturating_sub(self.builder.plan.sites.len());
        let mut tails = Tails {
            files: self.files,
            owners,
            callees: BTreeSet::new(),
            known_functions: HashMap::new(),
            needs_arguments: self.request.options.reads_arguments(),
            ids: HashMap::new(),
            bracketed: HashSet::new(),
            guessed: HashSet::new(),
            own: Vec::new(),
            own_brackets_left: MAX_OWN_BRACKETS.min(spare_sites / 8),
            shared,
        };

        let mut sources = Vec::new();
        for function in timed {
            let probe = &mut self.builder.plan.probes[function.probe];
            if !probe.may_jump {
                continue;
            }
            sources.push(function.location);
            if probe.observes != Observes::Entries {
                let missed_exit_reason = tails.follow(function);
                probe.missed_exit_reason = probe.missed_exit_reason.take().or(missed_exit_reason);
            }
        }
        tails.mark_from(sources);

        let Tails { own, shared, .. } = tails;
        own.into_iter().try_for_each(|(place, action)| self.add_action(&place, action))?;
        self.builder.plan.shared = Some(shared);
        Ok(())
    }
}

impl Tails<'_> {
    fn function_sites(&mut self, function: Location) -> Result<Rc<FunctionSites>, String> {
        let find = || FunctionSites::of(self.files, function, self.needs_arguments).map(Rc::new);
        self.known_functions.entry(function).or_insert_with(find).clone()
    }

    /// Returns why a call that is not bracketed may end unseen.
    fn follow(&mut self, function: &Timed) -> Option<String> {
        let TailTargets { callees, missed_exit_reason } = self.reach(function.location);
        if callees.is_empty() && missed_exit_reason.is_none() {
            return None;
        }
        // Go moves stacks, and checks the return addresses on them.
        if function.function_sites.go_frame.is_none() && self.shared.may_bracket {
            let callers = Callers::of(self.files, function.location);
            let has_all = self.bracket_callers(&callers, self.owners[&function.location]);
            if has_all && !callers.is_address_taken && !callers.direct.is_empty() {
                return Some(UNKNOWN_CALLER.into());
            }
            if missed_exit_reason.is_some() && callers.is_address_taken {
                self.guess_callers(function.location);
                self.shared.followed_probes.push(function.probe);
            }
        }
        if callees.len() > MAX_CALLEES || self.callees.len() + callees.len() > MAX_CALLEES_IN_ALL {
            return Some(TOO_FAR.into());
        }
        if !callees.is_empty() {
            self.shared.followed_probes.push(function.probe);
        }
        self.callees.extend(callees);
        missed_exit_reason
    }

    fn reach(&mut self, start: Location) -> TailTargets {
        let mut reach = TailTargets::default();
        let mut seen = HashSet::from([start]);
        let mut pending = vec![start];
        let mut pairing = None;
        while let Some(function) = pending.pop() {
            let function_sites = match self.function_sites(function) {
                Ok(function_sites) => function_sites,
                Err(cause) => {
                    let reason = format!("it jumps to a function that cannot be probed ({cause})");
                    reach.missed_exit_reason.get_or_insert(reason);
                    continue;
                }
            };
            if *pairing.get_or_insert_with(|| pairing_of(&function_sites))
                != pairing_of(&function_sites)
            {
                reach.missed_exit_reason.get_or_insert("it jumps between Go and assembly".into());
                continue;
            }
            if reach.missed_exit_reason.is_none() {
                reach.missed_exit_reason.clone_from(&function_sites.missed_exit_reason);
            }
            if !self.owners.contains_key(&function) {
                reach.callees.insert(function);
            }
            for target in function_sites.jumps.iter().flat_map(|jump| &jump.targets) {
                if seen.len() >= MAX_VISITS {
                    reach.missed_exit_reason.get_or_insert(TOO_FAR.into());
                } else if seen.insert(*target) {
                    pending.push(*target);
                }
            }
        }
        reach
    }

    /// Returns whether every one of them has a bracket.
    fn bracket_callers(&mut self, callers: &Callers, owner: usize) -> bool {
        if callers.direct.len() + callers.relayed.len() > MAX_CALLERS {
            return false;
        }
        let mut has_all = true;
        for &after in &callers.direct {
            has_all &= self.bracket(after, Some(owner));
        }
        for &after in &callers.relayed {
            has_all &= self.bracket(after, None);
        }
        has_all
    }

    /// `owner` is the probe that every call made there belongs to. Returns whether it has a bracket.
    fn bracket(&mut self, after: Location, owner: Option<usize>) -> bool {
        if self.bracketed.contains(&after) {
            return true;
        }
        let Some(call) = CallSite::before(self.files, after) else { return false };
        match owner.filter(|_| call.bypasses.is_empty() && self.own_brackets_left > 0) {
            Some(probe) => {
                let id = self.shared.new_bracket_id();
                self.own.extend(brackets::marks(&call, id, probe, &self.shared.result));
                self.own_brackets_left -= 1;
            }
            None if self.shared.brackets.len() < MAX_SHARED_BRACKETS => {
                let probe = self.shared.bracket_probe;
                let bracket = brackets::shared(self.files, &call, probe, &mut self.shared);
                self.shared.brackets.push(bracket);
            }
            None => return false,
        }
        self.bracketed.insert(after)
    }

    /// Brackets calls through pointers, so that even the first call of a function may be timed. The
    /// nearest are the likeliest, since a linker keeps the code of one library together.
    fn guess_callers(&mut self, function: Location) {
        if self.guessed.len() >= MAX_GUESSES_IN_ALL {
            return;
        }
        let mut calls = Callers::through_pointers(self.files, function.file);
        calls.sort_by_key(|after| after.address.abs_diff(function.address));
        for after in calls.into_iter().take(MAX_GUESSES) {
            if self.guessed.len() >= MAX_GUESSES_IN_ALL || !self.guessed.insert(after) {
                continue;
            }
            let Some(call) = CallSite::before(self.files, after) else { continue };
            let probe = self.shared.callee_probe;
            let bracket = brackets::shared(self.files, &call, probe, &mut self.shared);
            self.shared.guessed.push(bracket.id);
            self.shared.callee_sites.extend(bracket.sites);
        }
    }

    /// Marks these functions, and each watched function that their jumps lead to.
    fn mark_from(&mut self, mut pending: Vec<Location>) {
        let mut marked = HashSet::new();
        while let Some(function) = pending.pop() {
            if !marked.insert(function) {
                continue;
            }
            let Ok(function_sites) = self.function_sites(function) else { continue };
            let id = self.id(function);
            let mut marks = vec![(function_sites.entry, Mark::Enter(id))];
            marks.extend(function_sites.returns.iter().map(|place| (*place, Mark::Return(id))));
            for jump in &function_sites.jumps {
                let is_watched = |target: &&Location| {
                    self.owners.contains_key(target) || self.callees.contains(target)
                };
                let targets = Vec::from_iter(jump.targets.iter().filter(is_watched).copied());
                if let Some(otherwise) = jump.otherwise.filter(|_| !targets.is_empty()) {
                    marks.push((otherwise, Mark::Stay(id)));
                }
                let mark = if jump.skips_entry { Mark::Join } else { Mark::Jump };
                marks.extend(targets.iter().map(|target| (jump.place, mark(self.id(*target)))));
                pending.extend(targets);
            }
            for (place, mark) in marks {
                self.add_mark(function, &function_sites, place, mark);
            }
        }
    }

    fn id(&mut self, function: Location) -> FunctionId {
        let next = FunctionId(self.ids.len() as u32);
        *self.ids.entry(function).or_insert(next)
    }

    fn add_mark(
        &mut self,
        function: Location,
        function_sites: &FunctionSites,
        place: CodeSite,
        mark: Mark,
    ) {
        let owner = self.owners.get(&function).copied();
        let probe = owner.unwrap_or(self.shared.callee_probe);
        let mut action = Action::new(probe, Step::Tail(mark), pairing_of(function_sites));
        if let Mark::Enter(_) | Mark::Return(_) = mark {
            action.return_address = Some(values::return_address());
        }
        if let Mark::Return(_) = mark {
            action.arguments = self.shared.result.clone();
        }
        match owner {
            Some(_) => self.own.push((place, action)),
            None => self.shared.callee_sites.extend(site(self.files, &place, action)),
        }
    }
}

/// `None` if the file does not hold that address.
pub(super) fn site(files: &[Code], place: &CodeSite, action: Action) -> Option<Site> {
    let binary = files[place.file].binary;
    let offset = binary.elf.file_offset(place.address)?;
    let (file, cost) = (binary.open.clone(), place.cost);
    let place =
        crate::plan::Place::User { file, offset, semaphore: None, cost, has_long_nop: false };
    Some(Site { place, actions: vec![action] })
}
