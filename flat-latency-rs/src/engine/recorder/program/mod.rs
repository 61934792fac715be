//! The program that a run writes into each arena. `flat_recorder::script` follows it.

mod geometry;
mod ranges;
mod recipe;
mod writer;

pub(in crate::engine) use geometry::Geometry;
pub(in crate::engine) use ranges::{STYLES, kind_of};
pub(in crate::engine) use recipe::{Field, Meaning, Reads, Recipe, Subject};

use super::Mode;
use super::settings::Settings;
use crate::engine::Job;
use crate::model::error::{Error, Result};
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::os::procfs;
use crate::os::target::Scope;
use crate::plan::PlannedProbe;
use flat_recorder::layout::arena;
use flat_recorder::script::layout::{kind, program};
use flat_recorder::script::value::Value;
use std::collections::HashMap;
use std::sync::Arc;
use writer::ProgramWriter;

/// A slow call that is still under way hands over what is inside it this often.
const PART_NANOS: u64 = 1_000_000_000;
const LEAST_RING_BYTES: usize = 64 << 10;

/// What a program is made from.
#[derive(Default)]
pub(in crate::engine) struct Draft {
    subjects: Vec<Subject>,
    recipes: Vec<Arc<Recipe>>,
    /// The rest is for annotated functions. These are the names that sources refer to.
    pub argument_names: Vec<String>,
    /// The paths of those that another engine has.
    pub ignored: Vec<String>,
    /// For those that are not listed: the patterns that are wanted and left out, and the first rule
    /// whose pattern names a function gives its recipe.
    pub wanted: Vec<String>,
    pub excepted: Vec<String>,
    pub rules: Vec<(String, Recipe)>,
}

impl Draft {
    /// `probe` is the one that its calls go by. Returns its index.
    pub fn add(&mut self, probe: &PlannedProbe, recipe: Recipe, meaning: Meaning) -> usize {
        let (index, recipe) = (self.subjects.len(), self.recipe(recipe));
        self.subjects.push(Subject {
            index: Some(index),
            name: probe.name.as_str().into(),
            kind: probe.kind,
            is_future: probe.is_future,
            recipe: Arc::clone(&self.recipes[recipe]),
            meaning,
        });
        index
    }

    fn recipe(&mut self, recipe: Recipe) -> usize {
        self.recipes.iter().position(|known| **known == recipe).unwrap_or_else(|| {
            self.recipes.push(Arc::new(recipe));
            self.recipes.len() - 1
        })
    }
}

/// Which calls are wanted whole, and of which threads.
#[derive(Clone, Default)]
pub(in crate::engine) struct Limits {
    pub slowest: usize,
    /// In nanoseconds.
    pub threshold: Option<u64>,
    /// The ids that these threads have in their own namespaces.
    threads: Vec<u64>,
    ring_bytes: Option<usize>,
}

impl Limits {
    pub fn of(job: Job) -> Self {
        let threads = match job.scope {
            Scope::Threads(tasks) => tasks.iter().map(|it| procfs::own_id(it.tid).into()).collect(),
            _ => Vec::new(),
        };
        let nanos = |length: std::time::Duration| length.as_nanos().try_into().unwrap_or(u64::MAX);
        Self {
            slowest: job.options.slowest,
            threshold: job.options.slower_than.map(nanos),
            threads,
            ring_bytes: job.options.buffer_size,
        }
    }
}

pub(in crate::engine) struct Program {
    pub mode: Mode,
    pub settings: Settings,
    pub limits: Limits,
    pub subjects: Vec<Arc<Subject>>,
    /// A script's id is its index here.
    pub recipes: Vec<Arc<Recipe>>,
    /// Where each subject's node is, in ascending order.
    pub positions: Vec<usize>,
    /// For each probe of the plan, whether arguments are meant for it.
    pub is_measured: Vec<bool>,
    /// The size of ring that was asked for.
    ring_words: Option<usize>,
    /// The start of each arena.
    prepared: Vec<u64>,
}

impl Program {
    pub fn new(
        mut draft: Draft,
        mode: Mode,
        limits: Limits,
        settings: Settings,
        planned: &[PlannedProbe],
    ) -> Result<Self> {
        let settings = settings.with_program();
        let rules = std::mem::take(&mut draft.rules).into_iter();
        let rules = Vec::from_iter(rules.map(|(pattern, recipe)| (pattern, draft.recipe(recipe))));
        let mut writer = ProgramWriter::new(&settings.header());
        let mut scripts = HashMap::new();
        for (id, recipe) in draft.recipes.iter().enumerate() {
            scripts.insert(Arc::as_ptr(recipe), writer.script(id, recipe));
        }
        let script_of = |recipe: &Arc<Recipe>| scripts[&Arc::as_ptr(recipe)];
        let rules = rules
            .iter()
            .flat_map(|(pattern, id)| [writer.text(pattern), script_of(&draft.recipes[*id])]);
        let rules = rules.collect();
        let threshold =
            limits.threshold.map(|nanos| least_ticks(&settings, nanos).saturating_add(1));
        for (at, word) in [
            (program::SLOWEST, limits.slowest as u64),
            (program::THRESHOLD, threshold.unwrap_or(0)),
            (program::PART_TICKS, settings.clock.ticks(PART_NANOS)),
            (program::THREADS, writer.list(limits.threads.clone())),
            (program::NAMES, writer.texts(&draft.argument_names)),
            (program::WANTED, writer.texts(&draft.wanted)),
            (program::EXCEPTED, writer.texts(&draft.excepted)),
            (program::RULES, writer.list(rules)),
        ] {
            writer.words[at] = word;
        }

        let listed = draft.subjects.iter().zip(0..).map(|(subject, index)| {
            let key = match subject.kind {
                Kind::Probe => Value::text(subject.name.as_bytes(), kind::FUNCTION),
                _ => Value::number(index, kind::SITE),
            };
            (key, script_of(&subject.recipe))
        });
        let ignored =
            draft.ignored.iter().map(|path| (Value::text(path.as_bytes(), kind::FUNCTION), 0));
        let (prepared, mut positions) = writer
            .finish(&Vec::from_iter(listed.chain(ignored)), settings.shards)
            .ok_or_else(too_many_functions)?;
        positions.truncate(draft.subjects.len());
        Ok(Self {
            mode,
            settings,
            ring_words: limits
                .ring_bytes
                .map(|bytes| bytes.max(LEAST_RING_BYTES).next_power_of_two() / 8),
            limits,
            subjects: draft.subjects.into_iter().map(Arc::new).collect(),
            recipes: draft.recipes,
            positions,
            is_measured: planned.iter().map(|probe| probe.purpose == Purpose::Measured).collect(),
            prepared,
        })
    }

    /// A program for one function without arguments, which costs about what this one's do.
    pub fn for_calibration(&self, function: &PlannedProbe) -> Result<Self> {
        let flags = recipe::flags_of(self.mode);
        let mut draft = Draft::default();
        let recipe = Recipe { flags, begin: Reads::default(), end: Reads::default() };
        draft.add(function, recipe, Meaning::of_calls(&[], &[]));
        let limits = Limits {
            threshold: Some(u64::MAX / 8),
            ring_bytes: Some(512 << 10),
            ..Limits::default()
        };
        Self::new(draft, self.mode, limits, self.settings, &[])
    }

    /// The words that an arena starts with. All others are zero.
    pub fn image(&self, geometry: &Geometry) -> Vec<u64> {
        let mut words = self.prepared.clone();
        geometry.write(&mut words);
        words[arena::USED] = geometry.reserved.end as u64;
        words[arena::BASE] = geometry.reserved.end as u64;
        words
    }
}

/// The fewest ticks that are shown as so many nanoseconds.
fn least_ticks(settings: &Settings, nanos: u64) -> u64 {
    let ticks = settings.clock.ticks(nanos);
    ticks.saturating_add((settings.clock.nanos(ticks) < nanos).into())
}

pub(in crate::engine) fn too_many_functions() -> Error {
    Error::Limit("the recorder has no room for the scripts of so many functions: name fewer".into())
}
