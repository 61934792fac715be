//! What a hit at one place means for one probe.

use super::fetch::{Fetch, Operand};
use super::probe::PlannedProbe;
use crate::model::kind::Kind;
use crate::model::purpose::Purpose;
use crate::model::step::{Mark, Step};
use crate::spec::Filter;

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

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        let Arguments { group, filters, shown } = &self.arguments;
        let key = if let Pairing::Key(key) | Pairing::MachineKey(key) = &self.pairing {
            Some(key)
        } else {
            None
        };
        group
            .iter()
            .chain(key)
            .chain(filters.iter().map(|(value, _)| value))
            .chain(shown.iter().map(|(_, value)| value))
    }

    pub fn reads_text(&self) -> bool {
        self.operands().any(|value| {
            matches!(value, Operand::Text { .. } | Operand::Statement(_) | Operand::UntilNul(_))
        })
    }

    pub fn reads_memory(&self) -> bool {
        self.operands().any(Operand::reads_memory)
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
    /// A user stack comes with these in any case.
    pub registers: bool,
}

impl WantedStacks {
    pub const BOTH: Self = Self { user: true, kernel: true, registers: true };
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

/// Puts the actions of one place in the order in which they happen. A marker may end one span and
/// begin the next; a function may be a lone `ret`; a gate's function is inside the gate.
pub(crate) fn order_actions(probes: &[PlannedProbe], actions: &mut [Action]) {
    actions.sort_by_key(|action| ActionPhase::of(&probes[action.probe], action.step));
}

/// The order of the actions at one place.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ActionPhase {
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

impl ActionPhase {
    fn of(probe: &PlannedProbe, step: Step) -> Self {
        let is_marker = matches!(probe.kind, Kind::Sdt | Kind::Span | Kind::Tracepoint);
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
