//! Finds places for the full jumps that short ones lead to.
//!
//! Such an *island* goes in padding, or in the bytes that a long window leaves over. Where there is
//! neither, as in code that is not optimised, some instructions are moved only to make room.

use super::Mobility;
use super::machine::{JUMP_BYTES, SHORT_JUMP_BYTES};
use super::windows::{Window, Windows, is_in_one_page};
use crate::symbols::decode::Flow;
use crate::symbols::decode::body::BodyPart;
use std::ops::Range;

/// Where the island of a window that starts here may start.
fn reach_of(start: u64) -> Range<u64> {
    let from = start + SHORT_JUMP_BYTES;
    from.saturating_sub(128)..from + 128
}

impl Windows<'_> {
    pub(super) fn allows_islands(&self) -> bool {
        // Go must know how its stack lies at each address in its code, when a signal arrives.
        SHORT_JUMP_BYTES < JUMP_BYTES && !self.code.binary.is_go()
    }

    /// An island for a window of these instructions.
    pub(super) fn free_island(&self, instructions: &Range<u64>) -> Option<u64> {
        if !self.allows_islands() {
            return None;
        }
        let reach = reach_of(instructions.start);
        let own = instructions.start..instructions.end.max(instructions.start + SHORT_JUMP_BYTES);
        let is_free = |start: &u64| {
            let end = start + JUMP_BYTES;
            let island = self.islands.range(..end).next_back();
            reach.contains(start)
                && (end <= own.start || own.end <= *start)
                && is_in_one_page(*start, JUMP_BYTES)
                && !self.reserved.overlaps(*start..end)
                && island.is_none_or(|island| island + JUMP_BYTES <= *start)
        };
        let is_past_windows = |start: &u64| {
            let window = self.windows.range(..start + JUMP_BYTES).next_back();
            window.is_none_or(|(_, window)| window.span().end <= *start)
        };
        // The start of a run is left, if possible, to the exit that comes before it.
        let in_padding = self.code.targets().padding_in(reach.clone()).iter().filter_map(|run| {
            let mut starts = (run.start..=run.end.checked_sub(JUMP_BYTES)?).rev();
            let start = starts.find(|start| is_free(start) && is_past_windows(start))?;
            Some((start - run.start, start))
        });
        let left_over = |window: &Window| {
            window.instructions.start + JUMP_BYTES
                ..window.instructions.end.saturating_sub(JUMP_BYTES - 1)
        };
        // A profiler that unwinds from the island must find the caller.
        let has_same_frame =
            |start: &u64| self.code.frames().is_same_frame(*start, instructions.start);
        in_padding.max().map(|(_, start)| start).or_else(|| {
            let near = self.windows.range(reach.start.saturating_sub(JUMP_BYTES)..reach.end);
            near.flat_map(|(_, window)| left_over(window))
                .find(|start| is_free(start) && has_same_frame(start))
        })
    }

    /// The windows near `address` that have no hook, and leave room for an island. The nearest is first.
    pub(super) fn donors(&mut self, part: &BodyPart, address: u64) -> Vec<Window> {
        let (reach, all) = (reach_of(address), &part.instructions);
        let near = all.partition_point(|it| it.address < reach.start)
            ..all.partition_point(|it| it.address < reach.end);
        let (targets, mut donors) = (self.code.targets(), Vec::new());
        for first in near {
            let (start, mut end) = (all[first].address, all[first].address);
            for instruction in &all[first..] {
                let runs_on = instruction.address == start
                    || instruction.address == end && !targets.contains(end);
                let is_usable = runs_on && instruction.flow == Flow::Next && !self.is_covered(end);
                if end - start >= 2 * JUMP_BYTES
                    || !is_usable
                    || self.mobility_of(instruction) != Mobility::Free
                {
                    break;
                }
                end = instruction.end();
            }
            if end - start >= 2 * JUMP_BYTES
                && is_in_one_page(start, JUMP_BYTES)
                && !self.reserved.overlaps(start..end)
            {
                donors.push(Window { instructions: start..end, island: None });
            }
        }
        donors.sort_by_key(|donor| donor.instructions.start.abs_diff(address));
        donors
    }
}
