//! What a thread may be doing, and where. Each distinct stack and activity is stored once.

use crate::model::stack::Frame;
use crate::results::explain::Reason;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Past these, a new stack lacks its inner frames, and a new activity all its stacks.
const MAX_STACKS: usize = 256 << 10;
const MAX_ACTIVITIES: usize = 128 << 10;

/// The default is the empty stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StackId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ActivityId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Doing {
    /// It is known from a sample. All others are timed exactly.
    Running,
    /// It has its CPU, which does not even take the timer's interrupt.
    Stalled,
    Blocked,
    Preempted,
    /// It has been woken, and waits for a CPU.
    Queued,
    /// It is a future or a goroutine that is on no thread.
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Activity {
    pub doing: Doing,
    /// If set, the call was ready to run, and this is what its thread did instead.
    pub is_turn: bool,
    pub stack: StackId,
    pub kernel: StackId,
    pub waker: StackId,
    /// What it waits in, who has its CPU, or what the kernel does for it.
    pub wait: Option<Arc<str>>,
    /// The file or socket of that wait.
    pub object: Option<Arc<str>>,
}

impl Activity {
    pub fn new(doing: Doing) -> Self {
        let (stack, kernel, waker) = Default::default();
        Self { doing, is_turn: false, stack, kernel, waker, wait: None, object: None }
    }

    pub fn state(&self) -> Reason {
        match self.doing {
            _ if self.is_turn => Reason::Suspended,
            Doing::Running | Doing::Stalled => Reason::Running,
            Doing::Blocked => Reason::Blocked,
            Doing::Preempted | Doing::Queued => Reason::Preempted,
            Doing::Suspended => Reason::Suspended,
        }
    }
}

/// What the ids stand for.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    frames: Vec<Frame>,
    /// Each stack but the empty one, as its callers and the index of its innermost frame.
    stacks: Vec<(StackId, u32)>,
    activities: Vec<Activity>,
}

impl Catalog {
    pub fn activity(&self, id: ActivityId) -> &Activity {
        &self.activities[id.0 as usize]
    }

    /// The frames with their indices, the innermost first.
    pub fn frames(&self, mut stack: StackId) -> impl Iterator<Item = (u32, &Frame)> {
        std::iter::from_fn(move || {
            let (callers, frame) = self.stacks[stack.0.checked_sub(1)? as usize];
            stack = callers;
            Some((frame, &self.frames[frame as usize]))
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
enum FrameKey {
    Instruction { origin: usize, address: u64 },
    Label(Arc<str>),
}

#[derive(Default)]
pub(crate) struct Interner {
    pub catalog: Catalog,
    frames: FxHashMap<FrameKey, u32>,
    stacks: FxHashMap<(StackId, u32), StackId>,
    activities: FxHashMap<Activity, ActivityId>,
    /// Whether something has found no room.
    pub is_full: bool,
}

impl Interner {
    /// The innermost frame comes first.
    pub fn stack(&mut self, frames: &[Frame]) -> StackId {
        let mut stack = StackId::default();
        for frame in frames.iter().rev() {
            let Some(deeper) = self.call(stack, frame) else {
                self.is_full = true;
                break;
            };
            stack = deeper;
        }
        stack
    }

    fn call(&mut self, callers: StackId, frame: &Frame) -> Option<StackId> {
        let key = match &frame.instruction {
            Some(it) => FrameKey::Instruction { origin: it.origin_id(), address: it.address },
            None => FrameKey::Label(Arc::clone(&frame.label)),
        };
        let known = self.frames.get(&key).and_then(|frame| self.stacks.get(&(callers, *frame)));
        if known.is_some() || self.catalog.stacks.len() >= MAX_STACKS {
            return known.copied();
        }
        let index = *self.frames.entry(key).or_insert_with(|| {
            self.catalog.frames.push(frame.clone());
            self.catalog.frames.len() as u32 - 1
        });
        self.catalog.stacks.push((callers, index));
        let stack = StackId(self.catalog.stacks.len() as u32);
        self.stacks.insert((callers, index), stack);
        Some(stack)
    }

    pub fn activity(&mut self, mut activity: Activity) -> ActivityId {
        if self.activities.len() >= MAX_ACTIVITIES && !self.activities.contains_key(&activity) {
            self.is_full = true;
            activity = Activity { is_turn: activity.is_turn, ..Activity::new(activity.doing) };
        }
        *self.activities.entry(activity).or_insert_with_key(|activity| {
            self.catalog.activities.push(activity.clone());
            ActivityId(self.catalog.activities.len() as u32 - 1)
        })
    }
}
