//! Walks a copy of a user stack.
//!
//! | Code | Its caller is found by |
//! |---|---|
//! | In a file | `.eh_frame`, so it needs no frame pointers |
//! | Go | The kernel's walk of the frame pointers, which follows the runtime onto its own stack. Without that, the sizes in Go's table |
//! | Compiled at run time, and the vDSO | The frame pointer |
//!
//! Where the copy ends, the kernel's walk takes over, if it has come by the same way.

use super::origins::PerfMap;
use super::{Region, Space, lock};
use crate::model::event::{Registers, Stack};
use crate::model::stack::{Frame, Instruction};
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative};
use std::sync::Arc;

/// What lies past the outermost frame is 0, or the count of the program's arguments.
const FIRST_CODE: u64 = 4096;
/// Whatever seems to call these has nothing to do with them.
const OUTERMOST_IN_GO: [&str; 5] =
    ["runtime.goexit", "runtime.mcall", "runtime.morestack", "runtime.mstart", "runtime.sigtramp"];

pub(super) fn unwind(
    pid: u32,
    space: &mut Space,
    stack: &Stack,
    most: usize,
    cache: &mut CacheNative<MayAllocateDuringUnwind>,
) -> Vec<Frame> {
    let Some(registers) = stack.registers else { return Vec::new() };
    let mut walk = Walk {
        copy: StackCopy { start: registers.stack, bytes: stack.user },
        state: initial_state(registers),
        link: registers.link,
        chain: stack.user_chain(),
        has_only_chain: false,
    };
    let (mut frames, mut next) = (Vec::new(), Some(registers.instruction));
    while let Some(address) = next.filter(|it| *it >= FIRST_CODE && frames.len() < most) {
        let (is_innermost, is_in_chain) = (frames.is_empty(), walk.pass_in_chain(address));
        let region = space.regions.iter().rfind(|it| it.mapping.addresses.contains(&address));
        let caller = if let Some(region) = region {
            let (frame, caller) = walk.leave_file(region, address, is_innermost, cache);
            let is_outermost = OUTERMOST_IN_GO.contains(&&*frame.label);
            frames.push(frame);
            if is_outermost {
                break;
            }
            caller
        } else if let Some(frame) = anonymous_frame(pid, space, address - u64::from(!is_innermost))
        {
            frames.push(frame);
            walk.follow_frame_pointer()
        } else {
            // A walk of frame pointers ends in whatever a function without one has in the register.
            if !walk.has_only_chain {
                frames.push(Frame::named(if is_innermost {
                    "(unknown code)"
                } else {
                    "(unknown)"
                }));
            }
            break;
        };
        next = caller.or_else(|| {
            walk.has_only_chain |= is_in_chain;
            walk.chain.first().filter(|_| walk.has_only_chain).map(|it| u64::from_ne_bytes(*it))
        });
    }
    frames
}

fn anonymous_frame(pid: u32, space: &mut Space, address: u64) -> Option<Frame> {
    if space.anonymous.iter().rfind(|code| code.addresses.contains(&address))?.is_vdso {
        return Some(Frame { is_runtime: true, ..Frame::named("(vdso)") });
    }
    let origin = Arc::clone(space.perf_map.get_or_insert_with(|| Arc::new(PerfMap::of(pid))));
    let instruction = Some(Instruction { origin, address });
    Some(Frame { instruction, ..Frame::named("(compiled at run time)") })
}

#[derive(Clone, Copy)]
struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl StackCopy<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let bytes = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        Some(u64::from_ne_bytes(*bytes.first_chunk()?))
    }
}

struct Walk<'a> {
    copy: StackCopy<'a>,
    state: UnwindRegsNative,
    link: u64,
    /// What is left of the kernel's walk.
    chain: &'a [[u8; 8]],
    /// Once that has taken over, `state` is of no more use.
    has_only_chain: bool,
}

impl Walk<'_> {
    /// Returns whether the kernel's walk has this address too.
    fn pass_in_chain(&mut self, address: u64) -> bool {
        let found = self.chain.iter().position(|word| *word == address.to_ne_bytes());
        self.chain = &self.chain[found.map_or(0, |index| index + 1)..];
        found.is_some()
    }

    /// Returns the frame, and its return address unless that is left to the kernel's walk.
    fn leave_file(
        &mut self,
        Region { mapping, module }: &Region,
        address: u64,
        is_innermost: bool,
        cache: &mut CacheNative<MayAllocateDuringUnwind>,
    ) -> (Frame, Option<u64>) {
        let mut module = lock(module);
        let in_file = module.address_in_file(mapping, address);
        let at = FrameAddress::from_return_address(in_file).filter(|_| !is_innermost);
        let at = at.unwrap_or(FrameAddress::from_instruction_pointer(in_file));
        let frame = module.frame(at.address_for_lookup());
        if self.has_only_chain {
            return (frame, None);
        }
        let caller = match module.go_frame_bytes(at.address_for_lookup()) {
            // A function without a frame hides its caller from the kernel's walk.
            Some(bytes) if self.chain.is_empty() || is_innermost && bytes == 0 => {
                self.leave_go_frame(bytes, is_innermost)
            }
            Some(_) => {
                self.has_only_chain = true;
                None
            }
            None => {
                let copy = self.copy;
                module
                    .caller(at, &mut self.state, cache, &mut |address| copy.word(address).ok_or(()))
            }
        };
        (frame, caller)
    }

    fn leave_go_frame(&mut self, bytes: u64, is_innermost: bool) -> Option<u64> {
        let (bottom, top) = (self.state.sp(), self.state.sp().checked_add(bytes)?);
        if cfg!(target_arch = "x86_64") {
            self.state.set_sp(top.checked_add(8)?);
            return self.copy.word(top);
        }
        self.state.set_sp(top);
        if bytes > 0 { self.copy.word(bottom) } else { is_innermost.then_some(self.link) }
    }

    fn follow_frame_pointer(&mut self) -> Option<u64> {
        let record = frame_pointer(&self.state);
        if self.has_only_chain || record < self.state.sp() {
            return None;
        }
        let (outer, caller) = (self.copy.word(record)?, self.copy.word(record + 8)?);
        self.state = initial_state(Registers {
            instruction: caller,
            stack: record + 16,
            frame: outer,
            link: caller,
            argument: 0,
        });
        Some(caller)
    }
}

#[cfg(target_arch = "x86_64")]
fn initial_state(registers: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new(registers.instruction, registers.stack, registers.frame)
}

#[cfg(target_arch = "x86_64")]
fn frame_pointer(state: &UnwindRegsNative) -> u64 {
    state.bp()
}

#[cfg(target_arch = "aarch64")]
fn initial_state(registers: Registers) -> UnwindRegsNative {
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
    UnwindRegsNative::new_with_ptr_auth_mask(mask, registers.link, registers.stack, registers.frame)
}

#[cfg(target_arch = "aarch64")]
fn frame_pointer(state: &UnwindRegsNative) -> u64 {
    state.fp()
}
