//! Follows each frame through the [`Mark`]s that it passes, and says when its calls are over.
//!
//! A frame's address is reused all the time, often by a call with the same return address. So a
//! frame is taken to be the same only if it is bracketed, or if every jump was seen to leave and
//! to arrive.

use crate::model::event::CallId;
use crate::model::step::{BracketId, FunctionId, Mark};
use rustc_hash::FxHashMap;

/// The bits of a return address that pointer authentication leaves alone.
const ADDRESS_BITS: u64 = (1 << 48) - 1;
const PAGE: u64 = 4096;
/// Frames that are unwound stay until their address is reused. Past this, the idle ones go.
const MAX_FRAMES: usize = 2 * super::MAX_OPEN_CALLS;

#[derive(Default)]
pub(super) struct MarkedFrame {
    /// The probes that have begun a call in it, the earliest first.
    pub probes: Vec<usize>,
    pub bracket: Option<BracketId>,
    return_address: u64,
    /// The function that runs in it, as far as is known.
    holder: Option<FunctionId>,
    /// The functions that it may be about to jump to.
    expected: Vec<FunctionId>,
}

impl MarkedFrame {
    /// Where it returns to, unless a trampoline hides that.
    pub fn caller(&self) -> Option<u64> {
        Some(self.return_address & ADDRESS_BITS).filter(|address| !is_trampoline(*address))
    }

    fn give_to(&mut self, function: FunctionId) {
        self.holder = Some(function);
        self.expected.clear();
    }

    /// Whether a function that has this return address is still in this frame, given that its jumps
    /// were or were not seen.
    fn goes_on(&self, return_address: u64, was_followed: bool) -> bool {
        let is_same_caller = (self.return_address ^ return_address) & ADDRESS_BITS == 0
            || is_trampoline(self.return_address)
            || is_trampoline(return_address);
        is_same_caller && (was_followed || self.bracket.is_some())
    }
}

/// A return trampoline, ours or another tool's, puts the start of a page in the address's place.
pub(super) fn is_trampoline(return_address: u64) -> bool {
    return_address != 0 && return_address.is_multiple_of(PAGE)
}

/// The calls of a frame that is over.
pub(super) struct EndedFrame {
    pub probes: Vec<usize>,
    /// Whether it ends here and now. If not, it ended at some earlier time, unseen.
    pub has_returned: bool,
}

/// The frames of one process.
#[derive(Default)]
pub(super) struct MarkedFrames(FxHashMap<CallId, MarkedFrame>);

impl MarkedFrames {
    pub fn get(&self, id: CallId) -> Option<&MarkedFrame> {
        self.0.get(&id)
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut MarkedFrame> {
        self.0.get_mut(&id)
    }

    /// `address` is the frame's return address, or for a caller's mark the mark's own address.
    pub fn pass(&mut self, id: CallId, mark: Mark, address: u64) -> Option<EndedFrame> {
        match mark {
            Mark::Enter(function) => self.enter(id, function, address),
            Mark::Jump(function) => {
                let expected = &mut self.0.get_mut(&id)?.expected;
                if !expected.contains(&function) {
                    expected.push(function);
                }
                None
            }
            Mark::Stay(function) | Mark::Join(function) => {
                self.0.get_mut(&id)?.give_to(function);
                None
            }
            Mark::Return(function) => {
                let frame = self.0.remove(&id)?;
                let has_returned = frame.goes_on(address, frame.holder == Some(function));
                Some(EndedFrame { probes: frame.probes, has_returned })
            }
            Mark::Call { bracket, length } => {
                // One call may return to the next, and the kernel runs their probes in any order.
                let over = self.leave(id, address);
                let return_address = address.wrapping_add(length.into());
                self.insert(
                    id,
                    MarkedFrame {
                        bracket: Some(bracket),
                        return_address,
                        ..MarkedFrame::default()
                    },
                );
                over
            }
            Mark::Returned(_) => self.leave(id, address),
        }
    }

    fn enter(
        &mut self,
        id: CallId,
        function: FunctionId,
        return_address: u64,
    ) -> Option<EndedFrame> {
        if let Some(frame) = self.0.get_mut(&id)
            && frame.goes_on(return_address, frame.expected.contains(&function))
        {
            frame.give_to(function);
            return None;
        }
        let frame =
            MarkedFrame { holder: Some(function), return_address, ..MarkedFrame::default() };
        let earlier = self.insert(id, frame)?;
        Some(EndedFrame { probes: earlier.probes, has_returned: false })
    }

    /// The caller is at `address`.
    fn leave(&mut self, id: CallId, address: u64) -> Option<EndedFrame> {
        let frame = self.0.get(&id)?;
        let has_returned = frame.bracket.is_some() && frame.return_address == address;
        if !has_returned && frame.probes.is_empty() {
            // It may be the frame that the call instruction at this very address is about to make.
            return None;
        }
        Some(EndedFrame { probes: self.0.remove(&id)?.probes, has_returned })
    }

    fn insert(&mut self, id: CallId, frame: MarkedFrame) -> Option<MarkedFrame> {
        if self.0.len() >= MAX_FRAMES && self.0.len() == self.0.capacity() {
            self.0.retain(|_, frame| !frame.probes.is_empty());
        }
        self.0.insert(id, frame)
    }

    /// These brackets' probes are gone.
    pub fn unbracket(&mut self, is_gone: &impl Fn(BracketId) -> bool) {
        for frame in self.0.values_mut() {
            frame.bracket.take_if(|bracket| is_gone(*bracket));
        }
    }
}
