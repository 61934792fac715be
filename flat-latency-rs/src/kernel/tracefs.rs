//! A private view of tracefs.

use super::Format;
use crate::advice;
use crate::binaries::descriptor_path;
use crate::error::{Context, Error, Result};
use crate::sys;
use flat::__private::{is_glob, matches};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub(crate) struct Tracefs {
    root: OwnedFd,
}

impl Tracefs {
    /// Mounts it where no other process sees it, or else uses a mount that is there.
    pub fn open() -> Result<Self> {
        let usable = |root: OwnedFd| {
            let tracefs = Self { root };
            tracefs.file("events/header_page", OFlag::O_RDONLY).map(|_| tracefs)
        };
        let existing = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"]
            .into_iter()
            .filter_map(|path| File::open(path).ok());
        let opened = sys::mount_tracefs().and_then(usable);
        opened
            .or_else(|cause| {
                existing.into_iter().find_map(|root| usable(root.into()).ok()).ok_or(cause)
            })
            .map_err(refusal)
    }

    pub fn file(&self, path: &str, flags: OFlag) -> nix::Result<File> {
        openat(&self.root, path, flags | OFlag::O_CLOEXEC, Mode::empty()).map(File::from)
    }

    pub fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.file(path, OFlag::O_RDONLY)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn has_kprobes(&self) -> bool {
        self.path("kprobe_events").exists()
    }

    /// The layout of the event `SYS:NAME`.
    pub fn format(&self, event: &str) -> Result<Format> {
        let path = format!("events/{}/format", event.replacen(':', "/", 1));
        let text = self.read(&path).or_cannot(format!("read {path} in tracefs"))?;
        Format::parse(&text)
            .ok_or_else(|| Error::Unsupported(format!("{path} in tracefs is in an unknown format")))
    }

    /// The tracepoints whose `SYS:NAME` matches, sorted.
    pub fn tracepoints(&self, pattern: &str) -> Vec<String> {
        let (systems, names) = pattern.split_once(':').unwrap_or(("*", pattern));
        let mut found = Vec::new();
        for system in self.directories("events", systems) {
            // The first are the function tracer's own, and the others come and go with other runs.
            if system != "ftrace" && !system.starts_with(crate::perf::GROUP_PREFIX) {
                let names = self.directories(&format!("events/{system}"), names);
                found.extend(names.iter().map(|name| format!("{system}:{name}")));
            }
        }
        found.sort_unstable();
        found
    }

    fn directories(&self, parent: &str, pattern: &str) -> Vec<String> {
        let parent = self.path(parent);
        if !is_glob(pattern) {
            let exists = !pattern.starts_with('.') && parent.join(pattern).is_dir();
            return Vec::from_iter(exists.then(|| pattern.to_owned()));
        }
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| matches(pattern, name))
            .collect()
    }

    fn path(&self, path: &str) -> PathBuf {
        PathBuf::from(descriptor_path(&self.root)).join(path)
    }
}

pub(crate) fn refusal(cause: Errno) -> Error {
    Error::Refused {
        action: "open tracefs".into(),
        cause: cause.into(),
        advice: match cause {
            Errno::ENODEV | Errno::ENOENT => advice::no_uprobes(),
            Errno::EMFILE => advice::descriptors(),
            _ => advice::tracing(),
        },
    }
}
