//! Reads a run's homes, and accounts for the calls and homes whose processes have gone.

use super::Family;
use crate::engine::Health;
use crate::engine::patch::figures::{self, Reading};
use crate::engine::patch::home::{Home, OpenCall};
use crate::engine::patch::process::has_lost_patches;
use crate::engine::recorder::reader::ScriptedArena;
use crate::os::procfs;
use crate::os::stopping::Memory;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Calls that are under way as a run ends get this long to return.
const DRAINING: Duration = Duration::from_millis(1);
const REAPING_PERIOD: Duration = Duration::from_secs(1);

impl Family {
    /// Renews each lease, and takes note of what has gone wrong. A thread that has given up waiting may
    /// have run code that is not patched.
    pub(super) fn check_homes(&mut self) {
        let (mut has_missed_waits, mut longest_wait) = (false, Duration::ZERO);
        for home in self.homes.values_mut() {
            if self.is_recording && !home.is_recording() {
                // Their exits have passed unseen.
                for call in home.open_calls(&self.setup.blueprint.tallies) {
                    home.discard(&call);
                }
                home.start();
                self.gaps.add_lapse();
                has_missed_waits = true;
            }
            home.renew();
            let trouble = home.take_trouble();
            self.gaps.add_trouble(trouble);
            has_missed_waits |= trouble.unanswered > 0;
            longest_wait = longest_wait.max(home.longest_wait());
        }
        self.note_pause(longest_wait);
        if has_missed_waits {
            self.members.doubt_libraries();
        }
    }

    /// Frees the homes that no process has any more, and from time to time the calls of dead forks.
    pub(super) fn retire_homes(&mut self) {
        let is_unused = |inode: &u64| {
            self.members.in_home(*inode).is_empty() && self.homes[inode].seal_if_unused()
        };
        for inode in Vec::from_iter(self.homes.keys().copied().filter(is_unused)) {
            let Some(mut home) = self.homes.remove(&inode) else { continue };
            let tallies = &self.setup.blueprint.tallies;
            home.read(tallies);
            self.gaps.add_trouble(home.take_trouble());
            figures::add(&mut self.retired, &home.recorded);
            for call in home.open_calls(tallies) {
                self.give_up(&call);
            }
            if let Some(mut arena) = home.scripted.take() {
                arena.close();
                self.closed.push(arena);
            }
        }
        if self.last_reaping.elapsed() >= REAPING_PERIOD {
            self.reap_calls();
        }
    }

    pub(super) fn check_patches(&mut self) {
        let start = Instant::now();
        for pid in self.members.measured() {
            if has_lost_patches(pid, self.setup.owner) {
                self.gaps.add_lost_patches(pid);
            }
        }
        // With many patches or processes, looking takes a while.
        self.next_check = start + 100 * start.elapsed();
    }

    /// A process that exits leaves its open calls in the table, which would fill up.
    fn reap_calls(&mut self) {
        self.last_reaping = Instant::now();
        // A fork that has taken a number by now is found by the scan, if it is alive.
        let numbered =
            Vec::from_iter(self.homes.iter().map(|(inode, home)| (*inode, home.processes())));
        let shared =
            Vec::from_iter(numbered.into_iter().filter(|(_, last)| *last > Home::FIRST_PROCESS));
        if !shared.is_empty() {
            self.members.scan(&self.homes);
        }
        for (inode, last_number) in shared {
            let home = &self.homes[&inode];
            let alive = self
                .members
                .in_home(inode)
                .into_iter()
                .filter(|pid| procfs::is_alive(procfs::live_thread(*pid)));
            let numbers =
                alive.map(|pid| Memory::open(pid).ok().map(|memory| home.number_in(&memory)));
            let Some(numbers) = numbers.collect::<Option<HashSet<_>>>() else { continue };
            let Some(home) = self.homes.get_mut(&inode) else { continue };
            // A call's group must be known before the call is given up.
            home.scripted.iter_mut().for_each(|arena| drop(arena.read()));
            let mut calls = home.open_calls(&self.setup.blueprint.tallies);
            let is_dead = |process| process <= last_number && !numbers.contains(&Some(process));
            calls.retain(|call| is_dead(call.process));
            for call in &calls {
                home.discard(call);
            }
            home.free_kept_slots(is_dead);
            for call in &calls {
                self.give_up(call);
            }
        }
    }

    fn give_up(&mut self, call: &OpenCall) {
        if !call.is_wanted {
            return;
        }
        let recorded = self.retired.entry(call.key.clone()).or_default();
        *if call.may_have_ended { &mut recorded.unseen } else { &mut recorded.unfinished } += 1;
        let age = self.setup.settings.clock.now().saturating_sub(call.start);
        recorded.oldest_unfinished = recorded.oldest_unfinished.max(age);
    }

    /// All that may still hold records, if the run has a program.
    pub fn scripted(&mut self) -> Vec<&mut ScriptedArena> {
        self.closed.retain(|arena| !arena.is_spent());
        let open = self.homes.values_mut().filter_map(|home| home.scripted.as_mut());
        open.chain(&mut self.closed).collect()
    }

    /// Whether every home in which a process may be recording is known.
    pub fn has_all_homes(&self) -> bool {
        self.launch.is_none()
    }

    /// `before_stopping` is called if it is final, just before calls cease to begin.
    pub fn read(&mut self, is_final: bool, before_stopping: impl FnOnce()) -> Reading {
        self.finish_launch(true);
        self.answer_waiters();
        self.upkeep();
        self.reap_calls();
        self.check_patches();
        if is_final {
            before_stopping();
            self.homes.values().for_each(Home::drain);
            std::thread::sleep(DRAINING);
            self.homes.values().for_each(Home::stop);
        } else {
            self.scripted().into_iter().for_each(ScriptedArena::restart_slowest);
        }

        let tallies = &self.setup.blueprint.tallies;
        let mut reading = Reading { recorded: self.retired.clone(), ..Reading::default() };
        for home in self.homes.values_mut() {
            home.read(tallies);
            self.gaps.add_trouble(home.take_trouble());
            figures::add(&mut reading.recorded, &home.recorded);
            reading.open_calls.extend(home.open_calls(tallies));
            home.forget_extremes();
        }
        for recorded in self.retired.values_mut() {
            recorded.forget_extremes();
        }
        reading.time = self.setup.settings.clock.now();
        reading
    }

    /// `elapsed` is the interval's length, in nanoseconds.
    pub fn end_interval(&mut self, elapsed: u64, is_final: bool) -> Health {
        let files = &self.setup.blueprint.files;
        let probed = files.iter().filter(|file| !file.probes.is_empty());
        Health {
            other_losses: self.gaps.lost_calls,
            warnings: self.gaps.take_warnings(files, is_final),
            cpu_time: self.members.take_cpu_time(elapsed),
            longest_pause: self.longest_pause.take(),
            files: probed.map(|file| Arc::clone(&file.open)).collect(),
            processes: self.members.measured(),
            ..Health::default()
        }
    }
}
