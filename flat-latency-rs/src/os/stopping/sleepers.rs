//! Finds a moment at which no thread would notice being woken.

use super::{Memory, descriptors, tasks};
use crate::os::procfs;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A wait that starts again may end this much later. The stop itself adds to that.
const TOLERATED_DELAY: Duration = Duration::from_millis(50);

/// What being woken does to a sleeping thread.
#[derive(PartialEq)]
enum Effect {
    None,
    /// Its timeout starts again.
    Delay(Duration),
    /// The call must then be completed for it, which takes as long as the other side needs.
    CutShort,
    Unknown,
}

/// Watches the threads of one process, to learn for how long each has slept.
#[derive(Default)]
pub(crate) struct Sleepers {
    /// For each thread, how often it had gone to sleep at the last look, and a time before which
    /// its present sleep cannot have begun.
    threads: HashMap<u32, (u64, Option<Instant>)>,
    last_look: Option<Instant>,
}

impl Sleepers {
    /// Says which thread must not be stopped now, if any.
    pub fn obstacle(&mut self, pid: u32, memory: &Memory) -> Option<String> {
        let last_look = self.last_look.replace(Instant::now());
        let mut obstacle = None;
        for tid in procfs::threads(pid) {
            let Some((number, arguments)) = tasks::syscall(tid) else {
                self.threads.insert(tid, (u64::MAX, None));
                continue;
            };
            match tasks::state(tid) {
                Some('S') => {}
                Some('D') => {
                    obstacle = Some(in_kernel(tid));
                    continue;
                }
                _ => continue,
            }
            let effect = effect_of_waking(pid, number, arguments, memory);
            if effect == Effect::None {
                continue;
            }
            let sleeps = procfs::status(format!("{pid}/task/{tid}"), "voluntary_ctxt_switches");
            let sleeps = sleeps.and_then(|count| count.parse().ok()).unwrap_or(0);
            let (known_sleeps, awake_at) = self.threads.entry(tid).or_insert((sleeps, None));
            if std::mem::replace(known_sleeps, sleeps) != sleeps {
                *awake_at = last_look;
            }
            let is_fresh = awake_at.is_some_and(|time| time.elapsed() <= TOLERATED_DELAY);
            let call =
                syscalls::Sysno::new(number as usize).map_or("a system call", |it| it.name());
            let harm = match effect {
                Effect::Delay(timeout) if !is_fresh && timeout > TOLERATED_DELAY => {
                    "a stop would start its timeout again"
                }
                Effect::CutShort if !is_fresh => "a stop would cut it short",
                Effect::Unknown => "a stop might interrupt it",
                _ => continue,
            };
            obstacle = Some(format!("thread {tid} is waiting in {call}, and {harm}"));
        }
        obstacle
    }
}

pub(super) fn in_kernel(tid: u32) -> String {
    format!("thread {tid} is busy in the kernel, and cannot be stopped")
}

/// Whether this call has done nothing when it fails with `EINTR`.
pub(super) fn may_start_again(number: i64) -> bool {
    use libc::*;
    [
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_connect,
    ]
    .contains(&number)
        || RECEIVING.contains(&number)
        || SENDING.contains(&number)
}

const RECEIVING: [i64; 7] = {
    use libc::*;
    [SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4]
};
const SENDING: [i64; 5] = {
    use libc::*;
    [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendfile]
};
/// These keep their deadline, or have none.
const RESTARTED_EXACTLY: &[i64] = {
    use libc::*;
    &[
        SYS_futex,
        SYS_futex_waitv,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        #[cfg(target_arch = "x86_64")]
        SYS_poll,
        SYS_ppoll,
        #[cfg(target_arch = "x86_64")]
        SYS_select,
        SYS_pselect6,
        SYS_restart_syscall,
        #[cfg(target_arch = "x86_64")]
        SYS_pause,
        SYS_rt_sigsuspend,
        SYS_wait4,
        SYS_waitid,
        SYS_flock,
        SYS_fcntl,
        #[cfg(target_arch = "x86_64")]
        SYS_open,
        SYS_openat,
        SYS_msgrcv,
        SYS_msgsnd,
        SYS_mq_timedreceive,
        SYS_mq_timedsend,
        SYS_semop,
    ]
};

fn effect_of_waking(pid: u32, number: i64, arguments: [u64; 6], memory: &Memory) -> Effect {
    const HAS_TIMEOUT_ARGUMENT: u64 = 8;
    let timeout_at = |address: u64| match memory.words(address) {
        _ if address == 0 => Effect::None,
        Some([seconds, nanos]) => {
            Effect::Delay(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)))
        }
        None => Effect::Unknown,
    };
    let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
    let timeout_of_descriptor =
        |is_sending| match descriptors::timeout_of(pid, arguments[0], is_sending) {
            Ok(Some(timeout)) => Effect::Delay(timeout),
            Ok(None) => Effect::None,
            Err(_) => Effect::Unknown,
        };
    let timeout_of_epoll = || match u64::try_from(arguments[3] as i32) {
        Ok(millis) => Effect::Delay(Duration::from_millis(millis)),
        Err(_) => Effect::None,
    };
    match number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => timeout_of_epoll(),
        libc::SYS_epoll_pwait => timeout_of_epoll(),
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => timeout_at(arguments[3]),
        libc::SYS_rt_sigtimedwait => timeout_at(arguments[2]),
        libc::SYS_io_getevents if arguments[1] <= 1 => timeout_at(arguments[4]),
        libc::SYS_io_uring_enter
            if arguments[1] == 0
                && arguments[2] <= 1
                && arguments[3] & HAS_TIMEOUT_ARGUMENT == 0 =>
        {
            Effect::None
        }
        libc::SYS_recvfrom if waits_for_all(arguments[3]) => Effect::CutShort,
        libc::SYS_recvmsg if waits_for_all(arguments[2]) => Effect::Unknown,
        libc::SYS_recvmmsg => Effect::Unknown,
        libc::SYS_connect => timeout_of_descriptor(true),
        _ if RECEIVING.contains(&number) => timeout_of_descriptor(false),
        _ if SENDING.contains(&number) => Effect::CutShort,
        _ if RESTARTED_EXACTLY.contains(&number) => Effect::None,
        _ => Effect::Unknown,
    }
}
