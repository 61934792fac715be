//! Keeps the stacks of sleeps and wake-ups within the budget of a target that switches very often.
//!
//! They have an account, which gains what the other probes leave of the budget. They are off while it
//! is empty. A call that is already slow and asleep may overdraw it, since its waker is the one that
//! matters.

use super::cost::Spending;

/// The prices are estimates, and the recorder's calls cost something too.
const MARGIN: f64 = 0.7;
/// Whatever the other probes cost, the account gains this share of the time, or of the CPU time.
const LEAST_SHARE: f64 = 0.005;
/// Reading the target's CPU time interrupts it, so that is seldom done.
const INCOME_EVERY: u64 = 100_000_000;
/// The most that is saved up, and that may be overdrawn, in nanoseconds.
const LIMIT: f64 = 4e6;
/// Switching many threads' events takes long, so each state lasts this many times as long.
const HOLD: u64 = 20;

pub(super) struct Ration {
    /// The probes that are paid from the account.
    pub probes: Vec<usize>,
    share: f64,
    balance: f64,
    /// What they had cost at the last decision, and all else at the last income.
    spent: u64,
    at_income: Spending,
    is_on: bool,
    held_until: u64,
}

impl Ration {
    pub fn new(probes: Vec<usize>, percent: f64) -> Self {
        let (share, at_income) = (MARGIN * percent / 100.0, Spending::default());
        Self { probes, share, balance: LIMIT, spent: 0, at_income, is_on: true, held_until: 0 }
    }

    pub fn is_income_due(&self, now: u64) -> bool {
        now >= self.at_income.time + INCOME_EVERY
    }

    /// `so_far` leaves out the probes of the account.
    pub fn add_income(&mut self, so_far: Spending) {
        let before = std::mem::replace(&mut self.at_income, so_far);
        if before.time == 0 {
            return;
        }
        let [time, cpu_time, cost] = [
            so_far.time.saturating_sub(before.time),
            so_far.cpu_time.saturating_sub(before.cpu_time),
            so_far.cost.saturating_sub(before.cost),
        ]
        .map(|nanos| nanos as f64);
        let income = (self.share * cpu_time - cost).max(LEAST_SHARE * time.max(cpu_time));
        self.balance = (self.balance + income).min(LIMIT.max(income));
    }

    /// Returns the new state of the events, if it is to change. `spent` is all that they have cost.
    pub fn decide(&mut self, now: u64, spent: u64, has_overdue_sleeper: bool) -> Option<bool> {
        self.balance -= spent.saturating_sub(std::mem::replace(&mut self.spent, spent)) as f64;
        let should_be_on = self.balance > if has_overdue_sleeper { -LIMIT } else { 0.0 };
        if should_be_on == self.is_on || now < self.held_until {
            return None;
        }
        self.is_on = should_be_on;
        Some(should_be_on)
    }

    /// The change has taken from `start` to `end`.
    pub fn hold(&mut self, start: u64, end: u64) {
        self.held_until = end + HOLD * (end - start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of ten busy seconds that goes into events which would take a third of the time.
    fn share_spent(has_overdue_sleeper: bool) -> f64 {
        const STEP: u64 = 2_000_000;
        let (mut ration, mut spent, mut is_on) = (Ration::new(Vec::new(), 5.0), 0, true);
        for now in (1..=5000).map(|step| step * STEP) {
            spent += if is_on { STEP / 3 } else { 0 };
            if ration.is_income_due(now) {
                ration.add_income(Spending { time: now, cpu_time: now, cost: now / 50 });
            }
            is_on = ration.decide(now, spent, has_overdue_sleeper).unwrap_or(is_on);
        }
        spent as f64 / 1e10
    }

    #[test]
    fn they_get_what_the_other_probes_leave_even_if_calls_are_always_overdue() {
        for share in [false, true].map(share_spent) {
            assert!((0.014..0.017).contains(&share), "{share}");
        }
    }

    #[test]
    fn an_overdue_sleeper_gets_its_waker_from_an_empty_account() {
        let mut ration = Ration::new(Vec::new(), 5.0);
        assert_eq!(ration.decide(1, LIMIT as u64, false), Some(false));
        assert_eq!(ration.decide(2, LIMIT as u64, true), Some(true));
    }
}
