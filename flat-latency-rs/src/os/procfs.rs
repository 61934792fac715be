//! What `/proc` says about processes. Any of them may exit between two reads.

pub(crate) use super::settings::{setting, status};
use crate::model::cpu_list::parse_cpus;
use crate::model::error::{Error, OrCannot, Result};
use crate::model::mapping::{MappedFile, Mapping, without_patches};
use crate::os::advice::access_error;

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The files that a process has mapped. What the patch engine has added is left out.
pub(crate) fn mappings(pid: u32) -> Result<Vec<Mapping>> {
    let all = all_mappings(pid)?;
    Ok(without_patches(&all).filter(|mapping| mapping.file.inode != 0).cloned().collect())
}

/// Anonymous memory too, by address.
pub(crate) fn all_mappings(pid: u32) -> Result<Vec<Mapping>> {
    let text = fs::read(format!("/proc/{}/maps", live_thread(pid)))
        .map_err(|cause| access_error(pid, "read the memory map of", cause))?;
    Ok(text.split(|byte| *byte == b'\n').filter_map(parse_mapping).collect())
}

/// Returns the ranges that can be read, anonymous memory included.
pub(crate) fn readable_ranges(pid: u32) -> Vec<Range<u64>> {
    let text = fs::read(format!("/proc/{}/maps", live_thread(pid))).unwrap_or_default();
    let range = |line: &str| {
        let (start, end) =
            line.split_once(' ').filter(|(_, rest)| rest.starts_with('r'))?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    String::from_utf8_lossy(&text).lines().filter_map(range).collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let (permissions, offset, device, inode) = (field()?, field()?, field()?, field()?);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        file: MappedFile { device: device.to_owned(), inode: inode.parse().ok()? },
        path: OsString::from_vec(unescaped(path)).into(),
    })
}

/// A line break is the one character that the kernel escapes here.
fn unescaped(mut path: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(path.len());
    while let [first, rest @ ..] = path {
        let escaped = path.strip_prefix(b"\\012");
        plain.push(if escaped.is_some() { b'\n' } else { *first });
        path = escaped.unwrap_or(rest);
    }
    plain
}

/// A thread through which to read the process: its first, unless that has exited before the rest.
pub(crate) fn live_thread(pid: u32) -> u32 {
    let other = || threads(pid).into_iter().find(|tid| is_alive(*tid));
    if is_alive(pid) { pid } else { other().unwrap_or(pid) }
}

/// Whether the task exists and has not exited.
pub(crate) fn is_alive(tid: u32) -> bool {
    stat(tid).is_some_and(|stat| !stat.is_dead)
}

/// Whether the process has a thread that has not begun to exit.
pub(crate) fn is_running(pid: u32) -> bool {
    let runs = |tid| stat(tid).is_some_and(|stat| !stat.is_dead && !stat.is_exiting);
    runs(pid) || threads(pid).into_iter().any(runs)
}

/// Fails if `/proc` numbers processes otherwise than system calls do.
pub(crate) fn check_namespace() -> Result<()> {
    match fs::read_link("/proc/self") {
        Ok(seen) if seen == Path::new(&std::process::id().to_string()) => Ok(()),
        _ => Err(Error::Unsupported(
            "/proc is missing or belongs to another PID namespace: mount this one's (unshare --mount-proc)".into(),
        )),
    }
}

pub(crate) struct TaskStat {
    pub name: String,
    pub parent: u32,
    pub is_dead: bool,
    pub is_exiting: bool,
    /// Grows each time that its process reaps a child.
    pub faults_of_children: u64,
    /// Ids are reused, but an id and this time together name a task for good.
    pub start_time: u64,
}

pub(crate) fn stat(tid: u32) -> Option<TaskStat> {
    // `/proc/TID/stat` would add up every thread of the process.
    let text = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&text);
    // The name may hold anything, brackets and spaces too.
    let (head, tail) = text.rsplit_once(") ")?;
    let fields: Vec<_> = tail.split(' ').collect();
    Some(TaskStat {
        name: head.split_once('(')?.1.to_owned(),
        is_dead: matches!(*fields.first()?, "Z" | "X"),
        is_exiting: fields.get(6)?.parse::<u64>().ok()? & libc::PF_EXITING as u64 != 0,
        parent: fields.get(1)?.parse().ok()?,
        faults_of_children: fields.get(8)?.parse().ok()?,
        start_time: fields.get(19)?.parse().ok()?,
    })
}

/// The nanoseconds that a thread has waited for a CPU.
pub(crate) fn run_delay(tid: u32) -> Option<u64> {
    setting(&format!("/proc/{tid}/task/{tid}/schedstat"))?.split(' ').nth(1)?.parse().ok()
}

/// The path of a process's program, as its mappings spell it.
pub(crate) fn executable(pid: u32) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/{}/exe", live_thread(pid))).ok()?;
    let path = path.into_os_string().into_vec();
    Some(OsString::from_vec(path.strip_suffix(b" (deleted)").unwrap_or(&path).into()).into())
}

pub(crate) fn has_shadow_stack(pid: u32) -> bool {
    status(pid, "x86_Thread_features").is_some_and(|features| features.contains("shstk"))
}

pub(crate) fn is_32_bit(pid: u32) -> bool {
    let mut start = [0; 5];
    let read = fs::File::open(format!("/proc/{pid}/exe"))
        .and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start == *b"\x7fELF\x01"
}

pub(crate) fn process_of(tid: u32) -> Option<u32> {
    status(tid, "Tgid")?.parse().ok()
}

/// The id that a task has in its own PID namespace.
pub(crate) fn own_id(tid: u32) -> u32 {
    let innermost = |ids: String| ids.split_whitespace().last()?.parse().ok();
    status(tid, "NSpid").and_then(innermost).unwrap_or(tid)
}

pub(crate) fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn other_processes() -> Vec<u32> {
    numbered_entries("/proc").into_iter().filter(|pid| *pid != std::process::id()).collect()
}

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// `roots` and their descendants, parents first. This process is left out unless it is a root.
pub(crate) fn with_descendants(roots: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in other_processes() {
        if let Some(stat) = stat(pid).filter(|_| !roots.contains(&pid)) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    let mut family = roots.to_vec();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family
}

/// A path to an open file that is free of spaces, and still works once the file is deleted.
pub(crate) fn descriptor_path(file: &impl std::os::fd::AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Changes whenever a task is created.
pub(crate) fn newest_task() -> Option<String> {
    Some(setting("/proc/loadavg")?.rsplit(' ').next()?.to_owned())
}

const ONLINE: &str = "/sys/devices/system/cpu/online";

pub(crate) fn online_cpus() -> Result<Vec<u32>> {
    parse_cpus(&fs::read_to_string(ONLINE).or_cannot(format!("read {ONLINE}"))?)
}

pub(crate) fn check_online(cpus: &[u32]) -> Result<()> {
    let online = online_cpus()?;
    match cpus.iter().find(|cpu| !online.contains(cpu)) {
        None if cpus.is_empty() => Err(Error::Usage("the list of CPUs is empty".into())),
        None => Ok(()),
        Some(cpu) => Err(Error::NotFound(format!(
            "CPU {cpu} is offline or absent: those online are {}",
            setting(ONLINE).unwrap_or_default()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_keeps_an_awkward_path() {
        let mapping =
            parse_mapping(b"1000-3000 r-xp 00004000 fe:00 77     /a b/#c: d (deleted)").unwrap();
        assert_eq!(mapping.path, Path::new("/a b/#c: d"));
        assert_eq!(
            [0x3fff, 0x4010, 0x6000].map(|offset| mapping.address_of(offset)),
            [None, Some(0x1010), None]
        );
        assert_eq!(parse_mapping(b"1000-3000 r-xp 00000000 00:00 0 ").unwrap().file.inode, 0);
    }
}
