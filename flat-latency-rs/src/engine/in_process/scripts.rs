//! The program for a run's annotated functions.
//!
//! Their arguments are found by name or by position, so one script serves every instance of a
//! function, and those of programs that start later.

use crate::engine::recorder::Mode;
use crate::engine::recorder::program::{Draft, Limits, Meaning, Program, Reads, Recipe};
use crate::engine::recorder::settings::Settings;
use crate::engine::{Job, Subplan};
use crate::model::error::Result;
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::plan::{PlannedProbe, SPAWNED_TASK};
use crate::spec::pattern::Pattern;
use crate::spec::{Arg, ArgName, Cast, ViewKind, WantedArguments};
use flat_recorder::script::layout::{LONGEST_TEXT, cast, node, source};
use flat_recorder::script::value::Source;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The most that a marker has.
const MAX_OPERANDS: u8 = 12;

/// What of the job a script for an annotated function cannot do.
pub(super) fn beyond_reach(job: Job) -> Option<String> {
    job.options.arguments().find_map(|arg| {
        let follows_pointer =
            !arg.path.is_empty() || !arg.offsets.is_empty() || arg.length.is_some();
        match arg.cast {
            _ if follows_pointer => {
                Some(format!("follow a raw pointer without the risk of a fault ({arg})"))
            }
            Some(Cast::Statement | Cast::Descriptor) => Some(format!("make sense of {arg}")),
            _ => None,
        }
    })
}

/// The target spells a path out on its stack, with its lifetimes, in a buffer of a fixed size.
pub(super) fn why_unfit(probe: &PlannedProbe) -> Option<String> {
    (probe.name.len() > node::LONGEST_PATH / 4 * 3)
        .then(|| "its path is too long for a script".into())
}

/// `None` if plain histograms will do.
pub(super) fn program(
    subplan: &Subplan,
    job: Job,
    settings: Settings,
) -> Result<Option<Arc<Program>>> {
    let (plan, options) = (&subplan.plan, job.options);
    // A tree in the target belongs to one flow of control, so only the tool can put a task in its parent's.
    let has_tasks = plan.probes.iter().any(|probe| probe.name == SPAWNED_TASK);
    let mode = Mode::of(job, subplan.is_alone && options.events.is_empty() && !has_tasks);
    if mode == Mode::Plain {
        return Ok(None);
    }
    // A function may be measured and move the gate too.
    let mut functions = BTreeMap::<&str, Vec<usize>>::new();
    for &index in &subplan.probes {
        functions.entry(plan.probes[index].function_name()).or_default().push(index);
    }
    let mut draft = Draft::default();
    let others = plan.probes.iter().filter(|probe| probe.kind == Kind::Probe);
    let others =
        others.map(PlannedProbe::function_name).filter(|path| !functions.contains_key(path));
    draft.ignored = BTreeSet::from_iter(others).into_iter().map(str::to_owned).collect();

    for (path, indices) in functions {
        let probes = || indices.iter().map(|index| &plan.probes[*index]);
        let measured = probes().find(|probe| probe.purpose == Purpose::Measured);
        let recipe =
            recipe(measured.map(|probe| &probe.wanted), mode, job, &mut draft.argument_names);
        let function = PlannedProbe { name: path.into(), ..plan.probes[indices[0]].clone() };
        draft.add(&function, recipe, Meaning::of_calls(&plan.probes, &indices));
    }
    draft.wanted = spellings(plan.name_patterns.iter().map(|pattern| &pattern.text));
    if mode == Mode::Trees || options.view == ViewKind::Trace {
        draft.wanted.push(SPAWNED_TASK.into());
    }
    draft.excepted = spellings(&options.excepted);
    let named = options.arguments().filter_map(|arg| arg.probe.as_deref());
    for pattern in named.chain(["*"]) {
        let wanted = options.arguments_for(|probe| probe == pattern || probe == "*");
        let recipe = recipe(Some(&wanted), mode, job, &mut draft.argument_names);
        draft.rules.extend(spellings([pattern]).into_iter().map(|text| (text, recipe.clone())));
    }
    Program::new(draft, mode, Limits::of(job), settings, &plan.probes).map(|it| Some(Arc::new(it)))
}

fn spellings(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let all = patterns.into_iter().flat_map(|pattern| Pattern::new(pattern.as_ref()).spellings());
    all.filter(|text| text.len() <= LONGEST_TEXT).collect()
}

/// `wanted` is `None` for a function that only moves the gate. Its names are added to `names`.
fn recipe(
    wanted: Option<&WantedArguments>,
    mode: Mode,
    job: Job,
    names: &mut Vec<String>,
) -> Recipe {
    let mut ends = [Reads::default(), Reads::default()];
    let end_of = |arg: &Arg| usize::from(arg.is_result());
    if let Some(WantedArguments { group, filters, shown }) = wanted {
        if let Some(arg) = group {
            ends[end_of(arg)].group = Some(source_of(arg, names).into());
        }
        for filter in filters {
            ends[end_of(&filter.arg)].filters.push((source_of(&filter.arg, names), filter.clone()));
        }
        for arg in shown {
            ends[end_of(arg)].shown.push((Some(arg.label().into()), source_of(arg, names).into()));
        }
        if job.options.shows_usual_arguments() {
            let argument = |index| Source::new(source::ARGUMENT, index, cast::NONE).into();
            ends[0].shown = (0..MAX_OPERANDS).map(|index| (None, argument(index))).collect();
            ends[1].shown = vec![(Some("ret".into()), argument(0))];
        }
    }
    let [begin, end] = ends;
    Recipe::new(mode, job, begin, end)
}

fn source_of(arg: &Arg, names: &mut Vec<String>) -> Source {
    let form = match arg.cast {
        Some(Cast::Text) => cast::TEXT,
        Some(Cast::Int) => cast::INT,
        Some(Cast::Hex) => cast::HEX,
        _ => cast::NONE,
    };
    match &arg.which {
        _ if arg.is_result() => Source::new(source::ARGUMENT, 0, form),
        ArgName::Index(index) => {
            Source::new(source::OPERAND, (*index).try_into().unwrap_or(u8::MAX), form)
        }
        ArgName::Name(name) => {
            let index = names.iter().position(|known| known == name).unwrap_or(names.len());
            if index == names.len() {
                names.push(name.clone());
            }
            Source::new(source::NAMED, index as u8, form)
        }
    }
}
