//! Has a stopped thread make system calls.
//!
//! The thread runs a short program, which is written to unused bytes of the process's own code. The
//! tracer stops it after each call. If the tracer dies, the program goes on: it closes what it has
//! opened, puts the signal mask and the registers back, and returns to where the thread was.

use super::machine::{self, CLOSING, DESCRIPTOR, OPENING, OtherState, PLAIN, SYSCALL_BYTES};
use super::seccomp::{Filters, Inherited};
use super::{Failure, Memory, Recovery, Registers, Stopped, Thread, descriptors, next_stop};
use crate::model::error::OrCannot;
use crate::os::sys::tracee::Stop;
use std::fs::File;
use std::time::Duration;

/// A call may have to wait for a lock that a page fault holds.
const PATIENCE: Duration = Duration::from_secs(10);

/// Executable bytes that a process never uses.
#[derive(Clone, Copy)]
pub(crate) struct Scratch {
    pub address: u64,
    /// Whether the process may be in a restartable sequence, and the kernel too old to tell.
    pub has_sequences: bool,
    pub inherited: Inherited,
}

impl Scratch {
    pub const BYTES: usize = 256;
    /// The program ends in this, by which one that a killed run has left is known.
    pub const SIGNATURE: &[u8] = b"flat-scratch";
}

/// Where the name of a file goes, after the program.
const NAME: u64 = 208;

/// Dropping it gives the thread back as it was.
pub(crate) struct Borrowed<'a> {
    thread: &'a Thread,
    memory: &'a Memory,
    scratch: u64,
    /// The registers from which each call starts.
    registers: Registers,
    /// What the program and its frame have replaced.
    replaced: Vec<u8>,
    below_stack: Vec<u8>,
    other_state: OtherState,
    mask: u64,
    filters: Filters,
    descriptor: Option<u64>,
    /// Set if the thread is in a call that has not ended. It must then finish the program itself.
    is_lost: bool,
}

impl<'a> Borrowed<'a> {
    pub fn from(
        stopped: &'a mut Stopped,
        memory: &'a Memory,
        scratch: Scratch,
    ) -> Result<Self, Failure> {
        let program = scratch.address..scratch.address + Scratch::BYTES as u64;
        if stopped.threads.iter().any(|thread| program.contains(&thread.registers.address())) {
            return Err(Failure::Busy("a thread is finishing the work of another run".into()));
        }
        // The threads of io_uring run no code of the process.
        let own = stopped.threads.iter_mut().filter(|it| it.registers.address() != 0);
        let thread = own.min_by_key(|it| machine::unfitness(&it.registers));
        let thread = thread.ok_or(Failure::Gone)?;
        abort_sequence(thread, memory, scratch)?;

        let filters = Filters::of(&thread.tracee, scratch.inherited)?;
        let after = scratch.address + PLAIN + SYSCALL_BYTES;
        filters.check(libc::SYS_close, after, [3, 0, 0, 0, 0, 0])?;
        let (last_call, arguments) = machine::last_call(scratch.address);
        filters.check(last_call, after, arguments)?;

        let other_state = OtherState::save(thread)?;
        let mask = thread.tracee.signal_mask()?;
        let Recovery { mut program, frame, stack_pointer } = machine::recovery(thread, mask)?;
        let below_stack = memory.read(stack_pointer, frame.len());
        let below_stack = below_stack.ok_or_else(|| Failure::Busy("its stack is full".into()))?;
        let mut replaced = memory.read(scratch.address, Scratch::BYTES).ok_or(Failure::Gone)?;
        if replaced.ends_with(Scratch::SIGNATURE) {
            replaced.fill(0);
        }
        program.resize(Scratch::BYTES - Scratch::SIGNATURE.len(), 0);
        program.extend(Scratch::SIGNATURE);
        let action = format!("write to the code of process {}", stopped.pid);
        memory.write(scratch.address, &program).or_cannot(action)?;
        let mut registers = thread.registers;
        registers.set_stack_pointer(stack_pointer);
        let borrowed = Self {
            thread,
            memory,
            scratch: scratch.address,
            registers,
            replaced,
            below_stack,
            other_state,
            mask,
            filters,
            descriptor: None,
            is_lost: false,
        };
        memory.write(stack_pointer, &frame).map_err(|_| Failure::Gone)?;
        // The mask is changed only once the thread would put it back by itself.
        registers.calling(after, 0, [0; 6]).write(&thread.tracee)?;
        thread.tracee.set_signal_mask(u64::MAX)?;
        Ok(borrowed)
    }

    /// Returns the call's result, or its error.
    pub fn call(&mut self, number: i64, arguments: [u64; 6]) -> Result<nix::Result<u64>, Failure> {
        self.call_at(PLAIN, number, arguments)
    }

    /// Makes a file in memory, and returns it with the thread's descriptor. That stays open until
    /// the next such file is made, or the thread is given back.
    pub fn create_file(&mut self, name: &str) -> Result<(File, u64), Failure> {
        self.close_file()?;
        self.write(NAME, &[name.as_bytes(), &[0]].concat())?;
        let flags = u64::from(libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
        let arguments = [self.scratch + NAME, flags, 0, 0, 0, 0];
        let descriptor = self.open(libc::SYS_memfd_create, arguments)?;
        let descriptor = descriptor.or_cannot("have it make a file in memory")?;
        let file = descriptors::open_memory_file(self.thread.tracee.tid, descriptor, name);
        Ok((file.or_cannot("open its file in memory")?, descriptor))
    }

    /// Opens the file whose path is at this address. The descriptor lasts as that of a new file does.
    pub fn open_file(&mut self, path: u64) -> Result<nix::Result<u64>, Failure> {
        self.close_file()?;
        let flags = (libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK) as u64;
        self.open(libc::SYS_openat, [libc::AT_FDCWD as u64, path, flags, 0, 0, 0])
    }

    pub fn tid(&self) -> u32 {
        self.thread.tracee.tid
    }

    fn open(&mut self, number: i64, arguments: [u64; 6]) -> Result<nix::Result<u64>, Failure> {
        let result = self.call_at(OPENING, number, arguments)?;
        if let Ok(descriptor) = result {
            self.descriptor = Some(descriptor);
            self.write(DESCRIPTOR, &(descriptor as u32).to_le_bytes())?;
        }
        Ok(result)
    }

    fn close_file(&mut self) -> Result<(), Failure> {
        if let Some(descriptor) = self.descriptor.take() {
            let _ = self.call_at(CLOSING, libc::SYS_close, [descriptor, 0, 0, 0, 0, 0])?;
            self.write(DESCRIPTOR, &u32::MAX.to_le_bytes())?;
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.memory.write(self.scratch + offset, bytes).map_err(|_| Failure::Gone)
    }

    fn call_at(
        &mut self,
        offset: u64,
        number: i64,
        arguments: [u64; 6],
    ) -> Result<nix::Result<u64>, Failure> {
        let (tracee, address) = (&self.thread.tracee, self.scratch + offset);
        self.filters.check(number, address + SYSCALL_BYTES, arguments)?;
        if self.is_lost {
            return Err(Failure::Gone);
        }
        self.registers.calling(address, number, arguments).write(tracee)?;
        let (mut signal, mut edges) = (0, 0);
        while edges < 2 {
            tracee.resume_to_syscall(std::mem::take(&mut signal));
            match next_stop(tracee, PATIENCE) {
                Some(Stop::Syscall) => edges += 1,
                // SIGSTOP cannot be blocked. It takes effect when the thread is let go.
                Some(Stop::Signal(stopping)) => signal = stopping,
                Some(Stop::Interrupted | Stop::Suspended | Stop::Exec) => {}
                Some(Stop::Gone) => return Err(Failure::Gone),
                None => {
                    self.is_lost = true;
                    return Err(Failure::unsupported("one of its system calls does not end"));
                }
            }
        }
        Ok(match Registers::read(tracee)?.result() {
            error @ -4095..0 => Err(nix::Error::from_raw(-error as i32)),
            result => Ok(result as u64),
        })
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let _ = self.close_file();
        let Thread { tracee, registers } = self.thread;
        self.other_state.restore(tracee);
        if tracee.set_signal_mask(self.mask).and_then(|()| registers.write(tracee)).is_ok() {
            let _ = self.memory.write(self.scratch, &self.replaced);
            let _ = self.memory.write(self.registers.stack_pointer(), &self.below_stack);
        }
    }
}

/// The kernel aborts a restartable sequence that was interrupted, but not if the thread has been
/// elsewhere since.
fn abort_sequence(thread: &mut Thread, memory: &Memory, scratch: Scratch) -> Result<(), Failure> {
    let area = match thread.tracee.rseq_area() {
        _ if thread.registers.is_in_syscall() => return Ok(()),
        Err(_) if scratch.has_sequences => {
            return Err(Failure::Busy("its threads may be in restartable sequences".into()));
        }
        Ok(0) | Err(_) => return Ok(()),
        Ok(area) => area,
    };
    let sequence = memory.words(area).and_then(|[_, sequence]| memory.words(sequence));
    match sequence {
        Some([_, start, length, abort])
            if thread.registers.address().wrapping_sub(start) < length =>
        {
            thread.change(|registers| registers.set_address(abort))
        }
        _ => Ok(()),
    }
}
