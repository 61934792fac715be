//! Finds the threads that are inside code which is about to change, or that will return there.

use crate::model::mapping::Mapping;
use crate::os::stopping::{Failure, Memory, Stopped, saved_addresses};

/// In a goroutine's record, the top of its stack and its saved stack pointer. Neither has moved
/// since Go began to preempt goroutines.
const STACK_TOP: usize = 1;
const SAVED_STACK_POINTER: usize = 7;
/// The frames that preempt a goroutine take less than this.
const PREEMPTION_WORDS: u64 = 192;
const MAX_GOROUTINES: u64 = 1 << 16;

/// Everywhere that the stopped threads will run without being led there by the code itself.
pub(super) struct Strays {
    saved: Vec<crate::os::stopping::SavedAddress>,
}

impl Strays {
    pub fn find(stopped: &Stopped, memory: &Memory, mappings: &[Mapping]) -> Self {
        let stacks = stopped.threads.iter().map(|thread| thread.registers.stack_pointer());
        Self { saved: stacks.flat_map(|top| saved_addresses(memory, mappings, top)).collect() }
    }

    pub fn any_saved(&self, is_chosen: impl Fn(u64) -> bool) -> bool {
        self.saved.iter().any(|saved| is_chosen(saved.address))
    }

    pub fn any(&self, stopped: &Stopped, is_chosen: impl Fn(u64) -> bool) -> bool {
        stopped.threads.iter().any(|thread| is_chosen(thread.registers.address()))
            || self.any_saved(is_chosen)
    }

    /// Sends each to the address that `detour` gives for its own, if it gives one.
    pub fn redirect(
        &self,
        stopped: &mut Stopped,
        memory: &Memory,
        detour: impl Fn(u64) -> Option<u64>,
    ) -> Result<(), Failure> {
        for thread in &mut stopped.threads {
            if let Some(address) = detour(thread.registers.address()) {
                thread.change(|registers| registers.set_address(address))?;
            }
        }
        for saved in &self.saved {
            if let Some(address) = detour(saved.address) {
                memory.write_words(saved.place, &[address]).map_err(|_| Failure::Gone)?;
            }
        }
        Ok(())
    }
}

/// Whether Go has preempted a goroutine at a chosen address. Go must know every address on a
/// goroutine's stack, so that one cannot be sent elsewhere. `list` is the address of `runtime.allgs`.
pub(super) fn has_preempted_goroutine(
    stopped: &Stopped,
    memory: &Memory,
    list: u64,
    is_chosen: impl Fn(u64) -> bool,
) -> Result<bool, Failure> {
    let has_it = |start: u64, words: u64| {
        memory.words_up_to(start, words.min(PREEMPTION_WORDS) as usize).into_iter().any(&is_chosen)
    };
    let [records, count] = memory.words(list).ok_or(Failure::Gone)?;
    if count > MAX_GOROUTINES {
        return Err(Failure::unsupported(
            "it has too many goroutines to check while it is stopped",
        ));
    }
    let is_preempted = |record| {
        memory.words::<{ SAVED_STACK_POINTER + 1 }>(record).is_some_and(|words| {
            let (top, pointer) = (words[STACK_TOP], words[SAVED_STACK_POINTER]);
            pointer != 0 && has_it(pointer, top.saturating_sub(pointer) / 8)
        })
    };
    Ok(stopped
        .threads
        .iter()
        .any(|thread| has_it(thread.registers.stack_pointer(), PREEMPTION_WORDS))
        || memory.words_up_to(records, count as usize).into_iter().any(is_preempted))
}
