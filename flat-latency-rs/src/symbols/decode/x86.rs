//! x86-64, through `iced-x86`.

use super::{Flow, Instruction, TrapCost};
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
            is_landing: raw.mnemonic() == Mnemonic::Endbr64,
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
        FlowControl::IndirectBranch if is_in_static_array => {
            Flow::JumpIndexed(raw.memory_displacement64())
        }
        FlowControl::IndirectBranch if is_notrack || jumps_to_sum => Flow::Switch,
        FlowControl::IndirectBranch | FlowControl::Return => Flow::JumpUnknown,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}

/// Whether the kernel refuses to probe the instruction, or runs it wrongly under a probe. A refusal
/// is silent for a program that has yet to start. See Linux's `arch/x86/kernel/uprobes.c`.
fn is_unprobeable(raw: &iced_x86::Instruction, bytes: &[u8]) -> bool {
    let is_prefix =
        |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    let has_prefix = |wanted: &[u8]| prefixes.iter().any(|byte| wanted.contains(byte));
    let is_branch = raw.is_jcc_short_or_near() || raw.is_jmp_short_or_near() || raw.is_call_near();
    let has_nop_opcode = matches!(rest, [0x90] | [0x40..=0x4f, 0x90]);

    // Segment and lock prefixes, operand sizes on what it emulates, and whatever traps or is privileged.
    let is_refused = has_prefix(&[0x26, 0x2e, 0x36, 0x3e, 0xf0])
        || has_prefix(&[0x66]) && (is_branch || has_nop_opcode)
        || raw.op0_register().is_segment_register()
        || raw.is_privileged()
        || matches!(
            raw.flow_control(),
            FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
        );
    // It goes by the opcode alone. So `xchg r8, rax` is a NOP to it, and vector instructions have
    // been taken for jumps.
    let is_misread = has_nop_opcode && raw.mnemonic() == Mnemonic::Xchg
        || raw.encoding() != EncodingKind::Legacy
        || has_prefix(&[0x67]) && raw.is_ip_rel_memory_operand();
    // Some kernels turn this NOP into a call, which overwrites the red zone.
    let is_patched_badly = bytes == [0x0f, 0x1f, 0x44, 0x00, 0x00];
    // A step ends after one round of a repeated instruction, which then meets the probe again.
    let is_repeated = raw.is_string_instruction() && has_prefix(&[0xf2, 0xf3]);
    let is_far = raw.is_call_far_indirect() || raw.is_jmp_far_indirect();
    let is_stepped_badly = matches!(
        raw.mnemonic(),
        // These save or load the trap flag, or save the address of the stepped copy.
        Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Popf | Mnemonic::Popfq
        | Mnemonic::Syscall | Mnemonic::Sysenter
        | Mnemonic::Iret | Mnemonic::Iretd | Mnemonic::Iretq | Mnemonic::Retf
        // A hypervisor that emulates one of these may lose the trap that ends the step.
        | Mnemonic::Cpuid | Mnemonic::Rdtsc | Mnemonic::Rdtscp | Mnemonic::Rdpmc
        | Mnemonic::Sgdt | Mnemonic::Sidt | Mnemonic::Sldt | Mnemonic::Smsw | Mnemonic::Str
    );
    is_refused || is_misread || is_patched_badly || is_repeated || is_far || is_stepped_badly
}

fn cost(raw: &iced_x86::Instruction, bytes: &[u8]) -> Option<TrapCost> {
    if is_unprobeable(raw, bytes) {
        return None;
    }
    let is_emulated = bytes == [0x90]
        || (raw.code() == Code::Push_r64 && bytes.len() <= 2)
        || raw.is_jcc_short_or_near()
        || raw.is_jmp_short_or_near()
        || raw.is_call_near();
    Some(if is_emulated { TrapCost::Emulated } else { TrapCost::Stepped })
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
