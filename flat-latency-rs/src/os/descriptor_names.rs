//! The path or socket behind another process's descriptor.
//!
//! Sockets are found in the tables of `/proc`. A copy of the descriptor would be quicker to ask, but
//! taking one can change the socket's traffic class, and delay its closing.

use crate::model::event::Task;
use crate::os::sys;
use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Default)]
pub(crate) struct DescriptorNames {
    /// The sockets of each network namespace.
    namespaces: HashMap<PathBuf, Sockets>,
}

#[derive(Default)]
struct Sockets {
    read_at: u64,
    by_inode: HashMap<u64, String>,
}

impl DescriptorNames {
    /// The name that a descriptor has now. It was open already at the time `since`.
    pub fn read(&mut self, task: Task, descriptor: u32, since: u64) -> Option<Vec<u8>> {
        let link_of =
            |tid| Some((tid, fs::read_link(format!("/proc/{tid}/fd/{descriptor}")).ok()?));
        let (tid, link) = link_of(task.tid).or_else(|| link_of(task.pid))?;
        let inode = link
            .to_str()
            .and_then(|it| it.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok());
        let socket = inode.and_then(|inode| self.socket(tid, inode, since));
        Some(socket.map_or(link.into_os_string().into_vec(), String::into_bytes))
    }

    fn socket(&mut self, tid: u32, inode: u64, since: u64) -> Option<String> {
        let namespace = fs::read_link(format!("/proc/{tid}/ns/net")).ok()?;
        let sockets = self.namespaces.entry(namespace).or_default();
        if sockets.read_at < since {
            *sockets = Sockets::read(tid);
        }
        sockets.by_inode.get(&inode).cloned()
    }
}

impl Sockets {
    fn read(tid: u32) -> Self {
        let mut sockets = Self { read_at: sys::now(), by_inode: HashMap::new() };
        for table in ["tcp", "tcp6", "udp", "udp6", "unix"] {
            let text = fs::read(format!("/proc/{tid}/net/{table}")).unwrap_or_default();
            let parse = |line| match table {
                "unix" => unix_socket(line),
                _ => internet_socket(table.trim_end_matches('6'), line),
            };
            sockets.by_inode.extend(String::from_utf8_lossy(&text).lines().filter_map(parse));
        }
        sockets
    }
}

/// One that has no path is left out.
fn unix_socket(line: &str) -> Option<(u64, String)> {
    let [_, _, _, _, _, _, inode, path @ ..] = &Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    Some((inode.parse().ok()?, format!("unix {}", path.join(" ")))).filter(|_| !path.is_empty())
}

fn internet_socket(protocol: &str, line: &str) -> Option<(u64, String)> {
    let [_, local, remote, _, _, _, _, _, _, inode, ..] =
        Vec::from_iter(line.split_whitespace())[..]
    else {
        return None;
    };
    let (local, remote) = (address(local)?, address(remote)?);
    let peer = if remote.port() == 0 { String::new() } else { format!(" -> {remote}") };
    Some((inode.parse().ok()?, format!("{protocol} {local}{peer}")))
}

/// The kernel prints each four bytes of an address as a number of this machine.
fn address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..digits.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(digits.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(bytes) {
        Ok(short) => IpAddr::from(short),
        Err(long) => IpAddr::from(<[u8; 16]>::try_from(long).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_as_it_was_bound() {
        let shown = |text| address(text).unwrap().to_string();
        assert_eq!(shown("0100007F:18EB"), "127.0.0.1:6379");
        assert_eq!(shown("00000000000000000000000001000000:0050"), "[::1]:80");
        assert_eq!(shown("0000000000000000FFFF00000100007F:0050"), "127.0.0.1:80");
    }
}
