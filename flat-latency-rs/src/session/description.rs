//! Says in words what a session has attached, with which engines, and why.

use super::probes::{MeasuredProbe, Probes};
use crate::engine::select::Choice;
use crate::model::kind::{Engine, Kind};
use crate::model::phrases::some_of;
use crate::model::purpose::{Observes, Purpose};
use crate::plan::{Matches, NamePattern, Plan, PlannedProbe};
use crate::spec::{Options, ViewKind};
use std::collections::BTreeMap;

pub(super) struct Description {
    pub summary: String,
    pub details: Vec<String>,
}

/// One line. `engines` are those that take part.
pub(super) fn summary(
    view: ViewKind,
    engines: &[Engine],
    probes: &Probes,
    patterns: &[NamePattern],
) -> String {
    let awaited = |wanted: Matches, what: &str| {
        let texts = patterns.iter().filter(|it| it.matches == wanted).map(|it| it.text.clone());
        let texts = Vec::from_iter(texts);
        (!texts.is_empty()).then(|| what.replace("NAMES", &some_of(&texts)))
    };
    let awaited = [
        awaited(
            Matches::LaterPrograms,
            "annotated functions named NAMES in the programs that the command starts",
        ),
        awaited(Matches::OnlyNamed, "spans and futures named NAMES"),
    ];
    let mut engines = engines.to_vec();
    engines.dedup();
    let mut parts = Vec::new();
    for engine in engines {
        let own = Vec::from_iter(probes.measured().filter(|it| it.assignment.engine == engine));
        let mut subjects = Vec::new();
        if view == ViewKind::Locks && engine == Engine::Perf {
            subjects.push("lock waits".into());
        } else if !own.is_empty() {
            subjects
                .push(some_of(&Vec::from_iter(own.iter().filter_map(|it| announced_name(*it)))));
        }
        if engine == Engine::InProcess {
            subjects.extend(awaited.iter().flatten().cloned());
        }
        if subjects.is_empty() {
            // It has only a gate, or the events that explain a call.
            continue;
        }
        let subject = subjects.join(", and ");
        let reason = own.iter().find_map(|it| it.assignment.engine_reason.as_ref());
        let because = reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
        parts.push(format!("{subject} ({engine} engine{because})"));
    }
    parts.join("; ")
}

fn announced_name(MeasuredProbe { probe, .. }: MeasuredProbe) -> Option<String> {
    let PlannedProbe { name, kind, .. } = probe;
    match kind {
        // The name that `*` gives a number is no system call that anyone knows.
        Kind::Syscall if probe.is_optional && name.starts_with("syscall_") => None,
        Kind::Syscall | Kind::Kprobe if probe.observes == Observes::Calls => {
            Some(format!("{kind}:{name}"))
        }
        _ => Some(name.clone()),
    }
}

/// A line for each probe that was asked for, and one for each purpose of those that were not.
pub(super) fn details(plan: &Plan, choices: &[Choice], options: &Options) -> Vec<String> {
    let mut sites = vec![0; plan.probes.len()];
    for site in &plan.sites {
        let mut probes = Vec::from_iter(site.actions.iter().map(|action| action.probe));
        probes.sort_unstable();
        probes.dedup();
        for probe in probes {
            sites[probe] += 1;
        }
    }

    let mut lines = Vec::new();
    let mut implicit = BTreeMap::<&str, Vec<&str>>::new();
    for (index, probe) in plan.probes.iter().enumerate() {
        let role = match probe.purpose {
            Purpose::Measured => "",
            Purpose::On | Purpose::Off | Purpose::Within | Purpose::Outside => ", for the gate",
            other => {
                implicit.entry(implicit_purpose(other)).or_default().push(&probe.name);
                continue;
            }
        };
        let file =
            probe.file.as_ref().map(|file| format!(" in {}", file.name())).unwrap_or_default();
        let sites = match sites[index] {
            0 => String::new(),
            1 => ", 1 site".into(),
            count => format!(", {count} sites"),
        };
        let decision = decision(&choices[index], options);
        lines.push(format!("{} ({}{file}{sites}{role}): {decision}", probe.name, probe.kind));
    }
    for NamePattern { text, matches } in &plan.name_patterns {
        let reason = match matches {
            Matches::Known => continue,
            Matches::KnownAndNamed | Matches::OnlyNamed => {
                "the target names some probes at run time"
            }
            Matches::LaterPrograms => "the command itself has no annotated function",
        };
        lines.push(format!("{text}: awaited, since {reason}"));
    }
    for (purpose, names) in implicit {
        lines.push(format!("also probed, {purpose}: {}", some_of(&names)));
    }
    lines
}

fn decision(choice: &Choice, options: &Options) -> String {
    match (choice.engine, choice.reason()) {
        (None, reason) => format!("skipped, because {}", reason.unwrap_or_default()),
        (Some(engine), Some(reason)) => format!("{engine} engine, because {reason}"),
        (Some(engine), None) if options.engine.is_some() => {
            format!("{engine} engine, as --engine asks")
        }
        (Some(engine), None) => format!("{engine} engine, which is the cheapest"),
    }
}

fn implicit_purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Interrupt(_) => "to see interrupts",
        Purpose::Landing => "to see where unwinding ends",
        Purpose::Closing => "to see descriptors close",
        Purpose::Shared => "to follow tail calls",
        _ => "to see what threads wait for",
    }
}
