//! Which of a thread's frames an exception or a jump has left.
//!
//! The stack of a coroutine or of a signal handler may lie just beside another. So a frame is gone
//! only if it is between the place where unwinding began and the one where it ends.

use crate::model::event::{Hit, Reading};
use crate::model::step::Step;

/// A frame further than this below a landing is on another stack.
const STACK_REACH: u64 = 8 << 20;
/// How many of a thread's buffers and exceptions are remembered.
const REMEMBERED: usize = 64;

/// Where and when `setjmp` has filled a buffer.
#[derive(Clone, Copy)]
struct Jump {
    buffer: u64,
    position: u64,
    time: u64,
}

#[derive(Default)]
pub(super) struct Landings {
    jumps: Vec<Jump>,
    /// The frames from which the exceptions that are under way were thrown.
    throws: Vec<u64>,
}

pub(super) struct Gone {
    landing: u64,
    reach: u64,
    since: u64,
}

impl Gone {
    fn new(from: Option<u64>, landing: u64, since: u64) -> Self {
        let distance = from.map(|from| landing.wrapping_sub(from));
        Self { landing, reach: distance.unwrap_or(STACK_REACH).min(STACK_REACH), since }
    }

    /// Whether the call that has begun in this frame at this time is among them.
    pub fn has(&self, position: u64, start: u64) -> bool {
        self.landing.wrapping_sub(position) <= self.reach && start >= self.since
    }
}

impl Landings {
    /// The thread hits a landing's probe in the frame at `position`.
    pub fn pass(&mut self, hit: &Hit, position: u64, time: u64) -> Option<Gone> {
        let buffer = match hit.argument {
            Some(Reading::Number(buffer, _)) => Some(buffer),
            _ => None,
        };
        match hit.step {
            Step::Throw => remember(&mut self.throws, position),
            Step::SetJump => {
                self.jumps.retain(|known| Some(known.buffer) != buffer);
                remember(&mut self.jumps, Jump { buffer: buffer?, position, time });
            }
            Step::LongJump => {
                let jump = self.jumps.iter().find(|known| Some(known.buffer) == buffer)?;
                return Some(Gone::new(Some(position), jump.position, jump.time));
            }
            _ => return Some(Gone::new(self.throws.pop(), position, 0)),
        }
        None
    }
}

fn remember<T>(latest: &mut Vec<T>, item: T) {
    if latest.len() == REMEMBERED {
        latest.remove(0);
    }
    latest.push(item);
}
