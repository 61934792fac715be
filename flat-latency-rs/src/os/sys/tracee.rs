//! One thread under `ptrace`.
//!
//! Stops are only looked at, and never collected. So the kernel still knows the signal that a thread
//! has stopped with if the tracer dies, and an exit stays for the parent to collect.

use nix::errno::Errno;
use std::mem::MaybeUninit;

pub(crate) type RawRegisters = libc::user_regs_struct;

const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const GET_SECCOMP_FILTER: u32 = 0x420c;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;
const GET_SYSCALL_DISPATCH: u32 = 0x4211;
/// The kernel's limit on the instructions of one filter.
const MAX_FILTER: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// It has obeyed [`Tracee::interrupt`].
    Interrupted,
    /// Its process is stopped by a signal.
    Suspended,
    /// It is about to get this signal.
    Signal(i32),
    /// It is entering or leaving a system call.
    Syscall,
    Exec,
    Gone,
}

/// Dropping one that has stopped lets it go on.
pub(crate) struct Tracee {
    pub tid: u32,
}

impl Tracee {
    /// The thread does not notice this.
    pub fn seize(tid: u32) -> nix::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;
        // SAFETY: the request takes no pointer.
        unsafe { request(libc::PTRACE_SEIZE as _, tid, 0, options as usize)? };
        Ok(Self { tid })
    }

    pub fn interrupt(&self) {
        self.command(libc::PTRACE_INTERRUPT as _, 0);
    }

    /// Lets it run, with this signal unless that is 0.
    pub fn resume(&self, signal: i32) {
        self.command(libc::PTRACE_CONT as _, signal);
    }

    /// The same, but only to the next start or end of a system call.
    pub fn resume_to_syscall(&self, signal: i32) {
        self.command(libc::PTRACE_SYSCALL as _, signal);
    }

    /// These fail only for a thread that has been killed, which its next stop shows.
    fn command(&self, which: u32, signal: i32) {
        // SAFETY: callers give requests that take no pointer.
        let _ = unsafe { request(which, self.tid, 0, signal as usize) };
    }

    /// `None` while it runs.
    pub fn stop(&self) -> Option<Stop> {
        let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all zeroes are a valid `siginfo_t`, and `waitid` fills in the fields of a child.
        let (pid, code, status) = unsafe {
            if libc::waitid(libc::P_PID, self.tid, info.as_mut_ptr(), flags) != 0 {
                return Some(Stop::Gone);
            }
            let info = info.assume_init();
            (info.si_pid(), info.si_code, info.si_status())
        };
        if pid == 0 {
            return None;
        }
        Some(match (code, status >> 8, status & 0xff) {
            (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::CLD_TRAPPED, libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
            (libc::CLD_TRAPPED, libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
            (libc::CLD_TRAPPED, _, signal) if signal & 0x80 != 0 => Stop::Syscall,
            (libc::CLD_TRAPPED, _, signal) => Stop::Signal(signal),
            _ => Stop::Gone,
        })
    }

    pub fn registers(&self) -> nix::Result<RawRegisters> {
        nix::sys::ptrace::getregset::<nix::sys::ptrace::regset::NT_PRSTATUS>(self.pid())
    }

    pub fn set_registers(&self, registers: &RawRegisters) -> nix::Result<()> {
        nix::sys::ptrace::setregset::<nix::sys::ptrace::regset::NT_PRSTATUS>(self.pid(), *registers)
    }

    /// At most `length` bytes of another set of registers, by the type of its ELF note.
    #[cfg(target_arch = "aarch64")]
    pub fn register_set(&self, note: usize, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let mut vector = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        // SAFETY: the kernel fills at most that buffer, and then sets the vector's length.
        unsafe {
            request(
                libc::PTRACE_GETREGSET as _,
                self.tid,
                note,
                (&raw mut vector).expose_provenance(),
            )?
        };
        bytes.truncate(vector.iov_len);
        Ok(bytes)
    }

    #[cfg(target_arch = "aarch64")]
    pub fn set_register_set(&self, note: usize, bytes: &[u8]) -> nix::Result<()> {
        let mut vector =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel only reads that buffer, and then sets the vector's length.
        unsafe {
            request(
                libc::PTRACE_SETREGSET as _,
                self.tid,
                note,
                (&raw mut vector).expose_provenance(),
            )
        }
        .map(drop)
    }

    /// The arguments of its last system call, as they were when it began.
    ///
    /// The kernel tells them only at a stop whose details say that a call begins. So those of the
    /// present stop are changed for a moment. It must not be one for a signal that has a handler.
    #[cfg(target_arch = "aarch64")]
    pub fn last_arguments(&self) -> nix::Result<[u64; 6]> {
        const GET_SYSCALL_INFO: u32 = 0x420e;
        let details = nix::sys::ptrace::getsiginfo(self.pid())?;
        let mut at_call = details;
        at_call.si_code = libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8;
        nix::sys::ptrace::setsiginfo(self.pid(), &at_call)?;
        let info = self.read_words::<10>(GET_SYSCALL_INFO);
        nix::sys::ptrace::setsiginfo(self.pid(), &details)?;
        info.map(|[_kind, _address, _stack_pointer, _number, arguments @ ..]| arguments)
    }

    fn pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.tid as i32)
    }

    pub fn signal_mask(&self) -> nix::Result<u64> {
        self.read_words::<1>(GET_SIGNAL_MASK).map(|[mask]| mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> nix::Result<()> {
        // SAFETY: the kernel reads as many bytes as it is told.
        unsafe { request(SET_SIGNAL_MASK, self.tid, 8, (&raw const mask).expose_provenance()) }
            .map(drop)
    }

    /// The address of its `struct rseq`, or 0. Linux tells this from 5.13 on.
    pub fn rseq_area(&self) -> nix::Result<u64> {
        self.read_words::<3>(GET_RSEQ_CONFIGURATION).map(|[address, ..]| address)
    }

    /// Whether its system calls are turned into signals, as far as the kernel tells.
    pub fn dispatches_syscalls(&self) -> bool {
        self.read_words::<4>(GET_SYSCALL_DISPATCH).is_ok_and(|[mode, ..]| mode != 0)
    }

    fn read_words<const N: usize>(&self, which: u32) -> nix::Result<[u64; N]> {
        let mut words = [0; N];
        // SAFETY: callers give requests that write at most as many bytes as they are told.
        unsafe { request(which, self.tid, 8 * N, words.as_mut_ptr().expose_provenance())? };
        Ok(words)
    }

    /// The instructions of one of its seccomp filters. It takes `CAP_SYS_ADMIN`.
    pub fn seccomp_filter(&self, index: usize) -> nix::Result<Vec<u64>> {
        let mut filter = vec![0; MAX_FILTER];
        let buffer = filter.as_mut_ptr().expose_provenance();
        // SAFETY: the buffer has room for the longest filter.
        let length = unsafe { request(GET_SECCOMP_FILTER, self.tid, index, buffer)? };
        filter.truncate(length as usize);
        Ok(filter)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let signal = if let Some(Stop::Signal(signal)) = self.stop() { signal } else { 0 };
        self.command(libc::PTRACE_DETACH as _, signal);
    }
}

/// # Safety
/// `address` and `data` are what this request expects.
unsafe fn request(which: u32, tid: u32, address: usize, data: usize) -> nix::Result<i64> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, which, tid, address, data) })
}
