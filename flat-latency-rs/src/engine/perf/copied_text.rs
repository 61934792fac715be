//! Commands that are known to copy their own code, usually to huge pages.
//!
//! The copy holds the breakpoints of uprobes, which the kernel does not know there. So the first
//! probed call kills the program with SIGTRAP. A run reports any other program that does this.

use crate::model::error::{Error, Result};
use crate::plan::{Place, Plan};
use crate::symbols::binaries::variable;
use std::process::Command;

/// A setting that makes a program copy its code.
struct Setting {
    /// Part of an argument, or of the variable's value.
    text: &'static str,
    variable: &'static str,
    /// Part of the name of the file that is copied. If it is empty, that is the executable.
    file: &'static str,
}

const SETTINGS: [Setting; 6] = [
    Setting { text: "--use-largepages=on", variable: "NODE_OPTIONS", file: "node" },
    Setting { text: "--use-largepages=silent", variable: "NODE_OPTIONS", file: "node" },
    Setting { text: "opcache.huge_code_pages=1", variable: "", file: "php" },
    Setting { text: "liblppreload", variable: "LD_PRELOAD", file: "" },
    Setting { text: "R", variable: "HUGETLB_ELFMAP", file: "" },
    Setting { text: "--use-largepages on", variable: "NODE_OPTIONS", file: "node" },
];

pub(super) fn refuse_copied_text(command: &Command, plan: &Plan) -> Result<()> {
    let arguments = Vec::from_iter(command.get_args().map(|word| word.to_string_lossy())).join(" ");
    for setting in &SETTINGS {
        let value = variable(command, setting.variable).unwrap_or_default();
        let cause = if value.to_string_lossy().contains(setting.text) {
            setting.variable
        } else if !setting.file.is_empty() && arguments.contains(setting.text) {
            setting.text
        } else {
            continue;
        };
        for site in &plan.sites {
            let Place::User { file, .. } = &site.place else { continue };
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            let is_copied = match setting.file {
                "" => Some(file.id) == plan.executable,
                part => name.contains(part),
            };
            if is_copied {
                return Err(Error::Unsupported(format!(
                    "with {cause}, {name} copies its own code, and the copy of a probe would kill it: run it without that"
                )));
            }
        }
    }
    Ok(())
}
