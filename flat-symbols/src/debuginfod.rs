//! Fetches debug files from the servers that `DEBUGINFOD_URLS` names, with `curl`. The cache is the
//! one that gdb and the other clients use.

use crate::Error;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A server that stays silent for this long is given up.
const PATIENCE_SECONDS: &str = "20";
/// `curl`'s exit status when the server answers with an error, as for a file that it lacks.
const REFUSED: i32 = 22;

/// The debug file of this build, if the variable is set and a server has it. `is_right` checks a download.
pub fn fetch(build_id: &str, is_right: impl Fn(&File) -> bool) -> Result<Option<File>, Error> {
    let servers = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    let is_build_id =
        !build_id.is_empty() && build_id.bytes().all(|digit| digit.is_ascii_hexdigit());
    if servers.trim().is_empty() || !is_build_id {
        return Ok(None);
    }
    let directory = cache().join(build_id);
    let path = directory.join("debuginfo");
    if let Some(file) = File::open(&path).ok().filter(&is_right) {
        return Ok(Some(file));
    }
    let unwritable =
        |cause| Error::Fetch(format!("cannot write to {}: {cause}", directory.display()));
    let mut failure = None;
    for server in servers.split_whitespace().filter(|word| word.contains("://")) {
        fs::create_dir_all(&directory).map_err(unwritable)?;
        let draft = tempfile::NamedTempFile::new_in(&directory).map_err(unwritable)?;
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
        curl.args([
            "--connect-timeout",
            PATIENCE_SECONDS,
            "--speed-time",
            PATIENCE_SECONDS,
            "--url",
        ]);
        curl.arg(format!("{}/buildid/{build_id}/debuginfo", server.trim_end_matches('/')));
        let output = curl.stdin(Stdio::null()).stdout(draft.reopen()?).output();
        let output = output.map_err(|cause| Error::Fetch(format!("cannot run curl: {cause}")))?;
        match output.status.code() {
            Some(0) if is_right(draft.as_file()) => {
                return Ok(Some(draft.persist(&path).map_err(|failed| unwritable(failed.error))?));
            }
            Some(0) => failure = Some(format!("{server} sent a file of another build")),
            Some(REFUSED) => {}
            _ => {
                failure =
                    Some(format!("{server}: {}", String::from_utf8_lossy(&output.stderr).trim()))
            }
        }
    }
    let _ = fs::remove_dir(&directory);
    failure.map_or(Ok(None), |failure| Err(Error::Fetch(failure)))
}

fn cache() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    variable("DEBUGINFOD_CACHE_PATH").unwrap_or_else(|| {
        let home = || variable("HOME").unwrap_or_else(std::env::temp_dir).join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("debuginfod_client")
    })
}
