//! The sites at which a plain function's calls begin and end.

use super::arguments::ArgumentSource;
use super::builder::MarkerFeatures;
use super::parameters::Parameters;
use super::{Resolver, values};
use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::purpose::{Observes, Purpose};
use crate::model::step::Step;
use crate::plan::{Action, Arguments, Pairing, PlannedFunction};
use crate::spec::ReturnProbe;
use crate::symbols::decode::{CodeSite, FunctionSites, GoFrame, Location};
use std::collections::HashSet;

/// A function that belongs to a probe.
pub(super) struct Timed {
    pub probe: usize,
    pub name: String,
    pub location: Location,
    pub function_sites: FunctionSites,
}

/// How a function's frames are told apart at its entry, jumps and returns.
pub(super) fn pairing_of(function_sites: &FunctionSites) -> Pairing {
    match function_sites.go_frame {
        Some(GoFrame::Goroutine) => values::goroutine_frame(),
        _ => values::frame(false),
    }
}

impl Resolver<'_> {
    /// Leaves out the functions that an engine takes whole, and keeps sites off the code that it changes.
    pub(super) fn offer_functions(&mut self) {
        let timed = std::mem::take(&mut self.timed);
        for function in &timed {
            let Timed { probe, location, .. } = *function;
            let begin = self.action_of(function, Step::Begin).arguments;
            let end = match self.builder.plan.probes[probe].observes {
                Observes::Entries => Arguments::default(),
                _ => self.action_of(function, Step::End).arguments,
            };
            self.builder.plan.functions.push(PlannedFunction { probe, location, begin, end });
        }
        self.timed = timed;
        let claim = (self.request.offer_functions)(&self.builder.plan, self.files);
        self.timed.retain(|function| !claim.probes.contains(&function.probe));
        for (code, reserved) in self.files.iter().zip(claim.reserved) {
            code.reserve(reserved.clone());
            self.reserved.insert(code.binary.open.id, reserved);
        }
    }

    pub(super) fn add_timed_functions(&mut self) -> Result<()> {
        let mut timed = std::mem::take(&mut self.timed);
        let mut members = HashSet::new();
        timed.retain(|function| members.insert((function.probe, function.location)));
        if self.request.options.return_probe == ReturnProbe::Trampoline {
            return timed.iter().try_for_each(|function| self.add_with_trampoline(function));
        }

        for Timed { probe: index, function_sites, .. } in &timed {
            let probe = &mut self.builder.plan.probes[*index];
            probe.may_jump |= match probe.observes {
                // An entry needs no end, unless a jump may pass it again within one call.
                Observes::Entries => {
                    let mut targets = function_sites.jumps.iter().flat_map(|jump| &jump.targets);
                    targets.any(|target| members.contains(&(*index, *target)))
                }
                _ => !function_sites.is_plain(),
            };
        }
        let mut result = None;
        for function in &timed {
            let FunctionSites { entry, returns, .. } = &function.function_sites;
            let probe = &self.builder.plan.probes[function.probe];
            let (may_jump, is_entry_event) = (probe.may_jump, probe.observes == Observes::Entries);
            if is_entry_event && !may_jump {
                let point = self.action_of(function, Step::Point);
                self.add_action(entry, point)?;
                continue;
            }
            let begin = self.action_of(function, Step::Begin);
            self.add_action(entry, begin)?;
            if is_entry_event {
                continue;
            }
            let end = self.action_of(function, Step::End);
            if !may_jump {
                returns.iter().try_for_each(|place| self.add_action(place, end.clone()))?;
            } else if self.builder.plan.probes[function.probe].purpose == Purpose::Measured {
                // The marks that end these calls are shared, and so is what they read.
                let (first, arguments) =
                    result.get_or_insert((&function.name, end.arguments.clone()));
                if *arguments != end.arguments {
                    return Err(Error::Unsupported(format!(
                        "{first} and {} both end in tail calls, so ret can be read in only one way for the two: time them in separate runs",
                        function.name
                    )));
                }
            }
        }
        self.follow_tail_calls(&timed, result.map(|(_, arguments)| arguments).unwrap_or_default())
    }

    fn add_with_trampoline(&mut self, function: &Timed) -> Result<()> {
        let FunctionSites { entry, .. } = &function.function_sites;
        let is_entry_event = self.builder.plan.probes[function.probe].observes == Observes::Entries;
        if is_entry_event && function.function_sites.is_plain() {
            let point = self.action_of(function, Step::Point);
            return self.add_action(entry, point);
        }
        // A jump back to the entry finds the trampoline in the return address's place.
        let return_address = (!function.function_sites.is_plain()).then(values::return_address);
        let begin = Action { return_address, ..self.action_of(function, Step::Begin) };
        self.add_action(entry, begin)?;
        let end = Action { pairing: values::frame(true), ..self.action_of(function, Step::End) };
        self.add_action(&CodeSite { cost: TrapCost::Trampoline, ..*entry }, end)
    }

    fn action_of(&mut self, function: &Timed, step: Step) -> Action {
        let Location { file, address } = function.location;
        let go_frame = function.function_sites.go_frame;
        let parameters = Parameters {
            code: &self.files[file],
            name: &function.name,
            address,
            go_frame,
            at_return: step == Step::End,
        };
        let read = |arg: &_| parameters.read(arg);
        let source = ArgumentSource::of_user(&function.name, &read, Vec::new()).with_paths();
        self.action(function.probe, step, pairing_of(&function.function_sites), &source)
    }

    pub(super) fn add_action(&mut self, place: &CodeSite, action: Action) -> Result<()> {
        let binary = self.files[place.file].binary;
        self.builder.in_file(binary, place.address, place.cost, MarkerFeatures::default(), action)
    }
}
