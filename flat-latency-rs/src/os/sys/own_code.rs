//! Memory of this process in which the patch engine tries out what it would inject.

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

/// A mapping of a whole file, which no Rust reference ever points into.
pub(crate) struct FileMapping {
    start: NonNull<c_void>,
    length: NonZeroUsize,
}

impl FileMapping {
    pub fn of_data(file: &File, length: usize) -> nix::Result<Self> {
        Self::new(file, length, ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED)
    }

    pub fn of_code(file: &File, length: usize) -> nix::Result<Self> {
        Self::new(file, length, ProtFlags::PROT_EXEC, MapFlags::MAP_PRIVATE)
    }

    fn new(file: &File, length: usize, access: ProtFlags, flags: MapFlags) -> nix::Result<Self> {
        let length = NonZeroUsize::new(length).ok_or(nix::Error::EINVAL)?;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(None, length, ProtFlags::PROT_READ | access, flags, file, 0)? };
        Ok(Self { start, length })
    }

    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    /// Calls the function at `offset`. Its only callers pass one that flat has generated, which
    /// changes no register and no memory but another such mapping's.
    pub fn call(&self, offset: usize) {
        assert!(offset < self.length.get());
        // SAFETY: as above.
        unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn()>(self.start.as_ptr().add(offset))()
        }
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing refers to it.
        let _ = unsafe { munmap(self.start, self.length.get()) };
    }
}
