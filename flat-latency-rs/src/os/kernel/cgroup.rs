//! Finding a cgroup, its processes, and how long it was throttled.

use super::mounts::{self, Mount};
use crate::model::error::{Error, OrCannot, Result};
use crate::os::procfs;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Shorter text could be part of any directory's name.
const SHORTEST_CONTAINER_ID: usize = 12;

/// A mounted hierarchy.
struct Hierarchy {
    directory: PathBuf,
    /// The cgroup that `directory` is, as `/proc/PID/cgroup` would spell it.
    root: PathBuf,
    is_unified: bool,
}

impl Hierarchy {
    /// The one that has this controller: its own under version 1, or else the unified one. It is
    /// looked for among the mounts of `viewer`, or of this process.
    fn of(controller: &str, viewer: Option<u32>) -> Option<Self> {
        let has_it = |mount: &Mount| {
            mount.kind == "cgroup2"
                || mount.kind == "cgroup" && mount.options.iter().any(|option| option == controller)
        };
        let hierarchy = |Mount { directory, root, kind, .. }| Self {
            directory,
            root,
            is_unified: kind == "cgroup2",
        };
        let all = mounts::of(viewer).into_iter().filter(has_it).map(hierarchy);
        all.min_by_key(|hierarchy| hierarchy.is_unified)
    }

    /// The directory of a process's cgroup, if this mount shows it.
    fn locate(&self, memberships: &str) -> Option<PathBuf> {
        let wanted = if self.is_unified { "" } else { "cpu" };
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|controller| controller == wanted).then_some(path)
        })?;
        // A cgroup outside our namespace has `..` in its path.
        let below = Path::new(path)
            .strip_prefix(&self.root)
            .ok()
            .filter(|below| !below.starts_with(".."))?;
        Some(self.directory.join(below))
    }

    fn join(&self, path: &str) -> PathBuf {
        self.directory.join(path.trim_start_matches('/'))
    }
}

#[derive(Debug)]
pub(crate) struct Cgroup {
    pub directory: File,
    pub path: PathBuf,
}

impl Cgroup {
    /// `name` is a directory, a path within the hierarchy, or a container's id.
    pub fn find(name: &str) -> Result<Self> {
        let hierarchy = Hierarchy::of("perf_event", None).ok_or_else(|| {
            Error::NotFound(
                "no cgroup file system is mounted: mount cgroup2 at /sys/fs/cgroup".into(),
            )
        })?;
        let device = |path: &Path| {
            fs::metadata(path).ok().filter(|found| found.is_dir()).map(|found| found.dev())
        };
        let candidates = [PathBuf::from(name), hierarchy.join(name)];
        let is_cgroup = |path: &PathBuf| {
            !name.is_empty()
                && device(path).is_some()
                && device(path) == device(&hierarchy.directory)
        };
        let path = match candidates.into_iter().find(is_cgroup) {
            Some(path) => path,
            None => container(name, &hierarchy.directory)?,
        };
        Ok(Self {
            directory: File::open(&path).or_cannot(format!("open {}", path.display()))?,
            path,
        })
    }

    /// Returns the members, without flat's own process.
    pub fn processes(&self) -> Vec<u32> {
        self.members().into_iter().filter(|pid| *pid != std::process::id()).collect()
    }

    /// Returns the processes of this cgroup and of the cgroups below it.
    pub fn members(&self) -> Vec<u32> {
        let members = |directory: PathBuf| {
            fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default()
        };
        let lists = Vec::from_iter(tree(&self.path).into_iter().map(members));
        let pids = lists.iter().flat_map(|list| list.lines()).filter_map(|pid| pid.parse().ok());
        // Processes outside our PID namespace read as 0.
        pids.filter(|pid| *pid != 0).collect()
    }
}

fn container(id: &str, root: &Path) -> Result<PathBuf> {
    let is_id =
        id.len() >= SHORTEST_CONTAINER_ID && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let is_named = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Podman's and CRI-O's monitor has a cgroup with the same id.
        name.split(['-', '.', ':']).any(|part| part.starts_with(id)) && !name.contains("conmon")
    };
    let mut found = if is_id { tree(root) } else { Vec::new() };
    found.retain(is_named);
    found.dedup_by(|inner, outer| inner.starts_with(outer));
    match &found[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::NotFound(format!(
            "there is no cgroup `{id}` under {}: give its path there, or at least {SHORTEST_CONTAINER_ID} digits of a container's id",
            root.display()
        ))),
        [one, other, ..] => Err(Error::NotFound(format!(
            "`{id}` names both {} and {}: give the path",
            one.display(),
            other.display()
        ))),
    }
}

/// `root` and the directories below it, each before its own.
fn tree(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    std::iter::once(root.to_owned()).chain(below.flat_map(|entry| tree(&entry.path()))).collect()
}

/// The cgroups whose CPU limits bind a process: its own, and those above it. `None` if it is in a
/// cgroup that no mount within reach shows.
pub(crate) fn limiting(pid: u32) -> Option<Vec<PathBuf>> {
    let Some(memberships) = procfs::setting(&format!("/proc/{pid}/cgroup")) else {
        return Some(Vec::new());
    };
    for viewer in [None, Some(1), Some(pid)] {
        let Some(hierarchy) = Hierarchy::of("cpu", viewer) else { continue };
        if let Some(own) = hierarchy.locate(&memberships).filter(|own| own.is_dir()) {
            let above = own.ancestors().take_while(|path| path.starts_with(&hierarchy.directory));
            return Some(above.map(Path::to_owned).collect());
        }
    }
    (!memberships.contains("/..")).then(Vec::new)
}

/// In how many periods, and for how many nanoseconds, a cgroup has been throttled.
pub(crate) fn throttling(directory: &Path) -> Option<[u64; 2]> {
    let text = fs::read_to_string(directory.join("cpu.stat")).ok()?;
    let value = |key: &str| {
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
    };
    Some([
        value("nr_throttled")?,
        value("throttled_time").or_else(|| value("throttled_usec")?.checked_mul(1000))?,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_outside_the_namespace_is_not_taken_for_ours() {
        let locate = |root: &str, memberships| {
            Hierarchy { directory: "/mount".into(), root: root.into(), is_unified: true }
                .locate(memberships)
        };
        assert_eq!(locate("/", "0::/app"), Some("/mount/app".into()));
        assert_eq!(locate("/", "0::/../app"), None);
        assert_eq!(locate("/..", "0::/../app"), Some("/mount/app".into()));
    }

    #[test]
    fn a_container_is_found_by_the_start_of_its_id() {
        let root = tempfile::tempdir().unwrap();
        let own = root.path().join("system.slice/libpod-0123456789abcdef.scope");
        for path in
            [own.join("0123456789abcdef"), root.path().join("libpod-conmon-0123456789abcdef.scope")]
        {
            fs::create_dir_all(path).unwrap();
        }
        assert_eq!(container("0123456789ab", root.path()).unwrap(), own);
        assert!(container("0123", root.path()).is_err());
        fs::create_dir(root.path().join("docker-0123456789ab00.scope")).unwrap();
        assert!(
            container("0123456789ab", root.path()).unwrap_err().to_string().contains("names both")
        );
    }
}
