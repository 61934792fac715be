//! What tells the calls of a Go function apart, given that Go moves stacks.

use super::body::Body;
use super::{Code, Flow, Instruction, x86};
use crate::symbols::name::Name;
use sdt_reader::{Architecture, Function};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GoFrame {
    /// The goroutine, and the depth of its stack.
    Goroutine,
    /// Assembly for x86-64 may put anything in the goroutine's register, and may find anything there.
    StackPointer,
}

impl GoFrame {
    /// `None` unless the function is Go's. A Go program may hold C functions too. Only Go's have a
    /// package in their name, and only Go's assembly lies between them.
    pub(super) fn of(code: &Code, address: u64, body: &Body) -> Option<Self> {
        let names = code.at(address);
        let has_package = |function: &Function| Name::demangle(function.symbol).path.contains('.');
        let is_between = || {
            code.named("runtime.text").iter().any(|start| start.address <= address)
                && code.named("runtime.etext").iter().any(|end| address < end.address)
        };
        if !code.binary.is_go() || !(names.iter().any(has_package) || is_between()) {
            return None;
        }
        let elf = &code.binary.elf;
        if elf.architecture() != Architecture::X86_64 {
            return Some(Self::Goroutine);
        }
        let writes = x86::goroutine_writes(elf.code(body.parts[0].extent.clone())?);
        let restores = writes.contains(&true);
        let is_lost = if !code.has_go_registers() {
            true
        } else if names.iter().any(|function| function.symbol.ends_with(".abi0")) {
            !writes.is_empty() || !may_move_stack(body)
        } else {
            !writes.is_empty() && !restores
        };
        Some(if is_lost { Self::StackPointer } else { Self::Goroutine })
    }
}

/// The address of `runtime.allgs`, the list of all goroutines. A stripped program shows it as the one
/// slice whose three words `runtime.allgadd` uses.
pub(crate) fn goroutine_list(code: &Code) -> Option<u64> {
    code.binary.symbol_address("runtime.allgs").or_else(|| {
        let body = Body::around(code, code.named("runtime.allgadd").first()?.address)?;
        let used = BTreeSet::from_iter(body.instructions().filter_map(|it| it.reads));
        let is_slice =
            |start: &&u64| [8, 16].iter().all(|offset| used.contains(&(**start + offset)));
        match Vec::from_iter(used.iter().filter(is_slice))[..] {
            [list] => Some(*list),
            _ => None,
        }
    })
}

/// The block that grows the stack and starts the function again. It comes last.
fn growing_block(body: &Body) -> &[Instruction] {
    let part = &body.parts[0];
    let all = &part.instructions;
    let Some(last) = all.iter().rposition(|it| it.flow == Flow::Jump(part.extent.start)) else {
        return &[];
    };
    let first = all[..last].iter().rposition(|it| !it.falls_through()).map_or(0, |end| end + 1);
    let block = &all[first..=last];
    if first > 0 && block.iter().any(is_call) { block } else { &[] }
}

/// The instruction after the prologue's last jump to the block that grows the stack.
pub(super) fn after_stack_check(body: &Body) -> Option<u64> {
    // The block may seem to start earlier, after a call that never returns.
    let leads_there = |it: &&Instruction| {
        growing_block(body).iter().any(|target| it.flow == Flow::Branch(target.address))
    };
    let prologue = body.instructions().take_while(|it| !it.moves_stack);
    prologue.filter(leads_there).last().map(Instruction::end)
}

/// Whether it makes a call once its prologue is over.
pub(super) fn may_move_stack(body: &Body) -> bool {
    let calls = body.instructions().filter(|it| is_call(it)).count();
    calls > growing_block(body).iter().filter(|it| is_call(it)).count()
}

/// Whether it makes any call, be it only to grow its stack.
#[cfg(target_arch = "x86_64")]
pub(super) fn makes_calls(body: &Body) -> bool {
    body.instructions().any(is_call)
}

fn is_call(instruction: &Instruction) -> bool {
    // A system call moves no stack. Nor does any call on aarch64, so there only direct ones count.
    matches!(instruction.flow, Flow::Call(target) if target.is_some() || instruction.moves_stack)
}
