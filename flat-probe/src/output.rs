//! Where results and remarks go.

use crate::args;
use crate::text::{Safe, is_unsafe};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use std::fmt::{Display, Write as _};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// One line on standard error, in one write, so that a command's own output cannot split it.
pub fn say(remark: impl Display) {
    let line = format!("flat-probe: {}\n", Safe(&remark.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

enum Sink {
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

pub struct Output {
    sink: Sink,
    pub is_json: bool,
}

impl Output {
    /// Fails now, rather than after the run, if the file cannot be written.
    pub fn open(arguments: &args::Output) -> Result<Self> {
        let Some(path) = arguments.output.as_deref().filter(|path| *path != Path::new("-")) else {
            return Ok(Self { sink: Sink::Stdout, is_json: arguments.json });
        };
        let has_extension = |wanted| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        if has_extension("html") {
            bail!(flat_latency::Error::Usage(
                "this version does not write HTML: name a .json or a text file".into()
            ));
        }
        // A device, a pipe or /dev/stdout cannot be replaced.
        let is_special = path.starts_with("/dev/fd")
            || path.starts_with("/proc")
            || path.parent() == Some(Path::new("/dev"));
        let sink = if is_special || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            OpenOptions::new().append(true).open(path).map(|file| Sink::Open {
                length: file.metadata().map_or(0, |found| found.len()),
                file,
                path: path.into(),
            })
        } else {
            let path = path.canonicalize().unwrap_or_else(|_| path.into());
            draft(&path).map(|_| Sink::Pending(path))
        };
        Ok(Self {
            sink: sink.with_context(|| cannot_write(path))?,
            is_json: arguments.json || has_extension("json"),
        })
    }

    pub fn is_stdout(&self) -> bool {
        matches!(self.sink, Sink::Stdout)
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.sink, Sink::Closed)
    }

    /// Writes `result` as one line of JSON, or else what `draw` makes of it.
    pub fn write<T: Serialize>(
        &mut self,
        result: &T,
        draw: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        self.write_text(&if self.is_json { json_line(result)? } else { draw(result) })
    }

    /// Text on standard output has its warnings in it; otherwise nobody may be looking.
    pub fn warn<'a>(&self, warnings: impl Iterator<Item = &'a String>) {
        let unseen = warnings.filter(|_| self.is_json || !self.is_stdout());
        unseen.for_each(|warning| say(format_args!("warning: {warning}")));
    }

    pub fn write_text(&mut self, text: &str) -> Result<()> {
        let outcome = match &mut self.sink {
            Sink::Closed => Ok(()),
            Sink::Stdout => {
                io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
            }
            Sink::Open { file, length, .. } => {
                let written =
                    file.write_all(text.as_bytes()).map(|()| *length += text.len() as u64);
                written.inspect_err(|_| drop(file.set_len(*length)))
            }
            Sink::Pending(path) => {
                let path = path.clone();
                replace(&path, text)
                    .map(|file| self.sink = Sink::Open { file, path, length: text.len() as u64 })
            }
        };
        match (outcome, &self.sink) {
            (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.sink = Sink::Closed
            }
            (outcome, Sink::Pending(path) | Sink::Open { path, .. }) => {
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

fn replace(path: &Path, text: &str) -> io::Result<File> {
    let draft = draft(path)?;
    draft.as_file().write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    Ok(draft.persist(path)?)
}

/// JSON lets some characters through that a terminal would act on.
pub fn json_line(result: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(result)?;
    if json.bytes().all(|byte| byte < 0x7f) {
        return Ok(json + "\n");
    }
    let mut line = String::with_capacity(json.len() + 1);
    for letter in json.chars() {
        if is_unsafe(letter) {
            write!(line, "\\u{:04x}", u32::from(letter))?
        } else {
            line.push(letter)
        }
    }
    Ok(line + "\n")
}
