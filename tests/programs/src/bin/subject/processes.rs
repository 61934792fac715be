//! Threads, forks and execs.

use crate::calls;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

fn fork(child: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child takes no lock that another thread could hold, and never returns.
    unsafe {
        let pid = libc::fork();
        assert!(pid >= 0);
        if pid == 0 {
            child();
            libc::_exit(0);
        }
        pid
    }
}

fn reap(pid: libc::pid_t) {
    let mut status = 0;
    // SAFETY: `status` is valid to write.
    assert_eq!((unsafe { libc::waitpid(pid, &mut status, 0) }, status), (pid, 0));
}

/// Each child returns from this call too, which must not count as a second call.
#[flat::probe]
#[inline(never)]
fn split() -> libc::pid_t {
    // SAFETY: as in `fork`.
    unsafe { libc::fork() }
}

pub fn forks(children: u64, count: u64) {
    for _ in 0..children {
        match split() {
            0 => {
                calls(count);
                // SAFETY: it ends the child.
                unsafe { libc::_exit(0) }
            }
            child => reap(child),
        }
    }
}

/// Grandchildren take turns on one CPU, where the scheduler would swap their perf events. Half of
/// them exit, and only then do the others make their calls: `4 * count` in all.
pub fn siblings(count: u64) {
    let sibling = |index: u32| {
        fork(move || {
            (0..200 + index).for_each(|_| thread::yield_now());
            if index % 2 == 1 {
                thread::sleep(std::time::Duration::from_millis(50));
                calls(count);
            }
        })
    };
    reap(fork(|| {
        // SAFETY: zeroes are an empty set, and the pointer is valid for the call.
        unsafe {
            let mut cpus = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
            libc::sched_setaffinity(0, size_of_val(&cpus), &cpus);
        }
        [0, 1, 2, 3, 4, 5, 6, 7].map(sibling).into_iter().for_each(reap);
    }));
}

fn myself(command: &str) -> Command {
    let mut myself = Command::new("/proc/self/exe");
    myself.arg(command);
    myself
}

pub fn spawn(command: &str) {
    assert!(myself(command).stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap().success());
}

pub fn exec(command: &str) {
    panic!("{}", myself(command).exec());
}

/// Threads and children that exist before a tool attaches, and work when woken.
#[derive(Default)]
pub struct Waiting {
    threads: Vec<(mpsc::Sender<u64>, thread::JoinHandle<()>)>,
    children: Vec<(std::io::PipeWriter, libc::pid_t)>,
}

impl Waiting {
    /// Returns the last one's id.
    pub fn add_threads(&mut self, threads: u64) -> String {
        let (introduce, ids) = mpsc::channel();
        for _ in 0..threads {
            let ((wake, woken), introduce) = (mpsc::channel(), introduce.clone());
            let wait = move || {
                introduce.send(programs::thread_id()).unwrap();
                woken.recv().into_iter().for_each(calls);
            };
            self.threads
                .push((wake, thread::Builder::new().name("waiter".into()).spawn(wait).unwrap()));
        }
        format!("tid={}", ids.iter().take(threads as usize).last().unwrap())
    }

    pub fn add_child(&mut self) {
        let (mut woken, wake) = std::io::pipe().unwrap();
        let child = fork(|| {
            // SAFETY: it has no preconditions.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            let mut count = [0; 8];
            woken.read_exact(&mut count).unwrap();
            calls(u64::from_ne_bytes(count));
        });
        self.children.push((wake, child));
    }

    pub fn wake(&mut self, count: u64) {
        for (wake, thread) in self.threads.drain(..) {
            wake.send(count).unwrap();
            thread.join().unwrap();
        }
        for (mut wake, child) in self.children.drain(..) {
            wake.write_all(&count.to_ne_bytes()).unwrap();
            reap(child);
        }
    }
}
