//! The instructions of a stub.
//!
//! A hook is this, where `to` is there only for a jump or a wait:
//!
//! ```text
//! stp  x0, x1, [sp, #-48]!   ; Go keeps its frame pointer in the 16 bytes that this skips
//! stp  x2, x30, [sp, #16]
//! mov  x2, to
//! adrp x0, site; add x0, x0, :lo12:site
//! add  x1, sp, #24           ; the saved return address stands for the frame
//! bl   thunk
//! ldp  x2, x30, [sp, #16]
//! ldp  x0, x1, [sp], #48
//! ```
//!
//! A hook of a script puts its words below those registers, and passes their address instead of `to`.

use super::{ADRP, B, BL, Form, PAGE, Relocation, aim};
use crate::engine::patch::code::stubs::{Stages, StubWriter};
use crate::engine::patch::code::{Event, Hook, JumpTarget, Word};
use flat_recorder::patch::layout::destination;

const SAVE: [u32; 2] = [0xa9bd_07e0, 0xa901_7be2];
const RESTORE: [u32; 2] = [0xa941_7be2, 0xa8c3_07e0];
/// How much of the stack those take, and where in that x30 is.
const SAVED_BYTES: i32 = 48;
const SAVED_LINK: i32 = 24;
const ADD: u32 = 0x9100_0000;
/// `br` without a signature, whose register holds a plain address.
const BR: u32 = 0xd61f_0000;
const SUB: u32 = 0xd100_0000;
const ZERO_REGISTER: u32 = 31;
const STACK_POINTER: u32 = 31;

impl StubWriter<'_> {
    pub(in crate::engine::patch::code) fn add_instructions(&mut self, start: u64, code: &[u8]) {
        for (address, bytes) in (start..).step_by(4).zip(code.as_chunks().0) {
            let word = u32::from_le_bytes(*bytes);
            let Stages { entering, leaving, trailing } = self.begin_instruction(address);
            for hook in entering {
                self.add_hook(hook, word);
                self.end_entry(address);
            }
            self.add_with_hooks(address, word, leaving);
            for hook in trailing {
                self.add_hook(hook, word);
            }
        }
        self.put_relocated(B, start + code.len() as u64);
    }

    fn add_with_hooks(&mut self, address: u64, word: u32, leaving: &[Hook]) {
        let (form, register) = (Form::of(word), word & 31);
        let mut skip = None;
        if let Form::Branch { distance_bits, .. } = form {
            // If it is taken, it jumps over the next instruction.
            self.put_words(&[word & !distance_bits | 2 << 5, B]);
            skip = Some(self.here() - 4);
        }
        for hook in leaving {
            self.add_hook(hook, word);
        }
        match form {
            Form::Jump(distance) | Form::Branch { distance, .. } => {
                self.put_relocated(B, address.wrapping_add_signed(distance));
                self.note_restart(leaving);
            }
            Form::Address(_) | Form::Page(_) if register == ZERO_REGISTER => {}
            Form::Address(distance) => {
                let target = address.wrapping_add_signed(distance);
                self.put_relocated(ADRP | register, target);
                self.put_words(&[add_offset_in_page(register, target)]);
            }
            Form::Page(pages) => {
                self.put_relocated(
                    ADRP | register,
                    address.wrapping_add_signed(pages * PAGE as i64),
                );
            }
            Form::Call(_) | Form::ThroughRegister | Form::Other => self.put_words(&[word]),
        }
        if let Some(skip) = skip {
            self.set_jump(skip, self.here());
        }
    }

    /// `word` is the instruction that has the hook.
    fn add_hook(&mut self, hook: &Hook, word: u32) {
        if let Some(thunk) = hook.thunk_with_words(self.injected) {
            return self.add_hook_with_words(hook, thunk);
        }
        // movz w2, low; movk w2, high
        let constant =
            |value: u32| vec![0x5280_0002 | (value & 0xffff) << 5, 0x72a0_0002 | value >> 16 << 5];
        let (thunk, argument) = match hook.event {
            Event::Restart | Event::Point => return,
            Event::Count => ("count", Vec::new()),
            Event::Enter => ("enter", Vec::new()),
            Event::Exit => ("exit", Vec::new()),
            Event::Returned => ("returned", Vec::new()),
            Event::Wait(request) => ("wait", constant(request as u32)),
            Event::Join(function) => ("join", constant(function)),
            Event::Jump(JumpTarget::Function(function)) => ("jump_to", constant(function)),
            Event::Jump(JumpTarget::Import) => ("jump", constant(destination::IMPORT as u32)),
            // mov x2, REGISTER
            Event::Jump(JumpTarget::Operand) if word & 0xffff_fc1f == BR => {
                ("jump", vec![0xaa00_03e2 | (word >> 5 & 31) << 16])
            }
            Event::Jump(_) => ("jump", constant(destination::UNPATCHED as u32)),
        };
        self.put_words(&SAVE);
        self.put_words(&argument);
        self.call(thunk, hook, 0);
        self.put_words(&RESTORE);
    }

    fn add_hook_with_words(&mut self, hook: &Hook, thunk: &str) {
        let words = hook.words.to_vec();
        let room = 8 * words.len().next_multiple_of(2) as u32;
        self.put_words(&SAVE);
        self.put_words(&[add_constant(STACK_POINTER, STACK_POINTER, -(room as i32))]);
        for (word, index) in words.into_iter().zip(0..) {
            let register = self.load_word(word, room);
            // str REGISTER, [sp, #8 * index]
            self.put_words(&[0xf900_0000 | index << 10 | STACK_POINTER << 5 | register]);
        }
        self.put_words(&[add_constant(2, STACK_POINTER, 0)]);
        self.call(thunk, hook, room);
        self.put_words(&[add_constant(STACK_POINTER, STACK_POINTER, room as i32)]);
        self.put_words(&RESTORE);
    }

    /// Returns the register that holds the word. The stub has taken `room` bytes below the registers
    /// that it has saved, of which it may change x30.
    fn load_word(&mut self, word: Word, room: u32) -> u32 {
        const SCRATCH: u32 = 30;
        // ldr x30, [BASE]
        let load = |base: u32| 0xf940_0000 | base << 5 | SCRATCH;
        let at_stack = |offset: i32| {
            [add_constant(SCRATCH, STACK_POINTER, room as i32 + offset), load(SCRATCH)]
        };
        match word {
            Word::Register(register) if u32::from(register) != SCRATCH => return register.into(),
            Word::Register(_) => self.put_words(&at_stack(SAVED_LINK)),
            Word::OnStack { offset, .. } => {
                self.put_words(&at_stack(SAVED_BYTES + i32::from(offset)))
            }
            // movk x30, PART, lsl #16 * part
            Word::Constant(value) => {
                let part = |part: u32| {
                    0xf280_0000
                        | part << 21
                        | u32::from((value >> (16 * part)) as u16) << 5
                        | SCRATCH
                };
                self.put_words(&[0, 1, 2, 3].map(part));
            }
        }
        SCRATCH
    }

    /// Calls a thunk with the hook's site and frame.
    fn call(&mut self, thunk: &str, hook: &Hook, room: u32) {
        self.pending_sites.push((self.here(), hook.site));
        self.put_words(&[ADRP, ADD, add_constant(1, STACK_POINTER, room as i32 + SAVED_LINK), BL]);
        self.set_aim(self.here() - 4, BL, self.injected.thunk(thunk, hook.is_filtered));
    }

    pub(in crate::engine::patch::code) fn set_jump(&mut self, place: usize, offset: usize) {
        self.set_aim(place, B, offset);
    }

    pub(in crate::engine::patch::code) fn set_site(&mut self, place: usize, offset: usize) {
        self.set_aim(place, ADRP, offset);
        self.set_word(place + 4, add_offset_in_page(0, offset as u64));
    }

    /// Stubs that are too long for this are out of their file's reach too, and are never placed.
    fn set_aim(&mut self, place: usize, word: u32, offset: usize) {
        self.set_word(place, aim(word, place as u64, offset as u64).unwrap_or(0));
    }

    fn set_word(&mut self, place: usize, word: u32) {
        self.stubs.bytes[place..][..4].copy_from_slice(&word.to_le_bytes());
    }

    fn put_relocated(&mut self, word: u32, target: u64) {
        self.stubs.relocations.push(Relocation { offset: self.here(), word, target });
        self.put_words(&[word]);
    }

    fn put_words(&mut self, words: &[u32]) {
        for word in words {
            self.put(&word.to_le_bytes());
        }
    }
}

/// The `add` that completes an `adrp` of this address.
fn add_offset_in_page(register: u32, address: u64) -> u32 {
    ADD | ((address % PAGE) as u32) << 10 | register << 5 | register
}

/// The constant must be below 4,096 either way.
fn add_constant(to: u32, from: u32, constant: i32) -> u32 {
    (if constant < 0 { SUB } else { ADD }) | constant.unsigned_abs() << 10 | from << 5 | to
}
