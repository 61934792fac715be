//! What the target pays for each hit.
//!
//! A hit costs more when the kernel's code for it has left the caches. That is taken to happen
//! gradually, while a CPU does other work.

use super::floor::{Price, Trial};
use crate::model::cost::Cost;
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
            Place::User { cost: Cost::TrapFree, .. } => Self::TrapFree,
            Place::User { cost: Cost::Trampoline, .. } => Self::Trampoline,
            Place::User { cost: Cost::Emulated, .. } => Self::Emulated,
            Place::User { cost: Cost::Stepped, .. } => Self::Stepped,
            Place::Kernel { .. } => Self::Kprobe,
        }
    }
}

/// The price of each class.
#[derive(Clone, Copy, Default)]
pub(super) struct Tariff([Price; CLASSES]);

/// When one CPU last had a hit of each class.
#[derive(Clone, Copy, Default)]
pub(super) struct Warmth([u64; CLASSES]);

impl Tariff {
    pub fn new(trials: &[Trial], prices: &[Price]) -> Self {
        let mut tariff = Self::default();
        for (class, wanted) in [
            (SiteClass::TrapFree, Trial::of_class(Cost::TrapFree)),
            (SiteClass::Trampoline, Trial::of_class(Cost::Trampoline)),
            (SiteClass::Emulated, Trial::of_class(Cost::Emulated)),
            (SiteClass::Stepped, Trial::of_class(Cost::Stepped)),
            (SiteClass::Kprobe, Trial::Kprobe),
            (SiteClass::Tracepoint, Trial::Tracepoint),
        ] {
            if let Some((_, price)) = trials.iter().zip(prices).find(|(trial, _)| **trial == wanted)
            {
                tariff.0[class as usize] = *price;
            }
        }
        // The other site of the trampoline's trial is an emulated one.
        let emulated = tariff.0[SiteClass::Emulated as usize];
        let trampoline = &mut tariff.0[SiteClass::Trampoline as usize];
        trampoline.hit = (2 * trampoline.hit).saturating_sub(emulated.hit);
        trampoline.cold = trampoline.cold.saturating_sub(emulated.cold);
        tariff
    }

    /// In nanoseconds.
    #[inline]
    pub fn charge(&self, class: SiteClass, time: u64, warmth: &mut Warmth) -> u64 {
        let Price { hit, cold, .. } = self.0[class as usize];
        let last = std::mem::replace(&mut warmth.0[class as usize], time);
        let rest = time.saturating_sub(last).saturating_sub(hit).min(COOLING_NANOS);
        hit + cold * rest / COOLING_NANOS
    }
}
