//! Uprobe events in tracefs: defining ours, removing them, and sweeping up after killed runs.
//!
//! The uprobe PMU would need no tracefs, but with `inherit` it makes the target's `fork` fail.
//!
//! A run's events are in the group `flat_<id>`. For as long as it lives, the run holds a lock on
//! byte `<id>` of `uprobe_events`. Every mount of tracefs shares that inode, so the lock tells a
//! live run from a dead one across PID and mount namespaces.

use crate::advice;
use crate::error::{Context, Error, Result};
use crate::sys;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, openat};
use nix::sys::stat::Mode;
use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

const GROUP_PREFIX: &str = "flat_";
const ID_DIGITS: usize = 12;

pub(crate) struct Tracefs {
    root: OwnedFd,
    /// Opened to append: with O_TRUNC, this file would delete everybody's probes.
    definitions: File,
    group: String,
    defined: Vec<&'static str>,
}

/// A defined event, and where its first argument lies in a record.
#[derive(Clone, Copy)]
pub(crate) struct TraceEvent {
    pub id: u64,
    pub arguments_at: usize,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let existing = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"]
            .into_iter()
            .filter_map(|path| File::open(path).ok());
        let open = |root: OwnedFd| {
            let definitions = openat(
                &root,
                "uprobe_events",
                OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?;
            Ok((root, File::from(definitions)))
        };
        let opened = sys::mount_tracefs().and_then(open).or_else(|cause| {
            existing.into_iter().find_map(|root| open(root.into()).ok()).ok_or(cause)
        });
        let (root, definitions) = opened.map_err(|cause: Errno| Error::Refused {
            action: "open tracefs".into(),
            cause: cause.into(),
            advice: match cause {
                Errno::ENODEV | Errno::ENOENT => advice::no_uprobes(),
                Errno::EMFILE => advice::descriptors(),
                _ => advice::tracing(),
            },
        })?;

        let id = RandomState::new().hash_one(sys::now()) >> (64 - 4 * ID_DIGITS);
        fcntl(&definitions, FcntlArg::F_OFD_SETLK(&byte_lock(id)))
            .or_cannot("lock uprobe_events")?;
        let mut tracefs = Self {
            root,
            definitions,
            group: format!("{GROUP_PREFIX}{id:0ID_DIGITS$x}"),
            defined: Vec::new(),
        };
        tracefs.sweep();
        Ok(tracefs)
    }

    /// Removes the events of runs that are gone.
    fn sweep(&mut self) {
        let listing = self.read("uprobe_events").unwrap_or_default();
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
            if fcntl(&self.definitions, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
                && lock.l_type == libc::F_UNLCK as i16
            {
                let _ = self.command(&format!("-:{event}"));
            }
        }
    }

    /// Adds a site to an event. `place` is `PATH:OFFSET ARGUMENTS`, and holds no text of the target's.
    pub(super) fn add_site(
        &mut self,
        event: &'static str,
        at_return: bool,
        place: &str,
    ) -> io::Result<()> {
        if !self.defined.contains(&event) {
            self.defined.push(event);
        }
        let kind = if at_return { 'r' } else { 'p' };
        self.command(&format!("{kind}:{}/{event} {place}", self.group))
    }

    pub(super) fn describe(&self, event: &str, first_argument: &str) -> Result<TraceEvent> {
        let path = format!("events/{}/{event}/format", self.group);
        let format = self.read(&path).or_cannot(format!("read {path} in tracefs"))?;
        parse_format(&format, first_argument)
            .ok_or_else(|| Error::Unsupported(format!("{path} in tracefs is in an unknown format")))
    }

    /// One line in one write: the kernel rejects a line that a write splits.
    fn command(&mut self, line: &str) -> io::Result<()> {
        self.definitions.write_all(format!("{line}\n").as_bytes())
    }

    fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        File::from(openat(&self.root, path, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?)
            .read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        // If this fails, the definitions are inert and the next run sweeps them up.
        for event in std::mem::take(&mut self.defined) {
            let _ = self.command(&format!("-:{}/{event}", self.group));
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

pub(crate) fn parse_format(format: &str, field: &str) -> Option<TraceEvent> {
    let id = format.lines().find_map(|line| line.strip_prefix("ID: "))?.trim().parse().ok()?;
    let after_name = format.split_once(&format!(" {field};"))?.1.trim_start();
    let arguments_at =
        after_name.strip_prefix("offset:")?.split_once(';')?.0.parse::<u16>().ok()?.into();
    Some(TraceEvent { id, arguments_at })
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_format_gives_its_id_and_offset_or_nothing(id: u16, offset: u16, cut in 0..90_usize) {
            let format = format!("name: hits\nID: {id}\nformat:\n\tfield:u32 xsite;\toffset:1;\n\tfield:u32 site;\toffset:{offset};\tsize:4;\n");
            let read = |text| parse_format(text, "site").map(|event| (event.id, event.arguments_at));
            let expected = Some((id.into(), offset.into()));
            assert_eq!(read(&format), expected);
            assert!([None, expected].contains(&read(&format[..cut.min(format.len())])));
        }
    }
}
