//! A stopped thread on aarch64.
//!
//! The kernel has dealt with a system call before the thread stops. One that starts again by itself
//! is back at its `svc`. Of any other, only the result is left, in the place of the first argument.

use super::signal_frames::has_returned_from_handler;
use super::{Failure, Memory, Recovery, Spin, Thread, next_stop, tasks};
use crate::os::sys::tracee::{RawRegisters, Stop, Tracee};
use std::time::Duration;

/// How seccomp names it.
pub(super) const ARCHITECTURE: u64 = 0xc000_00b7;
/// The length of the `svc` instruction.
pub(super) const SYSCALL_BYTES: u64 = 4;

/// The offsets in the recovery program of its three system calls, and of its data.
pub(super) const OPENING: u64 = 0;
pub(super) const CLOSING: u64 = 8;
pub(super) const PLAIN: u64 = 16;
pub(super) const DESCRIPTOR: u64 = 40;

const SVC: u32 = 0xd400_0001;
/// The bits of the flags that say what kind of branch has just been taken.
const BRANCH_TYPE: u64 = 3 << 10;
/// The notes that name sets of registers.
const FLOATING_POINT: usize = 2;
const SYSCALL_NUMBER: usize = 0x404;
const SCALABLE_VECTORS: usize = 0x405;
const STREAMING_VECTORS: usize = 0x40b;
const GUARDED_STACK: usize = 0x410;
/// The header of a signal frame's floating-point registers: their size, and a magic number.
const FLOATING_POINT_HEADER: u64 = 528 << 32 | 0x4650_8001;

#[derive(Clone, Copy)]
pub(crate) struct Registers {
    raw: RawRegisters,
    /// The number and first argument of the system call that the thread is entering or has left.
    call: Option<(i64, u64)>,
    /// Whether the next instruction makes one.
    is_before_call: bool,
}

impl Registers {
    pub fn read(tracee: &Tracee) -> nix::Result<Self> {
        let (raw, number) = (tracee.registers()?, tracee.register_set(SYSCALL_NUMBER, 4)?);
        let number = number.try_into().map_or(-1, i32::from_ne_bytes);
        let call = (number >= 0).then_some((number.into(), raw.regs[0]));
        Ok(Self { raw, call, is_before_call: false })
    }

    /// With no call under way, the kernel starts none again.
    pub(super) fn write(&self, tracee: &Tracee) -> nix::Result<()> {
        tracee.set_register_set(SYSCALL_NUMBER, &(-1_i32).to_ne_bytes())?;
        tracee.set_registers(&self.raw)
    }

    pub fn address(&self) -> u64 {
        self.raw.pc
    }

    pub fn set_address(&mut self, address: u64) {
        self.raw.pc = address;
        self.raw.pstate &= !BRANCH_TYPE;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.raw.sp
    }

    /// The number of the system call that the thread is entering, or has just been in.
    pub fn syscall(&self) -> Option<i64> {
        self.call.map(|(number, _)| number)
    }

    pub(super) fn forget_syscall(&mut self) {
        self.call = None;
    }

    pub(super) fn is_in_syscall(&self) -> bool {
        self.call.is_some() || self.is_before_call
    }

    pub fn arguments(&self) -> [u64; 6] {
        let [x0, x1, x2, x3, x4, x5, ..] = self.raw.regs;
        [self.call.map_or(x0, |(_, first)| first), x1, x2, x3, x4, x5]
    }

    pub(super) fn result(&self) -> i64 {
        self.raw.regs[0] as i64
    }

    pub(super) fn set_result(&mut self, result: i64) {
        self.raw.regs[0] = result as u64;
    }

    /// These registers, set up to make a system call with the instruction at `address`.
    pub(super) fn calling(mut self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        self.raw.regs[..6].copy_from_slice(&arguments);
        self.raw.regs[8] = number as u64;
        self.set_address(address);
        Self { call: None, is_before_call: true, ..self }
    }

    pub(super) fn set_stack_pointer(&mut self, address: u64) {
        self.raw.sp = address;
    }

    pub fn spin(&self) -> Spin {
        Spin { mark: self.raw.regs[3], start: self.raw.regs[4], request: self.raw.regs[1] }
    }

    pub fn end_spin(&mut self) {
        self.raw.regs[3] = 0;
    }

    /// The number of the call that it is about to make.
    fn next_call(&self) -> Option<i64> {
        self.is_before_call.then_some(self.raw.regs[8] as i64)
    }
}

/// Whether these words are the part of a `sigcontext` that starts with the stack pointer. The
/// instruction pointer follows that, then the flags, padding, and the floating-point registers.
pub(super) fn is_signal_context(words: &[u64; 5]) -> bool {
    words[4] == FLOATING_POINT_HEADER
}

/// What was seen of a thread after it was seized, and before it was told to stop.
pub(super) struct Glimpse {
    sleeps_in: Option<(i64, [u64; 6])>,
    /// In a handler, these are others than after it.
    blocked_signals: Option<u64>,
}

impl Glimpse {
    pub fn of(tid: u32) -> Self {
        Self { sleeps_in: tasks::syscall(tid), blocked_signals: tasks::blocked_signals(tid) }
    }
}

/// Has the registers show the system call that the stop has interrupted.
pub(super) fn recall_syscall(
    thread: &mut Thread,
    stop: Stop,
    glimpse: &Glimpse,
    memory: &Memory,
) -> Result<(), Failure> {
    let Thread { tracee, registers } = thread;
    let is_call = |address| memory.read(address, 4).is_some_and(|it| it == SVC.to_le_bytes());
    let RawRegisters { pc, sp, regs, .. } = registers.raw;
    registers.is_before_call = is_call(pc);
    let has_handler = matches!(stop, Stop::Signal(signal) if !tasks::ignores(tracee.tid, signal));
    if registers.call.is_some() || has_handler || !is_call(pc.wrapping_sub(SYSCALL_BYTES)) {
        return Ok(());
    }
    let (number, arguments) = (regs[8] as i64, tracee.last_arguments()?);
    // After a handler, the last call was `rt_sigreturn`, and this one was interrupted in earnest.
    let had_no_handler = || {
        glimpse.blocked_signals == tracee.signal_mask().ok()
            && !has_returned_from_handler(memory, sp, pc)
    };
    if glimpse.sleeps_in == Some((number, arguments)) || had_no_handler() {
        registers.call = Some((number, arguments[0]));
    }
    Ok(())
}

/// Repeats a call that has failed with `EINTR`.
pub(super) fn start_again(thread: &mut Thread) -> Result<(), Failure> {
    let (Some(number), old) = (thread.registers.syscall(), thread.registers) else { return Ok(()) };
    // This ends the call's own signal mask, so that a signal which it lets in waits for the next try.
    thread.tracee.set_signal_mask(thread.tracee.signal_mask()?)?;
    thread.change(|new| *new = old.calling(old.address() - SYSCALL_BYTES, number, old.arguments()))
}

/// The thread with the lowest number is borrowed. One in a system call is in no restartable sequence,
/// and one in these calls is not on a goroutine's small stack.
pub(super) fn unfitness(registers: &Registers) -> u8 {
    match registers.next_call() {
        Some(libc::SYS_futex | libc::SYS_epoll_pwait | libc::SYS_nanosleep) => 0,
        _ if registers.is_in_syscall() => 1,
        _ => 2,
    }
}

/// What system calls would lose of a thread, besides its registers: its scalable vectors.
pub(super) struct OtherState(Option<Vec<u8>>);

impl OtherState {
    /// It may move the thread to another stop first, at which its registers tell all.
    pub fn save(thread: &mut Thread) -> Result<Self, Failure> {
        let guarded_stack = thread.tracee.register_set(GUARDED_STACK, 8).unwrap_or_default();
        if guarded_stack.first().is_some_and(|features| features & 1 != 0) {
            return Err(Failure::unsupported("it has a guarded control stack"));
        }
        if bytes_in_use(&thread.tracee, STREAMING_VECTORS).is_some() {
            return Err(Failure::Busy("its thread is in streaming mode".into()));
        }
        come_to_rest(thread)?;
        let size = bytes_in_use(&thread.tracee, SCALABLE_VECTORS);
        Ok(Self(size.map(|size| thread.tracee.register_set(SCALABLE_VECTORS, size)).transpose()?))
    }

    pub fn restore(&self, tracee: &Tracee) {
        if let Some(vectors) = &self.0 {
            let _ = tracee.set_register_set(SCALABLE_VECTORS, vectors);
        }
    }
}

/// The size of a set of scalable vectors, if the CPU has them and the thread is using them.
fn bytes_in_use(tracee: &Tracee, note: usize) -> Option<usize> {
    const FLAGS: usize = 12;
    let header = tracee.register_set(note, 16).ok()?;
    (header.get(FLAGS)? & 1 != 0).then_some(u32::from_ne_bytes(*header.first_chunk()?) as usize)
}

/// A timed sleep goes on as `restart_syscall`, which the kernel puts in the registers only as the
/// thread leaves its stop. And at a system call's own stops, x7 holds something else.
fn come_to_rest(thread: &mut Thread) -> Result<(), Failure> {
    const PATIENCE: Duration = Duration::from_secs(1);
    let (tracee, busy) = (&thread.tracee, || Failure::Busy("it keeps getting signals".into()));
    let sleeps = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];
    if thread.registers.next_call().is_some_and(|number| sleeps.contains(&number)) {
        tracee.resume_to_syscall(0);
        next_stop(tracee, PATIENCE).filter(|stop| *stop == Stop::Syscall).ok_or_else(busy)?;
    }
    if tracee.stop() != Some(Stop::Syscall) {
        return Ok(());
    }
    tracee.interrupt();
    tracee.resume(0);
    next_stop(tracee, PATIENCE)
        .filter(|stop| matches!(stop, Stop::Interrupted | Stop::Suspended))
        .ok_or_else(busy)?;
    thread.registers = Registers { is_before_call: true, ..Registers::read(tracee)? };
    Ok(())
}

/// The system call with which the recovery program ends.
pub(super) fn last_call(_address: u64) -> (i64, [u64; 6]) {
    (libc::SYS_rt_sigreturn, [0; 6])
}

/// No jump here leads far without a register, so the program returns as from a signal handler.
pub(super) fn recovery(thread: &Thread, mask: u64) -> Result<Recovery, Failure> {
    let program = [
        // OPENING: svc; b to the closing.
        [SVC, 0x1400_0005],
        // CLOSING: svc; b past the closing.
        [SVC, 0x1400_0005],
        // PLAIN: svc; ldr w0, DESCRIPTOR.
        [SVC, 0x1800_00a0],
        // mov x8, SYS_close; svc.
        [0xd280_0728, SVC],
        // mov x8, SYS_rt_sigreturn; svc.
        [0xd280_1168, SVC],
        [u32::MAX, 0],
    ];

    // The words of a `siginfo_t` and a `ucontext_t`. The kernel ignores a stack with such flags.
    const STACK_FLAGS: usize = 19;
    const SIGNAL_MASK: usize = 21;
    const GENERAL_REGISTERS: usize = 39;
    let RawRegisters { regs, sp, pc, pstate } = thread.registers.raw;
    let mut words = vec![0; GENERAL_REGISTERS];
    (words[STACK_FLAGS], words[SIGNAL_MASK]) = (u64::MAX, mask);
    words.extend(regs.into_iter().chain([sp, pc, pstate, 0, FLOATING_POINT_HEADER]));
    let mut frame = Vec::from_iter(words.into_iter().flat_map(u64::to_ne_bytes));
    // Here the status and control registers come before the vectors. Zeroes end the frame.
    let floating_point = thread.tracee.register_set(FLOATING_POINT, 528)?;
    let (vectors, status) = floating_point.split_at_checked(512).ok_or(Failure::Gone)?;
    frame.extend([&status[..8.min(status.len())], vectors, &[0; 16]].concat());

    // The kernel checks that a frame of the full size would fit. Go keeps its frame pointer above it.
    const FULL_BYTES: u64 = 4688;
    let stack_pointer = sp.wrapping_sub(16 + FULL_BYTES) & !15;
    let program = program.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect();
    Ok(Recovery { program, frame, stack_pointer })
}
