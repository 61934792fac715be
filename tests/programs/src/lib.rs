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

/// Enters seccomp's strict mode, writes one line, and waits for the end of its input.
pub fn wait_in_strict_sandbox() {
    use libc::*;
    let (line, mut byte) = (b"strict\n", 0_u8);
    // SAFETY: each buffer is as long as its call says. Strict mode allows only these calls.
    unsafe {
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), 0);
        write(STDOUT_FILENO, line.as_ptr().cast(), line.len());
        while read(STDIN_FILENO, (&raw mut byte).cast(), 1) > 0 {}
        syscall(SYS_exit, 0);
    }
}
