//! The usual call: of a plain function, without filters, in a group and a thread that are known.
//!
//! This code makes no call, so it keeps its values in registers. Each function either does all that
//! its namesake in [`super::calls`] would, or returns `None` and has changed nothing.

use super::calls::{Begun, COUNTS_PER_CHECK, Call, Script, Subject};
use super::layout::{node, program, reading, script};
use super::nodes::Key;
use super::value::{Source, read};
use super::{Hit, Program};
use crate::clock::to_nanos;
use crate::layout::arena;
use crate::outcome::Outcome;
use core::sync::atomic::Ordering::Relaxed;

impl<'a> Program<'a> {
    /// The test of the length spares every later one of a word at a fixed place.
    #[inline(always)]
    fn usual_script(self, subject: Subject) -> Option<Script<'a>> {
        if self.0.0.len() < program::END { None } else { self.script_of(subject) }
    }

    #[inline(always)]
    pub fn begin_usually(self, subject: Subject, hit: &impl Hit) -> Option<Begun> {
        let script = self.usual_script(subject)?;
        let flags = script.get(script::FLAGS) & !script::READS_AT_END;
        if script.get(script::BEGIN + reading::FILTERS) != 0 {
            return None;
        }
        let group = match script.get(script::BEGIN + reading::GROUP) {
            0 => subject.node,
            source => self.find(Key::new(subject.node, read(hit, Source(source)).cut()))?,
        };
        let call = |tree| Some(Call { group: group as u32, tree });
        if flags == 0 {
            Some(Begun { call: call(0), start: hit.now() })
        } else if flags == script::KEEPS_TREES {
            let shown = script.position(script::BEGIN + reading::SHOWN);
            let start = self.open_usually(subject.site, group, shown, hit)?;
            Some(Begun { call: call(1), start })
        } else if flags == script::COUNTS {
            let count = self.0.0.get(self.usual_cell(group, hit)?)?.fetch_add(1, Relaxed);
            let is_due = count.is_multiple_of(COUNTS_PER_CHECK);
            Some(Begun { call: None, start: if is_due { hit.now() } else { 0 } })
        } else {
            None
        }
    }

    /// For a call that has returned.
    #[inline(always)]
    pub fn end_usually(
        self,
        subject: Subject,
        call: Call,
        ticks: u64,
        hit: &impl Hit,
    ) -> Option<()> {
        let flags = self.usual_script(subject)?.get(script::FLAGS);
        if flags & !script::KEEPS_TREES != 0 || call.group == 0 {
            return None;
        }
        let cell = self.usual_cell(call.group as usize, hit)?;
        let nanos = to_nanos(ticks, self.get(arena::TICK));
        if flags == 0 {
            return self.0.record::<false>(cell, Outcome::Completed, nanos);
        }
        if call.tree == 0 || self.is_slow(subject.node, ticks) {
            return None;
        }
        let (thread, closing) = self.prepare_to_close(subject.site, ticks, hit)?;
        let recorded = self.0.record::<false>(cell, Outcome::Completed, nanos);
        if recorded.is_some() {
            closing.commit(ticks);
        }
        thread.let_go();
        recorded
    }

    #[inline(always)]
    fn usual_cell(self, group: usize, hit: &impl Hit) -> Option<usize> {
        self.0.existing_cell(group + node::TALLY, hit.shard() & self.0.shard_mask())
    }
}
