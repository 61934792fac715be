//! The mounts that a process sees.

use std::path::PathBuf;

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
