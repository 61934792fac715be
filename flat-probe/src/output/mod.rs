//! Where results and remarks go, and in which format.

mod sink;

use crate::args::{self, Streams};
use crate::html;
use crate::text::warnings::Shown;
use crate::text::{Safe, is_unsafe};
use anyhow::{Result, bail};
use flat_latency::Error;
use serde::Serialize;
pub use sink::Sink;
use std::fmt::{Display, Write as _};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The text that a page holds, of a view that has no charts. It ends at a size that browsers open.
#[derive(Default)]
pub struct PageText(String);

impl PageText {
    const LONGEST: usize = 8 << 20;

    pub fn has_room(&self) -> bool {
        self.0.len() < Self::LONGEST
    }

    pub fn add(&mut self, text: &str) {
        self.0 += text;
        if !self.has_room() {
            self.0 += "\n(The rest is left out.)\n";
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One line on standard error, in one write, so that a command's own output cannot split it.
pub fn say(remark: impl Display) {
    let line = format!("flat-probe: {}\n", Safe(&remark.to_string()));
    let _ = sink::write_patiently(&mut io::stderr(), &line);
}

pub struct Output {
    /// `None` if the page is all that is wanted.
    sink: Option<Sink>,
    pages: Vec<Sink>,
    /// What has been drawn, if there is a page for it.
    drawn: PageText,
    pub is_json: bool,
    warned: Shown,
}

impl Output {
    /// Fails now, rather than after the run, if a file cannot be written.
    pub fn open(arguments: &args::Output) -> Result<Self> {
        let path = arguments.output.as_deref();
        let has_extension = |wanted| {
            path.and_then(|path| path.extension())
                .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        if let Some((one, other)) = path.zip(arguments.html.as_deref())
            && is_same_file(one, other)
            && !has_extension("html")
        {
            bail!(Error::Usage(format!(
                "-o and --html both name {}: give the page another name",
                one.display()
            )));
        }
        let is_page = has_extension("html") && !arguments.json;
        let pages = path.filter(|_| is_page).into_iter().chain(arguments.html.as_deref());
        Ok(Self {
            sink: (!is_page).then(|| Sink::open(path)).transpose()?,
            pages: pages.map(|path| Sink::open(Some(path))).collect::<Result<_>>()?,
            drawn: PageText::default(),
            is_json: arguments.json || has_extension("json"),
            warned: Shown::default(),
        })
    }

    /// Refuses to overwrite one of `inputs`. With `keeps_json`, JSON output holds all that they do.
    pub fn open_apart(
        arguments: &args::Output,
        inputs: &[impl AsRef<Path>],
        keeps_json: bool,
    ) -> Result<Self> {
        let output = Self::open(arguments)?;
        let lossy = arguments.output.iter().filter(|_| !(keeps_json && output.is_json));
        for path in lossy.chain(&arguments.html) {
            if inputs.iter().any(|input| is_same_file(input.as_ref(), path)) {
                bail!(Error::Usage(format!(
                    "{} is an input, and would be overwritten: write to another file",
                    path.display()
                )));
            }
        }
        Ok(output)
    }

    fn is_stdout(&self) -> bool {
        matches!(self.sink, Some(Sink::Stdout))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.sink, Some(Sink::Closed))
    }

    pub fn has_page(&self) -> bool {
        !self.pages.is_empty()
    }

    pub fn streams(&self) -> Streams {
        if self.is_json && self.is_stdout() { Streams::OffStdout } else { Streams::Inherited }
    }

    /// Writes `result` as one line of JSON, or else what `draw` makes of it.
    pub fn write<T: Serialize>(
        &mut self,
        result: &T,
        draw: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        self.write_either(|| json_line(result), || draw(result))
    }

    pub fn write_either(
        &mut self,
        json: impl FnOnce() -> Result<String>,
        draw: impl FnOnce() -> String,
    ) -> Result<()> {
        let has_room = self.has_page() && self.drawn.has_room();
        let text = if has_room || !self.is_json { draw() } else { String::new() };
        if has_room {
            self.drawn.add(&text);
        }
        let text = if self.is_json { json()? } else { text };
        self.sink.iter_mut().try_for_each(|sink| sink.write(&text))
    }

    /// Writes lines that are already in the right format, and are not for the page.
    pub fn copy(&mut self, lines: impl io::BufRead) -> Result<()> {
        self.sink.as_mut().map_or(Ok(()), |sink| sink.copy(lines))
    }

    /// Text on standard output has its warnings in it; otherwise nobody may be looking.
    pub fn warn(&mut self, warnings: &[String]) {
        if self.is_json || !self.is_stdout() {
            self.warn_aloud(warnings);
        }
    }

    /// Says each kind of warning once.
    pub fn warn_aloud(&mut self, warnings: &[String]) {
        for warning in warnings {
            if self.warned.note(warning) {
                say(format_args!("warning: {warning}"));
            }
        }
    }

    /// Writes the page, if one is wanted: `charts`, or else what has been drawn.
    pub fn finish(mut self, charts: Option<String>) -> Result<()> {
        let page = || html::page(&charts.unwrap_or_else(|| html::verbatim(self.drawn.as_str())));
        let page = (!self.pages.is_empty()).then(page).unwrap_or_default();
        self.pages.iter_mut().try_for_each(|sink| sink.write(&page))
    }
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    match [one, other].map(std::fs::metadata) {
        [Ok(one), Ok(other)] => {
            one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino())
        }
        _ => one == other && one != Path::new("-"),
    }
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
