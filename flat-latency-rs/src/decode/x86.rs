//! x86-64, through `iced-x86`.

use super::{Cost, Flow, Instruction};
use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};

pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    // The register that holds a sum, as it does once an offset has been added to its jump table.
    let mut sum = Register::None;
    decoded.take_while(|raw| !raw.is_invalid()).map(move |raw| {
        let flow = flow(&raw, sum);
        let destination = raw.op0_register().full_register();
        if raw.mnemonic() == Mnemonic::Add && raw.op1_kind() == OpKind::Register {
            sum = destination;
        } else if flow != Flow::Next || destination == sum {
            sum = Register::None;
        }
        let bytes = &code[raw.ip().wrapping_sub(address) as usize..][..raw.len()];
        Instruction {
            address: raw.ip(),
            length: raw.len() as u8,
            flow,
            cost: cost(&raw, bytes),
            moves_stack: raw.is_stack_instruction() || destination == Register::RSP,
            is_hint: matches!(raw.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Nop),
            reads: raw.is_ip_rel_memory_operand().then(|| raw.ip_rel_memory_address()),
            takes: address_taken(&raw),
        }
    })
}

fn flow(raw: &iced_x86::Instruction, sum: Register) -> Flow {
    let is_notrack = raw.segment_prefix() == Register::DS;
    let jumps_to_sum = raw.op0_kind() == OpKind::Register && raw.op0_register() == sum;
    let is_in_static_array = raw.op0_kind() == OpKind::Memory
        && raw.memory_base() == Register::None
        && raw.memory_index_scale() == 8;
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
        FlowControl::IndirectBranch if is_notrack || jumps_to_sum => Flow::Switch,
        FlowControl::IndirectBranch if is_in_static_array => {
            Flow::JumpIndexed(raw.memory_displacement64())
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

fn address_taken(raw: &iced_x86::Instruction) -> Option<u64> {
    match raw.mnemonic() {
        Mnemonic::Lea => raw.is_ip_rel_memory_operand().then(|| raw.ip_rel_memory_address()),
        // Code at a fixed address has it as a constant.
        Mnemonic::Mov => raw.try_immediate(1).ok(),
        _ => None,
    }
}

/// For each instruction that sets R14, where Go keeps the goroutine: whether it loads it from the
/// thread's storage, which puts the goroutine back.
pub(super) fn goroutine_writes(code: &[u8]) -> Vec<bool> {
    let mut factory = InstructionInfoFactory::new();
    let mut writes = Vec::new();
    for raw in Decoder::new(64, code, DecoderOptions::NONE) {
        let is_written = factory.info(&raw).used_registers().iter().any(|used| {
            used.register().full_register() == Register::R14
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
        });
        if is_written {
            writes.push(raw.segment_prefix() == Register::FS);
        }
    }
    writes
}
