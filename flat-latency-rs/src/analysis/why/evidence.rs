//! What is kept of one probe's calls, until it is known which of them are slow.
//!
//! Every call is added to the sums of a band of durations, from which the typical calls are taken.
//! Those in the slowest 5% so far are also kept whole. If there are too many, a weighted draw keeps
//! the longer ones more often, and each then stands for those like it that were dropped.

use super::activity::{ActivityId, Catalog};
use super::heat_map::HeatMapBuilder;
use super::log::{Amount, CallLog, Span};
use super::witness::{Timer, Witness};
use crate::model::event::Moment;
use flat_recorder::grid::{bucket_index, bucket_start};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

/// All probes share room for so many slow calls' activities, and for so many in the bands.
const KEPT_AMOUNTS: usize = 256 << 10;
const SUMMED_AMOUNTS: usize = 512 << 10;
const LEAST_ROOM: usize = 2048;
/// A call takes as much room as this many of its activities.
const ROOM_OF_A_CALL: usize = 8;
/// A band is this many buckets of the grid, so that there are eight in each doubling.
const BAND_BUCKETS: usize = 16;
/// The percentiles are worked out anew after so many calls.
const ESTIMATE_EVERY: u64 = 128;
/// A sample makes its call longer, and would so keep itself out of the typical calls. Its cost
/// varies, so a multiple is taken off.
const SAMPLE_COSTS: u64 = 3;

/// A call that has ended.
#[derive(Clone)]
pub(crate) struct CallRecord {
    pub began: Moment,
    pub length: u64,
    /// The part of that for which it had a CPU.
    pub running: u64,
    pub amounts: Vec<(ActivityId, Amount)>,
    /// Only a call that is shown by itself has these.
    pub spans: Vec<Span>,
    /// How many calls it stands for.
    pub weight: f64,
}

impl CallRecord {
    pub fn new(began: Moment, length: u64, running: u64, log: &CallLog) -> Self {
        Self {
            began,
            length,
            running,
            amounts: log.amounts().collect(),
            spans: Vec::new(),
            weight: 1.0,
        }
    }

    pub fn samples(&self) -> u32 {
        self.amounts.iter().map(|(_, amount)| amount.samples).sum()
    }

    pub(super) fn unsampled_length(&self, timer: Timer) -> u64 {
        self.length.saturating_sub(u64::from(self.samples().min(1)) * SAMPLE_COSTS * timer.cost)
    }
}

#[derive(Default)]
struct Band {
    calls: u64,
    amounts: FxHashMap<ActivityId, Amount>,
}

/// What the mean typical call does.
#[derive(Clone, Default)]
pub(crate) struct Baseline {
    /// Typical calls are shorter than this.
    pub limit: u64,
    /// The time is that of one call, and the samples are those of all.
    pub amounts: Vec<(ActivityId, Amount)>,
}

/// All that is needed to rank causes, apart from the calls in question.
#[derive(Clone)]
pub(crate) struct Hearing {
    pub(super) catalog: Arc<Catalog>,
    pub(super) timer: Timer,
    /// The time that is 0 in a result.
    pub(super) origin: u64,
    pub(super) is_throttled: bool,
}

impl Hearing {
    pub fn new(witness: &Witness, origin: u64, is_throttled: bool) -> Self {
        Self {
            catalog: Arc::new(witness.interner.catalog.clone()),
            timer: witness.timer,
            origin,
            is_throttled,
        }
    }
}

pub(crate) struct Evidence {
    threshold: Option<u64>,
    probes: usize,
    calls: u64,
    bands: BTreeMap<usize, Band>,
    summed: usize,
    /// Estimates of the 95th and the 99th percentile.
    kept_from: u64,
    slow_from: Option<u64>,
    kept: FxHashMap<u64, CallRecord>,
    /// The priority and the number of each call that is kept, and the greatest that was dropped.
    priorities: BinaryHeap<Reverse<(u64, u64)>>,
    dropped_priority: u64,
    room_used: usize,
    pub(super) heat_map: HeatMapBuilder,
}

impl Evidence {
    /// It shares the room with so many probes.
    pub fn new(threshold: Option<u64>, probes: usize) -> Self {
        Self {
            threshold,
            probes: probes.max(1),
            calls: 0,
            bands: BTreeMap::new(),
            summed: 0,
            kept_from: threshold.unwrap_or(0),
            slow_from: threshold,
            kept: FxHashMap::default(),
            priorities: BinaryHeap::new(),
            dropped_priority: 0,
            room_used: 0,
            heat_map: HeatMapBuilder::default(),
        }
    }

    /// Leaves it empty for the next interval.
    pub fn take(&mut self) -> Self {
        std::mem::replace(
            self,
            Self { slow_from: self.slow_from, ..Self::new(self.threshold, self.probes) },
        )
    }

    /// From how long a call is slow, as far as the calls so far tell.
    pub fn slow_from(&self) -> Option<u64> {
        self.slow_from
    }

    pub fn add(&mut self, call: &CallRecord, witness: &Witness) {
        self.calls += 1;
        self.heat_map.add(call.began.time, call.length);
        let band = self
            .bands
            .entry(bucket_index(call.unsampled_length(witness.timer)) / BAND_BUCKETS)
            .or_default();
        band.calls += 1;
        let room = (SUMMED_AMOUNTS / self.probes).max(LEAST_ROOM);
        for (activity, amount) in &call.amounts {
            let is_new = !band.amounts.contains_key(activity);
            if !is_new || self.summed < room {
                band.amounts.entry(*activity).or_default().add(*amount);
                self.summed += usize::from(is_new);
            }
        }
        if self.threshold.is_none() && self.calls.is_multiple_of(ESTIMATE_EVERY) {
            self.kept_from = self.band_at(0.95).start;
            self.slow_from = Some(self.band_at(0.99).start.max(2 * self.band_at(0.5).end));
        }
    }

    /// Keeps the call whole, if it may turn out slow.
    pub fn offer(&mut self, call: CallRecord) {
        if call.length < self.kept_from || call.amounts.is_empty() {
            return;
        }
        // The multiples of the golden ratio are spread as evenly as random numbers.
        let draw = (self.calls.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44) + 1;
        let priority = (call.length as f64 * f64::from(1 << 20) / draw as f64) as u64;
        if priority <= self.dropped_priority {
            return;
        }
        self.room_used += ROOM_OF_A_CALL + call.amounts.len();
        self.priorities.push(Reverse((priority, self.calls)));
        self.kept.insert(self.calls, call);
        while self.room_used > (KEPT_AMOUNTS / self.probes).max(LEAST_ROOM)
            && let Some(Reverse((priority, number))) = self.priorities.pop()
        {
            self.dropped_priority = priority;
            self.room_used -=
                self.kept.remove(&number).map_or(0, |call| ROOM_OF_A_CALL + call.amounts.len());
        }
    }

    /// The durations of the band in which this share of the calls is reached.
    fn band_at(&self, share: f64) -> std::ops::Range<u64> {
        let mut below = 0;
        let found = self.bands.iter().find(|(_, band)| {
            below += band.calls;
            below as f64 >= share * self.calls as f64
        });
        let index = found.map_or(0, |(index, _)| *index);
        bucket_start(index * BAND_BUCKETS)..bucket_start((index + 1) * BAND_BUCKETS)
    }

    /// It is made of the faster three quarters of the calls, without any from `slow_from` on, and has
    /// the `most` activities that take the most time.
    pub fn baseline(&self, slow_from: u64, most: usize) -> Baseline {
        let last_band = bucket_index(self.band_at(0.75).end.min(slow_from)) / BAND_BUCKETS;
        let (mut calls, mut sums) = (0, FxHashMap::<_, Amount>::default());
        for (_, band) in self.bands.range(..last_band) {
            calls += band.calls;
            for (activity, amount) in &band.amounts {
                sums.entry(*activity).or_default().add(*amount);
            }
        }
        let mean = |(id, sum): (ActivityId, Amount)| {
            (id, Amount { nanos: sum.nanos / calls as f64, ..sum })
        };
        let mut amounts = Vec::from_iter(sums.into_iter().map(mean));
        amounts
            .sort_by(|one, other| other.1.nanos.total_cmp(&one.1.nanos).then(one.0.cmp(&other.0)));
        amounts.truncate(most);
        Baseline { limit: bucket_start(last_band * BAND_BUCKETS), amounts }
    }

    /// `share_of` says how much of a call of some length belongs to the slow ones.
    pub(super) fn slow_calls(&mut self, share_of: impl Fn(u64) -> f64) -> Vec<CallRecord> {
        let mut calls = Vec::from_iter(self.kept.drain().map(|(_, call)| call));
        for call in &mut calls {
            call.weight = share_of(call.length)
                * (self.dropped_priority as f64 / call.length.max(1) as f64).max(1.0);
        }
        calls.retain(|call| call.weight > 0.0);
        calls.sort_by_key(|call| call.began.time);
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::why::activity::{Activity, Doing};

    #[test]
    fn a_long_run_keeps_few_calls_that_stand_for_all() {
        let (mut evidence, mut witness) = (Evidence::new(Some(1000), 1), Witness::new(&[]));
        let activity = witness.interner.activity(Activity::new(Doing::Blocked));
        let lengths = || (0..400_000).map(|number| if number % 7 == 0 { 50_000 } else { 2000 });
        for (time, length) in (0..).step_by(100_000).zip(lengths()) {
            let mut log = CallLog::default();
            log.add(Span { start: time, end: time + length, activity, is_sample: false }, time);
            let call = CallRecord::new(Moment { time, ..Moment::default() }, length, 0, &log);
            evidence.add(&call, &witness);
            evidence.offer(call);
        }
        let steps = evidence.heat_map.finish(0).steps;
        assert!(
            steps.len() <= 120 && steps.iter().flatten().map(|it| it[2]).sum::<u64>() == 400_000
        );
        let kept = evidence.slow_calls(|_| 1.0);
        let estimate: f64 = kept.iter().map(|call| call.weight * call.length as f64).sum();
        assert!(kept.len() <= KEPT_AMOUNTS / ROOM_OF_A_CALL);
        assert!((estimate / lengths().sum::<u64>() as f64 - 1.0).abs() < 0.02, "{estimate}");
    }
}
