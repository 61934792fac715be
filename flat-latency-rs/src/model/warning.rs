//! What a reader of the figures must know.

use serde::{Deserialize, Serialize};

/// The kind of a warning. Its text may be reworded in any release, and its code stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WarningCode {
    /// Hits or calls were dropped for want of room.
    LostEvents,
    /// Probing took much of the target's CPU time.
    HighOverhead,
    /// Probes were detached during the run.
    Detached,
    /// A function, site or file was left out.
    Skipped,
    /// A bare name could have meant another kind of probe.
    AmbiguousName,
    /// No annotated function of this name ran.
    NameNeverRan,
    /// A function's times cover making a future, not running it.
    MakesFuture,
    /// Some probes lack an argument that was named.
    MissingArgument,
    /// A filter could not read or judge an argument.
    UndecidedFilter,
    /// Several markers are at one address.
    SharedMarkerAddress,
    /// A marker's semaphore shares a page with RELRO.
    LateSemaphore,
    /// A wake-up's tracepoint fires in another task.
    WakeupInWaker,
    /// The kernel is too old for a part of the measurement.
    KernelLacksFeature,
    /// A span cannot be explained.
    NotExplained,
    /// The gate stayed shut.
    GateNeverOpened,
    /// The gate does not know of some calls that should move it.
    GateMissedCalls,
    /// Some calls may have ended unseen.
    UnseenEnds,
    /// Some calls went on after their thread had ended.
    OutlivedThread,
    /// The probes that follow tail calls were too costly.
    TailProbesDropped,
    /// A function's times are much the cost of the probes inside it.
    NestedProbes,
    /// There were more keys or locks than the limit.
    TooManyGroups,
    /// More calls were under way than the limit.
    TooManyOpenCalls,
    /// A cgroup's CPU limit held the target back.
    Throttled,
    /// The target's cgroup cannot be seen from here.
    HiddenCgroup,
    /// Time that counts as blocked was spent waiting for a CPU.
    WaitedForCpu,
    /// The target has exited, and some of its descendants have not.
    SurvivingDescendants,
    /// A process or library was not measured, for all or part of the run.
    MissedProcess,
    /// A process or thread may have gone unmeasured.
    MaybeMissedProcess,
    /// A CPU came online during the run.
    CpuCameOnline,
    /// A probed file was overwritten or rebuilt.
    FileChanged,
    /// The target did not load a probed file, or loaded another copy.
    FileNotLoaded,
    /// The target moved its code to anonymous memory.
    CodeMoved,
    /// The system calls of 32-bit programs were left out.
    CompatSyscalls,
    /// Something else took the CPU's counters.
    CountersTaken,
    /// flat was stopped for so long that the target stopped recording.
    ToolStopped,
    /// The recorder's memory was overwritten.
    RecorderDamaged,
    /// A patched function's time begins a few instructions into it.
    LateEntry,
    /// A process could not be stopped to take the patches out.
    PatchesLeft,
    /// Some slow calls lack their arguments or the calls inside them.
    IncompleteTrees,
    /// Merged results hold the same calls.
    CountedTwice,
    /// The figures come from different engines.
    MixedEngines,
    /// The figures come from different builds of a file.
    MixedBuilds,
    /// The results come from different hosts or kernels.
    MixedMachines,
    /// Groups or explanations could not be merged.
    LeftOutOfMerge,
    /// The causes of gaps could not be found.
    UnknownCauses,
    /// The CPU's counter could not be used.
    PoorClock,
    /// A page fault may show as a gap.
    UnlockedMemory,
    /// The kernel's limit on real-time tasks will show as gaps.
    RealTimeThrottling,
    /// Windows ended early, with too many gaps.
    WindowFull,
    /// Some CPUs had no turn.
    CpuNotSampled,
    /// A function is also inlined, and those calls are not timed.
    Inlined,
    /// The compiler has split a function, and some calls reach only a part.
    SplitFunction,
    /// Another function has the same code, and its calls are counted too.
    SharedCode,
    /// A name is an IFUNC, and stands for an implementation.
    IndirectFunction,
    /// Descriptors were closed before their names could be read.
    UnnamedDescriptors,
    /// The causes of slow calls could not be looked for, or not in full.
    IncompleteCauses,
    /// It was saved without a code, or with one that this version does not know.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Warning {
    pub code: WarningCode,
    pub text: String,
    /// Set if calls went uncounted, to the names of the probes that lack them. If it is empty, any may.
    pub unmeasured_probes: Option<Vec<String>>,
}

impl Warning {
    pub fn new(code: WarningCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into(), unmeasured_probes: None }
    }

    /// Any probe may lack calls, so no verdict may rest on the result.
    pub fn unmeasured(code: WarningCode, text: impl Into<String>) -> Self {
        Self::unmeasured_in(Vec::new(), code, text)
    }

    /// Like [`Self::unmeasured`], but only these probes have missed calls.
    pub fn unmeasured_in(probes: Vec<String>, code: WarningCode, text: impl Into<String>) -> Self {
        Self { unmeasured_probes: Some(probes), ..Self::new(code, text) }
    }

    /// Adds it to a result's two lists, unless it is there already.
    pub fn add_to(&self, texts: &mut Vec<String>, codes: &mut Vec<WarningCode>) {
        if !texts.contains(&self.text) {
            // The first release saved no codes.
            codes.resize(texts.len(), WarningCode::Other);
            codes.push(self.code);
            texts.push(self.text.clone());
        }
    }

    /// The reverse of [`Self::add_to`].
    pub fn all_of(texts: &[String], codes: &[WarningCode]) -> impl Iterator<Item = Self> {
        let codes = codes.iter().copied().chain(std::iter::repeat(WarningCode::Other));
        texts.iter().zip(codes).map(|(text, code)| Self::new(code, text))
    }
}
