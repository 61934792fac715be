//! Reads from outside what a sleeping thread or a parked goroutine is waiting in.

use crate::model::event::{Registers, Task};
use crate::os::descriptor_names::DescriptorNames;
use crate::os::sys;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const STACK_BYTES: usize = 32 << 10;
/// Where a goroutine's record has the stack pointer that it resumes with, and then its instruction.
const SAVED_REGISTERS: u64 = 56;
/// The readings take no more than one part in this many of the time, since the rings wait meanwhile.
const TIME_PARTS: u64 = 5;
/// How far ahead of that share they may be.
const BURST_NANOS: u64 = 20_000_000;

/// Each reading comes with the time at which it was complete.
#[derive(Default)]
pub(super) struct LateReader {
    descriptors: DescriptorNames,
    /// When the readings so far will have been made up for.
    paid_at: u64,
}

impl LateReader {
    fn rationed<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<(T, u64)> {
        let start = sys::now();
        if self.paid_at > start + BURST_NANOS {
            return None;
        }
        let (reading, end) = (read(self), sys::now());
        self.paid_at = self.paid_at.max(start) + TIME_PARTS * (end - start);
        Some((reading?, end))
    }

    /// The user stack, and the symbols of the kernel's.
    pub fn sleeper(&mut self, task: Task, pointer: u64) -> Option<(Vec<u8>, Vec<String>, u64)> {
        let ((user, kernel), read_at) = self.rationed(|_| {
            let kernel = fs::read_to_string(format!("/proc/{}/stack", task.tid));
            Some((read_stack(&memory_of(task.tid)?, pointer)?, kernel.unwrap_or_default()))
        })?;
        // A line reads `[<0>] vfs_read+0xcf/0x320`.
        let symbol = |line: &str| Some(line.split([' ', '+']).nth(1)?.to_owned());
        Some((user, kernel.lines().filter_map(symbol).collect(), read_at))
    }

    pub fn goroutine(&mut self, pid: u32, record: u64) -> Option<(Registers, Vec<u8>, u64)> {
        let ((registers, stack), read_at) = self.rationed(|_| {
            let (memory, mut words) = (memory_of(pid)?, [[0; 8]; 2]);
            memory
                .read_exact_at(words.as_flattened_mut(), record.checked_add(SAVED_REGISTERS)?)
                .ok()?;
            let [stack, instruction] = words.map(u64::from_ne_bytes);
            Some((
                Registers { stack, instruction, ..Registers::default() },
                read_stack(&memory, stack)?,
            ))
        })?;
        Some((registers, stack, read_at))
    }

    pub fn descriptor(&mut self, task: Task, descriptor: u32, since: u64) -> Option<(String, u64)> {
        self.rationed(|reader| {
            let name = reader.descriptors.read(task, descriptor, since)?;
            Some(String::from_utf8_lossy(&name).into_owned())
        })
    }
}

fn memory_of(tid: u32) -> Option<File> {
    File::open(format!("/proc/{tid}/mem")).ok()
}

/// It ends where the stack's mapping does.
fn read_stack(memory: &File, pointer: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; STACK_BYTES];
    let length = memory.read_at(&mut bytes, pointer).ok()?;
    bytes.truncate(length);
    Some(bytes)
}
