//! The instructions of a stub.
//!
//! A hook is this, where `to` is there only for a jump or a wait:
//!
//! ```text
//! lea  rsp, [rsp - 128]      ; past the red zone, and without changing the flags
//! push rdx; push to; pop rdx
//! push rdi; push rsi
//! lea  rdi, [site]
//! lea  rsi, [frame]
//! call thunk
//! pop  rsi; pop rdi; pop rdx
//! lea  rsp, [rsp + 128]
//! ```
//!
//! A hook of a script first pushes its words, and passes their address instead of `to`.
//!
//! The entry or exit of a timed function first tries a [`QuickHook`], for which it saves the flags
//! and as few registers as it can.

use super::{JUMP, QuickHook, Relocation};
use crate::engine::patch::code::stubs::{Stages, StubWriter};
use crate::engine::patch::code::{Event, Hook, JumpTarget, Word};
use crate::model::register::Register;
use flat_recorder::patch::layout::destination;
use iced_x86::{ConstantOffsets, Decoder, DecoderOptions, FlowControl, Instruction};

const RED_ZONE: i32 = 128;
const CALL_BYTES: u8 = 20;
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
/// The numbers that instructions give the first registers of DWARF's order. The rest are the same.
const REGISTER_NUMBERS: [u8; 8] = [0, 2, 1, 3, 6, 7, 5, 4];

fn of_register(opcode: u8, number: &u8) -> Vec<u8> {
    let prefix = (*number >= 8).then_some(0x41);
    prefix.into_iter().chain([opcode | number & 7]).collect()
}

impl StubWriter<'_> {
    pub(in crate::engine::patch::code) fn add_instructions(&mut self, address: u64, code: &[u8]) {
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        let mut runs_on = true;
        while decoder.can_decode() {
            let raw = decoder.decode();
            let bytes = &code[(raw.ip() - address) as usize..][..raw.len()];
            self.add_instruction(&raw, bytes, decoder.get_constant_offsets(&raw));
            runs_on =
                matches!(raw.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        }
        if runs_on {
            self.put(&[JUMP]);
            self.put_distance_to(address + code.len() as u64);
        }
    }

    fn add_instruction(&mut self, raw: &Instruction, bytes: &[u8], offsets: ConstantOffsets) {
        let Stages { entering, leaving, trailing } = self.begin_instruction(raw.ip());
        for hook in entering {
            self.add_hook(hook, raw, bytes, offsets);
            self.end_entry(raw.ip());
        }
        self.add_with_hooks(raw, bytes, offsets, leaving);
        for hook in trailing {
            self.add_hook(hook, raw, bytes, offsets);
        }
    }

    fn add_with_hooks(
        &mut self,
        raw: &Instruction,
        bytes: &[u8],
        offsets: ConstantOffsets,
        leaving: &[Hook],
    ) {
        // The lowest bit of a condition turns it into its opposite.
        let condition = raw.is_jcc_short_or_near().then(|| {
            let opcode = bytes[offsets.immediate_offset() - 1];
            opcode & 0x0f
        });
        let mut skip = None;
        if let Some(condition) = condition.filter(|_| !leaving.is_empty()) {
            self.put(&[0x0f, 0x80 | condition ^ 1, 0, 0, 0, 0]);
            skip = Some(self.here() - 4);
        }
        for hook in leaving {
            self.add_hook(hook, raw, bytes, offsets);
        }

        if condition.is_none() && !raw.is_jmp_short_or_near() {
            return self.put_relocated(raw, bytes, offsets);
        }
        match condition.filter(|_| skip.is_none()) {
            Some(condition) => self.put(&[0x0f, 0x80 | condition]),
            None => self.put(&[JUMP]),
        }
        self.put_distance_to(raw.near_branch_target());
        self.note_restart(leaving);
        if let Some(skip) = skip {
            self.set_jump(skip, self.here());
        }
    }

    fn add_hook(&mut self, hook: &Hook, raw: &Instruction, bytes: &[u8], offsets: ConstantOffsets) {
        let injected = self.injected;
        if let Some(thunk) = hook.thunk_with_words(injected) {
            return self.add_hook_with_words(hook, thunk);
        }
        let (quick, thunk) = match hook.event {
            Event::Enter => (injected.quick_hooks.entry.as_ref(), "enter"),
            Event::Exit => (injected.quick_hooks.exit.as_ref(), "exit"),
            Event::Count => (injected.quick_hooks.count.as_ref(), "count"),
            _ => (None, ""),
        };
        if let Some(quick) = quick.filter(|_| hook.site.tally != 0 && hook.has_red_zone) {
            return self.add_quick_hook(hook, quick, thunk);
        }
        let constant = |value: u32| [&[0xba][..], &value.to_le_bytes()].concat();
        // Each has the instruction that puts its argument in `rdx`, if it has one.
        let (thunk, argument) = match hook.event {
            Event::Restart | Event::Point => return,
            Event::Count => ("count", None),
            Event::Enter => ("enter", None),
            Event::Exit => ("exit", None),
            Event::Returned => ("returned", None),
            Event::Wait(request) => ("wait", Some(constant(request as u32))),
            Event::Join(function) => ("join", Some(constant(function))),
            Event::Jump(JumpTarget::InMemory(operand)) => {
                ("jump_through", Some(operand.address_to_rdx()))
            }
            Event::Jump(JumpTarget::Function(function)) => ("jump_to", Some(constant(function))),
            Event::Jump(JumpTarget::Import) => ("jump", Some(constant(destination::IMPORT as u32))),
            // The stack pointer is about to change, so an operand that names it is not read.
            Event::Jump(JumpTarget::Operand) if raw.memory_base() != iced_x86::Register::RSP => {
                ("jump", None)
            }
            Event::Jump(_) => ("jump", Some(constant(destination::UNPATCHED as u32))),
        };
        let has_argument = argument.is_some() || thunk == "jump";
        let red_zone = if hook.has_red_zone { RED_ZONE } else { 0 };
        self.move_stack(-red_zone);
        if has_argument {
            self.put(&[0x52]);
            match argument {
                Some(instruction) => self.put(&instruction),
                None => self.load_operand(raw, bytes, offsets),
            }
        }
        self.put(&[0x57, 0x56]);
        let saved = if has_argument { 24 } else { 16 };
        self.call(self.injected.thunk(thunk, hook.is_filtered), hook, red_zone + saved);
        self.put(if has_argument { &[0x5e, 0x5f, 0x5a] } else { &[0x5e, 0x5f] });
        self.move_stack(red_zone);
    }

    fn add_hook_with_words(&mut self, hook: &Hook, thunk: &str) {
        let mut depth = if hook.has_red_zone { RED_ZONE } else { 0 };
        self.move_stack(-depth);
        for word in hook.words.to_vec().into_iter().rev() {
            self.push_word(word, depth);
            depth += 8;
        }
        // push rdx; lea rdx, [rsp + 8]; push rdi; push rsi
        self.put(&[0x52, 0x48, 0x8d, 0x54, 0x24, 0x08, 0x57, 0x56]);
        self.call(self.injected.thunk(thunk, hook.is_filtered), hook, depth + 24);
        self.put(&[0x5e, 0x5f, 0x5a]);
        self.move_stack(depth);
    }

    /// The stub has put `depth` bytes on the stack.
    fn push_word(&mut self, word: Word, depth: i32) {
        let number_of =
            |dwarf: u8| REGISTER_NUMBERS.get(usize::from(dwarf)).copied().unwrap_or(dwarf);
        match word {
            Word::Register(register) => self.put(&of_register(PUSH, &number_of(register))),
            // push low; mov dword [rsp + 4], high
            Word::Constant(value) => {
                let bytes = value.to_le_bytes();
                self.put(&[&[0x68], &bytes[..4], &[0xc7, 0x44, 0x24, 0x04], &bytes[4..]].concat());
            }
            // push [rsp + offset], or push [rbp + offset]
            Word::OnStack { base, offset }
                if Register::General(base) == Register::STACK_POINTER =>
            {
                self.put(
                    &[&[0xff, 0xb4, 0x24][..], &(depth + i32::from(offset)).to_le_bytes()].concat(),
                );
            }
            Word::OnStack { offset, .. } => {
                self.put(&[&[0xff, 0xb5][..], &i32::from(offset).to_le_bytes()].concat())
            }
        }
    }

    fn add_quick_hook(&mut self, hook: &Hook, quick: &QuickHook, thunk: &str) {
        self.move_stack(-RED_ZONE);
        // push rax; lahf; seto al; push rax
        self.put(&[0x50, 0x9f, 0x0f, 0x90, 0xc0, 0x50]);
        self.put(&Vec::from_iter(quick.changed.iter().flat_map(|it| of_register(PUSH, it))));
        let depth = RED_ZONE + 8 * (2 + quick.changed.len() as i32);
        self.call(quick.offset, hook, depth);
        // test al, al; jnz past the next call
        self.put(&[0x84, 0xc0, 0x75, CALL_BYTES]);
        self.call(self.injected.thunk(thunk, false), hook, depth);
        self.put(&Vec::from_iter(quick.changed.iter().rev().flat_map(|it| of_register(POP, it))));
        // pop rax; add al, 0x7f; sahf; pop rax
        self.put(&[0x58, 0x04, 0x7f, 0x9e, 0x58]);
        self.move_stack(RED_ZONE);
    }

    /// Calls the code at `offset` with the hook's site and frame. The stub has put `depth` bytes on
    /// the stack. It takes [`CALL_BYTES`].
    fn call(&mut self, offset: usize, hook: &Hook, depth: i32) {
        // lea rdi, [site]; lea rsi, [frame]
        self.put(&[0x48, 0x8d, 0x3d, 0, 0, 0, 0]);
        self.pending_sites.push((self.here() - 4, hook.site));
        self.put(&[0x48, 0x8d, 0xb4, 0x24]);
        self.put(&(depth + hook.frame_offset as i32).to_le_bytes());
        self.put(&[0xe8, 0, 0, 0, 0]);
        self.set_jump(self.here() - 4, offset);
    }

    /// Puts the destination of an indirect jump in `rdx`. A `push` is encoded as the jump is, but
    /// for three bits of the byte after the opcode.
    fn load_operand(&mut self, raw: &Instruction, bytes: &[u8], offsets: ConstantOffsets) {
        let mut push = bytes.to_vec();
        let opcode = push.iter().position(|byte| *byte == 0xff).unwrap_or(0);
        push[opcode + 1] ^= (4 ^ 6) << 3;
        for prefix in push[..opcode].iter_mut().filter(|byte| **byte == 0xf2) {
            *prefix = 0x3e;
        }
        self.put_relocated(raw, &push, offsets);
        self.put(&[0x5a]);
    }

    fn move_stack(&mut self, distance: i32) {
        if distance != 0 {
            self.put(&[&[0x48, 0x8d, 0xa4, 0x24][..], &distance.to_le_bytes()].concat());
        }
    }

    /// Copies an instruction that is no direct branch.
    fn put_relocated(&mut self, raw: &Instruction, bytes: &[u8], offsets: ConstantOffsets) {
        let start = self.here();
        self.put(bytes);
        if raw.is_ip_rel_memory_operand() {
            self.stubs.relocations.push(Relocation {
                offset: start + offsets.displacement_offset(),
                from: start + bytes.len(),
                target: raw.ip_rel_memory_address(),
            });
        }
    }

    fn put_distance_to(&mut self, target: u64) {
        let offset = self.here();
        self.stubs.relocations.push(Relocation { offset, from: offset + 4, target });
        self.put(&[0; 4]);
    }

    /// Fills in the four bytes at `place`, which end an instruction.
    pub(in crate::engine::patch::code) fn set_jump(&mut self, place: usize, offset: usize) {
        let distance = (offset as u32).wrapping_sub(place as u32 + 4);
        self.stubs.bytes[place..place + 4].copy_from_slice(&distance.to_le_bytes());
    }

    pub(in crate::engine::patch::code) fn set_site(&mut self, place: usize, offset: usize) {
        self.set_jump(place, offset);
    }
}
