//! The probes by which `why` sees what a thread is doing.
//!
//! Tracing every system call would cost a busy server a third of its time. So the kernel's stack says
//! which call a thread is in, and only switches are seen without fail.

use super::Resolver;
use super::values::Convention;
use crate::model::error::Result;
use crate::model::kind::Kind;
use crate::model::purpose::{Purpose, SlowCause};
use crate::model::step::Step;
use crate::os::sys::counter::Counter;
use crate::plan::{Action, KernelEvent, KernelEventSource, Pairing, Sampling, WantedStacks};

const BUSY_PERIOD: &str = "busy period";
const USUAL_BUDGET_PERCENT: f64 = 5.0;
const LEAST_STACK_BYTES: u32 = 8 << 10;
/// A sample costs about half of what a page fault does, so only some faults are sampled.
const FAULTS_IN_A_SAMPLE: u64 = 16;
/// The states of `sched_switch` in which a thread cannot run on.
const ASLEEP: &str = "prev_state & 255";

/// Each has a tracepoint of its own, since `raw_syscalls` would slow every other call four times as much.
const WAITS_FOR_WORK: [(&str, SlowCause); 8] = [
    ("epoll_wait", SlowCause::EventLoop),
    ("epoll_pwait", SlowCause::EventLoop),
    ("epoll_pwait2", SlowCause::EventLoop),
    ("io_uring_enter", SlowCause::Poll),
    ("poll", SlowCause::Poll),
    ("ppoll", SlowCause::Poll),
    ("select", SlowCause::Poll),
    ("pselect6", SlowCause::Poll),
];

/// They are reached through tables of functions, and so are never inlined. Each takes the task.
const TOKIO: [(&str, SlowCause); 3] = [
    ("tokio::runtime::task::raw::poll", SlowCause::TaskPoll),
    ("tokio::runtime::task::waker::wake_by_val", SlowCause::TaskWake),
    ("tokio::runtime::task::waker::wake_by_ref", SlowCause::TaskWake),
];

impl Resolver<'_> {
    pub(super) fn add_stack_samples(&mut self) -> Result<()> {
        let plan = &mut self.builder.plan;
        plan.follows_switches = true;
        plan.stack_bytes = plan.stack_bytes.max(LEAST_STACK_BYTES);
        plan.budget_percent = self.request.options.max_overhead.or(Some(USUAL_BUDGET_PERCENT));

        let switch = self.tracepoint("sched:sched_switch")?;
        let probe =
            self.probe_for(Purpose::Cause(SlowCause::Switch), &switch.name, Kind::Tracepoint)?;
        let fields = ["prev_pid", "prev_state", "next_pid", "next_comm"];
        let mut action = switch.showing(probe, Step::Point, Pairing::Thread, &fields);
        action.stacks.registers = true;
        self.add_to(&switch, None, action)?;

        let waking = self.tracepoint("sched:sched_waking")?;
        for (cause, tracepoint, filter) in
            [(SlowCause::Sleep, switch, Some(ASLEEP)), (SlowCause::Wakeup, waking, None)]
        {
            let probe =
                self.probe_for(Purpose::Cause(cause), &tracepoint.name, Kind::Tracepoint)?;
            let action = tracepoint.showing(probe, Step::Point, Pairing::Thread, &["pid"]);
            self.builder.plan.kernel_events.push(KernelEvent {
                actions: vec![Action { stacks: WantedStacks::BOTH, ..action }],
                filter: filter.map(String::from),
                sampling: Sampling::Rationed,
                ..KernelEvent::new(tracepoint.source())
            });
        }

        for (cause, name, counter, sampling) in [
            (SlowCause::Sample, "cpu-clock", Counter::CPU_CLOCK, Sampling::Timer),
            (
                SlowCause::MinorFault,
                "page faults",
                Counter::MINOR_FAULTS,
                Sampling::OneIn(FAULTS_IN_A_SAMPLE),
            ),
            (SlowCause::MajorFault, "page faults", Counter::MAJOR_FAULTS, Sampling::OneIn(1)),
        ] {
            let probe = self.probe_for(Purpose::Cause(cause), name, Kind::Counter)?;
            let mut action = Action::new(probe, Step::Point, Pairing::Thread);
            if cause == SlowCause::Sample {
                action.stacks = WantedStacks::BOTH;
            }
            let event = KernelEvent::new(KernelEventSource::Counter(counter));
            self.builder.plan.kernel_events.push(KernelEvent {
                actions: vec![action],
                sampling,
                ..event
            });
        }
        Ok(())
    }

    /// Its calls have no place of their own: the analysis makes them from a thread's waits.
    pub(super) fn add_busy_periods(&mut self) -> Result<()> {
        self.probe_for(Purpose::Measured, BUSY_PERIOD, Kind::Busy)?;
        self.kernel.tracefs()?;
        for (call, cause) in WAITS_FOR_WORK {
            let Ok(enter) = self.tracepoint(&format!("syscalls:sys_enter_{call}")) else {
                continue;
            };
            let probe = self.probe_for(Purpose::Cause(cause), call, Kind::Syscall)?;
            let mut action = Action::new(probe, Step::Point, Pairing::Thread);
            action.stacks.registers = true;
            self.add_to(&enter, None, action)?;
        }
        Ok(())
    }

    /// They tell how long a future that has been woken waits for its turn.
    pub(super) fn add_task_switches(&mut self) -> Result<()> {
        let plan = &self.builder.plan;
        if !plan.probes.iter().any(|probe| probe.is_future) && !plan.awaits_probes() {
            return Ok(());
        }
        self.add_scheduler_functions(&TOKIO, &Vec::from_iter(0..self.files.len()), Convention::C)
    }
}
