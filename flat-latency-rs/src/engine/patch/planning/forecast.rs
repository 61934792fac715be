//! Tells beforehand which functions `auto` would patch.

use super::faults::may_recover_from_faults;
use super::functions::{Functions, OPEN_TAIL, Outlines};
use crate::symbols::decode::patching::Faults;
use crate::symbols::decode::{Code, Location, Reserved};

pub(crate) struct Forecast<'a> {
    files: &'a [Code<'a>],
    outlines: Outlines,
    faults: Faults,
}

impl<'a> Forecast<'a> {
    /// `files` are a program and its libraries. If it is running, `has_handler` says whether it has
    /// a handler for faults.
    pub fn new(files: &'a [Code<'a>], has_handler: Option<bool>) -> Self {
        let may_recover = may_recover_from_faults(files, has_handler);
        let faults = if may_recover { Faults::Leave } else { Faults::Move };
        Self { files, outlines: Outlines::default(), faults }
    }

    /// What keeps the function from being patched, if it were the only one.
    pub fn hindrance(&mut self, function: Location) -> Option<Hindrance> {
        let (files, outlines) = (self.files, &mut self.outlines);
        let mut functions = Functions::new(files, outlines, self.faults, |_| Reserved::default());
        let reason = match functions.patch(function) {
            Ok(()) if functions.follow(function) => return None,
            Ok(()) => return Some(Hindrance { reason: OPEN_TAIL, is_patchable: true }),
            Err(reason) => reason,
        };
        let mut functions = Functions::new(files, outlines, Faults::Skip, |_| Reserved::default());
        let is_patchable = self.faults == Faults::Leave && functions.patch(function).is_ok();
        Some(Hindrance { reason, is_patchable })
    }
}

/// Why `auto` would leave a function to uprobes.
#[derive(Clone, Copy)]
pub(crate) struct Hindrance {
    pub reason: &'static str,
    /// Whether `--engine patch` would take it all the same, and say what it misses.
    pub is_patchable: bool,
}
