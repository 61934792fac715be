//! A read lease: whoever opens the file for writing waits until it is given up.

use crate::os::procfs::descriptor_path;
use std::fs::File;
use std::os::fd::AsRawFd;

/// The C library's headers have this, and the `libc` crate does not.
const F_SETSIG: i32 = 10;

pub(crate) struct Lease(File);

impl Lease {
    /// `None` if the file system has no leases, or the file is open for writing.
    pub fn take(file: &File) -> Option<Self> {
        // A lease belongs to an open file, which nothing else must share.
        let lease = Self(File::open(descriptor_path(file)).ok()?);
        // The holder is told by SIGIO, which kills. So it is changed to a signal that is ignored by
        // default, and then sent to nobody.
        let is_taken = lease.control(F_SETSIG, libc::SIGURG) == 0
            && lease.control(libc::F_SETLEASE, libc::F_RDLCK) == 0;
        lease.control(libc::F_SETOWN, 0);
        is_taken.then_some(lease)
    }

    /// Whether a writer is waiting.
    pub fn is_wanted(&self) -> bool {
        self.control(libc::F_GETLEASE, 0) == libc::F_UNLCK
    }

    fn control(&self, command: i32, argument: i32) -> i32 {
        // SAFETY: the descriptor is open, and none of these commands takes a pointer.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }
}

impl Drop for Lease {
    /// A child that has not yet run `exec` may have the file open too.
    fn drop(&mut self) {
        self.control(libc::F_SETLEASE, libc::F_UNLCK);
    }
}
