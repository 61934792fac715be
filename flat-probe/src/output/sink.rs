//! Standard output or a file, which holds whole results or is left as it was.

use anyhow::{Context, Result};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::NamedTempFile;

pub enum Sink {
    Stdout,
    /// Nothing is written yet. The first result replaces the file whole, or not at all.
    Pending(PathBuf),
    /// Later results are appended. `length` is where the last whole one ended.
    Open {
        file: File,
        path: PathBuf,
        length: u64,
    },
    /// The reader has gone.
    Closed,
}

impl Sink {
    /// Fails now, rather than after the run, if the file cannot be written.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self::Stdout);
        };
        // A device, a pipe or /dev/stdout cannot be replaced.
        let is_special = path.starts_with("/dev/fd")
            || path.starts_with("/proc")
            || path.parent() == Some(Path::new("/dev"));
        let sink = if is_special || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            OpenOptions::new().append(true).open(path).map(|file| Self::Open {
                length: file.metadata().map_or(0, |found| found.len()),
                file,
                path: path.into(),
            })
        } else {
            let path = path.canonicalize().unwrap_or_else(|_| path.into());
            draft(&path).map(|_| Self::Pending(path))
        };
        sink.with_context(|| cannot_write(path))
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        let outcome = match self {
            Self::Closed => Ok(()),
            Self::Stdout => write_patiently(&mut io::stdout(), text),
            Self::Open { file, length, .. } => {
                let written =
                    file.write_all(text.as_bytes()).map(|()| *length += text.len() as u64);
                written.inspect_err(|_| drop(file.set_len(*length)))
            }
            Self::Pending(path) => replace(path, text.as_bytes()).map(|replaced| *self = replaced),
        };
        match (outcome, &*self) {
            (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => *self = Self::Closed,
            (outcome, Self::Pending(path) | Self::Open { path, .. }) => {
                // The measurement may have been hard to come by.
                let rescue = |_: &io::Error| drop(io::stderr().write_all(text.as_bytes()));
                outcome
                    .inspect_err(rescue)
                    .with_context(|| cannot_write(path) + " (the result is above)")?;
            }
            (outcome, _) => outcome.context("cannot write to standard output")?,
        }
        Ok(())
    }

    /// As [`Self::write`], for a result that is not text, and is the only one.
    pub fn write_binary(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Closed => Ok(()),
            Self::Stdout => {
                io::stdout().write_all(bytes).context("cannot write to standard output")
            }
            Self::Open { file, path, .. } => {
                file.write_all(bytes).with_context(|| cannot_write(path))
            }
            Self::Pending(path) => {
                replace(path, bytes).map(drop).with_context(|| cannot_write(path))
            }
        }
    }

    /// As [`Self::write`], for more lines than fit in memory.
    pub fn copy(&mut self, mut lines: impl BufRead) -> Result<()> {
        const CHUNK: usize = 64 << 10;
        if let Self::Pending(path) = self {
            *self = replace(path, lines).with_context(|| cannot_write(path))?;
            return Ok(());
        }
        let mut chunk = String::new();
        while !matches!(self, Self::Closed) && lines.read_line(&mut chunk)? > 0 {
            if chunk.len() >= CHUNK {
                self.write(&std::mem::take(&mut chunk))?;
            }
        }
        self.write(&chunk)
    }
}

/// A started command shares this program's streams, and may have made them non-blocking.
pub fn write_patiently(stream: &mut impl Write, text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    loop {
        let outcome = match rest {
            [] => stream.flush().map(|()| 0),
            _ => stream.write(rest),
        };
        match outcome {
            Ok(_) if rest.is_empty() => return Ok(()),
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(2));
            }
            Err(error) => return Err(error),
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// An empty file beside `path`, with the permissions that `path` has or would get.
fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let directory =
        path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    // Its absence is the likely mistake, and this names no temporary file.
    fs::metadata(directory)?;
    let draft = tempfile::Builder::new()
        .prefix(".flat-probe")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    if let Ok(existing) = fs::metadata(path) {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    Ok(draft)
}

fn replace(path: &Path, mut contents: impl Read) -> io::Result<Sink> {
    let draft = draft(path)?;
    if let Ok(existing) = fs::metadata(path) {
        let keeps_owner =
            fchown(draft.as_file(), Some(existing.uid()), Some(existing.gid())).is_ok();
        // A new file would belong to someone else, or leave the old one's other names behind.
        if !keeps_owner || existing.nlink() > 1 {
            let mut file = File::create(path)?;
            let length = io::copy(&mut contents, &mut file)?;
            return Ok(Sink::Open { file, path: path.into(), length });
        }
    }
    let length = io::copy(&mut contents, &mut draft.as_file())?;
    draft.as_file().sync_data()?;
    Ok(Sink::Open { file: draft.persist(path)?, path: path.into(), length })
}
