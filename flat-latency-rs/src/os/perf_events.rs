//! Opening perf events by the thousand.

use crate::model::error::Result;
use crate::os::advice::open_error;
use crate::os::kernel::Tracefs;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{Config, PerfEvent, PerfEventKind, Subject};
use crate::os::sys::thread_id;
use nix::errno::Errno;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;

/// A target that makes threads without pause would never be still. By then, though, its new
/// threads come from watched ones and inherit their events.
pub(crate) const MAX_SCANS: usize = 8;
/// The usual soft limit is 1,024.
const MANY_DESCRIPTORS: i32 = 768;

/// Raises the soft limit on descriptors, but only if it is in the way, or may soon be in the way of
/// opening some other file.
pub(crate) fn open(
    config: Config,
    subject: Subject,
    cpu: Option<u32>,
    leader: Option<&PerfEvent>,
) -> nix::Result<PerfEvent> {
    match PerfEvent::open(config, subject, cpu, leader) {
        Err(Errno::EMFILE) => {
            crate::os::sys::allow_most_descriptors()?;
            PerfEvent::open(config, subject, cpu, leader)
        }
        Ok(event) if event.as_fd().as_raw_fd() >= MANY_DESCRIPTORS => {
            static RAISE: Once = Once::new();
            RAISE.call_once(|| _ = crate::os::sys::allow_most_descriptors());
            Ok(event)
        }
        outcome => outcome,
    }
}

/// Fails, with the fix, unless this user may see what the kernel does for a thread.
pub(crate) fn check_kernel_access() -> Result<()> {
    let source = PerfEventKind::Count { counter: Counter::CPU_CLOCK, is_pinned: false };
    open(Config::plain(source), Subject::Thread(thread_id()), None, None)
        .map_err(|cause| open_error("open a perf event", cause))?;
    Tracefs::open()?.format("sched:sched_switch").map(drop)
}
