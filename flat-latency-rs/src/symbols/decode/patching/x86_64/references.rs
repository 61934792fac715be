//! The addresses in a file's code that its instructions and jump tables name.

use super::{Code, decode_fully};
use crate::symbols::decode::patching::Targets;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// An address that an instruction takes, and the function that holds the instruction.
struct Reference {
    address: u64,
    function: Range<u64>,
}

impl Targets {
    /// Adds what these pieces of code lead to, as far as that lies in `span`, and their padding.
    pub(in crate::symbols::decode::patching) fn add_named_in(
        &mut self,
        code: &Code,
        pieces: Vec<Range<u64>>,
        span: &Range<u64>,
    ) {
        let (mut references, mut with_sums) = (Vec::new(), Vec::new());
        for piece in pieces {
            if self.sweep(code, piece.clone(), span, &mut references) {
                with_sums.push(piece);
            }
        }
        let with_tables = self.add_tables(code, span, references);
        // Where the table is in a form that is not read, a jump may lead to any instruction.
        for piece in with_sums.into_iter().filter(|piece| !with_tables.contains(&piece.start)) {
            let all = Vec::from_iter(decode_fully(code, piece));
            let is_padding =
                |raw: &&Instruction| matches!(raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            self.addresses.extend(all.iter().rev().skip_while(is_padding).map(Instruction::ip));
        }
    }

    /// Returns whether the function jumps to a sum.
    fn sweep(
        &mut self,
        code: &Code,
        function: Range<u64>,
        span: &Range<u64>,
        references: &mut Vec<Reference>,
    ) -> bool {
        let bytes = code.bytes(function.clone()).unwrap_or_default();
        let mut decoder = Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE);
        let (mut raw, mut is_reached) = (Instruction::default(), true);
        // The registers that hold sums, a bit for each.
        let (mut sums, mut jumps_to_sum, mut was_trap) = (0_u16, false, false);
        while decoder.can_decode() {
            decoder.decode_out(&mut raw);
            if raw.op0_register().is_gpr() {
                let register = 1 << raw.op0_register().full_register().number();
                jumps_to_sum |= raw.mnemonic() == Mnemonic::Jmp && sums & register != 0;
                sums = if is_sum(&raw) { sums | register } else { sums & !register };
            }
            let is_trap = raw.mnemonic() == Mnemonic::Int3;
            let is_second_trap = std::mem::replace(&mut was_trap, is_trap) && is_trap;
            if is_trap || raw.mnemonic() == Mnemonic::Nop {
                if !is_reached {
                    match self.padding.last_mut().filter(|run| run.end == raw.ip()) {
                        Some(run) => run.end = raw.next_ip(),
                        None => self.padding.push(raw.ip()..raw.next_ip()),
                    }
                }
                // A debugger's user may go on after one trap, but not after a run of them.
                is_reached &= !is_second_trap;
                continue;
            }
            is_reached = !matches!(
                raw.flow_control(),
                FlowControl::Return
                    | FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
            );
            if raw.is_ip_rel_memory_operand() {
                let address = raw.ip_rel_memory_address();
                if span.contains(&address) {
                    self.addresses.push(address);
                }
                if raw.mnemonic() == Mnemonic::Lea {
                    references.push(Reference { address, function: function.clone() });
                }
            } else if raw.op0_kind() == OpKind::NearBranch64 {
                self.addresses.push(raw.near_branch64());
            } else {
                // Code at a fixed address has others as constants.
                let constants = [raw.try_immediate(0).ok(), raw.try_immediate(1).ok()];
                let constants =
                    constants.into_iter().flatten().chain([raw.memory_displacement64()]);
                self.addresses.extend(constants.filter(|constant| span.contains(constant)));
            }
        }
        jumps_to_sum
    }

    /// A table holds offsets from its own address, or from a label in the function that uses it.
    /// Returns the starts of the functions for which more than one entry was found.
    fn add_tables(
        &mut self,
        code: &Code,
        span: &Range<u64>,
        references: Vec<Reference>,
    ) -> FxHashSet<u64> {
        let mut with_tables = FxHashSet::default();
        let mut starts = Vec::from_iter(references.iter().map(|reference| reference.address));
        starts.sort_unstable();
        for of_function in references.chunk_by(|one, other| one.function == other.function) {
            let (function, known) = (&of_function[0].function, self.addresses.len());
            let mut taken = Vec::from_iter(of_function.iter().map(|reference| reference.address));
            taken.sort_unstable();
            taken.dedup();
            let labels = Vec::from_iter(taken.iter().copied().filter(|it| function.contains(it)));
            for &table in &taken {
                let next_object = starts.get(starts.partition_point(|start| *start <= table));
                let entries = || (table..).step_by(4).zip(code.offsets_at(table));
                for (place, offset) in entries() {
                    let target = table.wrapping_add_signed(offset);
                    let is_in_object = next_object.is_none_or(|next| place < *next);
                    if !(function.contains(&target) || is_in_object && span.contains(&target)) {
                        break;
                    }
                    self.addresses.push(target);
                }
                for &label in &labels {
                    let targets = entries().map(|(_, offset)| label.wrapping_add_signed(offset));
                    let before = self.addresses.len();
                    self.addresses.extend(targets.take_while(|target| function.contains(target)));
                    if self.addresses[before..].iter().any(|target| *target != label) {
                        self.table_bases.insert(label);
                    }
                }
            }
            let found = &self.addresses[known..];
            if found.iter().any(|target| *target != found[0]) {
                with_tables.insert(function.start);
            }
        }
        with_tables
    }
}

fn is_sum(raw: &Instruction) -> bool {
    match raw.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub => true,
        Mnemonic::Lea => !raw.is_ip_rel_memory_operand(),
        _ => false,
    }
}
