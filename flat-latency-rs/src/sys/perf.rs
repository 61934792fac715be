//! `perf_event_open` and the operations on its descriptor.

use super::owned;
use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::{ioctls, perf_event_open};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// Which new tasks an event follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inherit {
    Nothing,
    Threads,
    Everything,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Every hit of a trace event, as a sample of ids, time, event id and raw data. With
    /// `lifecycle`, also forks, exits and new names.
    Trace { id: u64, lifecycle: bool },
    /// Nothing: it only owns a ring, and wakes its reader each time this many bytes are written.
    RingOwner { wake_bytes: u32 },
    /// Nothing: it only stops the scheduler from swapping two tasks' events.
    Anchor,
}

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub source: Source,
    pub inherit: Inherit,
    /// Events start disabled; this one enables itself at the task's `exec`.
    pub enable_on_exec: bool,
}

pub(crate) struct PerfEvent {
    descriptor: OwnedFd,
    counts_lost: bool,
}

impl PerfEvent {
    /// Watches one thread, on one CPU or on all.
    pub fn open(config: Config, tid: u32, cpu: Option<u32>) -> nix::Result<Self> {
        let mut attributes = abi::perf_event_attr::default();
        attributes.size = size_of::<abi::perf_event_attr>() as u32;
        attributes.type_ = abi::PERF_TYPE_SOFTWARE;
        attributes.config = abi::PERF_COUNT_SW_DUMMY.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_disabled(1);
        attributes.set_enable_on_exec(config.enable_on_exec.into());
        attributes.set_inherit((config.inherit != Inherit::Nothing).into());
        attributes.set_inherit_thread((config.inherit == Inherit::Threads).into());
        match config.source {
            Source::Trace { id, lifecycle } => {
                attributes.type_ = abi::PERF_TYPE_TRACEPOINT;
                attributes.config = id;
                attributes.__bindgen_anon_1.sample_period = 1;
                attributes.sample_type = (abi::PERF_SAMPLE_TID
                    | abi::PERF_SAMPLE_TIME
                    | abi::PERF_SAMPLE_ID
                    | abi::PERF_SAMPLE_RAW)
                    .into();
                attributes.read_format = abi::PERF_FORMAT_LOST.into();
                attributes.set_sample_id_all(1);
                attributes.set_task(lifecycle.into());
                attributes.set_comm(lifecycle.into());
                attributes.set_comm_exec(lifecycle.into());
            }
            Source::RingOwner { wake_bytes } => {
                attributes.set_watermark(1);
                attributes.__bindgen_anon_2.wakeup_watermark = wake_bytes;
            }
            Source::Anchor => {
                attributes.set_exclude_kernel(1);
                attributes.sample_type = (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_READ).into()
            }
        }

        let open = |attributes: &mut abi::perf_event_attr| {
            let (cpu, flags) = (cpu.map_or(-1, |cpu| cpu as i32), abi::PERF_FLAG_FD_CLOEXEC.into());
            // SAFETY: `attributes` is valid for the size that it states, and the descriptor is new.
            let descriptor =
                unsafe { owned(perf_event_open(attributes, tid as i32, cpu, -1, flags).into()) }?;
            Ok(Self { descriptor, counts_lost: attributes.read_format != 0 })
        };
        match open(&mut attributes) {
            Err(Errno::EINVAL) if attributes.read_format != 0 => {
                attributes.read_format = 0;
                open(&mut attributes)
            }
            outcome => outcome,
        }
    }

    /// Sends this event's records to the ring of `owner`, which is on the same CPU.
    pub fn redirect(&self, owner: &Self) -> nix::Result<()> {
        // SAFETY: both descriptors are open, and the argument is not a pointer.
        Errno::result(unsafe {
            ioctls::SET_OUTPUT(self.descriptor.as_raw_fd(), owner.descriptor.as_raw_fd())
        })
        .map(drop)
    }

    /// Enables it, with the copies that tasks have inherited.
    pub fn enable(&self) -> nix::Result<()> {
        // SAFETY: the descriptor is open, and the argument is not a pointer.
        Errno::result(unsafe { ioctls::ENABLE(self.descriptor.as_raw_fd(), 0) }).map(drop)
    }

    /// The records that found their ring full, if this kernel counts them by event.
    pub fn lost(&self) -> Option<u64> {
        let mut words = [0; 16];
        let is_read =
            self.counts_lost && nix::unistd::read(&self.descriptor, &mut words) == Ok(words.len());
        words.last_chunk().filter(|_| is_read).map(|word| u64::from_ne_bytes(*word))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
