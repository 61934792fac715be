//! The ELF files of a target, held open so that the file probed is the file read.

mod control_blocks;
mod debug;
mod dynamic;
mod search;
mod sources;
mod startup;

pub(crate) use control_blocks::BlockInFile;
pub(crate) use search::{Binaries, has_short_name};
pub(crate) use startup::variable;

use crate::model::error::{Error, OrCannot, Result};
use crate::model::mapping::Mapping;
use crate::os::kernel::is_on_fuse;
use crate::os::procfs::{self, descriptor_path};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use sdt_reader::{Architecture, Elf, Marker};
use std::cell::OnceCell;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) const NATIVE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

const FUSE_ADVICE: &str = "It is on a FUSE mount, as an AppImage is, and only the user who mounted that \
    may read it, not even root. Run flat-probe as that user, mount it with allow_root, or run an unpacked copy";

/// The same for one file seen through several overlay mounts, whose device numbers differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    inode: u32,
    size: u64,
    changed: (i64, i64),
}

impl FileId {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino() as u32,
            size: metadata.size(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// What an engine needs of a file.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub file: File,
    pub id: FileId,
    /// The path as the target sees it.
    pub path: PathBuf,
    pub build_id: Option<String>,
}

impl OpenFile {
    /// Devices differ between views of an overlay, so this goes by the inode alone.
    pub fn is_mapped_by(&self, mapping: &Mapping) -> bool {
        self.has_inode(mapping.file.inode)
    }

    pub fn has_inode(&self, inode: u64) -> bool {
        inode != 0 && self.id.inode == inode as u32
    }

    /// Whether a process finds this file at `path`. One that has gone is taken to see what we see.
    pub fn is_at(&self, pid: u32, path: &Path) -> bool {
        let found = Root::Process(pid).open(path).or_else(|_| Root::Ours.open(path));
        found.and_then(|file| file.metadata()).is_ok_and(|found| FileId::of(&found) == self.id)
    }

    /// Returns the path without links, as a mapping spells it.
    pub fn real_path(&self) -> PathBuf {
        let found = std::fs::read_link(descriptor_path(&self.file)).unwrap_or_default();
        let is_deleted = found.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        if found.is_absolute() && !is_deleted { found } else { self.path.clone() }
    }

    pub fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

pub(crate) struct Binary {
    pub open: Arc<OpenFile>,
    pub elf: Elf,
    root: Root,
    markers: OnceCell<Vec<Marker>>,
    sources: sources::Sources,
}

impl Binary {
    pub fn new(file: File, path: PathBuf, root: Root) -> Result<Self> {
        let failed = |cause| Error::Elf { path: path.to_string_lossy().into_owned(), cause };
        let metadata = file.metadata().or_cannot(format!("examine {}", path.display()))?;
        if !metadata.is_file() {
            return Err(failed(sdt_reader::Error::NotRegular));
        }
        let elf = file.try_clone().map_err(Into::into).and_then(Elf::from_file).map_err(failed)?;
        let open = OpenFile { file, id: FileId::of(&metadata), build_id: elf.build_id(), path };
        Ok(Self {
            open: Arc::new(open),
            elf,
            root,
            markers: OnceCell::new(),
            sources: Default::default(),
        })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: io::Error| Error::Elf {
            path: path.to_string_lossy().into_owned(),
            cause: cause.into(),
        };
        Self::new(Root::Ours.open(path).map_err(failed)?, path.to_owned(), Root::Ours)
    }

    /// The file behind a mapping, even if it has been deleted or replaced.
    pub fn mapped(pid: u32, mapping: &Mapping) -> Result<Self> {
        let task = procfs::live_thread(pid);
        let Mapping { addresses, path, .. } = mapping;
        let root = Root::Process(task);
        // Only root may follow `map_files`; for others, a path must still lead to the same inode.
        let is_same =
            |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.file.inode);
        let by_path = || {
            let candidates = [
                root.open(path),
                open_nonblocking(format!("/proc/{task}/exe")),
                open_nonblocking(path),
            ];
            candidates.into_iter().flatten().find(is_same)
        };
        let in_place = format!("/proc/{task}/map_files/{:x}-{:x}", addresses.start, addresses.end);
        let file = match open_nonblocking(in_place) {
            Ok(file) if is_same(&file) => Ok(file),
            // Something else may be mapped there by now, such as a patched copy.
            other => by_path().map_or(other, Ok),
        };
        let action = format!("open {} of process {pid}", path.display());
        match file {
            Err(cause)
                if cause.kind() == io::ErrorKind::PermissionDenied && is_on_fuse(task, mapping) =>
            {
                Err(Error::Refused { action, cause, advice: FUSE_ADVICE.into() })
            }
            file => Self::new(file.or_cannot(action)?, path.clone(), root),
        }
    }

    pub fn error(&self, cause: sdt_reader::Error) -> Error {
        Error::Elf { path: self.open.name(), cause }
    }

    pub fn markers(&self) -> Result<&[Marker]> {
        if let Some(markers) = self.markers.get() {
            return Ok(markers);
        }
        let markers = self.elf.markers().map_err(|cause| self.error(cause))?;
        Ok(self.markers.get_or_init(|| markers))
    }

    /// Whether this machine runs its code.
    pub fn is_native(&self) -> bool {
        self.elf.architecture() == NATIVE && self.elf.address_size() == 8
    }

    pub fn is_go(&self) -> bool {
        self.elf.section_range(".go.buildinfo").is_some()
    }

    fn absolute_path(&self) -> PathBuf {
        let path = &self.open.path;
        match self.root {
            Root::Ours => path.canonicalize().unwrap_or_else(|_| path.clone()),
            Root::Process(_) => path.clone(),
        }
    }
}

/// A file system as some process sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Root {
    Ours,
    Process(u32),
}

impl Root {
    pub fn open(self, path: &Path) -> io::Result<File> {
        let Self::Process(task) = self else { return open_nonblocking(path) };
        open_in_root(&File::open(format!("/proc/{task}/root"))?, path)
    }
}

/// Finds a path without opening it. An absolute symbolic link stays inside `root`.
pub(crate) fn find_in_root(root: &File, path: &Path) -> io::Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT);
    Ok(openat2(root, path, how)?.into())
}

/// Opens a regular file there.
pub(crate) fn open_in_root(root: &File, path: &Path) -> io::Result<File> {
    let found = find_in_root(root, path)?;
    // The target chose this path, and merely opening a device can have effects.
    if !found.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    open_nonblocking(descriptor_path(&found))
}

/// Opening a pipe must not hang.
fn open_nonblocking(path: impl AsRef<Path>) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
