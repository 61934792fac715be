//! Probe events in tracefs: defining ours, removing them, and sweeping up after killed runs.
//!
//! The uprobe and kprobe PMUs would need no tracefs, but with `inherit` they make the target's
//! `fork` fail.
//!
//! A run's events are in the group `flat_<id>`. For as long as it lives, the run holds a lock on
//! byte `<id>` of `uprobe_events` or `kprobe_events`. Every mount of tracefs shares that inode, so
//! the lock tells a live run from a dead one across PID and mount namespaces.

use crate::model::error::{OrCannot, Result};
use crate::os::kernel::{GROUP_PREFIX, Tracefs, refusal};
use crate::os::sys;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

pub(super) const UPROBES: &str = "uprobe_events";
pub(super) const KPROBES: &str = "kprobe_events";
const ID_DIGITS: usize = 12;

/// This run's entries in one of those two files.
pub(super) struct Definitions {
    /// Opened to append: with O_TRUNC, this file would delete everybody's probes.
    file: File,
    group: String,
    defined: Vec<String>,
}

impl Definitions {
    pub fn open(tracefs: &Tracefs, name: &str) -> Result<Self> {
        let file = tracefs.file(name, OFlag::O_WRONLY | OFlag::O_APPEND).map_err(refusal)?;
        let id = RandomState::new().hash_one(sys::now()) >> (64 - 4 * ID_DIGITS);
        fcntl(&file, FcntlArg::F_OFD_SETLK(&byte_lock(id))).or_cannot(format!("lock {name}"))?;
        let mut definitions =
            Self { file, group: format!("{GROUP_PREFIX}{id:0ID_DIGITS$x}"), defined: Vec::new() };
        definitions.sweep(&tracefs.read(name).unwrap_or_default());
        Ok(definitions)
    }

    /// Removes the events of runs that are gone.
    fn sweep(&mut self, listing: &str) {
        let events =
            listing.lines().filter_map(|line| Some(line.split_once(':')?.1.split_once(' ')?.0));
        for event in BTreeSet::from_iter(events) {
            let digits =
                event.split_once('/').and_then(|(group, _)| group.strip_prefix(GROUP_PREFIX));
            let Some(id) = digits
                .filter(|digits| digits.len() == ID_DIGITS)
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            else {
                continue;
            };
            let mut lock = byte_lock(id);
            if fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
                && lock.l_type == libc::F_UNLCK as i16
            {
                let _ = self.command(&format!("-:{event}"));
            }
        }
    }

    /// The `SYS:NAME` of one of this run's events. The name repeats the group, which
    /// `kprobe_profile` leaves out.
    pub fn name(&self, event: usize) -> String {
        format!("{0}:{0}_{event}", self.group)
    }

    /// Adds a site to an event. `kind` is `p`, `r` or `rN`; `place` ends with the arguments, and
    /// holds no text of the target's.
    pub fn add_site(&mut self, event: usize, kind: &str, place: &str) -> io::Result<()> {
        let event = self.name(event).replace(':', "/");
        self.command(&format!("{kind}:{event} {place}"))?;
        if !self.defined.contains(&event) {
            self.defined.push(event);
        }
        Ok(())
    }

    /// The hits that kprobes could not handle, of any task.
    pub fn missed(&self, tracefs: &Tracefs) -> u64 {
        let profile = tracefs.read("kprobe_profile").unwrap_or_default();
        let ours = profile.lines().filter(|line| line.trim_start().starts_with(&self.group));
        ours.filter_map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok()).sum()
    }

    /// One line in one write: the kernel rejects a line that a write splits.
    fn command(&mut self, line: &str) -> io::Result<()> {
        self.file.write_all(format!("{line}\n").as_bytes())
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        // If this fails, the definitions are inert and the next run sweeps them up.
        for event in std::mem::take(&mut self.defined) {
            let _ = self.command(&format!("-:{event}"));
        }
    }
}

fn byte_lock(id: u64) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: id as i64,
        l_len: 1,
        l_pid: 0,
    }
}
