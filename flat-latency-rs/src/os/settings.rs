//! Single values in `/proc` and `/sys`.

use std::fs;

/// The value of one line of a task's `status`.
pub(crate) fn status(tid: impl std::fmt::Display, key: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{tid}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// The trimmed contents of a file in `/proc` or `/sys`.
pub(crate) fn setting(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}
