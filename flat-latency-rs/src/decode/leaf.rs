//! Whether a function's return address can be replaced without the program noticing.
//!
//! Making no call is not enough: `setjmp`, `getcontext` and `swapcontext` make none, and copy
//! their return address or switch stacks under it.

use super::{Flow, Instruction, StackUse};
use std::collections::HashMap;

/// The stack and frame pointers, relative to the return address.
#[derive(Clone, Copy, PartialEq)]
struct Frame {
    stack: i64,
    frame: Option<i64>,
}

/// True only if every path from the first instruction stays in `body`, makes no call, touches
/// nothing at or above the return address, and returns with the stack as it found it.
pub(super) fn keeps_to_itself(body: &[Instruction]) -> bool {
    walk(body).is_some()
}

fn walk(body: &[Instruction]) -> Option<()> {
    let entry = body.first()?.address;
    let mut seen = HashMap::new();
    let mut pending = vec![(entry, Frame { stack: 0, frame: None })];
    while let Some((address, before)) = pending.pop() {
        if let Some(earlier) = seen.insert(address, before) {
            (earlier == before).then_some(())?;
            continue;
        }
        let instruction =
            &body[body.binary_search_by_key(&address, |instruction| instruction.address).ok()?];
        let after = apply(instruction.stack, before)?;
        match instruction.flow {
            Flow::Return if after.stack == 0 => {}
            Flow::Trap => {}
            // Each pass through the entry would stack up another trampoline.
            Flow::Next | Flow::Jump(_) | Flow::Branch(_) if instruction.target() != Some(entry) => {
                let next = instruction.falls_through().then(|| instruction.end());
                pending.extend(
                    instruction.target().into_iter().chain(next).map(|address| (address, after)),
                );
            }
            _ => return None,
        }
    }
    Some(())
}

fn apply(stack_use: StackUse, before: Frame) -> Option<Frame> {
    let is_below = |base: i64, reach: i64| base.saturating_add(reach) <= 0;
    match stack_use {
        StackUse::None => Some(before),
        StackUse::Moves(bytes) => is_below(before.stack, bytes)
            .then(|| Frame { stack: before.stack.saturating_add(bytes), ..before }),
        StackUse::Reaches(reach) => is_below(before.stack, reach).then_some(before),
        StackUse::SetsFrame => Some(Frame { frame: Some(before.stack), ..before }),
        StackUse::ReachesFromFrame(reach) => {
            before.frame.is_none_or(|frame| is_below(frame, reach)).then_some(before)
        }
        StackUse::Opaque => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_safe(code: &[u8]) -> bool {
        keeps_to_itself(&Vec::from_iter(crate::decode::x86::decode(code, 0x1000)))
    }

    #[test]
    fn a_plain_leaf_is_safe() {
        assert!(is_safe(b"\x8d\x47\x01\xc3"), "lea eax, [rdi+1]; ret");
        assert!(is_safe(b"\x55\x48\x89\xe5\x89\x7d\xfc\x5d\xc3"), "a frame with a local");
    }

    #[test]
    fn whatever_could_see_the_return_address_is_not() {
        for (code, what) in [
            (&b"\x48\x8b\x04\x24\xc3"[..], "mov rax, [rsp]"),
            (b"\x55\x48\x89\xe5\x48\x8b\x45\x08\x5d\xc3", "mov rax, [rbp+8]"),
            (b"\x58\x50\xc3", "pop rax; push rax"),
            (b"\x48\x89\xfc\xc3", "mov rsp, rdi"),
            (b"\x57\xc3", "push rdi; ret"),
            (b"\x0f\x05\xc3", "syscall"),
            (b"\xff\xe7", "jmp rdi"),
            (b"\xeb\x40", "a tail call"),
            (b"\xff\xcf\x75\xfc\xc3", "a loop through the entry"),
        ] {
            assert!(!is_safe(code), "{what}");
        }
    }
}
