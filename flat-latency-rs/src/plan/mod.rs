//! What the engines are given: the places to probe, and what a hit at each one means.

pub(crate) mod marks;
pub(crate) mod resolve;

use crate::model::cost::TrapCost;
use crate::model::event::Style;
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::model::step::{Mark, Step};
use crate::os::kernel::{Format, Storage};
use crate::os::sys::counter::Counter;
use crate::plan::marks::SharedMarks;
use crate::spec::Filter;
use crate::symbols::binaries::OpenFile;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// A function, span or event: one line of the report, unless it serves another purpose.
#[derive(Clone, Debug)]
pub(crate) struct PlannedProbe {
    pub name: String,
    pub kind: Kind,
    pub purpose: Purpose,
    /// The kernel's have none.
    pub file: Option<Arc<OpenFile>>,
    /// If set, its calls are paired only to find this step of each, which is then a single event.
    pub instant: Option<Step>,
    /// What a span is paired by, if not by thread.
    pub key: Option<String>,
    pub is_future: bool,
    /// Whether a glob brought it in, so that the run can do without it.
    pub is_optional: bool,
    /// Why some calls may end unseen. A call that another replaces is then not known to be unwound.
    pub missed_exit_reason: Option<String>,
    /// Whether its calls may go on in another function, and so are ended by [`Mark`]s.
    pub may_jump: bool,
    /// Why an annotated function is not recorded in process.
    pub engine_reason: Option<String>,
}

impl PlannedProbe {
    pub fn new(name: String, kind: Kind, file: &Arc<OpenFile>) -> Self {
        Self { file: Some(Arc::clone(file)), ..Self::of_kernel(name, kind) }
    }

    pub fn of_kernel(name: String, kind: Kind) -> Self {
        Self {
            name,
            kind,
            purpose: Purpose::Measured,
            file: None,
            instant: None,
            key: None,
            is_future: false,
            is_optional: false,
            missed_exit_reason: None,
            may_jump: false,
            engine_reason: None,
        }
    }
}

/// A place to probe, and what a hit there means.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub place: Place,
    /// In the order in which they happen.
    pub actions: Vec<Action>,
}

impl Site {
    /// One site for each place in a file, with the actions of all that were there.
    pub fn merged(probes: &[PlannedProbe], sites: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = Vec::<Self>::new();
        let mut indices = HashMap::new();
        for site in sites {
            let index = match &site.place {
                Place::User { file, offset, cost, .. } if *cost != TrapCost::Trampoline => {
                    *indices.entry((file.id, *offset)).or_insert(merged.len())
                }
                _ => merged.len(),
            };
            match merged.get_mut(index) {
                Some(known) => known.actions.extend(site.actions),
                None => merged.push(site),
            }
        }
        for site in &mut merged {
            Plan::order(probes, &mut site.actions);
        }
        merged
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    User {
        file: Arc<OpenFile>,
        offset: u64,
        /// The semaphore's offset in the file.
        semaphore: Option<u64>,
        /// With [`TrapCost::Trampoline`], it fires when the function that starts here returns.
        cost: TrapCost,
    },
    /// `function` is as `kprobe_events` takes it.
    Kernel { function: String, at_return: bool },
}

/// An event that the kernel already has.
#[derive(Clone, Debug)]
pub(crate) struct KernelEvent {
    pub source: KernelEventSource,
    pub actions: Vec<Action>,
    /// Further actions for each system call, by the event's field `id`.
    pub by_syscall: BTreeMap<u64, Vec<Action>>,
    /// In the kernel's syntax. `actions` need only the hits that pass it.
    pub filter: Option<String>,
}

impl KernelEvent {
    pub fn new(source: KernelEventSource) -> Self {
        Self { source, actions: Vec::new(), by_syscall: BTreeMap::new(), filter: None }
    }

    pub fn all_actions(&self) -> impl Iterator<Item = &Action> {
        self.actions.iter().chain(self.by_syscall.values().flatten())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KernelEventSource {
    /// With its `SYS:NAME`.
    Tracepoint(String, Arc<Format>),
    Counter(Counter),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Action {
    pub probe: usize,
    pub step: Step,
    pub pairing: Pairing,
    pub arguments: Arguments,
    /// Tells a frame from a later one at the same depth. A caller's mark has its own address here.
    pub return_address: Option<Fetch>,
    pub stacks: WantedStacks,
}

impl Action {
    pub fn new(probe: usize, step: Step, pairing: Pairing) -> Self {
        Self {
            probe,
            step,
            pairing,
            arguments: Arguments::default(),
            return_address: None,
            stacks: WantedStacks::default(),
        }
    }

    pub fn reads_text(&self) -> bool {
        let Arguments { group, filters, shown } = &self.arguments;
        let key = if let Pairing::Key(key) = &self.pairing { Some(key) } else { None };
        let mut values = group
            .iter()
            .chain(key)
            .chain(filters.iter().map(|(value, _)| value))
            .chain(shown.iter().map(|(_, value)| value));
        values.any(|value| matches!(value, Operand::Text { .. }))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Arguments {
    pub group: Option<Operand>,
    pub filters: Vec<(Operand, Filter)>,
    pub shown: Vec<(String, Operand)>,
}

/// Which stacks a hit comes with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WantedStacks {
    pub user: bool,
    pub kernel: bool,
}

/// How to know which call a hit belongs to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pairing {
    /// The thread's one open span. An interrupt has spans of its own.
    Thread,
    /// The thread's innermost open call.
    Nested,
    /// The thread's open span with this key.
    ThreadKey(Operand),
    /// The call with this key, on any thread of the process.
    Key(Operand),
    /// The call with this key, in any process.
    MachineKey(Operand),
    /// The call whose frame is at this address, less `popped` bytes.
    Frame { address: Fetch, popped: u64 },
    /// Go moves stacks, so a frame is a goroutine and a depth.
    Goroutine { id: Fetch, stack_top: Fetch, stack_pointer: Fetch },
}

/// A 64-bit word that the kernel can copy into a record.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fetch {
    Constant(u64),
    /// By the kernel's name for it.
    Register(&'static str),
    /// The word at an address plus an offset.
    Load(Box<Fetch>, i64),
    /// The word at this offset of the site's mapping.
    Static(i64),
    /// These bytes of a tracepoint's record.
    Field {
        offset: usize,
        size: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    Number(Number),
    /// The string at `pointer`, up to `length` or a NUL.
    Text {
        pointer: Fetch,
        length: Option<Number>,
    },
    /// An array that a tracepoint's record holds.
    Array {
        offset: usize,
        size: usize,
        storage: Storage,
        is_text: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Number {
    pub word: Fetch,
    /// If set, `word` is where an array starts, and this picks the element.
    pub index: Option<(Fetch, u8)>,
    /// The bits below the value.
    pub shift: u8,
    pub size: u8,
    pub style: Style,
    /// Whether the kernel's private error numbers may show in it.
    pub is_syscall_result: bool,
}

impl Number {
    pub fn new(word: Fetch, size: u8, style: Style) -> Self {
        Self { word, index: None, shift: 0, size, style, is_syscall_result: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Counting {
    Total,
    AtSamples,
    /// As `Total`, since it cannot be read at samples, for this reason.
    Unsplit(&'static str),
    Unavailable(String),
}

#[derive(Clone, Debug)]
pub(crate) struct LateSemaphore {
    pub file: Arc<OpenFile>,
    pub offset: u64,
    /// As it was linked.
    pub address: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub probes: Vec<PlannedProbe>,
    pub sites: Vec<Site>,
    pub kernel_events: Vec<KernelEvent>,
    /// Present if some probe's calls may go on in another function.
    pub shared: Option<SharedMarks>,
    /// The counters that are read rather than sampled, each with its probe.
    pub counted: Vec<(usize, Counter, Counting)>,
    /// How many bytes to copy where a user stack is wanted.
    pub stack_bytes: u32,
    /// Whether to report each time that a thread leaves or gets a CPU.
    pub follows_switches: bool,
    /// Semaphores that the kernel finds only once RELRO has taken effect.
    pub late_semaphores: Vec<LateSemaphore>,
    /// The functions that the in-process engine is known to record.
    pub recorded: Vec<PlannedProbe>,
    /// The patterns by which it picks functions, of programs that start later too.
    pub recorded_patterns: Vec<String>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Those that are read at every sample.
    pub fn counters(&self) -> Vec<Counter> {
        let split = self.counted.iter().filter(|(.., counting)| *counting == Counting::AtSamples);
        split.map(|(_, counter, _)| *counter).collect()
    }

    pub fn needs_perf(&self) -> bool {
        !self.sites.is_empty() || !self.kernel_events.is_empty()
    }

    /// The actions of each site and kernel event.
    pub fn action_lists(&mut self) -> impl Iterator<Item = &mut Vec<Action>> {
        let kernel_events = self.kernel_events.iter_mut().flat_map(|kernel_event| {
            kernel_event.by_syscall.values_mut().chain([&mut kernel_event.actions])
        });
        self.sites.iter_mut().map(|site| &mut site.actions).chain(kernel_events)
    }

    /// Removes these probes' actions, and the places that had no others.
    pub fn detach(&mut self, probes: &[usize]) {
        let was_idle = Vec::from_iter(
            self.kernel_events
                .iter()
                .map(|kernel_event| kernel_event.all_actions().next().is_none()),
        );
        self.action_lists()
            .for_each(|actions| actions.retain(|action| !probes.contains(&action.probe)));
        self.sites.retain(|site| !site.actions.is_empty());
        let mut was_idle = was_idle.into_iter();
        self.kernel_events.retain_mut(|kernel_event| {
            kernel_event.by_syscall.retain(|_, actions| !actions.is_empty());
            was_idle.next() == Some(true) || kernel_event.all_actions().next().is_some()
        });
    }

    /// Puts the actions of one place in the order in which they happen. A marker may end one span
    /// and begin the next; a function may be a lone `ret`; a gate's function is inside the gate.
    pub fn order(probes: &[PlannedProbe], actions: &mut [Action]) {
        actions.sort_by_key(|action| Phase::of(&probes[action.probe], action.step));
    }
}

/// The order of the actions at one place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// What was over before this place was reached, and a frame's arrival here.
    Arriving,
    OpeningGate,
    Beginning,
    Event,
    Ending,
    ClosingGate,
    /// The frame ends, or a call makes the next.
    Returning,
    Jumping,
}

impl Phase {
    fn of(probe: &PlannedProbe, step: Step) -> Self {
        let is_marker = matches!(probe.kind, Kind::Sdt | Kind::Tracepoint);
        let is_interrupt = matches!(probe.purpose, Purpose::Interrupt(_));
        let is_gate = is_interrupt || matches!(probe.purpose, Purpose::Within | Purpose::Outside);
        match (step, probe.purpose) {
            (Step::Tail(Mark::Enter(_) | Mark::Stay(_) | Mark::Returned(_)), _) => Self::Arriving,
            (Step::Tail(Mark::Return(_) | Mark::Call { .. }), _) => Self::Returning,
            (Step::Tail(Mark::Jump(_) | Mark::Join(_)), _) => Self::Jumping,
            (Step::End, _) if is_marker && !is_interrupt => Self::Arriving,
            (Step::Begin, Purpose::Off) if probe.may_jump => Self::OpeningGate,
            (_, Purpose::Off) => Self::Arriving,
            (Step::Begin | Step::Resume, _) if is_gate => Self::OpeningGate,
            (Step::Point | Step::Begin, Purpose::On) => Self::OpeningGate,
            (Step::Begin | Step::Resume, _) => Self::Beginning,
            (Step::Point, _) | (_, Purpose::Cause(_) | Purpose::On) => Self::Event,
            _ if is_gate => Self::ClosingGate,
            _ => Self::Ending,
        }
    }
}
