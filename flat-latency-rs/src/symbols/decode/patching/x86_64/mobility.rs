//! Whether an instruction does the same at another address.

use super::stack::is_stack_check;
use super::{Code, decode_fully};
use crate::symbols::decode::patching::Mobility;
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register, UsedMemory,
};
use std::ops::Range;

#[derive(Default)]
pub(in crate::symbols::decode) struct Inspector(Option<InstructionInfoFactory>);

impl Inspector {
    pub(in crate::symbols::decode::patching) fn mobility(
        &mut self,
        code: &Code,
        instruction: Range<u64>,
    ) -> Mobility {
        let factory = self.0.get_or_insert_with(InstructionInfoFactory::new);
        let raw = decode_fully(code, instruction).next();
        raw.map_or(Mobility::Fixed, |raw| mobility(code, &raw, factory))
    }
}

fn mobility(code: &Code, raw: &Instruction, factory: &mut InstructionInfoFactory) -> Mobility {
    let has_plain_flow = match raw.flow_control() {
        FlowControl::Next => true,
        FlowControl::Return => raw.mnemonic() == Mnemonic::Ret,
        FlowControl::UnconditionalBranch => raw.is_jmp_short_or_near(),
        FlowControl::ConditionalBranch => raw.is_jcc_short_or_near(),
        FlowControl::IndirectBranch => raw.is_jmp_near_indirect(),
        // A call would leave the new address on the stack, and so would a signal in a system call.
        _ => false,
    };
    let is_truncated = raw.memory_base() == Register::EIP;
    let is_landing = matches!(raw.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Endbr32);
    if !has_plain_flow || is_truncated || is_landing || raw.is_privileged() {
        return Mobility::Fixed;
    }
    let may_fault = |memory: &UsedMemory| !is_always_mapped(code, raw, memory);
    let is_division = matches!(raw.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
    if is_division || factory.info(raw).used_memory().iter().any(may_fault) {
        Mobility::MayFault
    } else {
        Mobility::Free
    }
}

/// Whether the operand is on the stack, static or thread-local.
fn is_always_mapped(code: &Code, raw: &Instruction, memory: &UsedMemory) -> bool {
    if memory.access() == OpAccess::NoMemAccess {
        return true;
    }
    memory.index() == Register::None
        && match memory.base() {
            Register::RSP => true,
            // Go faults on purpose by storing to a small constant address.
            Register::None => {
                raw.is_ip_rel_memory_operand()
                    || memory.segment() == Register::FS
                    || memory.displacement() >= 1 << 16
            }
            Register::RBP => {
                raw.mnemonic() == Mnemonic::Leave || code.frames().uses_frame_pointer(raw.ip())
            }
            _ => code.binary.is_go() && is_stack_check(raw),
        }
}
