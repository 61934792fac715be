//! Completes the reads and writes that a stop has cut short.
//!
//! A thread that is seen running may be about to block in a large write, and no check beforehand can
//! rule that out. It is then made to repeat the call for the rest, and gets the sum as its result.

use super::machine::SYSCALL_BYTES;
use super::{Memory, RESTART_IF_ALLOWED, Registers, Thread, descriptors, tasks};
use crate::os::sys::tracee::Stop;
use crate::os::sys::tracer;
use std::time::{Duration, Instant};

/// If the other side takes no more for this long, the thread gets what was done so far.
const PATIENCE: Duration = Duration::from_secs(30);
/// Temporary arguments go this far below the stack pointer, past the red zone.
const BELOW_STACK: u64 = 128 + 80;
const MAX_VECTORS: u64 = 1024;

pub(super) fn is_cut_short(thread: &Thread, memory: &Memory) -> bool {
    let done = thread.registers.result();
    done > 0 && would_have_waited(thread) && rest(&thread.registers, done as u64, memory).is_some()
}

/// Whether the call is of a kind that does all that it is asked, unless it fails or is interrupted.
fn would_have_waited(thread: &Thread) -> bool {
    let (tid, arguments) = (thread.tracee.tid, thread.registers.arguments());
    let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
    let blocks =
        |flags: u64| !has(flags, libc::MSG_DONTWAIT) && descriptors::blocks(tid, arguments[0]);
    let Some(number) = thread.registers.syscall() else { return false };
    match number {
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendfile => blocks(0),
        libc::SYS_sendto => blocks(arguments[3]),
        libc::SYS_sendmsg => blocks(arguments[2]),
        libc::SYS_recvfrom => {
            has(arguments[3], libc::MSG_WAITALL)
                && !has(arguments[3], libc::MSG_PEEK)
                && blocks(arguments[3])
                && descriptors::is_stream(tid, arguments[0])
        }
        libc::SYS_getrandom => true,
        libc::SYS_read => {
            let path = std::fs::read_link(format!("/proc/{tid}/fd/{}", arguments[0]));
            let endless = ["/dev/zero", "/dev/random", "/dev/urandom"];
            path.is_ok_and(|path| endless.iter().any(|name| path.as_os_str() == *name))
        }
        _ => false,
    }
}

/// A call that goes on after some bytes are done.
struct Continuation {
    arguments: [u64; 6],
    /// The words that it expects below the stack.
    temporary: Vec<u64>,
}

/// `None` if nothing is left.
fn rest(registers: &Registers, done: u64, memory: &Memory) -> Option<Continuation> {
    let (mut arguments, mut temporary) = (registers.arguments(), Vec::new());
    let place = registers.stack_pointer().wrapping_sub(BELOW_STACK);
    let left = |length: u64| length.checked_sub(done).filter(|left| *left > 0);
    match registers.syscall()? {
        libc::SYS_getrandom => {
            (arguments[0], arguments[1]) = (arguments[0] + done, left(arguments[1])?);
        }
        libc::SYS_sendfile => arguments[3] = left(arguments[3])?,
        libc::SYS_writev => {
            temporary.extend(unfinished_piece(arguments[1], arguments[2], done, memory)?);
            (arguments[1], arguments[2]) = (place, 1);
        }
        libc::SYS_sendmsg => {
            let [name, name_length, vectors, count] = memory.words(arguments[1])?;
            temporary.extend(unfinished_piece(vectors, count, done, memory)?);
            // Ancillary data has gone with the first byte.
            temporary.extend([name, name_length, place, 1, 0, 0, 0]);
            arguments[1] = place + 16;
        }
        _ => (arguments[1], arguments[2]) = (arguments[1] + done, left(arguments[2])?),
    }
    Some(Continuation { arguments, temporary })
}

/// The address and length of what is left of the first vector that is not done.
fn unfinished_piece(vectors: u64, count: u64, mut done: u64, memory: &Memory) -> Option<[u64; 2]> {
    let words = memory.words_up_to(vectors, 2 * count.min(MAX_VECTORS) as usize);
    for &[address, length] in words.as_chunks().0 {
        if done < length {
            return Some([address.wrapping_add(done), length - done]);
        }
        done -= length;
    }
    None
}

/// Completes the calls side by side, and lets each thread go as its call ends. The last stays stopped.
pub(super) fn complete(threads: Vec<Thread>, memory: &Memory) -> Option<Thread> {
    let transfers = threads.into_iter().map(|thread| Transfer::begin(thread, memory));
    let (mut transfers, mut last) = (Vec::from_iter(transfers), None);
    while !transfers.is_empty() {
        last = None;
        let is_over = |transfer: &mut Transfer| transfer.advance(memory).is_none();
        for transfer in transfers.extract_if(.., is_over) {
            last = transfer.end();
        }
        if !transfers.is_empty() {
            tracer::note_progress();
            tracer::await_stop(Duration::from_millis(1));
        }
    }
    // The caller must not take its result for one that was cut short.
    let mut thread = last?;
    thread.change(Registers::forget_syscall).ok()?;
    Some(thread)
}

struct Transfer {
    /// Its registers are those of the original call, with the bytes that are done as the result.
    thread: Thread,
    is_in_call: bool,
    last_progress: Instant,
}

impl Transfer {
    fn begin(thread: Thread, memory: &Memory) -> Self {
        let transfer = Self { thread, is_in_call: false, last_progress: Instant::now() };
        transfer.repeat(memory);
        transfer
    }

    /// Starts the call for the rest, if there is any.
    fn repeat(&self, memory: &Memory) -> Option<()> {
        let Thread { tracee, registers } = &self.thread;
        let Continuation { arguments, temporary } =
            rest(registers, registers.result() as u64, memory)?;
        memory.write_words(registers.stack_pointer().wrapping_sub(BELOW_STACK), &temporary).ok()?;
        let (address, number) = (registers.address() - SYSCALL_BYTES, registers.syscall()?);
        registers.calling(address, number, arguments).write(tracee).ok()?;
        tracee.resume_to_syscall(0);
        Some(())
    }

    /// `None` once it is over, with the thread stopped or gone.
    fn advance(&mut self, memory: &Memory) -> Option<()> {
        let (tracee, is_overdue) = (&self.thread.tracee, self.last_progress.elapsed() > PATIENCE);
        match tracee.stop() {
            None if is_overdue => tracee.interrupt(),
            None => {}
            Some(Stop::Syscall) if !self.is_in_call => {
                self.is_in_call = true;
                tracee.resume_to_syscall(0);
            }
            Some(Stop::Syscall) => {
                self.is_in_call = false;
                match Registers::read(tracee).ok()?.result() {
                    more @ 1.. => {
                        let done = self.thread.registers.result() + more;
                        self.thread.registers.set_result(done);
                        self.last_progress = Instant::now();
                    }
                    RESTART_IF_ALLOWED if !is_overdue => {}
                    _ => return None,
                }
                self.repeat(memory)?;
            }
            // A signal that is ignored reaches a thread only because it is traced.
            Some(Stop::Signal(signal)) if tasks::ignores(tracee.tid, signal) => {
                tracee.resume_to_syscall(0);
            }
            // A real signal would have cut the call short too.
            Some(_) => return None,
        }
        Some(())
    }

    /// `None` unless the thread can stay stopped.
    fn end(mut self) -> Option<Thread> {
        self.thread.change(|_| {}).ok()?;
        (self.thread.tracee.stop() == Some(Stop::Syscall)).then_some(self.thread)
    }
}
