//! The lines of a saved trace on their way out. They wait in a temporary file, not in memory.

use crate::output::{Output, PageText, json_line};
use crate::{html, text};
use anyhow::{Context, Result};
use flat_latency::saved::Document;
use flat_latency::trace::Entry;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use tempfile::SpooledTempFile;

/// A trace of up to this many bytes needs no file.
const KEPT_IN_MEMORY: usize = 1 << 20;

pub struct Spool {
    lines: BufWriter<SpooledTempFile>,
    is_json: bool,
    is_empty: bool,
    /// `None` if no page is wanted.
    page: Option<PageText>,
}

impl Spool {
    pub fn new(output: &Output) -> Self {
        Self {
            lines: BufWriter::new(tempfile::spooled_tempfile(KEPT_IN_MEMORY)),
            is_json: output.is_json,
            is_empty: true,
            page: output.has_page().then(PageText::default),
        }
    }

    pub fn add(&mut self, document: &Document, entry: &Entry) -> Result<()> {
        let is_first = std::mem::take(&mut self.is_empty);
        let draw = || text::trace::entries([entry], is_first);
        if let Some(page) = self.page.as_mut().filter(|page| page.has_room()) {
            page.add(&draw());
        }
        let line = if self.is_json { json_line(document)? } else { draw() };
        self.lines.write_all(line.as_bytes()).with_context(cannot_spool)
    }

    /// Writes `gap` and the lines, and returns their part of the page.
    pub fn write(mut self, gap: &str, output: &mut Output) -> Result<String> {
        self.lines.rewind().with_context(cannot_spool)?;
        output.copy(BufReader::new(gap.as_bytes().chain(self.lines.get_mut())))?;
        Ok(self.page.map(|page| html::verbatim(page.as_str())).unwrap_or_default())
    }
}

fn cannot_spool() -> String {
    let directory = tempfile::env::temp_dir();
    format!("cannot keep its lines in {}: set TMPDIR to a place with room", directory.display())
}
