//! The places to which a thread will return from its signal handlers.

use super::{Memory, machine};
use crate::model::mapping::Mapping;

/// A frame further than this above a stack pointer is not found.
const REACH: u64 = 1 << 20;
/// Handlers may nest, each on another stack.
const MAX_STACKS: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct SavedAddress {
    /// Where it is saved.
    pub place: u64,
    pub address: u64,
}

/// The instruction pointers in the signal frames above `stack_pointer`. One that is left over from a
/// handler that has returned may be among them.
pub(crate) fn saved_addresses(
    memory: &Memory,
    mappings: &[Mapping],
    stack_pointer: u64,
) -> Vec<SavedAddress> {
    let (mut saved, mut searched) = (Vec::new(), Vec::<std::ops::Range<u64>>::new());
    let mut pending = vec![stack_pointer & !7];
    while let Some(start) = pending.pop().filter(|_| searched.len() < MAX_STACKS) {
        if searched.iter().any(|range| range.contains(&start)) {
            continue;
        }
        let stack = mappings.iter().find(|mapping| mapping.addresses.contains(&start));
        let length = stack.map_or(REACH, |stack| REACH.min(stack.addresses.end - start));
        let words = memory.words_up_to(start, length as usize / 8);
        searched.push(start..start + 8 * words.len() as u64);
        for (index, earlier_stack, address) in contexts(&words) {
            saved.push(SavedAddress { place: start + 8 * (index as u64 + 1), address });
            pending.push(earlier_stack & !7);
        }
    }
    saved
}

/// Whether the frame of a handler that has returned to these very registers lies below them.
#[cfg(target_arch = "aarch64")]
pub(super) fn has_returned_from_handler(memory: &Memory, stack_pointer: u64, address: u64) -> bool {
    /// A frame takes no more than this, unless the thread has very long vectors.
    const FRAME_WORDS: usize = 1024;
    let words = memory.words_up_to(stack_pointer.wrapping_sub(8 * FRAME_WORDS as u64), FRAME_WORDS);
    contexts(&words)
        .any(|(_, earlier_stack, earlier)| (earlier_stack, earlier) == (stack_pointer, address))
}

/// For each signal frame in these words, the index and value of its stack pointer, and its
/// instruction pointer.
fn contexts(words: &[u64]) -> impl Iterator<Item = (usize, u64, u64)> {
    words.windows(5).enumerate().filter_map(|(index, context)| {
        let is_context = machine::is_signal_context(context.try_into().ok()?);
        is_context.then_some((index, context[0], context[1]))
    })
}
