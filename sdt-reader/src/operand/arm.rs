//! Arm syntax, 32 and 64 bits: `#5`, `x0`, `[sp, 112]`, `[x0, x1, lsl 3]`.

use super::{Location, Memory, Register, number};

pub(super) fn parse(text: &str, register: fn(&str) -> Option<Register>) -> Option<Location> {
    let Some(inside) = text.strip_prefix('[') else {
        return match text {
            "xzr" | "wzr" => Some(Location::Constant(0)),
            _ => immediate(text)
                .map(Location::Constant)
                .or_else(|| register(text).map(Location::Register)),
        };
    };
    let mut parts = inside.strip_suffix(']')?.split(',').map(str::trim);
    let mut memory = Memory::at(Some(register(parts.next()?)?), 0);
    match parts.next().map(|second| (second, immediate(second))) {
        None => {}
        Some((_, Some(offset))) => memory.offset = offset,
        // A 32-bit index is extended first, which `Memory` cannot express.
        Some((index, None)) if index.starts_with('w') => return None,
        Some((index, None)) => {
            memory.index = Some(register(index)?);
            if let Some(shift) = parts.next() {
                let bits = immediate(shift.strip_prefix("lsl")?.trim_start())?;
                memory.scale = 1_u8.checked_shl(bits.try_into().ok()?)?;
            }
        }
    }
    parts.next().is_none().then_some(Location::memory(memory))
}

fn immediate(text: &str) -> Option<i64> {
    number(text.strip_prefix('#').unwrap_or(text))
}

pub(super) fn register_64(name: &str) -> Option<Register> {
    match (name, name.split_at_checked(1)?) {
        ("sp" | "wsp", _) => Some(Register::whole("sp")),
        ("fp", _) => Some(Register::whole("x29")),
        ("lr", _) => Some(Register::whole("x30")),
        (_, ("x" | "w", digits)) => Register::numbered(digits, "x", 31),
        (_, ("v" | "d" | "s" | "q", digits)) => Register::numbered(digits, "v", 32),
        _ => None,
    }
}

pub(super) fn register_32(name: &str) -> Option<Register> {
    let aliases = ["sb", "sl", "fp", "ip", "sp", "lr", "pc"];
    if let Some(index) = aliases.iter().position(|alias| *alias == name) {
        return Some(Register::whole(format!("r{}", 9 + index)));
    }
    match name.split_at_checked(1)? {
        ("r", digits) => Register::numbered(digits, "r", 16),
        (bank @ ("s" | "d"), digits) => Register::numbered(digits, bank, 32),
        _ => None,
    }
}
