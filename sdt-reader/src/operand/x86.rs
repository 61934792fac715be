//! AT&T syntax: `$5`, `%eax`, `-96(%rbp,%rax,8)`, `sym+8(%rip)`.

use super::{Location, Memory, Register, number, parenthesized};

pub(super) fn parse(text: &str, is_64: bool) -> Option<Location> {
    if let Some(constant) = text.strip_prefix('$') {
        return number(constant).map(Location::Constant);
    }
    if text.starts_with('%') {
        return register(text, is_64).map(Location::Register);
    }
    let (displacement, registers) = parenthesized(text).unwrap_or((text, ""));
    let mut memory = Memory::at(None, 0);
    add_terms(&mut memory, displacement)?;
    if registers == "%rip" {
        return memory.symbol.is_some().then_some(Location::memory(memory));
    }
    let mut parts = registers.split(',').map(str::trim);
    let mut optional_register = || match parts.next() {
        None | Some("") => Some(None),
        Some(name) => register(name, is_64).map(Some),
    };
    memory.base = optional_register()?;
    memory.index = optional_register()?;
    memory.scale = parts.next().map_or(Some(1), |scale| scale.parse().ok())?;
    let is_empty = displacement.is_empty() && memory.base.is_none() && memory.index.is_none();
    let is_valid = !is_empty && matches!(memory.scale, 1 | 2 | 4 | 8) && parts.next().is_none();
    is_valid.then_some(Location::memory(memory))
}

/// A sum of numbers and at most one symbol, in any order.
fn add_terms(memory: &mut Memory, mut sum: &str) -> Option<()> {
    while !sum.is_empty() {
        let sign = usize::from(sum.starts_with(['+', '-']));
        let end = sum[sign..].find(['+', '-']).map_or(sum.len(), |end| end + sign);
        let (term, rest) = sum.split_at(end);
        match number(term) {
            Some(value) => memory.offset = memory.offset.wrapping_add(value),
            None => {
                let name = term.strip_prefix('+').unwrap_or(term);
                let is_symbol = name.starts_with(|first: char| !first.is_ascii_digit())
                    && name
                        .chars()
                        .all(|letter| letter.is_alphanumeric() || "_.$".contains(letter));
                if !is_symbol || memory.symbol.replace(name.to_owned()).is_some() {
                    return None;
                }
            }
        }
        sum = rest;
    }
    Some(())
}

fn register(text: &str, is_64: bool) -> Option<Register> {
    let name = text.strip_prefix('%')?;
    let width = if is_64 { "r" } else { "e" };
    let unsized_name = name.strip_prefix(width).or(name.strip_prefix('e')).unwrap_or(name);
    for stem in ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp"] {
        let byte = stem.strip_suffix('x').unwrap_or(stem);
        let suffix = name.strip_prefix(byte);
        let is_high = suffix == Some("h") && byte.len() == 1;
        if is_high || suffix == Some("l") || unsized_name == stem {
            return Some(Register {
                name: [width, stem].concat(),
                shift: if is_high { 8 } else { 0 },
            });
        }
    }
    if let Some(vector) = name.strip_prefix("xmm") {
        return Register::numbered(vector, "xmm", 32);
    }
    let rest = name.strip_prefix('r').filter(|_| is_64)?;
    let digits = rest.strip_suffix(['d', 'w', 'b', 'l']).unwrap_or(rest);
    Register::numbered(digits, "r", 32).filter(|_| number(digits) >= Some(8))
}
