//! Hooks for an exit that cannot be moved: they go on every way that leads to it.

use super::windows::{Faults, Windows};
use super::{FrameKind, Outline};
use crate::symbols::decode::{Flow, Instruction};

/// A way from one instruction of a function to another.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: u64,
    /// Whether that jumps there, rather than runs on.
    pub is_taken: bool,
}

impl Windows<'_> {
    /// Covers each instruction that leads to this exit, if all of them are known.
    pub fn cover_edges(&mut self, outline: &Outline, exit: u64) -> Option<Vec<Edge>> {
        let body = &outline.body;
        let instruction = body.instructions().find(|it| it.address == exit)?;
        let start = match instruction.flow {
            Flow::Return => exit,
            Flow::Jump(_) if outline.frame == FrameKind::Goroutine => {
                self.growth_before(outline, exit).unwrap_or(exit)
            }
            Flow::Jump(_) => exit,
            // Its destination may not be known then, which `auto` leaves to uprobes.
            Flow::JumpUnknown | Flow::JumpIndexed(_) if self.faults == Faults::Skip => exit,
            _ => return None,
        };
        let jumps = body.instructions().filter(|it| it.target() == Some(start));
        let mut edges =
            Vec::from_iter(jumps.map(|jump| Edge { from: jump.address, is_taken: true }));
        if edges.len() != self.code.targets().count(start) {
            return None;
        }
        // No code runs on into Go's growing block: what lies before it is a call that never returns.
        let is_before = |it: &&Instruction| {
            let is_run = !self.code.targets().is_padding(it.address);
            start == exit && it.end() == exit && it.falls_through() && is_run
        };
        edges.extend(
            body.instructions()
                .find(is_before)
                .map(|it| Edge { from: it.address, is_taken: false }),
        );
        for edge in &edges {
            self.cover(outline, edge.from).ok()?;
        }
        (!edges.is_empty()).then_some(edges)
    }

    /// The start of the block that ends at `exit`, if that grows a goroutine's stack. Once there, a
    /// function is sure to start again.
    fn growth_before(&self, outline: &Outline, exit: u64) -> Option<u64> {
        let all = &outline.body.parts[0].instructions;
        let before = &all[..all.partition_point(|it| it.address < exit)];
        let block =
            &before[before.iter().rposition(|it| self.code.targets().contains(it.address))?..];
        let grows = |it: &Instruction| {
            let Flow::Call(Some(callee)) = it.flow else { return false };
            self.code.at(callee).iter().any(|it| it.symbol.starts_with("runtime.morestack"))
        };
        let is_growth = block.iter().any(grows)
            && block.iter().all(|it| it.flow == Flow::Next || grows(it))
            && !self.code.targets().contains(exit);
        is_growth.then_some(block[0].address)
    }
}
