//! The effects of x86-64's instructions.

use super::{Effect, Machine};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};

const STACK_POINTER: u16 = 7;
pub(super) const MACHINE: Machine = Machine {
    stack_pointer: STACK_POINTER,
    frame_pointer: 6,
    arguments: &[5, 4, 1, 2, 8, 9],
    pushed: 8,
};

/// The DWARF number of the general register that this is the low part of.
fn number(register: Register) -> Option<u16> {
    use Register::*;
    let all = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
    let index = all.iter().position(|known| *known == register.full_register())?;
    (![AH, BH, CH, DH].contains(&register)).then_some(index as u16)
}

pub(super) fn effects(code: &[u8]) -> Vec<Effect> {
    let (mut factory, mut effects) = (InstructionInfoFactory::new(), Vec::new());
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        match instruction.mnemonic() {
            _ if instruction.flow_control() != FlowControl::Next => effects.push(Effect::Stop),
            Mnemonic::Pop | Mnemonic::Leave => effects.push(Effect::Stop),
            Mnemonic::Push => effects.extend([
                Effect::Add { to: STACK_POINTER, from: STACK_POINTER, amount: -8 },
                Effect::Store { from: None, base: STACK_POINTER, offset: 0, bytes: 8 },
            ]),
            _ => match transfer(&instruction) {
                Some(effect) => effects.push(effect),
                None => add_writes(&instruction, &mut factory, &mut effects),
            },
        }
    }
    effects
}

/// The base and the offset of a memory operand that has nothing else.
fn place(it: &Instruction) -> Option<(u16, i64)> {
    let is_plain = it.memory_index() == Register::None && !it.has_segment_prefix();
    Some((number(it.memory_base()).filter(|_| is_plain)?, it.memory_displacement64() as i64))
}

/// The effect of an instruction that passes a value on.
fn transfer(it: &Instruction) -> Option<Effect> {
    let is_move = matches!(
        it.mnemonic(),
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd
    );
    let (to, from, bytes) =
        (number(it.op0_register()), number(it.op1_register()), it.memory_size().size() as u8);
    let constant = it.try_immediate(1).ok().map(|value| value as i64);
    Some(match (it.op0_kind(), it.op1_kind()) {
        (OpKind::Register, OpKind::Register) if is_move => {
            Effect::Copy { to: to?, from: from?, bytes: it.op1_register().size() as u8 }
        }
        (OpKind::Register, OpKind::Memory) if is_move => place(it)
            .zip(to)
            .map(|((base, offset), to)| Effect::Load { to, base, offset, bytes })?,
        (OpKind::Memory, OpKind::Register) if is_move => {
            place(it).map(|(base, offset)| Effect::Store { from, base, offset, bytes })?
        }
        _ => match (it.mnemonic(), constant) {
            (Mnemonic::Lea, _) => {
                place(it).zip(to).map(|((from, amount), to)| Effect::Add { to, from, amount })?
            }
            (Mnemonic::Add, Some(amount)) => Effect::Add { to: to?, from: to?, amount },
            (Mnemonic::Sub, Some(amount)) => {
                Effect::Add { to: to?, from: to?, amount: amount.wrapping_neg() }
            }
            // This is how a `bool` is copied.
            (Mnemonic::And, Some(1)) => Effect::Copy { to: to?, from: to?, bytes: 1 },
            _ => return None,
        },
    })
}

/// Whatever any other instruction writes is unknown afterwards.
fn add_writes(it: &Instruction, factory: &mut InstructionInfoFactory, effects: &mut Vec<Effect>) {
    let is_write = |access| {
        !matches!(
            access,
            OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    };
    let info = factory.info(it);
    if info.used_memory().iter().any(|memory| is_write(memory.access())) {
        let bytes = it.memory_size().size() as u8;
        effects.push(place(it).map_or(Effect::Stop, |(base, offset)| Effect::Store {
            from: None,
            base,
            offset,
            bytes,
        }));
    }
    let written = info.used_registers().iter().filter(|used| is_write(used.access()));
    effects.extend(
        written.filter_map(|used| number(used.register().full_register())).map(Effect::Spoil),
    );
}
