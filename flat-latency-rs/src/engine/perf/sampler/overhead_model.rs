//! What the target pays for each hit.
//!
//! A hit costs more when the kernel's code for it has left the caches. That is taken to happen
//! gradually, while a CPU does other work.

use super::calibration::{CalibrationCase, Overhead};
use crate::model::cost::TrapCost;
use crate::plan::Place;

/// After this long without a hit of some class, the next one is fully cold.
const COOLING_NANOS: u64 = 30_000;

/// What decides the price of a hit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SiteClass {
    TrapFree,
    Trampoline,
    Emulated,
    Stepped,
    Kprobe,
    Tracepoint,
}

const CLASSES: usize = SiteClass::Tracepoint as usize + 1;

impl SiteClass {
    pub fn of(place: &Place) -> Self {
        match place {
            Place::User { cost: TrapCost::TrapFree, .. } => Self::TrapFree,
            Place::User { cost: TrapCost::Trampoline, .. } => Self::Trampoline,
            Place::User { cost: TrapCost::Emulated, .. } => Self::Emulated,
            Place::User { cost: TrapCost::Stepped, .. } => Self::Stepped,
            Place::Kernel { .. } => Self::Kprobe,
        }
    }
}

/// The price of each class.
#[derive(Clone, Copy, Default)]
pub(super) struct OverheadModel([Overhead; CLASSES]);

/// When one CPU last had a hit of each class.
#[derive(Clone, Copy, Default)]
pub(super) struct LatestHits([u64; CLASSES]);

impl OverheadModel {
    pub fn new(cases: &[CalibrationCase], overheads: &[Overhead]) -> Self {
        let mut overhead_model = Self::default();
        for (class, wanted) in [
            (SiteClass::TrapFree, CalibrationCase::of_class(TrapCost::TrapFree)),
            (SiteClass::Trampoline, CalibrationCase::of_class(TrapCost::Trampoline)),
            (SiteClass::Emulated, CalibrationCase::of_class(TrapCost::Emulated)),
            (SiteClass::Stepped, CalibrationCase::of_class(TrapCost::Stepped)),
            (SiteClass::Kprobe, CalibrationCase::Kprobe),
            (SiteClass::Tracepoint, CalibrationCase::Tracepoint),
        ] {
            if let Some((_, overhead)) =
                cases.iter().zip(overheads).find(|(case, _)| **case == wanted)
            {
                overhead_model.0[class as usize] = *overhead;
            }
        }
        // The other site of the trampoline's case is an emulated one.
        let emulated = overhead_model.0[SiteClass::Emulated as usize];
        let trampoline = &mut overhead_model.0[SiteClass::Trampoline as usize];
        trampoline.hit = (2 * trampoline.hit).saturating_sub(emulated.hit);
        trampoline.cold = trampoline.cold.saturating_sub(emulated.cold);
        overhead_model
    }

    /// Returns how many nanoseconds a hit at `time` costs, which grows as the caches cool.
    #[inline]
    pub fn charge(&self, class: SiteClass, time: u64, latest_hits: &mut LatestHits) -> u64 {
        let Overhead { hit, cold, .. } = self.0[class as usize];
        let last = std::mem::replace(&mut latest_hits.0[class as usize], time);
        let rest = time.saturating_sub(last).saturating_sub(hit).min(COOLING_NANOS);
        hit + cold * rest / COOLING_NANOS
    }
}
