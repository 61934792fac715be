//! Whether a thread's seccomp filters allow a system call. They are read and run here, and never
//! suspended.

use super::Failure;
use super::machine::ARCHITECTURE;
use crate::os::procfs;
use crate::os::sys::tracee::Tracee;

/// Says that a process has exactly this program's filters, and that those have been tried.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Inherited {
    /// It descends from this program, so it has those if it has as many.
    Perhaps,
    No,
}

pub(super) struct Filters(Vec<Vec<u64>>);

impl Filters {
    pub fn of(tracee: &Tracee, inherited: Inherited) -> Result<Self, Failure> {
        if tracee.dispatches_syscalls() {
            return Err(Failure::unsupported("it intercepts its own system calls"));
        }
        let count = |task: &dyn std::fmt::Display| procfs::status(task, "Seccomp_filters");
        let task = format!("{0}/task/{0}", tracee.tid);
        if procfs::status(&task, "Seccomp").is_none_or(|mode| mode == "0")
            || inherited == Inherited::Perhaps
                && count(&task).is_some_and(|it| Some(it) == count(&"self"))
        {
            return Ok(Self(Vec::new()));
        }
        let mut filters = Vec::new();
        loop {
            match tracee.seccomp_filter(filters.len()) {
                Ok(filter) => filters.push(filter),
                Err(nix::Error::ENOENT) => return Ok(Self(filters)),
                Err(_) => {
                    return Err(Failure::unsupported(
                        "its seccomp filter might forbid the system calls that patching takes, and only root outside any filter can read it",
                    ));
                }
            }
        }
    }

    /// `address` is that of the instruction after the call.
    pub fn check(&self, number: i64, address: u64, arguments: [u64; 6]) -> Result<(), Failure> {
        let mut data = vec![ARCHITECTURE << 32 | number as u64, address];
        data.extend(arguments);
        let allows = |filter: &Vec<u64>| {
            let action = run(filter, &data).map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL);
            matches!(action, Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG))
        };
        if self.0.iter().all(allows) {
            return Ok(());
        }
        let name = syscalls::Sysno::new(number as usize).map_or("a call", |call| call.name());
        Err(Failure::unsupported(format!(
            "its seccomp filter forbids {name}, which patching takes"
        )))
    }
}

/// Runs a classic BPF program on a `seccomp_data`. `None` for what the kernel would not have loaded.
fn run(program: &[u64], data: &[u64]) -> Option<u32> {
    use libc::*;
    let (mut accumulator, mut index, mut stored) = (0_u32, 0_u32, [0_u32; 16]);
    let mut next = 0;
    loop {
        let word = *program.get(next)?;
        let (code, constant) = (u32::from(word as u16), (word >> 32) as u32);
        let (if_true, if_false) =
            (usize::from((word >> 16) as u8), usize::from((word >> 24) as u8));
        let operand = if code & BPF_X != 0 { index } else { constant };
        let loaded = || match code & 0xe0 {
            BPF_IMM => Some(constant),
            BPF_ABS => Some((data.get(constant as usize / 8)? >> (constant % 8 * 8)) as u32),
            BPF_MEM => stored.get(constant as usize).copied(),
            BPF_LEN => Some(8 * data.len() as u32),
            _ => None,
        };
        next += 1;
        match code & 7 {
            BPF_LD => accumulator = loaded()?,
            BPF_LDX => index = loaded()?,
            BPF_ST => *stored.get_mut(constant as usize)? = accumulator,
            BPF_STX => *stored.get_mut(constant as usize)? = index,
            BPF_ALU => accumulator = calculate(code & 0xf0, accumulator, operand)?,
            BPF_JMP if code & 0xf0 == BPF_JA => next += constant as usize,
            BPF_JMP if compare(code & 0xf0, accumulator, operand)? => next += if_true,
            BPF_JMP => next += if_false,
            BPF_RET => return Some(if code & 0x10 != 0 { accumulator } else { constant }),
            _ if code & 0x80 != 0 => accumulator = index,
            _ => index = accumulator,
        }
    }
}

fn calculate(operation: u32, left: u32, right: u32) -> Option<u32> {
    match operation {
        libc::BPF_ADD => Some(left.wrapping_add(right)),
        libc::BPF_SUB => Some(left.wrapping_sub(right)),
        libc::BPF_MUL => Some(left.wrapping_mul(right)),
        libc::BPF_DIV => left.checked_div(right),
        libc::BPF_OR => Some(left | right),
        libc::BPF_AND => Some(left & right),
        libc::BPF_XOR => Some(left ^ right),
        libc::BPF_LSH => left.checked_shl(right),
        libc::BPF_RSH => left.checked_shr(right),
        libc::BPF_NEG => Some(left.wrapping_neg()),
        _ => None,
    }
}

fn compare(operation: u32, left: u32, right: u32) -> Option<bool> {
    match operation {
        libc::BPF_JEQ => Some(left == right),
        libc::BPF_JGT => Some(left > right),
        libc::BPF_JGE => Some(left >= right),
        libc::BPF_JSET => Some(left & right != 0),
        _ => None,
    }
}
