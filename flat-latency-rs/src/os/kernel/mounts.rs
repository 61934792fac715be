//! The mounts that a process sees.

use crate::model::mapping::Mapping;
use std::path::{Path, PathBuf};

pub(super) struct Mount {
    /// The directory of its file system that it shows. For a cgroup, this is relative to the cgroup
    /// namespace of the reader.
    pub root: PathBuf,
    /// A path to it from this process.
    pub directory: PathBuf,
    pub kind: String,
    /// The options of the file system, not those of this one mount.
    pub options: Vec<String>,
}

/// `None` stands for this process.
pub(super) fn of(pid: Option<u32>) -> Vec<Mount> {
    let process = pid.map_or("self".into(), |pid| pid.to_string());
    let prefix = pid.map_or(String::new(), |pid| format!("/proc/{pid}/root"));
    let text = std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().filter_map(|line| parse(line, &prefix)).collect()
}

/// Whether a file that the process has mapped is served by a program, through FUSE.
pub(crate) fn is_on_fuse(pid: u32, mapping: &Mapping) -> bool {
    let path = format!("/proc/{pid}/root{}", mapping.path.display());
    let holders =
        of(Some(pid)).into_iter().filter(|mount| Path::new(&path).starts_with(&mount.directory));
    let innermost = holders.max_by_key(|mount| mount.directory.components().count());
    innermost.is_some_and(|mount| mount.kind.starts_with("fuse"))
}

fn parse(line: &str, prefix: &str) -> Option<Mount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let mut paths = mount.split(' ').skip(3).map(|path| path.replace("\\040", " "));
    let mut fields = file_system.split(' ');
    Some(Mount {
        root: paths.next()?.into(),
        directory: format!("{prefix}{}", paths.next()?).into(),
        kind: fields.next()?.into(),
        options: fields.nth(1)?.split(',').map(String::from).collect(),
    })
}
