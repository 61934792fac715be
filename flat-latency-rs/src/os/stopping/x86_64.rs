//! A stopped thread on x86-64. The kernel decides only after the stop whether to start a system call
//! again, so the registers show the call and one of its own results.

use super::{Failure, Memory, RESTART_IF_ALLOWED, Recovery, Spin, Thread, tasks};
use crate::os::sys::tracee::{RawRegisters, Stop, Tracee};

/// How seccomp names it.
pub(super) const ARCHITECTURE: u64 = 0xc000_003e;
/// The length of the `syscall` instruction.
pub(super) const SYSCALL_BYTES: u64 = 2;

/// The offsets in the recovery program of its three system calls, and of its data.
pub(super) const OPENING: u64 = 0;
pub(super) const CLOSING: u64 = 6;
pub(super) const PLAIN: u64 = 10;
pub(super) const DESCRIPTOR: u64 = 13;
const MASK: u64 = 200;

const RESTART_ALWAYS: i64 = -513;
const RESTART_UNLESS_HANDLED: i64 = -514;
/// The call goes on as `restart_syscall`, which knows the time that is left.
const RESTART_WITH_STATE: i64 = -516;

#[derive(Clone, Copy)]
pub(crate) struct Registers(RawRegisters);

impl Registers {
    pub fn read(tracee: &Tracee) -> nix::Result<Self> {
        tracee.registers().map(Self)
    }

    pub(super) fn write(&self, tracee: &Tracee) -> nix::Result<()> {
        tracee.set_registers(&self.0)
    }

    pub fn address(&self) -> u64 {
        self.0.rip
    }

    pub fn set_address(&mut self, address: u64) {
        self.0.rip = address;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// The number of the system call that the thread is entering, or has just been in.
    pub fn syscall(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|number| *number >= 0)
    }

    pub(super) fn forget_syscall(&mut self) {
        self.0.orig_rax = u64::MAX;
    }

    pub(super) fn is_in_syscall(&self) -> bool {
        self.syscall().is_some()
    }

    pub fn arguments(&self) -> [u64; 6] {
        let RawRegisters { rdi, rsi, rdx, r10, r8, r9, .. } = self.0;
        [rdi, rsi, rdx, r10, r8, r9]
    }

    pub(super) fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub(super) fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// These registers, set up to make a system call with the instruction at `address`.
    pub(super) fn calling(mut self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        let raw = &mut self.0;
        [raw.rdi, raw.rsi, raw.rdx, raw.r10, raw.r8, raw.r9] = arguments;
        (raw.rip, raw.rax) = (address, number as u64);
        // With no call under way, the kernel starts none again.
        self.forget_syscall();
        self
    }

    pub(super) fn set_stack_pointer(&mut self, address: u64) {
        self.0.rsp = address;
    }

    pub fn spin(&self) -> Spin {
        Spin { mark: self.0.r8, start: self.0.r9, request: self.0.rsi }
    }

    pub fn end_spin(&mut self) {
        self.0.r8 = 0;
    }
}

/// Whether these words are the part of a `sigcontext` that starts with the stack pointer. The
/// instruction pointer follows that, then the flags, and then a word with two segments.
pub(super) fn is_signal_context(words: &[u64; 5]) -> bool {
    const CODE_SEGMENT: u16 = 0x33;
    const STACK_SEGMENT: u16 = 0x2b;
    (words[3] as u16, (words[3] >> 48) as u16) == (CODE_SEGMENT, STACK_SEGMENT)
}

/// What must be seen of a thread before it is told to stop. Here that is nothing.
pub(super) struct Glimpse;

impl Glimpse {
    pub fn of(_tid: u32) -> Self {
        Self
    }
}

/// Has the registers show the system call that the stop has interrupted. Here they do already.
pub(super) fn recall_syscall(
    _: &mut Thread,
    _: Stop,
    _: &Glimpse,
    _: &Memory,
) -> Result<(), Failure> {
    Ok(())
}

/// Repeats a call that has failed with `EINTR`. The kernel undoes this if a handler does run.
pub(super) fn start_again(thread: &mut Thread) -> Result<(), Failure> {
    thread.change(|registers| registers.set_result(RESTART_UNLESS_HANDLED))
}

/// The thread with the lowest number is borrowed. One in a system call is in no restartable sequence.
pub(super) fn unfitness(registers: &Registers) -> u8 {
    u8::from(!registers.is_in_syscall())
}

/// What system calls would lose of a thread, besides its registers. Here that is nothing.
pub(super) struct OtherState;

impl OtherState {
    /// A call that has a signal mask of its own loses it. So the thread is put before that call,
    /// which a signal that it held back would otherwise end.
    pub fn save(thread: &mut Thread) -> Result<Self, Failure> {
        use libc::{SYS_epoll_pwait, SYS_epoll_pwait2, SYS_ppoll, SYS_pselect6, SYS_rt_sigsuspend};
        let with_masks =
            [SYS_epoll_pwait, SYS_epoll_pwait2, SYS_ppoll, SYS_pselect6, SYS_rt_sigsuspend];
        if thread.registers.syscall().is_some_and(|number| with_masks.contains(&number))
            && tasks::blocked_signals(thread.tracee.tid) != Some(thread.tracee.signal_mask()?)
        {
            thread.change(|registers| {
                (registers.0.rax, registers.0.rip) = resumption(&registers.0);
                registers.forget_syscall();
            })?;
        }
        Ok(Self)
    }

    pub fn restore(&self, _: &Tracee) {}
}

/// The system call with which the recovery program at `address` ends.
pub(super) fn last_call(address: u64) -> (i64, [u64; 6]) {
    (libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as u64, address + MASK, 0, 8, 0, 0])
}

pub(super) fn recovery(thread: &Thread, mask: u64) -> Result<Recovery, Failure> {
    let (program, stack_pointer) = (program_for(&thread.registers.0, mask), thread.registers.0.rsp);
    Ok(Recovery { program, frame: Vec::new(), stack_pointer })
}

/// No instruction in it changes the flags or touches the stack.
fn program_for(registers: &RawRegisters, mask: u64) -> Vec<u8> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let mut code = Vec::new();
    // OPENING: syscall; mov edi, eax; jmp to the closing.
    code.extend([&SYSCALL[..], &[0x89, 0xc7, 0xeb, 11]].concat());
    // CLOSING: syscall; jmp past the closing.
    code.extend([&SYSCALL[..], &[0xeb, 14]].concat());
    // PLAIN: syscall; mov edi, DESCRIPTOR; mov eax, SYS_close; syscall.
    code.extend(
        [&SYSCALL[..], &[0xbf, 0xff, 0xff, 0xff, 0xff, 0xb8, 3, 0, 0, 0], &SYSCALL].concat(),
    );

    // lea rsi, [rip + MASK]; and the rest of rt_sigprocmask(SIG_SETMASK, rsi, 0, 8).
    let distance = MASK as u32 - (code.len() as u32 + 7);
    code.extend([0x48, 0x8d, 0x35].into_iter().chain(distance.to_le_bytes()));
    code.extend([0xb8, 14, 0, 0, 0, 0xbf, 2, 0, 0, 0, 0xba, 0, 0, 0, 0, 0x41, 0xba, 8, 0, 0, 0]);
    code.extend(SYSCALL);

    let RawRegisters { rcx, rdx, rsi, rdi, r8, r9, r10, r11, .. } = *registers;
    let (rax, rip) = resumption(registers);
    let values = [rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11];
    for (number, value) in [0, 1, 2, 6, 7, 8, 9, 10, 11_u8].into_iter().zip(values) {
        // movabs REGISTER, value
        code.extend([0x48 | number >> 3, 0xb8 | number & 7].into_iter().chain(value.to_le_bytes()));
    }
    // jmp [rip]
    code.extend([0xff, 0x25, 0, 0, 0, 0].into_iter().chain(rip.to_le_bytes()));

    code.resize(MASK as usize, 0);
    code.extend(mask.to_le_bytes());
    code
}

/// The `rax` and `rip` with which the kernel would let the thread go on.
fn resumption(registers: &RawRegisters) -> (u64, u64) {
    let again = registers.rip.wrapping_sub(SYSCALL_BYTES);
    match registers.rax as i64 {
        _ if (registers.orig_rax as i64) < 0 => (registers.rax, registers.rip),
        RESTART_IF_ALLOWED | RESTART_ALWAYS | RESTART_UNLESS_HANDLED => (registers.orig_rax, again),
        RESTART_WITH_STATE => (libc::SYS_restart_syscall as u64, again),
        _ => (registers.rax, registers.rip),
    }
}
