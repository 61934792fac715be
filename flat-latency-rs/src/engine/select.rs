//! Which engine takes which probe. [`Selector::choose`] is the whole rule.

use super::{Backend, Job, Need, Offer, Prepared, Subplan};
use crate::model::error::{Error, Result};
use crate::model::kind::{Engine, Kind};
use crate::model::phrases::some_of;
use crate::model::purpose::Purpose;
use crate::model::warning::{Warning, WarningCode};
use crate::plan::resolve::nothing_left;
use crate::plan::{Claim, Plan, PlannedProbe};
use crate::symbols::decode::Code;
use std::collections::BTreeMap;
use std::process::Command;

/// The backends that may take part in a job, the cheapest first.
pub(crate) struct Selector<'a> {
    candidates: Vec<Candidate>,
    job: Job<'a>,
}

struct Candidate {
    backend: Box<dyn Backend>,
    /// Why it could not be prepared, once that has been tried.
    failure: Option<String>,
}

/// What was decided for one probe.
pub(crate) struct Choice {
    /// The candidate that takes it, if any does.
    candidate: Option<usize>,
    pub engine: Option<Engine>,
    /// Why each earlier candidate does not.
    refusals: Vec<Refusal>,
}

struct Refusal {
    engine: Engine,
    error: Error,
    /// Whether the engine takes nothing of that kind, which says little.
    is_of_kind: bool,
}

impl Choice {
    /// Why a cheaper engine does not take it, if there is one.
    pub fn reason(&self) -> Option<String> {
        let others = self.refusals.iter().filter(|refusal| Some(refusal.engine) != self.engine);
        let likeliest = others.min_by_key(|refusal| refusal.is_of_kind);
        likeliest.map(|refusal| refusal.error.to_string())
    }
}

/// The outcome of selection.
pub(crate) struct Selection {
    pub engines: Vec<PreparedEngine>,
    /// One for each probe of the plan.
    pub choices: Vec<Choice>,
    /// These warnings name the probes that no engine takes.
    pub warnings: Vec<Warning>,
}

pub(crate) struct PreparedEngine {
    pub engine: Engine,
    pub prepared: Box<dyn Prepared>,
}

impl<'a> Selector<'a> {
    /// Fails if an engine was asked for that can never do the job.
    pub fn new(mut backends: Vec<Box<dyn Backend>>, job: Job<'a>) -> Result<Self> {
        let asked_for = job.options.engine;
        // Whichever engine times the calls, the perf engine samples their stacks.
        let samples = |engine| engine == Engine::Perf && job.options.finds_causes;
        backends.retain(|it| {
            asked_for.is_none_or(|engine| it.engine() == engine) || samples(it.engine())
        });
        let candidates = backends.into_iter().map(|backend| Candidate { backend, failure: None });
        let selector = Self { candidates: candidates.collect(), job };
        if asked_for.is_some() {
            let kinds = job.options.probes.iter().filter_map(|spec| spec.kind.resolved());
            for need in std::iter::once(Need::Job).chain(kinds.map(Need::Kind)) {
                let choice = selector.choose(&[need]);
                if let (None, Some(reason)) = (choice.engine, choice.reason()) {
                    return Err(Error::Usage(format!("{reason}: leave --engine out")));
                }
            }
        }
        Ok(selector)
    }

    /// The first candidate that meets all these needs takes them on.
    fn choose(&self, needs: &[Need]) -> Choice {
        let mut refusals = Vec::new();
        for (index, candidate) in self.candidates.iter().enumerate() {
            let engine = candidate.backend.engine();
            match candidate.check(needs, self.job) {
                Ok(()) => return Choice { candidate: Some(index), engine: Some(engine), refusals },
                Err(refusal) => refusals.push(refusal),
            }
        }
        Choice { candidate: None, engine: None, refusals }
    }

    fn choose_for(&self, probe: &PlannedProbe) -> Choice {
        self.choose(&[Need::Kind(probe.kind), Need::Job, Need::Probe(probe)])
    }

    /// Whether some candidate takes functions that are not annotated.
    pub fn allows_plain_code(&self) -> bool {
        self.choose(&[Need::Kind(Kind::Uprobe)]).candidate.is_some()
    }

    pub fn allows_later_programs(&self) -> bool {
        self.follower().is_some()
    }

    /// The candidate that finds functions in programs that start later.
    fn follower(&self) -> Option<usize> {
        self.choose(&[Need::LaterPrograms, Need::Job]).candidate
    }

    /// Lets the first candidate for plain functions take some of them whole, and some sites.
    pub fn offer_functions<'b>(&self, plan: &Plan, files: &'b [Code<'b>]) -> Claim {
        let needs = [Need::Kind(Kind::Uprobe), Need::Job];
        let mut takers = self.candidates.iter().filter(|it| it.check(&needs, self.job).is_ok());
        let in_code = plan.probes.iter().find(|probe| probe.kind.is_in_plain_code());
        let (Some(first), Some(probe)) = (takers.next(), in_code) else {
            return Claim::default();
        };
        let has_fallback = takers.any(|later| later.check(&[Need::Probe(probe)], self.job).is_ok());
        first.backend.claim(Offer { plan, files, has_fallback }, self.job)
    }

    /// Shares the plan out and prepares each engine. The probes of one that cannot be prepared go to
    /// the later ones, and if those do not take them either, its error stands.
    pub fn prepare(mut self, plan: &Plan, mut command: Option<&mut Command>) -> Result<Selection> {
        let mut selection = self.decide(plan)?;
        let mut engines = Vec::new();
        for index in 0..self.candidates.len() {
            let Some(subplan) = self.subplan_of(index, plan, &selection.choices) else { continue };
            let backend = &self.candidates[index].backend;
            match backend.prepare(subplan, self.job, command.as_deref_mut()) {
                Ok(prepared) => engines.push(PreparedEngine { engine: backend.engine(), prepared }),
                Err(error) => {
                    self.candidates[index].failure = Some(error.to_string());
                    match self.decide(plan) {
                        Ok(another) if another.warnings == selection.warnings => {
                            selection = another
                        }
                        _ => return Err(error),
                    }
                }
            }
        }
        Ok(Selection { engines, ..selection })
    }

    /// Chooses for every probe. One that no engine takes is an error, unless a glob brought it in.
    fn decide(&self, plan: &Plan) -> Result<Selection> {
        let mut choices = Vec::from_iter(plan.probes.iter().map(|probe| self.choose_for(probe)));
        let is_taken = |(probe, choice): (&PlannedProbe, &Choice)| {
            probe.purpose == Purpose::Measured && choice.candidate.is_some()
        };
        let has_any = plan.probes.iter().zip(&choices).any(is_taken);
        let mut skipped = BTreeMap::<String, Vec<String>>::new();
        let mut warnings = Vec::new();
        for (probe, choice) in plan.probes.iter().zip(&mut choices) {
            let is_unasked =
                self.job.options.engine.is_some_and(|asked| choice.engine != Some(asked));
            if is_unasked && probe.purpose == Purpose::Measured {
                (choice.candidate, choice.engine) = (None, None);
            }
            // Shared marks serve only probes that need the same engine. Without a landing, an unwound
            // call is noticed later, and the result says so.
            let is_dispensable = matches!(probe.purpose, Purpose::Shared | Purpose::Landing);
            if choice.candidate.is_some() || is_dispensable {
                continue;
            }
            if probe.purpose.follows_tasks() {
                let text = format!(
                    "{} is not probed, so a task's wait for its turn counts as suspended: {}. --engine perf probes it",
                    probe.name,
                    choice.reason().unwrap_or_default()
                );
                warnings.push(Warning::new(WarningCode::IncompleteCauses, text));
                continue;
            }
            let may_skip = matches!(probe.kind, Kind::Probe | Kind::Uprobe)
                && probe.is_optional
                && probe.purpose == Purpose::Measured;
            let has_alternative =
                self.job.options.engine.is_some_and(|engine| engine != Engine::Perf);
            if !may_skip || !(has_any || has_alternative) {
                return Err(self.explain_refusal(probe, choice));
            }
            let reason = choice.reason().unwrap_or_default();
            // A glob may match thousands of plain functions.
            if probe.kind == Kind::Uprobe {
                skipped.entry(reason).or_default().push(probe.name.clone());
            } else {
                warnings.push(skipped_for(&probe.name, &reason));
            }
        }
        for (reason, names) in skipped {
            let warning = skipped_for(&some_of(&names), &reason);
            warnings.push(Warning { unmeasured_probes: Some(names), ..warning });
        }
        let is_awaited = plan.awaits_probes();
        if is_awaited && self.follower().is_none()
            || !has_any && !is_awaited && !warnings.is_empty()
        {
            return Err(nothing_left(&warnings));
        }
        Ok(Selection { engines: Vec::new(), choices, warnings })
    }

    /// The error for a probe that every candidate has refused. The perf engine is the last resort.
    fn explain_refusal(&self, probe: &PlannedProbe, choice: &mut Choice) -> Error {
        let reason = choice.reason().unwrap_or_default();
        let Some(Refusal { engine, error, .. }) = choice.refusals.pop() else {
            return nothing_left(&[]);
        };
        let options = self.job.options;
        let had_choice = options.engine.is_none();
        match error {
            Error::Refused { .. } if engine == Engine::Patch => error,
            _ if engine != Engine::Perf => {
                Error::Unsupported(format!("{} needs --engine perf: {error}", probe.name))
            }
            Error::Refused { action, cause, advice }
                if had_choice && probe.kind.is_in_plain_code() =>
            {
                let advice =
                    format!("{advice}. {} takes kernel probes, because {reason}", probe.name);
                Error::Refused { action, cause, advice }
            }
            _ if had_choice && probe.kind == Kind::Probe => Error::Unsupported(format!(
                "this takes the perf engine, because {reason}; but it {error}"
            )),
            _ => error,
        }
    }

    /// `None` if the candidate has nothing to do.
    fn subplan_of(&self, candidate: usize, plan: &Plan, choices: &[Choice]) -> Option<Subplan> {
        let (probes, others): (Vec<_>, Vec<_>) =
            (0..choices.len()).partition(|probe| choices[*probe].candidate == Some(candidate));
        let awaits_probes = plan.awaits_probes() && self.follower() == Some(candidate);
        if probes.is_empty() && !awaits_probes {
            return None;
        }
        let mut plan = plan.clone();
        plan.detach(&others);
        let is_alone = others.iter().all(|probe| choices[*probe].candidate.is_none());
        Some(Subplan { plan, probes, is_alone })
    }
}

fn skipped_for(names: &str, reason: &str) -> Warning {
    Warning::new(
        WarningCode::Skipped,
        format!("skipped {names}, which needs the perf engine: {reason}"),
    )
}

impl Candidate {
    fn check(&self, needs: &[Need], job: Job) -> Result<(), Refusal> {
        let refusal =
            |error, is_of_kind| Refusal { engine: self.backend.engine(), error, is_of_kind };
        for need in needs {
            let outcome = self.backend.check(*need, job);
            outcome.map_err(|error| refusal(error, matches!(need, Need::Kind(_))))?;
        }
        match &self.failure {
            Some(failure) => Err(refusal(Error::Unsupported(failure.clone()), false)),
            None => Ok(()),
        }
    }
}
