//! The architectures that write memory as `OFFSET(REGISTER)`: RISC-V, PowerPC and s390.

use super::{Location, Memory, Register, number, parenthesized};

/// `5`, `a0`, `-8(s0)`.
pub(super) fn riscv(text: &str) -> Option<Location> {
    const NAMES: [&str; 32] = [
        "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2", "a3", "a4",
        "a5", "a6", "a7", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "t3", "t4",
        "t5", "t6",
    ];
    let register = |name: &str| {
        let by_number = || NAMES.get(name.strip_prefix('x')?.parse::<usize>().ok()?).copied();
        let is_float =
            |bank| name.strip_prefix(bank).is_some_and(|digits| digits.parse::<u8>().is_ok());
        let known = NAMES.contains(&name) || ["fa", "fs", "ft"].into_iter().any(is_float);
        let name = if name == "fp" { "s0" } else { known.then_some(name).or_else(by_number)? };
        Some(Register::whole(name))
    };
    match parenthesized(text) {
        Some((offset, base)) => {
            Some(Location::memory(Memory::at(Some(register(base)?), displacement(offset)?)))
        }
        None if text == "zero" => Some(Location::Constant(0)),
        None => {
            number(text).map(Location::Constant).or_else(|| register(text).map(Location::Register))
        }
    }
}

/// `i5` is a constant and `5` a register; memory is `8(9)` or, indexed, `9,10`.
pub(super) fn power(text: &str) -> Option<Location> {
    let register = |name: &str| {
        let name = name.strip_prefix('%').unwrap_or(name);
        Register::numbered(name.strip_prefix('r').unwrap_or(name), "r", 32)
    };
    // As a base, register 0 reads as zero.
    let base = |name| register(name).map(|base| (base.name != "r0").then_some(base));
    if let Some(constant) = text.strip_prefix('i') {
        number(constant).map(Location::Constant)
    } else if let Some((offset, name)) = parenthesized(text) {
        Some(Location::memory(Memory::at(base(name)?, displacement(offset)?)))
    } else if let Some((name, index)) = text.split_once(',') {
        Some(Location::memory(Memory {
            index: Some(register(index)?),
            ..Memory::at(base(name)?, 0)
        }))
    } else {
        register(text).map(Location::Register)
    }
}

/// `5`, `%r2`, `172(%r15)` or, with the index first, `0(%r1,%r2)`.
pub(super) fn s390(text: &str) -> Option<Location> {
    let register = |name: &str| match name.strip_prefix('%')?.split_at_checked(1)? {
        (bank @ ("r" | "f"), digits) => Register::numbered(digits, bank, 16),
        _ => None,
    };
    let Some((offset, registers)) = parenthesized(text) else {
        return number(text)
            .map(Location::Constant)
            .or_else(|| register(text).map(Location::Register));
    };
    let (index, base) = match registers.split_once(',') {
        Some((index, base)) => (Some(register(index)?), base),
        None => (None, registers),
    };
    Some(Location::memory(Memory {
        index,
        ..Memory::at(Some(register(base)?), displacement(offset)?)
    }))
}

fn displacement(text: &str) -> Option<i64> {
    if text.is_empty() { Some(0) } else { number(text) }
}
