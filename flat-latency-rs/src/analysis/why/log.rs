//! What has been seen of one call.

use super::activity::ActivityId;
use rustc_hash::FxHashMap;

/// A timeline ends here. The sums go on.
const MAX_SPANS: usize = 400;
/// Past this many activities, the shorter half of them is left unexplained.
const MAX_AMOUNTS: usize = 1024;

/// A thread was doing one thing for this time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
    pub activity: ActivityId,
    /// A sample was taken at `end`, and stands for the timer's period before that.
    pub is_sample: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub nanos: f64,
    /// It is 0 for what is timed exactly.
    pub samples: u32,
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.nanos += other.nanos;
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// Most calls see nothing, and theirs then takes no memory.
#[derive(Clone, Default)]
pub(crate) struct CallLog(Option<Box<Entries>>);

#[derive(Clone, Default)]
struct Entries {
    amounts: FxHashMap<ActivityId, Amount>,
    spans: Vec<Span>,
}

impl CallLog {
    /// The call has been on the span's thread from `since`.
    pub fn add(&mut self, span: Span, since: u64) {
        if span.end < since {
            return;
        }
        let Entries { amounts, spans } = &mut **self.0.get_or_insert_default();
        // A sample in a short call stands for those that none fell into.
        let start = if span.is_sample { span.start } else { span.start.max(since) };
        let nanos = span.end.saturating_sub(start) as f64;
        amounts
            .entry(span.activity)
            .or_default()
            .add(Amount { nanos, samples: span.is_sample.into() });
        if amounts.len() > MAX_AMOUNTS {
            let mut all = Vec::from_iter(amounts.drain());
            all.sort_by(|one, other| other.1.nanos.total_cmp(&one.1.nanos));
            amounts.extend(all.into_iter().take(MAX_AMOUNTS / 2));
        }

        let has_room = spans.len() < MAX_SPANS;
        let start = span.start.max(since).max(spans.last().map_or(0, |last| last.end));
        match spans.last_mut() {
            Some(last) if last.activity == span.activity && last.end == start => {
                last.end = span.end
            }
            _ if has_room && start < span.end => spans.push(Span { start, ..span }),
            _ => {}
        }
    }

    pub fn amounts(&self) -> impl Iterator<Item = (ActivityId, Amount)> {
        self.0.iter().flat_map(|entries| &entries.amounts).map(|(id, amount)| (*id, *amount))
    }

    pub fn spans(&self) -> &[Span] {
        self.0.as_ref().map_or(&[], |entries| &entries.spans)
    }
}
