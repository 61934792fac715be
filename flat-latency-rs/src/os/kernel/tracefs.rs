//! The kernel's tracefs.

use super::{Format, mounts};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::procfs::descriptor_path;
use crate::os::{advice, sys};
use flat::__private::{is_glob, matches};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{TRACEFS_MAGIC, fstatfs};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// The events that flat defines are in groups whose names start with this.
pub(crate) const GROUP_PREFIX: &str = "flat_";

pub(crate) struct Tracefs {
    root: OwnedFd,
}

impl Tracefs {
    /// Uses a mount that is there, or else mounts it where no other process sees it. All mounts share
    /// one set of options, and on some kernels each new one replaces them with its own.
    pub fn open() -> Result<Self> {
        let usable = |root: OwnedFd| {
            let tracefs = Self { root };
            tracefs.file("events/header_page", OFlag::O_RDONLY).map(|_| tracefs)
        };
        let mut existing = Vec::from_iter([None, Some(1)].into_iter().flat_map(mounts::of));
        existing.retain(|mount| mount.kind == "tracefs");
        let mut read_only = None;
        for mount in &existing {
            let Ok(root) = File::open(&mount.directory) else { continue };
            // It may be an instance's directory, or have been mounted over.
            let is_tracefs =
                fstatfs(&root).is_ok_and(|found| found.filesystem_type() == TRACEFS_MAGIC);
            let is_writable =
                fstatvfs(&root).is_ok_and(|found| !found.flags().contains(FsFlags::ST_RDONLY));
            match usable(root.into()) {
                Ok(tracefs) if is_tracefs && mount.root == Path::new("/") && is_writable => {
                    return Ok(tracefs);
                }
                Ok(tracefs) if is_tracefs => read_only = Some(tracefs),
                _ => {}
            }
        }
        let options = existing.first().into_iter().flat_map(|mount| &mount.options);
        let options = Vec::from_iter(options.filter_map(|option| {
            let (key, value) =
                option.split_once('=').filter(|(key, _)| ["uid", "gid", "mode"].contains(key))?;
            Some((CString::new(key).ok()?, CString::new(value).ok()?))
        }));
        let mounted = sys::mount_tracefs(&options).and_then(usable);
        mounted.or_else(|cause| read_only.ok_or(cause)).map_err(refusal)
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
            if system != "ftrace" && !system.starts_with(GROUP_PREFIX) {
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
