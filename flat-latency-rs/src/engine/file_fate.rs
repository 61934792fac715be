//! Whether a target has run the very file that was probed, rather than another build or copy.

use crate::model::warning::{Warning, WarningCode};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// How many other files of one name are remembered.
const MAX_NAMESAKES: usize = 4;

#[derive(Default)]
pub(super) struct FileFate {
    pub was_mapped: bool,
    /// Whether the target has mapped another file at its path.
    pub was_replaced: bool,
    namesakes: BTreeSet<PathBuf>,
}

impl FileFate {
    pub fn add_namesake(&mut self, path: &Path) {
        if self.namesakes.len() < MAX_NAMESAKES {
            self.namesakes.insert(path.to_owned());
        }
    }

    /// `probes` are those in the file. `is_over` says that the target can no longer load it.
    pub fn warnings(
        &self,
        name: &str,
        probes: &[String],
        is_probed: impl Fn(&Path) -> bool,
        is_over: bool,
    ) -> Vec<Warning> {
        let unmeasured = |code, text: String| Warning::unmeasured_in(probes.to_vec(), code, text);
        let mut warnings = Vec::new();
        if self.was_replaced {
            warnings.push(unmeasured(WarningCode::FileChanged, format!(
                "the target has run another build of {name}, which has no probes, and whose calls are unmeasured: start a new run after each build"
            )));
        }
        if let Some(other) = self.namesakes.iter().find(|path| !is_probed(path)) {
            let text = format!(
                "the target has loaded {}, which has no probes: they are in {name}. Name that file by its path",
                other.display()
            );
            if self.was_mapped {
                warnings.push(Warning::new(WarningCode::FileNotLoaded, text));
            } else {
                warnings.push(unmeasured(WarningCode::FileNotLoaded, text));
            }
        }
        if is_over && !self.was_mapped && warnings.is_empty() {
            let text = format!(
                "the target never loaded {name}, so its probes could not fire: `flat-probe list -p PID` shows the files that a process has"
            );
            warnings.push(Warning::new(WarningCode::FileNotLoaded, text));
        }
        warnings
    }
}
