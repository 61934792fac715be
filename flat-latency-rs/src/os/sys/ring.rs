//! The memory of a perf ring buffer.
//!
//! The kernel appends at `head`, and never touches what lies between `tail` and `head`. So those
//! bytes can be borrowed until the tail moves, which takes `&mut self`.

use super::perf::PerfEvent;
use nix::sys::mman::{MapFlags, ProtFlags, madvise, mmap, munmap};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::cell::Cell;
use std::ffi::c_void;
use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};

pub(crate) struct Ring {
    mapping: NonNull<c_void>,
    page: usize,
    size: usize,
    /// The positions that may be read, counted in bytes since the ring began.
    tail: u64,
    head: Cell<u64>,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Ring {}

pub(crate) fn page_size() -> usize {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(4096, |size| size as usize)
}

impl Ring {
    /// The kernel refuses a `size` that is not a power of two of pages.
    pub fn map(owner: &PerfEvent, size: usize) -> nix::Result<Self> {
        let page = page_size();
        let length = NonZeroUsize::new(page + size).ok_or(nix::Error::EINVAL)?;
        // SAFETY: the kernel picks the address, so nothing is replaced; the advice changes no byte.
        let mapping = unsafe {
            let mapping = mmap(
                None,
                length,
                ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
                MapFlags::MAP_SHARED,
                owner,
                0,
            )?;
            let _ = madvise(mapping, length.get(), nix::sys::mman::MmapAdvise::MADV_DONTFORK);
            mapping
        };
        Ok(Self { mapping, page, size, tail: 0, head: Cell::new(0) })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both callers name an aligned `u64` of the first page, which the kernel accesses
        // atomically.
        unsafe { self.mapping.byte_add(offset).cast().as_ref() }
    }

    /// Makes what the kernel has written so far readable, and returns where that ends.
    pub fn refresh(&self) -> u64 {
        let head =
            self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        self.head.set(head);
        head
    }

    /// Gives everything before `position` back to the kernel.
    pub fn release(&mut self, position: u64) {
        self.tail = position.clamp(self.tail, self.head.get());
        self.control(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.tail, Ordering::Release);
        // A `refresh` after this must see all that was written under the old tail.
        fence(Ordering::SeqCst);
    }

    /// `length` readable bytes at `position`: in two pieces if they wrap around the end.
    #[inline]
    pub fn bytes(&self, position: u64, length: usize) -> Option<(&[u8], &[u8])> {
        if position < self.tail || position + length as u64 > self.head.get() || length > self.size
        {
            return None;
        }
        let start = position as usize & (self.size - 1);
        let first = length.min(self.size - start);
        // SAFETY: both pieces lie in the data pages and between tail and head.
        unsafe {
            let data = self.mapping.byte_add(self.page).cast::<u8>().as_ptr();
            Some((
                std::slice::from_raw_parts(data.add(start), first),
                std::slice::from_raw_parts(data, length - first),
            ))
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.mapping, self.page + self.size) };
    }
}
