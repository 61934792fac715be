//! aarch64. Every instruction is four bytes, and a few masks tell the branches apart.

use super::{Flow, Instruction, TrapCost};

const LINK_REGISTER: u32 = 30;
pub(super) const STACK_POINTER: u32 = 31;
const PACIASP: u32 = 0xd503_233f;
const PACIBSP: u32 = 0xd503_237f;
/// The architecture promises progress only to exclusive sequences of at most 128 bytes.
const LONGEST_EXCLUSIVE: u32 = 32;

pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let words = code.as_chunks::<4>().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
    // Registers that `adrp` and `ldr` have just set, as a PLT entry does before its `br`.
    let (mut page, mut slot) = (None, None);
    // The register that holds a sum, as it does once an offset has been added to its jump table.
    let mut sum = None;
    // For each register, the page that `adrp` last put there.
    let mut pages = [None::<u64>; 32];
    // How many more instructions may lie between an exclusive load and its store.
    let mut exclusive_left = 0_u32;
    words.zip((address..).step_by(4)).map(move |(word, address)| {
        let (destination, source) = (word & 31, word >> 5 & 31);
        let mut flow = flow(word, address);
        if flow == Flow::JumpUnknown && sum == Some(source) {
            flow = Flow::Switch;
        }
        if word & 0xff00_0000 == 0x8b00_0000 {
            sum = Some(destination);
        } else if flow != Flow::Next || sum == Some(destination) {
            sum = None;
        }
        let distance = signed(word >> 5, 19) << 2 | i64::from(word >> 29 & 3);
        let takes = match word {
            // `adr`, and the `add` that completes an `adrp`.
            _ if word & 0x9f00_0000 == 0x1000_0000 => Some(address.wrapping_add_signed(distance)),
            _ if word & 0xffc0_0000 == 0x9100_0000 => {
                pages[source as usize].map(|page| page + u64::from(word >> 10 & 0xfff))
            }
            _ => None,
        };
        if word & 0x9f00_0000 == 0x9000_0000 {
            let start = (address & !0xfff).wrapping_add_signed(distance << 12);
            (page, pages[destination as usize]) = (Some((destination, start)), Some(start));
        } else if word & 0xffc0_0000 == 0xf940_0000 {
            let base = page.filter(|(register, _)| *register == source);
            slot = base.map(|(_, page)| {
                (destination, page.wrapping_add(u64::from(word >> 10 & 0xfff) * 8))
            });
        } else if flow != Flow::Next {
            if let (Flow::JumpUnknown, Some((_, slot))) =
                (flow, slot.filter(|(register, _)| *register == source))
            {
                flow = Flow::JumpThrough(slot);
            }
            (page, slot) = (None, None);
        }
        // A trap between the two makes the store fail, every time.
        let is_inside_exclusive = exclusive_left > 0;
        exclusive_left = match word & 0x3fc0_0000 {
            0x0840_0000 => LONGEST_EXCLUSIVE,
            0x0800_0000 => 0,
            _ if matches!(flow, Flow::Next | Flow::Branch(_)) => exclusive_left.saturating_sub(1),
            _ => 0,
        };
        Instruction {
            address,
            length: 4,
            flow,
            cost: cost(word, flow).filter(|_| !is_inside_exclusive || flow == Flow::Return),
            moves_stack: moves_stack(word, flow),
            is_hint: is_hint(word),
            is_landing: is_bti(word) || matches!(word, PACIASP | PACIBSP),
            reads: is_literal_load(word)
                .then(|| address.wrapping_add_signed(signed(word >> 5, 19) * 4)),
            takes,
        }
    })
}

/// The low `bits` bits of `field`, as a signed number.
pub(super) fn signed(field: u32, bits: u32) -> i64 {
    i64::from((field << (32 - bits)) as i32 >> (32 - bits))
}

fn is_hint(word: u32) -> bool {
    word & 0xffff_f01f == 0xd503_201f
}

pub(super) fn is_bti(word: u32) -> bool {
    word & 0xffff_ff3f == 0xd503_241f
}

fn flow(word: u32, address: u64) -> Flow {
    let target = |field, bits| address.wrapping_add_signed(signed(field, bits) * 4);
    match word {
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Flow::Return,
        _ if word & 0xfc00_0000 == 0x1400_0000 => Flow::Jump(target(word, 26)),
        _ if word & 0xfc00_0000 == 0x9400_0000 => Flow::Call(Some(target(word, 26))),
        _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
            Flow::Branch(target(word >> 5, 19))
        }
        _ if word & 0x7e00_0000 == 0x3600_0000 => Flow::Branch(target(word >> 5, 14)),
        // `blr` and its authenticated forms, and `svc`.
        _ if word & 0xfeff_0000 == 0xd63f_0000 || word & 0xffe0_001f == 0xd400_0001 => {
            Flow::Call(None)
        }
        _ if word & 0xfe00_0000 == 0xd600_0000 => Flow::JumpUnknown,
        _ if word & 0xff00_0000 == 0xd400_0000 || word >> 16 == 0 => Flow::Trap,
        _ => Flow::Next,
    }
}

pub(super) fn is_literal_load(word: u32) -> bool {
    word & 0x3b00_0000 == 0x1800_0000
}

pub(super) fn is_exclusive(word: u32) -> bool {
    word & 0x3f80_0000 == 0x0800_0000
}

/// Whether it is one of the three instructions that together copy or fill memory.
pub(super) fn is_part_of_copy(word: u32) -> bool {
    word & 0x3b20_0c00 == 0x1900_0400
}

/// `None` for what the kernel refuses, or gets wrong. See Linux's
/// `arch/arm64/kernel/probes/decode-insn.c`.
fn cost(word: u32, flow: Flow) -> Option<TrapCost> {
    // It steps only `nop`, `bti`, and the hints that add or strip a pointer's signature.
    let is_stepped_hint =
        is_hint(word) && matches!(word >> 5 & 0x7f, 0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38);
    let is_system = word & 0xfe00_0000 == 0xd400_0000 && !is_stepped_hint;
    let is_authenticated_branch = word & 0xfe00_0800 == 0xd600_0800;
    // Older kernels do not know these two, and step them. The first is `bc.cond`.
    let is_unknown = word & 0xff00_0010 == 0x5400_0010 || is_part_of_copy(word);
    match flow {
        _ if is_exclusive(word) || is_system || is_authenticated_branch || is_unknown => None,
        // Older kernels simulate it by reading user memory as their own, and oops.
        _ if is_literal_load(word) => None,
        Flow::Trap => None,
        Flow::Next => Some(TrapCost::Stepped),
        _ => Some(TrapCost::Emulated),
    }
}

/// The return address is in a register here, so any instruction that may name that counts.
fn moves_stack(word: u32, flow: Flow) -> bool {
    let fields = [0, 5, 10, 16].map(|shift| word >> shift & 31);
    // Go checks its stack with a move and a subtraction, whose constants fill the later fields.
    let registers = match word >> 23 & 0x3f {
        0x25 => 1,
        0x22 => 2,
        _ => fields.len(),
    };
    flow == Flow::Next
        && !is_hint(word)
        && (fields[..registers].contains(&LINK_REGISTER) || sets_stack_pointer(word))
}

pub(super) fn sets_stack_pointer(word: u32) -> bool {
    let adds = word & 0x3f00_0000 == 0x1100_0000 && word & 31 == STACK_POINTER;
    // A load or store that writes its address back, of a pair of registers or of one.
    let writes_back = word & 0x3a80_0000 == 0x2880_0000 || word & 0x3b20_0400 == 0x3800_0400;
    adds || writes_back && word >> 5 & 31 == STACK_POINTER
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flows(words: &[u32]) -> Vec<Flow> {
        let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        decode(&code, 0x1000).map(|instruction| instruction.flow).collect()
    }

    #[test]
    fn branches() {
        // cbz x0, +8; b -4; tbnz w1, #0, +4; bl +0; blr x8; br x3; ret; brk #1
        let words = [
            0xb400_0040,
            0x17ff_ffff,
            0x3700_0021,
            0x9400_0000,
            0xd63f_0100,
            0xd61f_0060,
            0xd65f_03c0,
            0xd420_0020,
        ];
        use Flow::*;
        assert_eq!(
            flows(&words),
            [
                Branch(0x1008),
                Jump(0x1000),
                Branch(0x100c),
                Call(Some(0x100c)),
                Call(None),
                JumpUnknown,
                Return,
                Trap
            ]
        );
    }

    #[test]
    fn what_the_kernel_gets_wrong_is_not_probed() {
        let probed = |words: &[u32]| {
            let code = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            Vec::from_iter(decode(&code, 0x1000).map(|instruction| instruction.cost.is_some()))
        };
        // ldr w0, +8; ldrsw x0, +8; ldr q0, +8; prfm +8; wfe; autiasp; bc.eq +8; cpyfp
        let wrong = [
            0x1800_0040,
            0x9800_0040,
            0x9c00_0040,
            0xd800_0040,
            0xd503_205f,
            0xd503_23bf,
            0x5400_0050,
            0x1901_0440,
        ];
        assert_eq!(probed(&wrong), [false; 8]);
        // nop; paciasp; bti c; adrp x0, 0
        assert_eq!(probed(&[0xd503_201f, 0xd503_233f, 0xd503_245f, 0x9000_0000]), [true; 4]);
        // ldxr w1, [x0]; add w1, w1, #1; stxr w2, w1, [x0]; cbnz w2, -12
        let atomic = [0x885f_7c01, 0x1100_0421, 0x8802_7c01, 0x35ff_ffa2];
        assert_eq!(probed(&atomic), [false, false, false, true]);
    }

    #[test]
    fn a_plt_entry_jumps_through_its_slot() {
        // adrp x16, +0x20000; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        assert_eq!(
            flows(&[0x9000_0110, 0xf940_0e11, 0x9100_6210, 0xd61f_0220])[3],
            Flow::JumpThrough(0x21018)
        );
    }
}
