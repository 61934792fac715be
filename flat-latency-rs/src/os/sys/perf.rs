//! `perf_event_open` and the operations on its descriptor.

use super::{features, owned};
use crate::os::sys::counter::Counter;
use nix::errno::Errno;
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::{ioctls, perf_event_open};
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// The registers that are sampled, by perf's numbers: a system call's first argument, the frame
/// pointer, on aarch64 the link register, the stack pointer and the instruction pointer.
const UNWIND_REGISTERS: u64 =
    if cfg!(target_arch = "aarch64") { 0b1111 << 29 | 1 } else { 0b1111 << 5 };

/// Which new tasks an event follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inherit {
    Nothing,
    /// New threads only. On a kernel that cannot do this, it follows new processes too.
    Threads,
    Everything,
}

/// Whom an event watches.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Thread(u32),
    /// Whatever runs on the event's CPU.
    Anyone,
    Cgroup(BorrowedFd<'a>),
}

/// What a sample holds after its ids and time, in this order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    /// Without it, a tracepoint that reports an amount is sampled that many times.
    pub period: bool,
    /// The values of its group.
    pub counters: bool,
    pub kernel_stack: bool,
    /// Whether that goes on along the user's frame pointers.
    pub user_chain: bool,
    pub raw: bool,
    /// A copy of the user stack needs them.
    pub registers: bool,
    /// How much of the user stack to copy.
    pub stack_bytes: u32,
}

impl Shape {
    pub const REGISTERS: usize = UNWIND_REGISTERS.count_ones() as usize;
}

/// The records that an event writes besides its samples.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sideband {
    /// Forks, exits and new names.
    pub lifecycle: bool,
    /// Whether to report each new mapping of code.
    pub mappings: bool,
    pub data_mappings: bool,
    pub switches: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum PerfEventKind {
    /// A sample each time that the counter has advanced by `period`.
    Samples { counter: Counter, period: u64, shape: Shape, sideband: Sideband },
    /// No records: it is only read. A pinned one, with its group, is never multiplexed.
    Count { counter: Counter, is_pinned: bool },
    /// Nothing: it only owns a ring, and wakes its reader each time this many bytes are written.
    RingOwner { wake_bytes: u32 },
    /// It counts nothing, and only stops the scheduler from swapping two tasks' events.
    ContextSwapGuard,
}

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub source: PerfEventKind,
    pub inherit: Inherit,
    /// Events start disabled; this one enables itself at the task's `exec`.
    pub enable_on_exec: bool,
}

impl Config {
    /// Describes an event that follows one thread alone.
    pub fn plain(source: PerfEventKind) -> Self {
        Self { source, inherit: Inherit::Nothing, enable_on_exec: false }
    }

    fn attributes(self) -> abi::perf_event_attr {
        let mut attributes = abi::perf_event_attr::default();
        attributes.size = size_of::<abi::perf_event_attr>() as u32;
        attributes.type_ = abi::PERF_TYPE_SOFTWARE;
        attributes.config = abi::PERF_COUNT_SW_DUMMY.into();
        attributes.clockid = libc::CLOCK_MONOTONIC;
        attributes.set_use_clockid(1);
        attributes.set_disabled(1);
        attributes.set_enable_on_exec(self.enable_on_exec.into());
        attributes.set_inherit((self.inherit != Inherit::Nothing).into());
        let is_threads_alone =
            self.inherit == Inherit::Threads && features::can_inherit_threads_alone();
        attributes.set_inherit_thread(is_threads_alone.into());
        match self.source {
            PerfEventKind::Samples { counter, period, shape, sideband } => {
                (attributes.type_, attributes.config) = (counter.kind, counter.config);
                attributes.__bindgen_anon_1.sample_period = period;
                let parts = [
                    (true, abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ID),
                    (shape.period, abi::PERF_SAMPLE_PERIOD),
                    (shape.counters, abi::PERF_SAMPLE_READ),
                    (shape.kernel_stack, abi::PERF_SAMPLE_CALLCHAIN),
                    (shape.raw, abi::PERF_SAMPLE_RAW),
                    (shape.registers, abi::PERF_SAMPLE_REGS_USER),
                    (shape.stack_bytes > 0, abi::PERF_SAMPLE_STACK_USER),
                ];
                attributes.sample_type = parts
                    .iter()
                    .filter(|(is_wanted, _)| *is_wanted)
                    .map(|(_, bits)| u64::from(*bits))
                    .sum();
                attributes.read_format =
                    if shape.counters { abi::PERF_FORMAT_GROUP } else { abi::PERF_FORMAT_LOST }
                        .into();
                attributes.sample_regs_user = if shape.registers { UNWIND_REGISTERS } else { 0 };
                attributes.sample_stack_user = shape.stack_bytes;
                attributes.set_exclude_callchain_user((!shape.user_chain).into());
                attributes.set_sample_id_all(1);
                attributes.set_task(sideband.lifecycle.into());
                attributes.set_comm(sideband.lifecycle.into());
                attributes.set_comm_exec(sideband.lifecycle.into());
                attributes.set_mmap(sideband.mappings.into());
                attributes.set_mmap2(sideband.mappings.into());
                attributes.set_mmap_data(sideband.data_mappings.into());
                attributes.set_context_switch(sideband.switches.into());
            }
            PerfEventKind::Count { counter, is_pinned } => {
                (attributes.type_, attributes.config) = (counter.kind, counter.config);
                attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_ENABLED
                    | abi::PERF_FORMAT_TOTAL_TIME_RUNNING)
                    .into();
                attributes.set_pinned(is_pinned.into());
            }
            PerfEventKind::RingOwner { wake_bytes } => {
                attributes.set_watermark(1);
                attributes.__bindgen_anon_2.wakeup_watermark = wake_bytes;
            }
            PerfEventKind::ContextSwapGuard => {
                attributes.set_exclude_kernel(1);
                attributes.sample_type = (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_READ).into()
            }
        }
        attributes
    }
}

/// What a [`PerfEventKind::Count`] has counted, and for how many nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counted {
    pub value: u64,
    pub enabled: u64,
    /// This is less than `enabled` if the event had to share the hardware.
    pub running: u64,
}

impl Counted {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

pub(crate) struct PerfEvent {
    descriptor: OwnedFd,
    counts_lost: bool,
}

impl PerfEvent {
    /// Puts a uprobe in this thread's mappings of a file, without tracefs. `kind` is the number of
    /// the kernel's source of uprobes.
    pub fn own_uprobe(kind: u32, path: &std::ffi::CStr, offset: u64) -> nix::Result<Self> {
        let mut attributes = abi::perf_event_attr::default();
        attributes.size = size_of::<abi::perf_event_attr>() as u32;
        attributes.type_ = kind;
        attributes.__bindgen_anon_3.uprobe_path = path.as_ptr().expose_provenance() as u64;
        attributes.__bindgen_anon_4.probe_offset = offset;
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attributes` and the path outlive the call, and the descriptor is new.
        let descriptor =
            unsafe { owned(perf_event_open(&mut attributes, 0, -1, -1, flags).into()) }?;
        Ok(Self { descriptor, counts_lost: false })
    }

    /// Watches on one CPU or on all, perhaps in the group of `leader`.
    pub fn open(
        config: Config,
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&Self>,
    ) -> nix::Result<Self> {
        let (who, flag) = match subject {
            Subject::Thread(tid) => (tid as i32, 0),
            Subject::Anyone => (-1, 0),
            Subject::Cgroup(directory) => (directory.as_raw_fd(), abi::PERF_FLAG_PID_CGROUP),
        };
        let (cpu, group) = (
            cpu.map_or(-1, |cpu| cpu as i32),
            leader.map_or(-1, |leader| leader.descriptor.as_raw_fd()),
        );
        let counts_lost = |attributes: &abi::perf_event_attr| {
            attributes.read_format == u64::from(abi::PERF_FORMAT_LOST)
        };
        let open = |attributes: &mut abi::perf_event_attr| {
            let flags = (abi::PERF_FLAG_FD_CLOEXEC | flag).into();
            // SAFETY: `attributes` is valid for the size that it states, and the descriptor is new.
            let descriptor =
                unsafe { owned(perf_event_open(attributes, who, cpu, group, flags).into()) }?;
            Ok(Self { descriptor, counts_lost: counts_lost(attributes) })
        };
        let mut attributes = config.attributes();
        match open(&mut attributes) {
            Err(Errno::EINVAL) if counts_lost(&attributes) => {
                attributes.read_format = 0;
                open(&mut attributes)
            }
            outcome => outcome,
        }
    }

    /// The kernel rejects a flag that it does not know before it checks any permission.
    pub(super) fn knows_inherit_thread() -> bool {
        let config = Config {
            inherit: Inherit::Everything,
            ..Config::plain(PerfEventKind::RingOwner { wake_bytes: 0 })
        };
        let mut attributes = config.attributes();
        attributes.set_inherit_thread(1);
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attributes` is valid for the size that it states, and the descriptor is new.
        let opened = unsafe { owned(perf_event_open(&mut attributes, 0, -1, -1, flags).into()) };
        !matches!(opened, Err(Errno::EINVAL))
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

    /// The reverse of [`Self::enable`].
    pub fn disable(&self) -> nix::Result<()> {
        // SAFETY: the descriptor is open, and the argument is not a pointer.
        Errno::result(unsafe { ioctls::DISABLE(self.descriptor.as_raw_fd(), 0) }).map(drop)
    }

    /// What its samples carry, and those of its inherited copies.
    pub fn id(&self) -> nix::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is open, and the kernel writes one `u64`.
        Errno::result(unsafe { ioctls::ID(self.descriptor.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// Has the kernel drop a tracepoint's hits that fail `filter`.
    pub fn set_filter(&self, filter: &str) -> nix::Result<()> {
        let filter = CString::new(filter).map_err(|_| Errno::EINVAL)?;
        // SAFETY: the descriptor is open, and the kernel only reads the string, during the call.
        Errno::result(unsafe {
            ioctls::SET_FILTER(self.descriptor.as_raw_fd(), filter.as_ptr().cast_mut())
        })
        .map(drop)
    }

    /// The records that found their ring full, if this kernel counts them by event.
    pub fn lost(&self) -> Option<u64> {
        self.counts_lost.then(|| self.read()).flatten().map(|[_, lost]| lost)
    }

    /// `None` for a pinned counter that the hardware had no room for.
    pub fn counted(&self) -> Option<Counted> {
        self.read().map(|[value, enabled, running]| Counted { value, enabled, running })
    }

    fn read<const WORDS: usize>(&self) -> Option<[u64; WORDS]> {
        let mut words = [[0; 8]; WORDS];
        let length = nix::unistd::read(&self.descriptor, words.as_flattened_mut());
        (length == Ok(8 * WORDS)).then(|| words.map(u64::from_ne_bytes))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
