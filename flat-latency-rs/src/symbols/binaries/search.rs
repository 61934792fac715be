//! Which files a target has loaded, and which of them a `FILE` means.

use super::{Binary, Root, startup};
use crate::model::error::{Error, Result};
use crate::os::procfs;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

pub(crate) struct Binaries {
    /// The first target's executable comes first.
    pub loaded: Vec<Rc<Binary>>,
    /// Mapped files that could not be read.
    pub unreadable: Vec<(PathBuf, Error)>,
    roots: Vec<Root>,
    library_path: Option<OsString>,
}

impl Binaries {
    pub fn of_command(command: &Command) -> Result<Self> {
        Ok(Self {
            loaded: startup::files(command)?.into_iter().map(Rc::new).collect(),
            unreadable: Vec::new(),
            roots: vec![Root::Ours],
            library_path: startup::variable(command, "LD_LIBRARY_PATH"),
        })
    }

    /// For a target that is no set of processes, so that every probe names its file.
    pub fn none() -> Self {
        Self {
            loaded: Vec::new(),
            unreadable: Vec::new(),
            roots: vec![Root::Ours],
            library_path: None,
        }
    }

    /// Each of `named` must be readable; others of `family` may have exited.
    pub fn of_processes(named: &[u32], family: &[u32]) -> Result<Self> {
        let mut binaries = Self::none();
        let owners = if named.is_empty() { &family[..family.len().min(1)] } else { named };
        binaries
            .roots
            .splice(..0, owners.iter().map(|pid| Root::Process(procfs::live_thread(*pid))));
        let mut seen = HashSet::new();
        for &pid in named.iter().chain(family.iter().filter(|pid| !named.contains(pid))) {
            let mut mappings = match procfs::mappings(pid) {
                Err(error) if named.contains(&pid) => return Err(error),
                other => other.unwrap_or_default(),
            };
            let executable = procfs::executable(pid).unwrap_or_default();
            mappings.sort_by_key(|mapping| mapping.path != executable);
            for mapping in mappings
                .iter()
                .filter(|mapping| mapping.executable && seen.insert(mapping.file.clone()))
            {
                match Binary::mapped(pid, mapping) {
                    Ok(binary) => binaries.add(binary),
                    // Compilers at run time map files of their own making.
                    Err(Error::Elf {
                        cause: sdt_reader::Error::NotElf(_) | sdt_reader::Error::NotRegular,
                        ..
                    }) => {}
                    Err(error) => binaries.unreadable.push((mapping.path.clone(), error)),
                }
            }
        }
        let Some(first) = named.first().filter(|_| binaries.loaded.is_empty()) else {
            return Ok(binaries);
        };
        let has_memory = procfs::status(procfs::live_thread(*first), "VmLib").is_some();
        Err(binaries.unreadable.pop().filter(|_| has_memory).map_or_else(
            || Error::NotFound(format!("process {first} has no program loaded: it has exited, is in the middle of exec, or is a kernel thread")),
            |(_, error)| error,
        ))
    }

    fn add(&mut self, binary: Binary) {
        if self.loaded.iter().all(|known| known.open.id != binary.open.id) {
            self.loaded.push(Rc::new(binary));
        }
    }

    /// The files that `file` names; without it, all that are loaded.
    pub fn select(&self, file: Option<&str>) -> Result<Vec<Rc<Binary>>> {
        let Some(file) = file else { return Ok(self.loaded.clone()) };
        let is_path = file.contains('/');
        let wanted = real_path(Path::new(file));
        // A running process keeps the file that it mapped, whatever is at that path now.
        let is_named = |binary: &&Rc<Binary>| {
            if is_path {
                binary.open.path == Path::new(file) || Some(&binary.open.path) == wanted.as_ref()
            } else {
                has_short_name(&binary.open.path, file)
            }
        };
        let loaded: Vec<_> = self.loaded.iter().filter(is_named).cloned().collect();
        if !loaded.is_empty() {
            return Ok(loaded);
        }
        for &root in &self.roots {
            let candidates = if is_path { Vec::new() } else { self.installed(root, file) };
            let given = (root == Root::Ours || file.starts_with('/')).then(|| PathBuf::from(file));
            let mut failure = None;
            for path in given.into_iter().chain(candidates) {
                match root.open(&path).map(|open| Binary::new(open, path, root)) {
                    Ok(Ok(binary)) => return Ok(vec![self.known(binary)]),
                    Ok(Err(error)) => failure = failure.or(Some(error)),
                    Err(cause)
                        if is_path && cause.kind() == std::io::ErrorKind::PermissionDenied =>
                    {
                        failure = Some(Error::Io { action: format!("open {file}"), cause });
                    }
                    Err(_) => {}
                }
            }
            failure.map_or(Ok(()), Err)?;
        }
        Err(Error::NotFound(if is_path {
            format!("there is no file {file}, in the target's root or in ours")
        } else {
            format!("no loaded file, installed library or program is named `{file}`: give its path")
        }))
    }

    fn known(&self, binary: Binary) -> Rc<Binary> {
        let same = self.loaded.iter().find(|known| known.open.id == binary.open.id);
        same.cloned().unwrap_or_else(|| Rc::new(binary))
    }

    /// Libraries and programs of this short name that the target has not loaded yet.
    fn installed(&self, root: Root, name: &str) -> Vec<PathBuf> {
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        let standard = ["/usr/local/lib", "/usr/lib", "/lib"].into_iter().flat_map(|base| {
            [format!("{base}/{multiarch}"), format!("{base}64"), base.to_owned()].map(PathBuf::from)
        });
        let mut found = Vec::new();
        for directory in self.library_path.iter().flat_map(std::env::split_paths).chain(standard) {
            let seen_from_here = match root {
                Root::Ours => directory.clone(),
                Root::Process(task) => format!("/proc/{task}/root{}", directory.display()).into(),
            };
            let entries = fs::read_dir(seen_from_here).into_iter().flatten().flatten();
            let mut here: Vec<_> = entries.map(|entry| directory.join(entry.file_name())).collect();
            here.retain(|path| has_short_name(path, name));
            here.sort_unstable_by(|one, other| other.cmp(one));
            found.append(&mut here);
        }
        let programs = std::env::var_os("PATH").unwrap_or_default();
        found.extend(std::env::split_paths(&programs).map(|directory| directory.join(name)));
        found
    }
}

/// `path` without links, even if its last part is gone.
fn real_path(path: &Path) -> Option<PathBuf> {
    path.canonicalize()
        .ok()
        .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
}

/// `libc`, `c` and `libc.so` all name `libc.so.6` and `libc-2.31.so`. They also name
/// `libc-a1b2c3d4.so`, as Python's wheels and Cargo rename a library.
pub(crate) fn has_short_name(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_version = |rest: &str| {
        let numbered = rest
            .strip_prefix(['-', '.'])
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
        let is_hashed = rest.strip_prefix('-').is_some_and(|rest| {
            let hash = rest.split(['.', '-']).next().unwrap_or_default();
            hash.len() >= 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
        });
        rest.starts_with(".so") || (numbered || is_hashed) && file.contains(".so")
    };
    let stems = [Some(&*file), file.strip_prefix("lib")];
    file == name
        || stems.into_iter().flatten().any(|stem| stem.strip_prefix(name).is_some_and(is_version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names() {
        let named = |file: &str, name| has_short_name(Path::new(file), name);
        assert!(
            ["libc", "c", "libc.so", "libc.so.6"].iter().all(|name| named("/lib/libc.so.6", name))
        );
        assert!(named("/site/libz-a1b2c3d4.so.1", "libz"));
        assert!(named("/lib/libc-2.31.so", "libc") && named("/bin/postgres", "postgres"));
        assert!(
            ["libcrypt.so.1", "libc-client.so", "libc.a"].iter().all(|file| !named(file, "libc"))
        );
    }
}
