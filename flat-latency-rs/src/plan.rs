//! What the engines are given: the places to probe, and what a hit at each one means.

use crate::binaries::OpenFile;
use crate::decode::Cost;
use crate::report::Kind;
use std::sync::Arc;

/// One line of the report.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub name: String,
    pub kind: Kind,
    pub file: Arc<OpenFile>,
    /// What a span is paired by, if not by thread.
    pub key: Option<String>,
    pub is_future: bool,
    /// Why some calls may end unseen. A call that another replaces is then not known to be unwound.
    pub blind_spot: Option<String>,
    /// Why an annotated function is not recorded in process.
    pub engine_reason: Option<String>,
}

impl Row {
    pub fn new(name: String, kind: Kind, file: &Arc<OpenFile>) -> Self {
        Self {
            name,
            kind,
            file: Arc::clone(file),
            key: None,
            is_future: false,
            blind_spot: None,
            engine_reason: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub file: Arc<OpenFile>,
    pub offset: u64,
    /// The semaphore's offset in the file.
    pub semaphore: Option<u64>,
    /// With [`Cost::Trampoline`], it fires when the function that starts here returns.
    pub cost: Cost,
    /// In the order in which they happen.
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Action {
    pub row: usize,
    pub step: Step,
    pub pairing: Pairing,
    /// For `--by ARG`, at a beginning.
    pub group: Option<Value>,
    /// Tells a call's end from a later call's at the same depth, where code is shared.
    pub return_address: Option<Fetch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Begin,
    End,
    Unwind,
    /// A future's poll returns `Pending`.
    Suspend,
    /// A future is polled again.
    Resume,
    /// The function may be about to jump back to its own entry.
    Loop,
    /// It did not.
    NoLoop,
}

/// How to know which call a hit belongs to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pairing {
    /// The thread's one open span.
    Thread,
    /// The thread's innermost open call.
    Nested,
    /// The call with this key, on any thread of the process.
    Key(Value),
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
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Number(Number),
    /// The string at `pointer`, up to `length` or a NUL.
    Text {
        pointer: Fetch,
        length: Option<Number>,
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
}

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

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub rows: Vec<Row>,
    pub sites: Vec<Site>,
    /// Semaphores that the kernel finds only once RELRO has taken effect.
    pub late_semaphores: Vec<(Arc<OpenFile>, u64)>,
    /// The functions that the in-process engine is known to record.
    pub recorded: Vec<Row>,
    /// The patterns by which it picks functions, of programs that start later too.
    pub recorded_patterns: Vec<String>,
    pub warnings: Vec<String>,
}
