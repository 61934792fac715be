//! Makes calls of the periods for which a thread is busy between two idle waits.
//!
//! | A thread is idle in | Unless |
//! |---|---|
//! | `epoll_wait`, whether or not it sleeps there | |
//! | `poll`, `select` or `io_uring_enter`, likewise | It also uses epoll, so that this is a wait inside its work |
//! | A wait for a condition, a semaphore or a thread | |
//! | A sleep at a place where it makes a quarter of its waits | That is for a lock, a page or a disk |

use super::sleeps::Idleness;
use crate::model::event::{CallId, Hit, Registers};
use crate::model::step::Step;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const USUAL_ONE_IN: u64 = 4;
const REMEMBERED_PLACES: usize = 16;

/// The instruction and the stack pointer of a system call.
#[derive(Clone, Copy, PartialEq)]
struct Place(u64, u64);

impl Place {
    fn of(registers: Registers) -> Self {
        Self(registers.instruction, registers.stack)
    }
}

#[derive(Default)]
struct Habits {
    uses_epoll: bool,
    /// Where it last asked for work.
    latest_poll: Option<Place>,
    waits: u64,
    /// How often it has slept at each other place.
    sleeps: Vec<(Place, u64)>,
    is_idle: bool,
}

impl Habits {
    /// Counts a sleep, and returns whether the thread usually waits there.
    fn is_usual(&mut self, place: Place) -> bool {
        let index =
            self.sleeps.iter().position(|(known, _)| *known == place).unwrap_or_else(|| {
                self.sleeps.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
                self.sleeps.truncate(REMEMBERED_PLACES - 1);
                self.sleeps.push((place, 0));
                self.sleeps.len() - 1
            });
        self.waits += 1;
        self.sleeps[index].1 += 1;
        USUAL_ONE_IN * self.sleeps[index].1 >= self.waits
    }
}

pub(super) struct BusyPeriods {
    probe: usize,
    threads: FxHashMap<u32, Habits>,
    /// What the latest event means for its thread's period.
    pub hits: VecDeque<Hit<'static>>,
}

impl BusyPeriods {
    pub fn new(probe: usize) -> Self {
        Self { probe, threads: FxHashMap::default(), hits: VecDeque::new() }
    }

    fn add(&mut self, step: Step, is_wanted: bool) {
        self.hits.push_back(Hit { is_wanted, ..Hit::new(self.probe, step, CallId::Thread) });
    }

    /// The next period begins at once, and is called off if the thread then sleeps in this call.
    pub fn poll(&mut self, tid: u32, registers: Registers, is_epoll: bool) {
        let habits = self.threads.entry(tid).or_default();
        habits.uses_epoll |= is_epoll;
        if is_epoll || !habits.uses_epoll {
            habits.latest_poll = Some(Place::of(registers));
            habits.waits += 1;
            self.add(Step::End, true);
            self.add(Step::Begin, true);
        }
    }

    pub fn sleep(&mut self, tid: u32, registers: Registers, idleness: Idleness) {
        let (habits, place) = (self.threads.entry(tid).or_default(), Place::of(registers));
        let is_in_poll = habits.latest_poll == Some(place) && idleness != Idleness::Never;
        habits.is_idle = match idleness {
            _ if is_in_poll => true,
            Idleness::Never => false,
            Idleness::Always => {
                habits.waits += 1;
                true
            }
            Idleness::IfUsual => habits.is_usual(place),
        };
        if habits.is_idle {
            self.add(Step::End, !is_in_poll);
        }
    }

    pub fn wake(&mut self, tid: u32) {
        if self.threads.get_mut(&tid).is_some_and(|habits| std::mem::take(&mut habits.is_idle)) {
            self.add(Step::Begin, true);
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(instruction: u64) -> Registers {
        Registers { instruction, ..Registers::default() }
    }

    fn steps(periods: &mut BusyPeriods) -> Vec<(Step, bool)> {
        periods.hits.drain(..).map(|hit| (hit.step, hit.is_wanted)).collect()
    }

    #[test]
    fn an_event_loop_is_idle_only_in_its_own_wait() {
        let mut periods = BusyPeriods::new(0);
        for _ in 0..10 {
            periods.poll(1, at(1), true);
            periods.sleep(1, at(1), Idleness::IfUsual);
            periods.wake(1);
            let expected =
                [(Step::End, true), (Step::Begin, true), (Step::End, false), (Step::Begin, true)];
            assert_eq!(steps(&mut periods), expected);
        }
        periods.poll(1, at(2), false);
        for (place, idleness) in
            [(2, Idleness::IfUsual), (3, Idleness::IfUsual), (4, Idleness::Never)]
        {
            periods.sleep(1, at(place), idleness);
            periods.wake(1);
        }
        assert_eq!(steps(&mut periods), []);
    }

    #[test]
    fn a_thread_without_a_loop_is_idle_where_it_usually_sleeps() {
        let mut periods = BusyPeriods::new(0);
        for place in [1, 1, 1, 1, 1, 2, 1] {
            periods.sleep(1, at(place), Idleness::IfUsual);
            periods.wake(1);
            assert_eq!(steps(&mut periods).len(), if place == 1 { 2 } else { 0 });
        }
    }
}
