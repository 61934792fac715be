//! x86-64, through `iced-x86`.

use super::{Cost, Flow, Instruction, StackUse};
use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Mnemonic, OpKind, Register,
};

pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    decoded.take_while(|raw| !raw.is_invalid()).map(move |raw| {
        let bytes = &code[raw.ip().wrapping_sub(address) as usize..][..raw.len()];
        Instruction {
            address: raw.ip(),
            length: raw.len() as u8,
            flow: flow(&raw),
            cost: cost(&raw, bytes),
            stack: stack_use(&raw),
            is_hint: matches!(raw.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Nop),
            reads: raw.is_ip_rel_memory_operand().then(|| raw.ip_rel_memory_address()),
        }
    })
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    match raw.flow_control() {
        FlowControl::Next if raw.mnemonic() == Mnemonic::Hlt => Flow::Trap,
        FlowControl::Next => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => {
            Flow::Call(raw.is_call_near().then(|| raw.near_branch_target()))
        }
        FlowControl::Interrupt if raw.mnemonic() == Mnemonic::Int => Flow::Call(None),
        FlowControl::Return if matches!(raw.code(), Code::Retnq | Code::Retnq_imm16) => {
            Flow::Return
        }
        FlowControl::UnconditionalBranch => Flow::Jump(raw.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(raw.near_branch_target()),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => {
            Flow::Branch(raw.near_branch_target())
        }
        FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::IndirectBranch if raw.is_ip_rel_memory_operand() => {
            Flow::JumpThrough(raw.ip_rel_memory_address())
        }
        FlowControl::IndirectBranch | FlowControl::Return => Flow::JumpUnknown,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}

fn cost(raw: &iced_x86::Instruction, bytes: &[u8]) -> Option<Cost> {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let refused_prefix = bytes
        .iter()
        .take_while(is_prefix)
        .any(|byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0xf0));
    // Kernels have taken the opcodes of vector instructions for those of jumps, and "emulated" them.
    let misread = raw.encoding() != EncodingKind::Legacy;
    let traps = matches!(
        raw.flow_control(),
        FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
    );
    if refused_prefix || misread || traps || raw.is_privileged() {
        return None;
    }
    let is_emulated = bytes == [0x90]
        || (raw.code() == Code::Push_r64 && bytes.len() <= 2)
        || raw.is_jcc_short_or_near()
        || raw.is_jmp_short_or_near()
        || raw.is_call_near();
    Some(if is_emulated { Cost::Emulated } else { Cost::Stepped })
}

fn stack_use(raw: &iced_x86::Instruction) -> StackUse {
    let operands = || (0..raw.op_count()).map(|index| (raw.op_kind(index), raw.op_register(index)));
    let is_stack = |register: Register| register.full_register() == Register::RSP;
    let names_stack =
        operands().any(|(kind, register)| kind == OpKind::Register && is_stack(register));
    let has_memory = operands().any(|(kind, _)| kind == OpKind::Memory);
    let reach =
        (raw.memory_displacement64() as i64).saturating_add(raw.memory_size().size().max(1) as i64);
    let constant = raw
        .try_immediate(1)
        .ok()
        .map(|value| value as i64)
        .filter(|_| raw.op0_register() == Register::RSP);

    match (raw.mnemonic(), constant) {
        (Mnemonic::Ret | Mnemonic::Nop, _) => StackUse::None,
        (Mnemonic::Sub, Some(bytes)) => StackUse::Moves(-bytes),
        (Mnemonic::Add, Some(bytes)) => StackUse::Moves(bytes),
        (Mnemonic::Mov, _)
            if (raw.op0_register(), raw.op1_register()) == (Register::RBP, Register::RSP) =>
        {
            StackUse::SetsFrame
        }
        (Mnemonic::Push | Mnemonic::Pop, _) if !names_stack && !has_memory => {
            StackUse::Moves(raw.stack_pointer_increment().into())
        }
        _ if names_stack || raw.is_stack_instruction() => StackUse::Opaque,
        _ if has_memory && is_stack(raw.memory_base()) => StackUse::Reaches(reach),
        _ if has_memory && raw.memory_base() == Register::RBP => StackUse::ReachesFromFrame(reach),
        _ => StackUse::None,
    }
}
