//! The loop that finds gaps.
//!
//! Each reading is compared with the one before, so the time that it takes to record a gap is
//! watched like any other. The loop makes no system call, allocates nothing, and writes only to
//! memory of its own.

use std::ops::Range;

/// What ends a spin, and what counts as a gap. All times are in ticks.
#[derive(Clone, Copy)]
pub(super) struct SpinLimits {
    /// The longest step that is no gap.
    pub threshold: u64,
    pub width: u64,
    /// How often to ask whether to stop.
    pub check_every: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Spun {
    /// The ticks from the first reading to the last.
    pub ticks: Range<u64>,
    pub loops: u64,
    /// How many of the buffer's entries are filled.
    pub gaps: usize,
    pub went_backwards: bool,
}

/// Ends early, so that no gap goes unrecorded, when `gaps` is full. It must not be empty.
#[inline(always)]
pub(super) fn spin(
    mut now: impl FnMut() -> u64,
    limits: SpinLimits,
    should_stop: impl Fn() -> bool,
    gaps: &mut [[u64; 2]],
) -> Spun {
    let start = now();
    let end = start.saturating_add(limits.width);
    let (mut last, mut next_check, mut loops, mut found, mut went_backwards) =
        (start, start, 0, 0, false);
    loop {
        let reading = now();
        loops += 1;
        if reading.wrapping_sub(last) > limits.threshold {
            if reading < last {
                went_backwards = true;
                break;
            }
            gaps[found] = [last, reading];
            found += 1;
            if found == gaps.len() {
                last = reading;
                break;
            }
        }
        last = reading;
        if reading >= next_check {
            if reading >= end || should_stop() {
                break;
            }
            next_check = end.min(reading.saturating_add(limits.check_every));
        }
    }
    Spun { ticks: start..last, loops, gaps: found, went_backwards }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const LIMITS: SpinLimits = SpinLimits { threshold: 10, width: 1000, check_every: 100 };

    fn run(readings: &[u64], room: usize, should_stop: bool) -> (Spun, Vec<[u64; 2]>) {
        let (mut readings, mut gaps) =
            (readings.iter().copied().chain(readings[readings.len() - 1]..), vec![[0; 2]; room]);
        let spun = spin(|| readings.next().unwrap(), LIMITS, || should_stop, &mut gaps);
        gaps.truncate(spun.gaps);
        (spun, gaps)
    }

    proptest! {
        #[test]
        fn every_long_step_of_the_sampled_time_is_a_gap(start in 0..u64::MAX / 2, steps in prop::collection::vec(prop_oneof![0..13_u64, 0..400_u64], 0..100), room in 1..30_usize) {
            let readings = Vec::from_iter([0].iter().chain(&steps).scan(start, |time, step| { *time += step; Some(*time) }));
            let (spun, gaps) = run(&readings, room, false);
            let expected = readings.windows(2).filter(|pair| pair[1] - pair[0] > 10 && pair[1] <= spun.ticks.end);
            prop_assert_eq!(&gaps, &Vec::from_iter(expected.map(|pair| [pair[0], pair[1]])));
            prop_assert!(spun.ticks.start == start && (spun.ticks.end >= start + 1000 || gaps.len() == room));
        }
    }

    #[test]
    fn a_gap_across_the_end_is_whole_and_a_step_back_is_no_gap() {
        assert_eq!(run(&[0, 5, 5000], 9, false).1, [[5, 5000]]);
        assert_eq!(
            run(&[50, 55, 40], 9, false),
            (Spun { ticks: 50..55, loops: 2, gaps: 0, went_backwards: true }, vec![])
        );
        assert_eq!(run(&[0, 5], 9, true).0.ticks, 0..5);
    }
}
