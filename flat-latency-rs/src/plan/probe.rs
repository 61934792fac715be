//! One thing that a run observes.

use crate::model::kind::Kind;
use crate::model::phrases::some_of;
use crate::model::purpose::{Observes, Purpose};
use crate::model::warning::Warning;
use crate::os::sys::counter::Counter;
use crate::spec::WantedArguments;
use crate::symbols::binaries::{BlockInFile, OpenFile};
use std::sync::Arc;

/// A function, span or event. It is one entry of the result, unless it serves another purpose.
#[derive(Clone, Debug)]
pub(crate) struct PlannedProbe {
    pub name: String,
    pub kind: Kind,
    pub purpose: Purpose,
    pub observes: Observes,
    /// The kernel's probes have none.
    pub file: Option<Arc<OpenFile>>,
    /// What a span is paired by, if not by thread.
    pub key: Option<String>,
    pub is_future: bool,
    /// Whether a glob brought it in, so that the run can do without it.
    pub is_optional: bool,
    /// Why some calls may end unseen. A call that another replaces is then not known to be unwound.
    pub missed_exit_reason: Option<String>,
    /// Whether its calls may go on in another function, and so are ended by marks.
    pub may_jump: bool,
    /// For a function with `#[flat::probe]`, each file that has an instance of it.
    pub annotated_in: Vec<AnnotatedFile>,
    /// For such a function, the arguments that are asked of it.
    pub wanted: WantedArguments,
    /// This is set for a counter that is read rather than sampled.
    pub counter: Option<PlannedCounter>,
    /// These apply only if the engine that takes it uses its sites.
    pub site_warnings: Vec<Warning>,
}

#[derive(Clone, Debug)]
pub(crate) struct AnnotatedFile {
    pub file: Arc<OpenFile>,
    /// Whether the target has loaded it, or will as it starts.
    pub is_loaded: bool,
    /// Whether the function has `semaphore = false` there.
    pub is_ungated: bool,
    /// Whether a raw pointer or a number of the function's is to be read as a string.
    pub follows_raw_pointer: bool,
    pub control_blocks: Vec<BlockInFile>,
}

#[derive(Clone, Debug)]
pub(crate) struct PlannedCounter {
    pub counter: Counter,
    pub counting: Counting,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Counting {
    /// It is read at the end of each interval.
    Total,
    /// It is read at every sample, so that a gate or a key can split it.
    AtSamples,
    /// It cannot be read at samples, for this reason, and so is read like `Total`.
    Unsplit(&'static str),
    Unavailable(String),
}

impl PlannedProbe {
    pub fn new(name: String, kind: Kind, file: &Arc<OpenFile>) -> Self {
        Self { file: Some(Arc::clone(file)), ..Self::without_file(name, kind) }
    }

    pub fn without_file(name: String, kind: Kind) -> Self {
        Self {
            name,
            kind,
            purpose: Purpose::Measured,
            observes: Observes::Calls,
            file: None,
            key: None,
            is_future: false,
            is_optional: false,
            missed_exit_reason: None,
            may_jump: false,
            annotated_in: Vec::new(),
            wanted: WantedArguments::default(),
            counter: None,
            site_warnings: Vec::new(),
        }
    }

    /// Its name without the `uprobe:` or `uretprobe:` of a single event.
    pub fn function_name(&self) -> &str {
        let prefixed = self.name.strip_prefix("uprobe:").or(self.name.strip_prefix("uretprobe:"));
        prefixed
            .filter(|rest| self.observes != Observes::Calls && !rest.starts_with(':'))
            .unwrap_or(&self.name)
    }

    /// Returns the probe's counter, if that is read at every sample.
    pub fn sampled_counter(&self) -> Option<Counter> {
        let planned = self.counter.as_ref()?;
        (planned.counting == Counting::AtSamples).then_some(planned.counter)
    }
}

/// A few names of the chosen probes, for a message.
pub(crate) fn some_names(probes: &[PlannedProbe], chosen: &[usize]) -> String {
    let mut names = Vec::from_iter(chosen.iter().map(|index| &probes[*index].name));
    names.dedup();
    some_of(&names)
}

/// The entries of a result that lack calls when the chosen probes miss some. A probe that serves
/// others affects them all, for which the list is empty.
pub(crate) fn affected_names(probes: &[PlannedProbe], chosen: &[usize]) -> Vec<String> {
    let mut names = Vec::new();
    for probe in chosen.iter().map(|index| &probes[*index]) {
        if probe.purpose != Purpose::Measured {
            return Vec::new();
        }
        names.push(probe.name.clone());
    }
    names
}
