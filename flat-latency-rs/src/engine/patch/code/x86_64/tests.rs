//! Moves every instruction of the C library that can be moved, and decodes it again.

use crate::engine::patch::code::{Image, Injected, Placement};
use crate::symbols::binaries::Binaries;
use crate::symbols::decode::Code;
use crate::symbols::decode::patching::Window;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use std::collections::BTreeMap;

const BIAS: u64 = 0x7f00_0000_0000;
const STUBS: u64 = BIAS - (1 << 30);

/// What an instruction does, whatever its place and the width of its distance.
fn meaning(mut instruction: Instruction) -> Instruction {
    instruction.as_near_branch();
    instruction
}

#[test]
fn every_instruction_of_libc_means_the_same_in_a_stub() {
    let libc = Binaries::none().select(Some("libc")).unwrap().remove(0);
    let (code, text) = (Code::new(&libc), libc.elf.section_range(".text").unwrap());
    let bytes = code.bytes(text.clone()).unwrap();
    let is_movable = |it: &Instruction| {
        let is_plain = matches!(
            it.flow_control(),
            FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch
        );
        is_plain || it.is_jmp_short_or_near() || it.is_jcc_short_or_near()
    };
    let all = Vec::from_iter(Decoder::with_ip(64, bytes, text.start + BIAS, DecoderOptions::NONE));
    // Each run of them is one window, so that there is room for its jump.
    let runs = all.split(|it| !is_movable(it)).filter(|run| run.len() >= 5);
    let window = |run: &[Instruction]| Window {
        instructions: run[0].ip() - BIAS..run[run.len() - 1].next_ip() - BIAS,
        island: None,
    };
    let read = |pages: std::ops::Range<u64>| {
        let byte = |address: u64| {
            bytes.get(address.wrapping_sub(text.start) as usize).copied().unwrap_or(0)
        };
        Some(pages.map(byte).collect())
    };
    let image = Image::new(
        Injected::get(false).unwrap(),
        runs.clone().map(window).collect(),
        &BTreeMap::new(),
        read,
    )
    .unwrap();
    let linked =
        image.link(Placement { bias: BIAS, code: STUBS, home: 0, arena_words: 0 }).unwrap();

    let mut relative = 0;
    for (run, patch) in runs.zip(&linked.patches) {
        let stub = &linked.code[(patch.destination() - STUBS) as usize..];
        let moved = Decoder::with_ip(64, stub, patch.destination(), DecoderOptions::NONE);
        for (original, moved) in run.iter().zip(moved) {
            assert_eq!(meaning(moved), meaning(*original), "at {:#x}", original.ip() - BIAS);
            relative += usize::from(original.is_ip_rel_memory_operand());
        }
    }
    assert!(relative > 5000, "{relative}");
}
