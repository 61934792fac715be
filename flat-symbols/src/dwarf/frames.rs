//! The functions and lines that one instruction stands for.

use super::units::get_or_try;
use super::{DebugInfo, Slice};
use crate::{Error, Line};

/// No compiler inlines this deeply, and damaged DWARF may claim to.
const MAX_FRAMES: usize = 256;

/// A function of the source that is under way at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFrame {
    /// Its symbol, or else its plain name.
    pub symbol: Option<String>,
    /// The line that it has reached.
    pub line: Option<Line>,
}

impl<'a> DebugInfo<'a> {
    pub(super) fn line_tables(&self) -> Result<&addr2line::Context<Slice<'a>>, Error> {
        get_or_try(&self.lines, || Ok(addr2line::Context::from_dwarf(self.units.checked_dwarf()?)?))
    }

    /// The innermost comes first, and each but the last was inlined into the next. A split unit
    /// gives only the innermost line.
    pub fn frames_at(&self, address: u64) -> Result<Vec<SourceFrame>, Error> {
        let mut found = self.line_tables()?.find_frames(address).skip_all_loads()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next()?.filter(|_| frames.len() < MAX_FRAMES) {
            let symbol =
                frame.function.map(|function| function.name.to_string_lossy().into_owned());
            let line = frame
                .location
                .and_then(|it| Some(Line { file: it.file?.into(), number: it.line? }));
            frames.push(SourceFrame { symbol, line });
        }
        Ok(frames)
    }
}
