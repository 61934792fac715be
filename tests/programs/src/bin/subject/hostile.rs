//! Places where a recorder must not lock, allocate or make a system call.

use crate::{calls, work};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

/// What glibc's loader and Rust's runtime need.
pub const STARTING_A_PROGRAM: &[libc::c_long] = {
    use libc::*;
    &[
        SYS_execve,
        SYS_openat,
        SYS_close,
        SYS_pread64,
        SYS_newfstatat,
        SYS_fstat,
        SYS_mmap,
        SYS_mprotect,
        SYS_set_tid_address,
        SYS_set_robust_list,
        SYS_rseq,
        SYS_prlimit64,
        SYS_rt_sigaction,
        SYS_rt_sigprocmask,
        SYS_getrandom,
        SYS_sched_getaffinity,
        SYS_gettid,
        SYS_faccessat,
        SYS_ppoll,
        SYS_readlinkat,
        #[cfg(target_arch = "x86_64")]
        SYS_access,
        #[cfg(target_arch = "x86_64")]
        SYS_arch_prctl,
        #[cfg(target_arch = "x86_64")]
        SYS_poll,
        #[cfg(target_arch = "x86_64")]
        SYS_readlink,
    ]
};

/// Calls `work` while at least `count` signals call it too, and returns the number of all calls.
pub fn signals(count: u64) -> String {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handle(_: i32) {
        work(1);
        HANDLED.fetch_add(1, Relaxed);
    }
    let set_timer = |tv_usec| {
        let period = libc::timeval { tv_sec: 0, tv_usec };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the handler is async-signal-safe, and `timer` is valid for the call.
        unsafe {
            libc::signal(libc::SIGALRM, handle as *const () as usize);
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0);
        }
    };
    set_timer(100);
    let direct =
        (0..).take_while(|_| HANDLED.load(Relaxed) < count).inspect(|_| calls(1)).count() as u64;
    set_timer(0);
    format!("calls={}", direct + HANDLED.load(Relaxed))
}

/// Forks while another thread keeps subscribing, and has each child subscribe and hear its own call.
pub fn forked_hooks(children: u64) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let subscriber = thread::spawn(|| {
        while !IS_DONE.load(Relaxed) {
            drop(flat::subscribe("work", |_| ()));
        }
    });
    for _ in 0..children {
        // SAFETY: the child uses only the allocator and flat, which are both made for this.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(30);
                let heard =
                    flat::measure("work", || calls(1)).get("work").map(|calls| calls.count());
                libc::_exit((heard != Some(1)).into());
            }
            let mut status = 0;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    }
    IS_DONE.store(true, Relaxed);
    subscriber.join().unwrap();
}

/// Each thread's only call is in a thread-local's destructor.
pub fn destructors(threads: u64) {
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            calls(1);
        }
    }
    thread_local!(static LAST: Last = const { Last });
    (0..threads).for_each(|_| thread::spawn(|| LAST.with(|_| ())).join().unwrap());
}
