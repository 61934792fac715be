//! Places where a recorder must not lock, allocate or make a system call.

use crate::{calls, work};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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

/// From here on, any system call but a few and `more` kills the process.
pub fn sandbox(more: &[libc::c_long]) {
    use libc::*;
    let allowed = [SYS_read, SYS_write, SYS_brk, SYS_exit_group, SYS_sigaltstack, SYS_munmap];
    let step = |code: u32, skip, k| sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &number in allowed.iter().chain(more) {
        steps.extend([
            step(BPF_JMP | BPF_JEQ, 1, number as u32),
            step(BPF_RET, 0, SECCOMP_RET_ALLOW),
        ]);
    }
    steps.push(step(BPF_RET, 0, SECCOMP_RET_KILL_PROCESS));
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `program` and `steps` outlive the call.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    }
}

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
