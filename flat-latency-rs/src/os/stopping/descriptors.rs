//! What another process's descriptors are.

use crate::os::procfs::{self, descriptor_path};
use crate::os::sys;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::termios::{LocalFlags, SpecialCharacterIndices, tcgetattr};
use nix::sys::time::TimeValLike;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

pub(super) fn blocks(tid: u32, descriptor: u64) -> bool {
    let info = procfs::setting(&format!("/proc/{tid}/fdinfo/{descriptor}")).unwrap_or_default();
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = flags.and_then(|flags| i32::from_str_radix(flags.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
}

pub(super) fn is_stream(tid: u32, descriptor: u64) -> bool {
    let socket = procfs::process_of(tid).and_then(|pid| sys::copy_descriptor(pid, descriptor).ok());
    socket.is_some_and(|socket| getsockopt(&socket, sockopt::SockType) == Ok(SockType::Stream))
}

/// How long a socket or terminal lets a call wait, if it sets a limit. It fails if a read there waits
/// for several bytes, and so might come back with fewer.
pub(super) fn timeout_of(
    pid: u32,
    descriptor: u64,
    is_sending: bool,
) -> io::Result<Option<Duration>> {
    let task = procfs::live_thread(pid);
    let kind = fs::metadata(format!("/proc/{task}/fd/{descriptor}"))?.file_type();
    let mut micros = 0;
    if kind.is_socket() {
        let socket = sys::copy_descriptor(pid, descriptor)?;
        let timeout = if is_sending {
            getsockopt(&socket, sockopt::SendTimeout)?
        } else {
            getsockopt(&socket, sockopt::ReceiveTimeout)?
        };
        if !is_sending && sys::low_water_mark(&socket)? > 1 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        micros = timeout.num_microseconds() as u64;
    } else if kind.is_char_device()
        && let Ok(terminal) = tcgetattr(sys::copy_descriptor(pid, descriptor)?)
        && !terminal.local_flags.contains(LocalFlags::ICANON)
    {
        if terminal.control_chars[SpecialCharacterIndices::VMIN as usize] > 1 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let tenths = terminal.control_chars[SpecialCharacterIndices::VTIME as usize];
        micros = u64::from(tenths) * 100_000;
    }
    Ok((micros > 0).then(|| Duration::from_micros(micros)))
}

/// Opens the file in memory that a thread has just made. Root is about to write there, and another
/// task may have put anything at that number, so it must be such a file and nothing else.
pub(super) fn open_memory_file(tid: u32, descriptor: u64, name: &str) -> io::Result<File> {
    let link = format!("/proc/{tid}/fd/{descriptor}");
    let found = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(link)?;
    let (path, metadata) = (descriptor_path(&found), found.metadata()?);
    let ours = File::from(memfd_create("flat", MFdFlags::MFD_CLOEXEC)?);
    let is_new = metadata.dev() == ours.metadata()?.dev()
        && metadata.len() == 0
        && fs::read_link(&path)?.as_os_str() == &*format!("/memfd:{name} (deleted)");
    if !is_new {
        return Err(io::ErrorKind::InvalidData.into());
    }
    OpenOptions::new().read(true).write(true).open(path)
}
