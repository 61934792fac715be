//! Which of a thread's frames an exception or a jump has left.
//!
//! The stack of a coroutine or of a signal handler may lie just beside another. So a frame is gone
//! only if it is between the place where unwinding began and the one where it ends. If those are on
//! two stacks, the thread has left a signal handler, whose own calls are gone as well.

use crate::model::event::{Hit, Reading};
use crate::model::step::Step;

/// A frame further than this below a landing is on another stack.
const STACK_REACH: u64 = 8 << 20;
/// How many of a thread's buffers and exceptions are remembered.
const REMEMBERED: usize = 64;
/// How many levels of a stack have their latest visit remembered.
const VISITED_LEVELS: usize = 1024;

/// Where and when `setjmp` has filled a buffer.
#[derive(Clone, Copy)]
struct Jump {
    buffer: u64,
    position: u64,
    time: u64,
}

/// The thread was in this frame at this time.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    pub position: u64,
    pub time: u64,
}

#[derive(Default)]
pub(super) struct Landings {
    jumps: Vec<Jump>,
    /// The frames from which the exceptions that are under way were thrown.
    throws: Vec<u64>,
    /// Each is deeper and later than the one before.
    visits: Vec<Visit>,
}

/// The frames that one exception or jump has left.
pub(super) struct Gone {
    /// Where it began, if that was seen.
    from: Option<u64>,
    landing: u64,
    since: u64,
}

impl Gone {
    fn distance(&self) -> Option<u64> {
        self.from.map(|from| self.landing.wrapping_sub(from)).filter(|it| *it <= STACK_REACH)
    }

    /// Whether a call that has begun so is among those on the landing's own stack.
    pub fn has(&self, begin: Visit) -> bool {
        self.landing.wrapping_sub(begin.position) <= self.distance().unwrap_or(STACK_REACH)
            && begin.time >= self.since
    }

    /// If it came from a signal stack, a time before the handler began and after any call that is
    /// still running. `open` has the beginnings of the thread's calls.
    pub fn handler_start(&self, open: impl Iterator<Item = Visit>) -> Option<u64> {
        self.from.filter(|_| self.distance().is_none())?;
        let interrupted = open.filter(|begin| !self.may_be_in_handler(begin.position));
        interrupted.map(|begin| begin.time).max().max(Some(self.since).filter(|since| *since > 0))
    }

    pub fn may_be_in_handler(&self, position: u64) -> bool {
        self.from.is_some_and(|from| position.wrapping_sub(from) <= STACK_REACH)
    }
}

impl Landings {
    #[inline]
    pub fn visit(&mut self, visit: Visit) {
        // Cleanups run above the frames that an exception has left, before it lands.
        if !self.throws.is_empty() {
            return;
        }
        while self.visits.pop_if(|last| last.position <= visit.position).is_some() {}
        if self.visits.len() < VISITED_LEVELS {
            self.visits.push(visit);
        }
    }

    /// Whether the thread has been above this call since it began. It is then a coroutine's, which
    /// may have been destroyed long before its stack was used again.
    pub fn was_left(&self, begin: Visit, gone: &Gone) -> bool {
        let above = self.visits.iter().rfind(|visit| visit.position > begin.position);
        gone.distance().is_some() && above.is_some_and(|visit| visit.time > begin.time)
    }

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
                return Some(Gone {
                    from: Some(position),
                    landing: jump.position,
                    since: jump.time,
                });
            }
            _ => return Some(Gone { from: self.throws.pop(), landing: position, since: 0 }),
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
