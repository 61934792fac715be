//! What several of the programs need.

use std::time::Duration;

/// The CPU time of the calling thread.
pub fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The calling thread's id.
pub fn thread_id() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::gettid() }
}

/// Returns once a thread of this process is asleep in a system call.
pub fn wait_until_in(syscall: libc::c_long, tid: i32) {
    let path = format!("/proc/self/task/{tid}/syscall");
    while !std::fs::read_to_string(&path).unwrap().starts_with(&format!("{syscall} ")) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
