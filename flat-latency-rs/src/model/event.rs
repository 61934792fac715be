//! What engines give the analysis, in time order.

use crate::model::mapping::Mapping;
use crate::model::step::Step;
use crate::model::value::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Event<'a> {
    pub at: Moment,
    pub kind: EventKind<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Moment {
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
    pub task: Task,
    pub cpu: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Task {
    pub pid: u32,
    pub tid: u32,
}

impl Task {
    const UNNUMBERED: u32 = 1 << 31;
    const IDLE: u32 = 3 << 30;

    /// Every CPU's idle task has the id 0, and so has every task outside our PID namespace. Each
    /// gets one here that no real task has.
    pub fn unnumbered(kernel_tid: u32, cpu: u32) -> Self {
        Self {
            pid: 0,
            tid: if kernel_tid == 0 { Self::IDLE | cpu } else { Self::UNNUMBERED | kernel_tid },
        }
    }

    pub fn is_idle(self) -> bool {
        self.tid & Self::IDLE == Self::IDLE
    }

    /// What stands for an id of another PID namespace, if its task has gone before it was looked up.
    pub fn foreign_id(id: u32) -> u32 {
        Self::UNNUMBERED | id & !Self::IDLE
    }

    /// The thread's id as the system has it.
    pub fn shown_tid(self) -> u32 {
        if self.tid & Self::UNNUMBERED == 0 { self.tid } else { 0 }
    }

    pub fn shown_pid(self) -> u32 {
        if self.pid & Self::UNNUMBERED == 0 { self.pid } else { 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EventKind<'a> {
    Hit(Hit<'a>),
    Started {
        parent: Task,
    },
    Named(&'a [u8]),
    /// The process runs a new program, of this name.
    Executed(&'a [u8]),
    Exited,
    /// The process has mapped code.
    Mapped(&'a Mapping),
    SwitchedIn,
    SwitchedOut {
        is_preempted: bool,
    },
    /// How far each of the plan's counters has run for this thread since it was last read. It comes
    /// before the hits of the same instant.
    Counted(&'a [u64]),
    /// Hits may be missing from here on, so no open call can be trusted.
    Gap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hit<'a> {
    pub probe: usize,
    pub step: Step,
    pub call: CallId,
    pub level: InterruptLevel,
    /// The argument to group by.
    pub argument: Option<Reading<'a>>,
    /// Whether its arguments pass the filters.
    pub is_wanted: bool,
    /// Set if they fail only because a filter could not tell.
    pub undecided: Option<Undecided>,
    pub shown: &'a [(&'a str, Reading<'a>)],
    pub return_address: Option<u64>,
    pub stack: &'a Stack<'a>,
    /// What the target paid, in nanoseconds. The first hit of a sample bears all of it.
    pub cost: u64,
}

impl<'a> Hit<'a> {
    pub fn new(probe: usize, step: Step, call: CallId) -> Self {
        let (level, stack) = (InterruptLevel::Task, &Stack::NONE);
        Self {
            probe,
            step,
            call,
            level,
            argument: None,
            is_wanted: true,
            undecided: None,
            shown: &[],
            return_address: None,
            stack,
            cost: 0,
        }
    }

    pub fn arguments(&self) -> impl Iterator<Item = (String, Value)> {
        self.shown.iter().map(|(name, reading)| (name.to_string(), Value::of(*reading)))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.shown.iter().find_map(|(label, reading)| match reading {
            Reading::Number(value, _) if *label == name => Some(*value),
            _ => None,
        })
    }

    pub fn text(&self, name: &str) -> Option<&'a [u8]> {
        self.shown.iter().find_map(|(label, reading)| match reading {
            Reading::Text { bytes, .. } if *label == name => Some(*bytes),
            _ => None,
        })
    }
}

/// Why a filter cannot tell whether an argument passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Undecided {
    /// The answer lies in the part of a string that was not copied.
    Cut,
    Unreadable,
}

/// On whose behalf the CPU was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum InterruptLevel {
    #[default]
    Task,
    Softirq,
    Irq,
    Nmi,
}

impl InterruptLevel {
    /// Reads the level from a trace record's `common_flags`.
    pub fn of_flags(flags: u8) -> Self {
        let has = |bit: u8| flags & bit != 0;
        match (has(0x40), has(0x08), has(0x10)) {
            (true, ..) => Self::Nmi,
            (_, true, _) => Self::Irq,
            (.., true) => Self::Softirq,
            _ => Self::Task,
        }
    }
}

/// Where a thread was, as far as the plan asked for that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stack<'a> {
    /// Return addresses, innermost first, among perf's marks of context. The kernel's own come first,
    /// and then perhaps those that it has found by the user's frame pointers.
    pub chain: &'a [[u8; 8]],
    pub registers: Option<Registers>,
    /// A copy of the user stack, from its pointer up.
    pub user: &'a [u8],
}

impl Stack<'_> {
    pub const NONE: Self = Self { chain: &[], registers: None, user: &[] };
    /// Perf marks the parts of a chain with the highest addresses.
    const FIRST_MARK: u64 = -4095_i64 as u64;
    const USER_MARK: u64 = -512_i64 as u64;

    pub fn kernel_chain(&self) -> impl Iterator<Item = u64> {
        let words = self.chain.iter().map(|word| u64::from_ne_bytes(*word));
        words
            .take_while(|word| *word != Self::USER_MARK)
            .filter(|it| (1..Self::FIRST_MARK).contains(it))
    }

    pub fn user_chain(&self) -> &[[u8; 8]] {
        let mark = self.chain.iter().position(|word| *word == Self::USER_MARK.to_ne_bytes());
        mark.map_or(&[], |mark| &self.chain[mark + 1..])
    }
}

/// What unwinding starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    /// The link register, which only aarch64 has.
    pub link: u64,
    /// In a system call, its first argument.
    pub argument: u64,
}

/// Which call of a probe a hit belongs to. The plan's `Pairing` says how it is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CallId {
    Thread,
    Nested,
    ThreadKey(u64),
    Key(u64),
    MachineKey(u64),
    Frame { stack: u64, position: u64 },
}

impl CallId {
    /// Whether the span belongs to no thread.
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::Key(_) | Self::MachineKey(_))
    }
}

/// An argument's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reading<'a> {
    Number(u64, Style),
    /// A value of an enum, with its name.
    Named(u64, Style, &'a str),
    Text {
        bytes: &'a [u8],
        is_cut: bool,
    },
    /// A tracepoint's array that is not text.
    Bytes(&'a [u8]),
    Unreadable,
}

/// How to show the bits of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Unsigned,
    Signed,
    Address,
    Bool,
    Char,
    Float32,
    Float64,
}

impl Style {
    /// The low `width` bits, as 64.
    #[inline]
    pub fn widened(self, bits: u64, width: u8) -> u64 {
        let unused = 64 - u32::from(width);
        let at_top = bits << unused;
        if self == Self::Signed { (at_top as i64 >> unused) as u64 } else { at_top >> unused }
    }
}
