//! Follows a script as a call begins and ends, or as a site is passed.

use super::layout::{LONGEST_LIST, entry, node, program, reading, record, script, step};
use super::trees::Ended;
use super::value::{Source, read};
use super::{Block, Hit, Program};
use crate::clock::to_nanos;
use crate::layout::arena;
use crate::outcome::Outcome;
use crate::patch::layout::tally;
use crate::polls::Polls;

/// A count is followed by a look at the clock once in this many.
pub(crate) const COUNTS_PER_CHECK: u64 = 1024;
const MAX_THREADS: usize = 256 * LONGEST_LIST;

/// What is being recorded.
#[derive(Clone, Copy)]
pub struct Subject {
    /// The node of the function or site.
    pub node: usize,
    /// The node by which records name it.
    pub site: usize,
}

/// What a call must remember until it ends.
#[derive(Clone, Copy)]
pub struct Call {
    /// The node in which it counts, or 0 if a filter has left it out.
    pub group: u32,
    /// Not 0 if it is in a tree. For a future, this is its own tree's head.
    pub tree: u32,
}

/// What has come of a call's beginning.
#[derive(Clone, Copy)]
pub struct Begun {
    /// `None` if its end is of no interest.
    pub call: Option<Call>,
    /// The tick at which it began, or 0 if the clock was not read.
    pub start: u64,
}

/// How a call has ended.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    /// One of [`step`].
    pub step: u8,
    /// Whether a completed call has returned an error.
    pub has_failed: bool,
    pub start: u64,
    pub ticks: u64,
    /// Present for a future, in ticks.
    pub polls: Option<&'a Polls>,
}

impl Ending<'_> {
    #[inline(always)]
    pub fn outcome(self) -> Outcome {
        if self.step == step::UNWOUND {
            Outcome::Unwound
        } else if self.has_failed {
            Outcome::Failed
        } else {
            Outcome::Completed
        }
    }

    /// What an entry of a tree has in the place of its step.
    #[inline(always)]
    pub(super) fn in_entry(self) -> u64 {
        if self.has_failed { entry::FAILED } else { self.step }.into()
    }
}

pub(super) type Script<'a> = Block<'a, { script::WORDS }>;

impl<'a> Program<'a> {
    #[inline(always)]
    pub(super) fn script_of(self, subject: Subject) -> Option<Script<'a>> {
        let at = self.position(subject.node + node::SCRIPT);
        if at < program::END { None } else { self.block(at) }
    }

    /// Whether the subject's hits are records, rather than sums.
    #[inline(always)]
    pub fn streams(self, subject: Subject) -> bool {
        self.script_of(subject).is_some_and(|it| it.get(script::FLAGS) & script::STREAMS != 0)
    }

    /// Whether anything is read as one of the subject's calls begins.
    pub fn reads_at_beginning(self, subject: Subject) -> bool {
        self.script_of(subject).is_some_and(|script| {
            (script::BEGIN..script::END).any(|reading| script.get(reading) != 0)
        })
    }

    #[inline(always)]
    fn is_other_thread(self, script: Script, hit: &impl Hit) -> bool {
        script.get(script::FLAGS) & script::PICKS_THREADS != 0 && {
            let (tid, list) = (hit.task() as u32, self.position(program::THREADS));
            !self.items(list, MAX_THREADS).any(|listed| listed == u64::from(tid))
        }
    }

    /// The clock is read last, so that none of this is in the call's own time.
    #[inline(always)]
    pub fn begin(self, subject: Subject, is_future: bool, hit: &impl Hit) -> Begun {
        let script = self.script_of(subject).filter(|script| !self.is_other_thread(*script, hit));
        let Some(script) = script else { return Begun { call: None, start: hit.now() } };
        let flags = script.get(script::FLAGS);
        if flags & script::STREAMS != 0 {
            let start = self.stream(subject, script, step::BEGUN, hit);
            return Begun { call: Some(Call { group: subject.node as u32, tree: 0 }), start };
        }

        let group = self.group_at(script, script::BEGIN, subject, subject.node, hit);
        if flags & script::COUNTS != 0 {
            let is_due = group == 0 || self.count(group, hit).is_multiple_of(COUNTS_PER_CHECK);
            return Begun { call: None, start: if is_due { hit.now() } else { 0 } };
        }
        // In a trace, a call that is left out hides the calls inside it.
        let is_listed =
            flags & script::KEEPS_TREES != 0 && (group != 0 || self.get(program::THRESHOLD) != 0);
        let (tree, start) = if is_listed {
            let shown = script.position(script::BEGIN + reading::SHOWN);
            self.open_call(subject.site, group, shown, is_future, hit)
        } else {
            (0, hit.now())
        };
        Begun { call: Some(Call { group: group as u32, tree: tree as u32 }), start }
    }

    /// The group that the values at one end of a call choose, or else `group`. It is 0 if they do
    /// not pass the filters.
    #[inline(always)]
    fn group_at(
        self,
        script: Script,
        end: usize,
        subject: Subject,
        group: usize,
        hit: &impl Hit,
    ) -> usize {
        if !self.passes(script.position(end + reading::FILTERS), subject.node, hit) {
            return 0;
        }
        match script.get(end + reading::GROUP) {
            0 => group,
            source => self.group(subject.node, read(hit, Source(source)), hit),
        }
    }

    /// Returns the count before.
    #[inline(always)]
    fn count(self, group: usize, hit: &impl Hit) -> u64 {
        let counted = self.0.count(group + node::TALLY, hit.shard() & self.0.shard_mask());
        counted.unwrap_or_else(|| {
            self.0.add(arena::LOST, 1);
            0
        })
    }

    #[inline(always)]
    pub fn end(self, subject: Subject, call: Call, ending: Ending, hit: &impl Hit) {
        let Some(script) = self.script_of(subject) else { return };
        let (flags, mut group) = (script.get(script::FLAGS), call.group as usize);
        if ending.step >= step::GONE && group != 0 {
            let fate = if ending.step == step::GONE { tally::UNWOUND } else { tally::UNSEEN };
            self.0.add(group + node::TALLY + fate, 1);
        }
        if flags & script::STREAMS != 0 {
            if group != 0 {
                let failure = if ending.has_failed { record::FAILED } else { 0 };
                self.stream(subject, script, ending.step | failure, hit);
            }
            return;
        }

        let mut shown = 0;
        if flags & script::READS_AT_END != 0 && ending.step == step::COMPLETED && group != 0 {
            group = self.group_at(script, script::END, subject, group, hit);
            shown = script.position(script::END + reading::SHOWN);
        }
        if group != 0 && ending.step < step::GONE && self.record(group, ending, hit).is_none() {
            self.0.add(arena::LOST, 1);
        }
        if flags & script::KEEPS_TREES != 0 && (call.tree != 0 || group != 0) {
            self.close_call(call.tree as usize, &Ended { subject, group, shown, ending }, hit);
        }
    }

    #[inline(always)]
    fn record(self, group: usize, ending: Ending, hit: &impl Hit) -> Option<()> {
        let (arena, tick) = (self.0, self.get(arena::TICK));
        let cell = arena.cell(group + node::TALLY, hit.shard() & arena.shard_mask())?;
        arena.record::<true>(cell, ending.outcome(), to_nanos(ending.ticks, tick))?;
        if let Some(polls) = ending.polls.filter(|_| ending.outcome() == Outcome::Completed) {
            arena.record_polls(cell, polls.in_nanos(tick));
        }
        Some(())
    }

    /// A future's poll returns `Pending`, or the next begins.
    pub fn poll(self, subject: Subject, call: Call, is_resumed: bool, hit: &impl Hit) {
        let Some(script) = self.script_of(subject) else { return };
        if script.get(script::FLAGS) & script::STREAMS != 0 {
            let step = if is_resumed { step::RESUMED } else { step::SUSPENDED };
            self.stream(subject, script, step, hit);
        } else if call.tree != 0 && is_resumed {
            self.enter_poll(call.tree as usize, hit);
        } else if call.tree != 0 {
            self.leave_poll(call.tree as usize);
        }
    }

    /// A site is passed that has no end of its own. Returns the time, or 0 if it was not read.
    #[inline(always)]
    pub fn pass(self, subject: Subject, hit: &impl Hit) -> u64 {
        let script = self.script_of(subject).filter(|script| !self.is_other_thread(*script, hit));
        let Some(script) = script else { return hit.now() };
        let flags = script.get(script::FLAGS);
        if flags & script::STREAMS != 0 {
            return self.stream(subject, script, step::POINT, hit);
        }
        if flags & script::COUNTS != 0 {
            let group = self.group_at(script, script::BEGIN, subject, subject.node, hit);
            let is_due = group == 0 || self.count(group, hit).is_multiple_of(COUNTS_PER_CHECK);
            return if is_due { hit.now() } else { 0 };
        }
        if flags & (script::CATCHES | script::SETS_JUMP | script::JUMPS) != 0 {
            let buffer = read(hit, Source(script.get(script::BEGIN + reading::GROUP))).bits;
            self.land(flags, buffer, hit);
        }
        hit.now()
    }

    /// Hands one hit to the tool, and returns its time. That is read once the record has its room,
    /// so the tool knows that nothing older than an unfinished record is still to come.
    #[inline(never)]
    fn stream(self, subject: Subject, script: Script, step: u8, hit: &impl Hit) -> u64 {
        let part = if step <= step::POINT { script::BEGIN } else { script::END };
        let has_values = step <= step::POINT || step == step::COMPLETED;
        let word = |word: usize| if has_values { script.get(part + word) } else { 0 };
        let value = |which: usize| match word(which) {
            0 => None,
            source => Some(read(hit, Source(source)).cut()),
        };
        let words_of = |which| value(which).map_or(0, |value| value.words());
        let shown = word(reading::SHOWN) as u32 as usize;
        let length = record::VALUES
            + words_of(reading::KEY)
            + words_of(reading::GROUP)
            + self.words_of_values(shown, hit);
        let is_wanted = self.passes(word(reading::FILTERS) as u32 as usize, subject.node, hit);
        let step = if is_wanted { step } else { step | record::UNWANTED };
        let label = (subject.site as u64) << 32
            | u64::from(hit.cpu() as u16) << 16
            | u64::from(step) << 8
            | u64::from(record::HIT);
        let (task, call) = (hit.task(), hit.call());

        let Some(mut record) = self.reserve(hit.shard(), length) else { return hit.now() };
        record.put(label);
        record.put(task);
        if part == script::BEGIN {
            record.touch_next_page();
        }
        let time = hit.now();
        record.put(time);
        record.put(call.stack);
        record.put(call.position);
        let mut put = |word| record.put(word);
        if let Some(key) = value(reading::KEY) {
            key.write(&mut put);
        }
        if let Some(group) = value(reading::GROUP) {
            group.write(&mut put);
        }
        self.each_value(shown, hit, |value| value.write(&mut put));
        record.finish();
        time
    }
}
