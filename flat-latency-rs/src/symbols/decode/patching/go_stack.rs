//! Whether a goroutine's stack has room for a hook.
//!
//! A Go function checks that its frame fits, and leaves a reserve below it. Functions that make no
//! check share that reserve, and so must the hooks.

use super::Code;
use super::machine::{self, HOOK_STACK_BYTES};

const RESERVE: i64 = 800;

pub(super) fn checks_stack(code: &Code, function: u64) -> bool {
    machine::checks_stack(code, code.extent(function).unwrap_or_default())
}

pub(super) fn has_room(code: &Code, function: u64) -> bool {
    fits(code, function, RESERVE - HOOK_STACK_BYTES, &mut vec![function])
}

/// The same for a hook of so many bytes, at a place where its function has no frame. Other code than
/// Go's always has room.
pub(crate) fn has_room_for(code: &Code, address: u64, hook_bytes: i64) -> bool {
    let fits_in = |start: u64| fits(code, start, RESERVE - hook_bytes, &mut vec![start]);
    !code.is_go_code(address)
        || hook_bytes <= RESERVE && code.extent(address).is_some_and(|it| fits_in(it.start))
}

/// Whether every chain of unchecked callers takes at most `room`. `chain` is the one so far.
fn fits(code: &Code, function: u64, room: i64, chain: &mut Vec<u64>) -> bool {
    let returns = code.references().calls_of(function);
    let mut callers =
        Vec::from_iter(returns.filter_map(|after| Some(code.extent(after - 1)?.start)));
    callers.dedup();
    callers.into_iter().all(|caller| {
        if chain.contains(&caller) || checks_stack(code, caller) {
            return true;
        }
        let left = room - machine::frame_bytes(code, code.extent(caller).unwrap_or_default());
        chain.push(caller);
        let is_shallow = left >= 0 && fits(code, caller, left, chain);
        chain.pop();
        is_shallow
    })
}
