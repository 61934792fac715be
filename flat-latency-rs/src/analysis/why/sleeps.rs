//! What a thread is in the kernel for, told from its stacks.

use super::activity::{Activity, Doing, Interner};
use crate::analysis::waits::classify;
use crate::model::stack::{Frame, Symbolizer};

/// The function of a system call has one of these before the call's name. A wrapper that ends in a
/// jump is on no stack, and so the last two are needed.
const SYSCALL_PREFIXES: [&str; 6] =
    ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "ksys_", "__sys_"];
const DISPATCHERS: [&str; 3] = ["x64_sys_call", "do_syscall_64", "invoke_syscall"];
const FAULT_HANDLERS: [&str; 4] =
    ["asm_exc_page_fault", "exc_page_fault", "handle_mm_fault", "do_mem_abort"];
const INTERRUPT_HANDLERS: [&str; 4] =
    ["irq_exit_rcu", "__irq_exit_rcu", "irq_exit", "el0_interrupt"];
/// The frames at the inner end of a kernel stack that only say that it was sampled.
const SAMPLING_PREFIXES: [&str; 4] = ["perf_trace", "__traceiter", "trace_", "__schedule"];
/// The first argument of these is a descriptor.
const TAKING_DESCRIPTORS: [&str; 26] = [
    "read",
    "readv",
    "pread64",
    "preadv",
    "preadv2",
    "write",
    "writev",
    "pwrite64",
    "pwritev",
    "pwritev2",
    "recvfrom",
    "recvmsg",
    "recvmmsg",
    "sendto",
    "sendmsg",
    "sendmmsg",
    "sendfile64",
    "connect",
    "accept",
    "accept4",
    "fsync",
    "fdatasync",
    "flock",
    "fcntl",
    "ftruncate",
    "fallocate",
];
pub(super) const PAGE_FAULTS: &str = "page faults";

/// Whether a sleep may be a thread's wait for more work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Idleness {
    /// It waits for a lock, or for a page.
    Never,
    /// It waits for a condition, a semaphore or another thread's end.
    Always,
    IfUsual,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sleep {
    pub activity: Activity,
    pub idleness: Idleness,
    pub takes_descriptor: bool,
}

/// A thread's stacks, each with the innermost frame first.
#[derive(Clone, Copy)]
pub(super) struct BothStacks<'a> {
    pub user: &'a [Frame],
    pub kernel: &'a [Frame],
}

impl BothStacks<'_> {
    pub fn located(self, doing: Doing, interner: &mut Interner) -> Activity {
        let is_sampling =
            |frame: &&Frame| SAMPLING_PREFIXES.iter().any(|it| frame.label.starts_with(it));
        let kernel = &self.kernel[self.kernel.iter().take_while(is_sampling).count()..];
        Activity {
            stack: interner.stack(self.user),
            kernel: interner.stack(kernel),
            ..Activity::new(doing)
        }
    }

    fn has_kernel_frame(self, names: &[&str]) -> bool {
        self.kernel.iter().any(|frame| names.contains(&&*frame.label))
    }

    fn syscall(&self) -> Option<&str> {
        let named = self.kernel.iter().rev().find_map(|frame| {
            SYSCALL_PREFIXES.iter().find_map(|prefix| frame.label.strip_prefix(prefix))
        });
        named.or_else(|| {
            let dispatcher = self.kernel.iter().position(|it| DISPATCHERS.contains(&&*it.label))?;
            let label = &self.kernel[dispatcher.checked_sub(1)?].label;
            label.strip_prefix("do_")
        })
    }

    /// What the kernel does for a running thread, if it is in the kernel.
    pub fn kernel_work(self) -> Option<String> {
        self.kernel.first()?;
        Some(if self.has_kernel_frame(&INTERRUPT_HANDLERS) {
            "interrupts".into()
        } else if self.has_kernel_frame(&FAULT_HANDLERS) {
            PAGE_FAULTS.into()
        } else {
            self.syscall().map_or("the kernel".into(), |call| format!("the system call {call}"))
        })
    }

    /// `argument` is the first of the system call that it may be in.
    pub fn sleep(
        self,
        located: Activity,
        pid: u32,
        argument: u64,
        names: &mut dyn Symbolizer,
    ) -> Sleep {
        let syscall = self.syscall().filter(|_| !self.has_kernel_frame(&FAULT_HANDLERS));
        let (wait, idleness) = match syscall {
            None if self.has_kernel_frame(&FAULT_HANDLERS) => {
                (Some(PAGE_FAULTS.into()), Idleness::Never)
            }
            None => (None, Idleness::IfUsual),
            Some("futex") => {
                let (type_name, idleness) = match classify(self.user).1 {
                    Some((type_name, None)) => (type_name, Idleness::Never),
                    Some((type_name, Some(_))) => (type_name, Idleness::Always),
                    None => ("futex", Idleness::IfUsual),
                };
                let name = names.variable(pid, argument).map(|name| format!(" {name}"));
                (Some(format!("{type_name}{}", name.unwrap_or_default())), idleness)
            }
            Some(call) if call.ends_with("nanosleep") => {
                (Some(format!("a timer ({call})")), Idleness::IfUsual)
            }
            Some(call) => (Some(call.into()), Idleness::IfUsual),
        };
        Sleep {
            activity: Activity { wait: wait.map(Into::into), ..located },
            idleness,
            takes_descriptor: syscall.is_some_and(|call| TAKING_DESCRIPTORS.contains(&call)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_stack_tells_what_it_is_doing() {
        let work = |stack: &str| {
            let kernel = Vec::from_iter(stack.split_whitespace().map(Frame::named));
            BothStacks { user: &[], kernel: &kernel }.kernel_work().unwrap_or_default()
        };
        assert_eq!(work("vfs_read ksys_read do_syscall_64"), "the system call read");
        assert_eq!(
            work("__sys_accept4 __arm64_sys_accept invoke_syscall"),
            "the system call accept"
        );
        assert_eq!(work("vfs_fsync do_fsync do_syscall_64"), "the system call fsync");
        assert_eq!(work("handle_mm_fault copy_to_user ksys_read do_syscall_64"), PAGE_FAULTS);
        assert_eq!([work("0xffff1234"), work("")], ["the kernel", ""]);
    }
}
