//! What is read of a call, and whom that is for.

use crate::engine::Job;
use crate::engine::recorder::Mode;
use crate::model::kind::Kind;
use crate::model::step::Step;
use crate::os::target::Scope;
use crate::plan::{Action, Enumerators, Pairing, PlannedProbe, order_actions};
use crate::spec::{By, Filter};
use flat_recorder::script::layout::{cast, script, source};
use flat_recorder::script::value::Source;
use std::sync::Arc;

/// A value that the target reads.
#[derive(Clone, PartialEq)]
pub(in crate::engine) struct Field {
    pub source: Source,
    /// Set if it is an enum.
    pub enumerators: Option<Enumerators>,
}

impl From<Source> for Field {
    fn from(source: Source) -> Self {
        Self { source, enumerators: None }
    }
}

/// What is read at one end of a call.
#[derive(Clone, Default, PartialEq)]
pub(in crate::engine) struct Reads {
    /// It pairs the ends of a span.
    pub key: Option<Field>,
    pub group: Option<Field>,
    pub filters: Vec<(Source, Filter)>,
    /// A field without a label has the name of the annotated function's argument at its place.
    pub shown: Vec<(Option<Arc<str>>, Field)>,
}

/// A script, as the tool knows it.
#[derive(Clone, PartialEq)]
pub(in crate::engine) struct Recipe {
    /// The bits of [`script::FLAGS`].
    pub flags: u64,
    pub begin: Reads,
    pub end: Reads,
}

impl Recipe {
    pub fn new(mode: Mode, job: Job, mut begin: Reads, end: Reads) -> Self {
        let mut flags = flags_of(mode);
        if matches!(job.scope, Scope::Threads(_)) {
            flags |= script::PICKS_THREADS;
        }
        if end != Reads::default() {
            flags |= script::READS_AT_END;
        }
        let task = match job.options.by() {
            // Every event says where it happened.
            _ if mode == Mode::Events => None,
            Some(By::Process) => Some(source::PROCESS),
            Some(By::Thread) => Some(source::THREAD),
            Some(By::Cpu) => Some(source::CPU),
            _ => None,
        };
        if let Some(kind) = task {
            begin.group = Some(Source::new(kind, 0, cast::NONE).into());
        }
        Self { flags, begin, end }
    }

    pub fn streams(&self) -> bool {
        self.flags & script::STREAMS != 0
    }

    pub fn groups_by_task(&self) -> bool {
        let kind = self.begin.group.as_ref().map(|field| field.source.kind());
        matches!(kind, Some(source::PROCESS | source::THREAD))
    }

    /// Whether the target must know which thread it is on.
    pub fn needs_task(&self) -> bool {
        self.groups_by_task() || self.flags & !(script::COUNTS | script::READS_AT_END) != 0
    }
}

pub(super) fn flags_of(mode: Mode) -> u64 {
    match mode {
        Mode::Plain | Mode::Sums => 0,
        Mode::Counts => script::COUNTS,
        Mode::Trees => script::KEEPS_TREES,
        Mode::Events => script::STREAMS,
    }
}

/// A function or site that has a script.
pub(in crate::engine) struct Subject {
    /// Its place in the program, unless it is an annotated function that turned up later.
    pub index: Option<usize>,
    /// What its calls go by in a tree. For an annotated function, that is its path.
    pub name: Arc<str>,
    pub kind: Kind,
    pub is_future: bool,
    pub recipe: Arc<Recipe>,
    pub meaning: Meaning,
}

/// What a subject's hits mean for the plan's probes.
pub(in crate::engine) enum Meaning {
    /// Each of these has a call, and they begin and end in these orders.
    Calls { beginning: Vec<usize>, ending: Vec<usize> },
    /// With a key in the recipe, that pairs it. Otherwise its frame does, or else its thread.
    Point { probe: usize, step: Step, is_by_frame: bool },
}

impl Meaning {
    pub fn of_calls(planned: &[PlannedProbe], probes: &[usize]) -> Self {
        let in_order = |step| {
            let actions = probes.iter().map(|probe| Action::new(*probe, step, Pairing::Nested));
            let mut actions = Vec::from_iter(actions);
            order_actions(planned, &mut actions);
            actions.iter().map(|action| action.probe).collect()
        };
        Self::Calls { beginning: in_order(Step::Begin), ending: in_order(Step::End) }
    }
}
