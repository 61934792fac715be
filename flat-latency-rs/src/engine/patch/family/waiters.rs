//! Answers the threads that wait for the tool, and follows a command as it starts.

use super::Family;
use crate::engine::patch::process::{Followed, Outcome, catch_waiter, follow_command};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::stopping::{Failure, Memory};
use crate::os::sys::tracer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// A command on its way to `exec`, which the session lets it run only after attaching has ended.
pub(super) struct Launch {
    pid: u32,
    follower: JoinHandle<Followed>,
    is_cancelled: Arc<AtomicBool>,
}

impl Family {
    /// The process has not run `exec` yet.
    pub fn launch(&mut self, pid: u32) -> Result<()> {
        let (setup, is_cancelled) = (Arc::clone(&self.setup), Arc::new(AtomicBool::new(false)));
        let (flag, (on_attached, attached)) = (Arc::clone(&is_cancelled), mpsc::channel());
        let follow = move || {
            let notify = || on_attached.send(()).unwrap_or_default();
            let followed = tracer::run(|| follow_command(&setup, pid, notify, &flag));
            followed.unwrap_or_else(|error| Followed::Escaped(error.into()))
        };
        let follower = std::thread::Builder::new().spawn(follow).or_cannot("start a thread")?;
        if attached.recv().is_err() {
            return Err(match follower.join() {
                Ok(Followed::Escaped(failure)) => super::not_patched(pid, failure),
                _ => Error::Unsupported("the command could not be followed".into()),
            });
        }
        self.members.add(pid);
        self.launch = Some(Launch { pid, follower, is_cancelled });
        Ok(())
    }

    pub(super) fn finish_launch(&mut self, must_wait: bool) {
        let is_due = |launch: &mut Launch| must_wait || launch.follower.is_finished();
        let Some(Launch { pid, follower, is_cancelled }) = self.launch.take_if(is_due) else {
            return;
        };
        is_cancelled.store(true, Relaxed);
        match follower.join() {
            // The command had not begun, so nothing was paused.
            Ok(Followed::Executed(outcome)) => {
                self.accept(pid, Outcome { pause: Duration::ZERO, ..outcome })
            }
            Ok(Followed::Escaped(failure)) => self.gaps.add_missed(pid, &failure),
            Ok(Followed::Stayed(_) | Followed::Released) => {}
            Err(_) => self.gaps.add_missed(pid, &Failure::unsupported("following it has failed")),
        }
    }

    /// Returns whether any thread has asked for the tool.
    pub(super) fn answer_waiters(&mut self) -> bool {
        let rung =
            self.homes.iter_mut().filter_map(|(inode, home)| home.has_waiters().then_some(*inode));
        let rung = Vec::from_iter(rung);
        if !rung.is_empty() {
            self.members.scan(&self.homes);
            self.check_homes();
        }
        for &inode in &rung {
            for pid in self.members.in_home(inode) {
                let Some(home) = self.homes.get(&inode).filter(|home| home.expects_waiters())
                else {
                    break;
                };
                if Memory::open(pid).is_ok_and(|memory| home.is_waiting(&memory)) {
                    self.follow(pid, inode);
                }
            }
        }
        !rung.is_empty()
    }

    fn follow(&mut self, pid: u32, inode: u64) {
        let (Some(home), Some(member)) = (self.homes.get_mut(&inode), self.members.get_mut(pid))
        else {
            return;
        };
        let (setup, address, is_measured) = (&self.setup, home.address, member.is_measured);
        let is_in_step = member.waits_for_libraries;
        let follow = || {
            let waiter = catch_waiter(pid)?;
            // Other threads may be running a library that was missed, so all must stop for that.
            let is_followed = is_measured && (is_in_step || waiter.is_at_exec());
            Some(if is_followed { waiter.follow(setup, address) } else { Followed::Released })
        };
        let Ok(Some(followed)) = tracer::run(follow) else { return };
        home.note_answer();
        match followed {
            Followed::Released => {}
            Followed::Stayed(outcome) => self.accept(pid, outcome),
            Followed::Executed(outcome) => {
                member.home = None;
                let pause = outcome.pause + home.longest_wait();
                self.accept(pid, Outcome { pause, ..outcome });
            }
            Followed::Escaped(failure) => {
                member.waits_for_libraries = false;
                self.gaps.add_missed(pid, &failure);
            }
        }
    }
}
