//! Keeps the marks that other calls pass from slowing those calls, and brackets new callers.

use super::{Others, PerfRun};
use crate::analysis::{ReturnSite, Traffic, Usage};
use crate::engine::perf::sampler::{PerfSampler, SiteSetId};
use crate::engine::{MarkLoss, Sink, Waker};
use crate::model::error::Result;
use crate::model::mapping::MappedFile;
use crate::model::step::BracketId;
use crate::model::warning::{Warning, WarningCode};
use crate::os::procfs;
use crate::os::target::Scope;
use crate::plan::marks::{Bracket, SharedMarks};
use crate::plan::resolve::brackets_at;
use crate::plan::{Plan, PlannedProbe, Site, some_names};
use crate::spec::ReturnProbe;
use crate::symbols::binaries::Binary;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

pub(super) const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The most brackets that are shared at one time.
const MAX_BRACKETS: usize = 1024;
/// The most callers that are looked up in one run.
const MAX_LOOKUPS: usize = 16 * 1024;
/// The pause after adding brackets is this many times as long as adding them took.
const REST: u64 = 4;

/// How many hits of other calls some marks may take. A burst costs those calls a few milliseconds.
#[derive(Clone, Copy)]
struct Terms {
    per_second: f64,
    per_own_hit: f64,
}

const BURST: f64 = 2000.0;
/// A callee may be in anything's inner loop, such as `memcpy`.
const CALLEE_TERMS: Terms = Terms { per_second: 100.0, per_own_hit: 2.0 };
/// A call site is shared only by its own targets, and has two hits for each of their calls.
const BRACKET_TERMS: Terms = Terms { per_second: 2000.0, per_own_hit: 16.0 };

/// A token bucket.
struct Allowance {
    hits: f64,
    time: u64,
}

impl Allowance {
    /// Returns whether the usage was within it.
    fn spend(&mut self, usage: Usage, terms: Terms, now: u64) -> bool {
        let seconds = now.saturating_sub(self.time) as f64 / 1e9;
        let refilled = (self.hits + seconds * terms.per_second).min(BURST);
        let earned = usage.own as f64 * terms.per_own_hit;
        *self = Self { hits: refilled + earned - usage.foreign as f64, time: now };
        self.hits >= 0.0
    }
}

pub(super) struct Sharing {
    marks: SharedMarks,
    /// Whether the sites are the plan's own. Counters must be read at every site, in one group.
    is_in_plan: bool,
    callee_set: Option<SiteSetId>,
    bracket_set: Option<SiteSetId>,
    /// `None` stands for the callee set.
    allowances: HashMap<Option<BracketId>, Allowance>,
    /// Those that need a bracket now, and those that will if the callee set is dropped.
    new_callers: HashSet<ReturnSite>,
    spare_callers: HashSet<ReturnSite>,
    known_callers: HashSet<ReturnSite>,
    /// The files and offsets that have been tried, so that a hot call site is not tried again.
    tried: HashSet<(MappedFile, u64)>,
    next_lookup: u64,
}

impl Sharing {
    pub fn take_from(plan: &mut Plan) -> Option<Self> {
        let marks = plan.shared.take()?;
        let is_in_plan = !plan.counters().is_empty();
        if is_in_plan {
            let sites = std::mem::take(&mut plan.sites).into_iter();
            let sites = sites.chain(marks.callee_sites.clone()).chain(marks.bracket_sites());
            plan.sites = Site::merged(&plan.probes, sites);
        }
        let (allowances, new_callers, spare_callers, known_callers, tried) = Default::default();
        Some(Self {
            marks,
            is_in_plan,
            callee_set: None,
            bracket_set: None,
            allowances,
            new_callers,
            spare_callers,
            known_callers,
            tried,
            next_lookup: 0,
        })
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        let of_brackets = self.marks.brackets.iter().flat_map(|bracket| &bracket.sites);
        self.marks.callee_sites.iter().chain(of_brackets)
    }

    pub fn attach(
        &mut self,
        sampler: &mut PerfSampler,
        probes: &[PlannedProbe],
        scope: &Scope,
        waker: &Waker,
    ) -> Result<()> {
        if !self.is_in_plan {
            let callee_sites = Site::merged(probes, std::mem::take(&mut self.marks.callee_sites));
            self.callee_set = add_set(sampler, &callee_sites, scope, waker)?;
            let bracket_sites = Site::merged(probes, self.marks.bracket_sites());
            self.bracket_set = add_set(sampler, &bracket_sites, scope, waker)?;
        }
        Ok(())
    }

    /// Returns what has overdrawn its allowance.
    fn judge(&mut self, traffic: &Traffic, now: u64) -> Vec<Option<BracketId>> {
        let mut usages = HashMap::<_, Usage>::new();
        for (&(probe, bracket), usage) in &traffic.usage {
            let sum =
                usages.entry(bracket.filter(|_| probe == self.marks.bracket_probe)).or_default();
            sum.own += usage.own;
            sum.foreign += usage.foreign;
        }
        // Beside the probes that were asked for, a few more make no difference.
        usages.entry(None).or_default().own += traffic.calls / 4;
        let mut overdrawn = Vec::new();
        for (holder, usage) in usages {
            let terms = if holder.is_some() { BRACKET_TERMS } else { CALLEE_TERMS };
            let allowance =
                self.allowances.entry(holder).or_insert(Allowance { hits: BURST, time: now });
            if !allowance.spend(usage, terms, now) {
                overdrawn.push(holder);
            }
        }
        overdrawn
    }

    fn note_callers(&mut self, traffic: &Traffic, probes: &[PlannedProbe]) {
        if !self.marks.may_bracket {
            return;
        }
        for &(probe, caller) in &traffic.callers {
            if probes[probe].missed_exit_reason.is_some() {
                self.ask_for(caller);
            } else if self.spare_callers.len() < MAX_BRACKETS
                && self.marks.followed_probes.contains(&probe)
            {
                self.spare_callers.insert(caller);
            }
        }
    }

    fn ask_for(&mut self, caller: ReturnSite) {
        if self.known_callers.len() < MAX_LOOKUPS && self.known_callers.insert(caller) {
            self.new_callers.insert(caller);
        }
    }

    /// The brackets of the callers that have turned up.
    fn look_up_callers(&mut self) -> Vec<Bracket> {
        let mut addresses = HashMap::<u32, Vec<u64>>::new();
        for ReturnSite { pid, address } in self.new_callers.drain() {
            addresses.entry(pid).or_default().push(address);
        }
        let mut brackets = Vec::new();
        for (pid, addresses) in addresses {
            let mappings = procfs::mappings(pid).unwrap_or_default();
            for mapping in mappings.iter().filter(|mapping| mapping.executable) {
                let inside = addresses.iter().filter(|at| mapping.addresses.contains(at));
                let mut offsets =
                    Vec::from_iter(inside.map(|at| at - mapping.addresses.start + mapping.offset));
                offsets.retain(|offset| self.tried.insert((mapping.file.clone(), *offset)));
                if offsets.is_empty() {
                    continue;
                }
                // Go checks the return addresses on its stacks, and moves them.
                let binary = Binary::mapped(pid, mapping).ok().filter(|binary| !binary.is_go());
                if let Some(binary) = binary {
                    brackets.extend(brackets_at(&binary, &offsets, &mut self.marks));
                }
            }
        }
        brackets.truncate(MAX_BRACKETS.saturating_sub(self.marks.brackets.len()));
        brackets
    }
}

fn add_set(
    sampler: &mut PerfSampler,
    sites: &[Site],
    scope: &Scope,
    waker: &Waker,
) -> Result<Option<SiteSetId>> {
    if sites.is_empty() {
        return Ok(None);
    }
    let (set, wakers) = sampler.add_set(sites, scope)?;
    wakers.into_iter().try_for_each(|ring| waker.watch(ring))?;
    Ok(Some(set))
}

impl PerfRun {
    pub(super) fn tend_shared_marks(&mut self, now: u64, sink: &Sink) {
        let traffic = sink.events().take_traffic();
        let Some(mut sharing) = self.sharing.take() else { return };
        let overdrawn = match self.options.return_probe {
            ReturnProbe::Sites => Vec::new(),
            _ => sharing.judge(&traffic, now),
        };
        if sharing.is_in_plan {
            let probes = [sharing.marks.callee_probe, sharing.marks.bracket_probe];
            let names = some_names(&self.plan.probes, &sharing.marks.jumping_probes);
            self.sharing = Some(sharing);
            if !overdrawn.is_empty() {
                self.warn_from_now_on(dropped_callees(&names));
                self.detach(&probes, Others::Stay, sink);
            }
            return;
        }
        sharing.note_callers(&traffic, &self.plan.probes);
        // The callers seen so far get their brackets first, so that their calls miss nothing.
        let drops_callees = overdrawn.contains(&None) && sharing.callee_set.is_some();
        if drops_callees {
            for caller in std::mem::take(&mut sharing.spare_callers) {
                sharing.ask_for(caller);
            }
        }
        let is_due =
            (drops_callees || now >= sharing.next_lookup) && !sharing.new_callers.is_empty();
        let added = if is_due { sharing.look_up_callers() } else { Vec::new() };
        let hot = Vec::from_iter(overdrawn.into_iter().flatten());
        if !added.is_empty() || !hot.is_empty() {
            self.replace_brackets(&mut sharing, added, &hot, sink);
        }
        if drops_callees {
            self.drop_callee_set(&mut sharing, sink);
        }
        if is_due {
            sharing.next_lookup = now + (REST + 1) * (crate::os::sys::now() - now);
        }
        self.sharing = Some(sharing);
    }

    fn drop_callee_set(&mut self, sharing: &mut Sharing, sink: &Sink) {
        let Some((sampler, set)) = self.sampler.as_mut().zip(sharing.callee_set.take()) else {
            return;
        };
        sampler.remove_set(set);
        let SharedMarks { followed_probes, guessed, .. } = &sharing.marks;
        let reason = "the probes in the functions that it jumps to were dropped";
        self.lose_marks(
            MarkLoss {
                probes: followed_probes,
                reason,
                is_bracket_gone: &|id| guessed.contains(&id),
            },
            sink,
        );
        self.warn_from_now_on(dropped_callees(&some_names(&self.plan.probes, followed_probes)));
    }

    /// The new set is live before the old one goes, so the brackets that stay miss nothing.
    fn replace_brackets(
        &mut self,
        sharing: &mut Sharing,
        added: Vec<Bracket>,
        hot: &[BracketId],
        sink: &Sink,
    ) {
        sharing.marks.brackets.retain(|bracket| !hot.contains(&bracket.id));
        sharing.marks.brackets.extend(added);
        let sites = Site::merged(&self.plan.probes, sharing.marks.bracket_sites());
        self.guards.add(&sites);
        let scope = self.present_scope(sink);
        let Some(sampler) = &mut self.sampler else { return };
        let set = add_set(sampler, &sites, &scope, &self.waker);
        let mut gone = hot.to_vec();
        if set.is_err() {
            // Most likely the target has exited. If not, the calls that go unseen are reported.
            gone.extend(sharing.marks.brackets.drain(..).map(|bracket| bracket.id));
        }
        self.drain_fully(crate::os::sys::now(), sink);
        let old = std::mem::replace(&mut sharing.bracket_set, set.unwrap_or_default());
        if let Some((sampler, old)) = self.sampler.as_mut().zip(old) {
            sampler.remove_set(old);
        }
        self.lose_marks(
            MarkLoss { probes: &[], reason: "", is_bracket_gone: &|id| gone.contains(&id) },
            sink,
        );
        if !hot.is_empty() {
            let warning = "dropped the probes around a call site, because its other calls were paying for them. A call from there that ends in a tail call counts as unfinished: --return-probe sites keeps such probes";
            self.warn_from_now_on(Warning::new(WarningCode::TailProbesDropped, warning));
        }
    }

    /// For when the sampler has been replaced: its sets are gone, and so may other probes' marks be.
    pub(super) fn give_up_shared_marks(&mut self, sink: &Sink) {
        let Some(sharing) = &mut self.sharing else { return };
        let probes = sharing.marks.jumping_probes.clone();
        (sharing.callee_set, sharing.bracket_set) = (None, None);
        sharing.marks.brackets.clear();
        sharing.known_callers.clear();
        sharing.tried.clear();
        if self.sampler.is_none() || sharing.is_in_plan {
            self.sharing = None;
        }
        let reason = "probes that followed its tail calls were detached";
        self.lose_marks(MarkLoss { probes: &probes, reason, is_bracket_gone: &|_| true }, sink);
    }

    fn lose_marks(&mut self, loss: MarkLoss, sink: &Sink) {
        for &probe in loss.probes {
            self.plan.probes[probe].missed_exit_reason.get_or_insert_with(|| loss.reason.into());
        }
        sink.events().marks_lost(loss);
    }
}

fn dropped_callees(names: &str) -> Warning {
    Warning::new(
        WarningCode::TailProbesDropped,
        format!(
            "dropped the probes that follow the tail calls of {names}, because other calls were paying for them. Such a call now counts as unfinished until its call site is probed: --return-probe sites keeps them"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_calls_may_take_a_burst_a_trickle_and_a_share() {
        const SECOND: u64 = 1_000_000_000;
        let usage = |own, foreign| Usage { own, foreign };
        let mut allowance = Allowance { hits: BURST, time: 0 };
        assert!(allowance.spend(usage(0, 2000), CALLEE_TERMS, 0));
        assert!(allowance.spend(usage(0, 100), CALLEE_TERMS, SECOND));
        assert!(allowance.spend(usage(50_000, 100_000), CALLEE_TERMS, SECOND));
        assert!(!allowance.spend(usage(0, 2001), CALLEE_TERMS, 1000 * SECOND));
    }
}
