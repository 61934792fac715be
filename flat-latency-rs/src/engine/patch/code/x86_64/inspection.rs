//! Reads the machine code of the recorder, to check it and to learn what it changes.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use std::collections::HashSet;

/// The plain recorder has the first two, and the one with scripts the third.
pub(in crate::engine::patch::code) struct QuickHooks {
    pub(super) entry: Option<QuickHook>,
    pub(super) exit: Option<QuickHook>,
    pub(super) count: Option<QuickHook>,
}

impl QuickHooks {
    /// `offset_of` finds a symbol in the code.
    pub fn find(code: &[u8], offset_of: impl Fn(&str) -> Option<u64>) -> Self {
        let quick = |name| QuickHook::at(code, offset_of(&format!("flat_{name}_quickly"))?);
        Self { entry: quick("enter"), exit: quick("exit"), count: quick("count") }
    }
}

/// A function that serves the usual call, and that a stub calls without a thunk.
pub(super) struct QuickHook {
    pub offset: usize,
    /// The numbers of the registers that it or its arguments change, besides `rax`.
    pub changed: Vec<u8>,
}

impl QuickHook {
    /// `jump` is the offset of a jump to the function.
    fn at(code: &[u8], jump: u64) -> Option<Self> {
        use Register::*;
        let decode = |offset: u64| {
            Some(
                Decoder::with_ip(64, code.get(offset as usize..)?, offset, DecoderOptions::NONE)
                    .decode(),
            )
        };
        let (start, mut factory) =
            (decode(jump)?.near_branch_target(), InstructionInfoFactory::new());
        let (mut pending, mut seen, mut used) =
            (vec![start], HashSet::new(), HashSet::from([RDI, RSI]));
        while let Some(offset) = pending.pop() {
            let raw = decode(offset)?;
            if !seen.insert(offset) || raw.flow_control() == FlowControl::Return {
                continue;
            }
            used.extend(
                factory.info(&raw).used_registers().iter().map(|it| it.register().full_register()),
            );
            pending.extend(Some(raw.near_branch_target()).filter(|target| *target != 0));
            if raw.flow_control() != FlowControl::UnconditionalBranch {
                pending.push(raw.next_ip());
            }
        }
        // It keeps the others itself.
        let scratch =
            [RCX, RDX, RSI, RDI, R8, R9, R10, R11].into_iter().filter(|it| used.contains(it));
        Some(Self {
            offset: start as usize,
            changed: scratch.map(|it| it.number() as u8).collect(),
        })
    }
}

/// Whether the code refers to nothing outside itself, and uses only the general registers.
pub(in crate::engine::patch::code) fn is_self_contained(code: &[u8]) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let is_inside = |address: u64| address < code.len() as u64;
    let is_harmless = |raw: Instruction| {
        let has_known_flow = match raw.flow_control() {
            FlowControl::Next | FlowControl::Return => true,
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                is_inside(raw.near_branch_target())
            }
            FlowControl::Call => raw.is_call_near() && is_inside(raw.near_branch_target()),
            // Padding.
            FlowControl::Interrupt => raw.mnemonic() == Mnemonic::Int3,
            _ => false,
        };
        let is_general = |register: Register| {
            register.is_gpr() || matches!(register, Register::DS | Register::SS | Register::CS)
        };
        has_known_flow
            && !raw.is_string_instruction()
            && (!raw.is_ip_rel_memory_operand() || is_inside(raw.ip_rel_memory_address()))
            && factory.info(&raw).used_registers().iter().all(|used| is_general(used.register()))
    };
    Decoder::new(64, code, DecoderOptions::NONE).into_iter().all(is_harmless)
}

/// The most stack that the code at `start` takes, along any path.
pub(in crate::engine::patch::code) fn stack_bytes(code: &[u8], start: u64) -> i64 {
    let (mut pending, mut seen, mut most) = (vec![(start, 0)], HashSet::new(), 0);
    while let Some((address, mut depth)) = pending.pop() {
        let rest = code.get(address as usize..).unwrap_or_default();
        let raw = Decoder::with_ip(64, rest, address, DecoderOptions::NONE).decode();
        if !seen.insert(address) || raw.is_invalid() || raw.mnemonic() == Mnemonic::Ret {
            continue;
        }
        let amount = || raw.immediate(1) as i64;
        match (raw.mnemonic(), raw.op0_register()) {
            (Mnemonic::Call, _) => {
                most = most.max(depth + 8 + stack_bytes(code, raw.near_branch_target()))
            }
            (Mnemonic::Sub, Register::RSP) => depth += amount(),
            (Mnemonic::Add, Register::RSP) => depth -= amount(),
            _ => depth -= i64::from(raw.stack_pointer_increment()),
        }
        // A function that makes no call may keep data below the stack pointer.
        let below =
            if raw.memory_base() == Register::RSP { raw.memory_displacement64() } else { 0 };
        most = most.max(depth - (below as i64).min(0));
        if !raw.is_call_near() && raw.near_branch_target() != 0 {
            pending.push((raw.near_branch_target(), depth));
        }
        if raw.flow_control() != FlowControl::UnconditionalBranch {
            pending.push((raw.next_ip(), depth));
        }
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::patch::code::injected::Injected;

    #[test]
    fn code_that_reaches_outside_or_uses_other_state_is_refused() {
        for is_scripted in [false, true] {
            assert!(is_self_contained(&Injected::get(is_scripted).unwrap().bytes));
        }
        let vector = [0x0f, 0x57, 0xc0];
        let thread_local = [0x64, 0x48, 0x8b, 0x00];
        let data = [0x48, 0x8b, 0x05, 0, 1, 0, 0];
        for code in [&vector[..], &thread_local, &data, &[0x0f, 0x05], &[0xe8, 0, 1, 0, 0]] {
            assert!(!is_self_contained(code), "{code:x?}");
        }
    }
}
