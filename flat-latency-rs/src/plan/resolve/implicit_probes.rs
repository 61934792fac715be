//! The probes that nobody named, which a gate or a view needs in order to be right.

use super::builder::add_once;
use super::tracepoints::KnownTracepoint;
use super::values::Convention;
use super::{Request, Resolver, values};
use crate::model::error::{Error, Result};
use crate::model::event::InterruptLevel;
use crate::model::kind::Kind;
use crate::model::purpose::{Observes, Purpose, SlowCause};
use crate::model::step::Step;
use crate::model::warning::WarningCode;
use crate::os::kernel::syscalls::{self, BLOCKING_FUTEX_OPERATIONS, WAKING_FUTEX_OPERATIONS};
use crate::os::sys::counter::Counter;
use crate::plan::{Action, Claim, KernelEvent, Operand, Pairing, Plan, PlannedProbe};
use crate::spec::{Arg, ArgName, Interrupt, Options, ViewKind};
use crate::symbols::decode::{FunctionSites, Location};

/// Where control lands, or is about to, when frames are left without a return.
const LANDINGS: [(&str, Step); 9] = [
    ("_Unwind_RaiseException", Step::Throw),
    ("__cxa_begin_catch", Step::Catch),
    ("std::panicking::try::cleanup", Step::Catch),
    ("std::panicking::catch_unwind::cleanup", Step::Catch),
    ("__sigsetjmp", Step::SetJump),
    // On aarch64 these two jump past the first instruction of that one.
    ("setjmp", Step::SetJump),
    ("_setjmp", Step::SetJump),
    ("siglongjmp", Step::LongJump),
    ("__longjmp_chk", Step::LongJump),
];

/// The tracepoints around each kind of handler, without `_entry` and `_exit`. The vectors are
/// x86's; other machines have no tracepoint for them, and need none. The kernel refuses `irq_work`.
const HANDLERS: [(InterruptLevel, &str); 7] = [
    (InterruptLevel::Irq, "irq:irq_handler"),
    (InterruptLevel::Irq, "irq_vectors:local_timer"),
    (InterruptLevel::Irq, "irq_vectors:reschedule"),
    (InterruptLevel::Irq, "irq_vectors:call_function"),
    (InterruptLevel::Irq, "irq_vectors:call_function_single"),
    (InterruptLevel::Irq, "irq_vectors:thermal_apic"),
    (InterruptLevel::Softirq, "irq:softirq"),
];

/// The frames that a lock's own code takes, before the callers that are shown.
const LOCKING_FRAMES: usize = 4;
const BYTES_A_FRAME: usize = 512;
const MOST_STACK_BYTES: usize = 16 << 10;

/// A plan of all that can take a CPU from a thread.
pub(crate) fn interrupts() -> Result<Plan> {
    let options = Options::default();
    let request = Request {
        offer_functions: &|_, _| Claim::default(),
        allows_plain_code: true,
        allows_later_programs: false,
        options: &options,
        before_exec: false,
        inherit: None,
        has_shadow_stack: false,
        loaded_in: &[],
        is_hidden: &|_, _| false,
    };
    let mut resolver = Resolver::new(&request, &[], 0);
    resolver.kernel.tracefs()?;
    resolver.add_handlers(InterruptLevel::Irq)?;
    resolver.add_handlers(InterruptLevel::Softirq)?;
    if let Ok(nmi) = resolver.tracepoint("nmi:nmi_handler") {
        resolver.add_point(Purpose::Interrupt(InterruptLevel::Nmi), &nmi, &["delta_ns"])?;
    }
    resolver.add_switches()?;
    Ok(resolver.builder.plan)
}

/// In the kernel's syntax. An operation may also be private (128), and on the real-time clock (256).
fn futex_filter(operations: &[u64]) -> String {
    let all =
        operations.iter().flat_map(|operation| [0, 128, 256, 384].map(|flags| operation | flags));
    Vec::from_iter(all.map(|operation| format!("op == {operation}"))).join(" || ")
}

impl Resolver<'_> {
    /// Those in the target's own code, which an engine that rewrites code must know of in time.
    pub(super) fn add_implicit_sites(&mut self) -> Result<()> {
        if self.request.options.explains {
            self.add_goroutine_switches()?;
        }
        if self.request.options.finds_causes {
            self.add_task_switches()?;
        }
        self.add_landings()
    }

    pub(super) fn add_implicit_probes(&mut self) -> Result<()> {
        let options = self.request.options;
        for (interrupt, level) in
            [(Interrupt::Irq, InterruptLevel::Irq), (Interrupt::Softirq, InterruptLevel::Softirq)]
        {
            if options.gate.excluded.contains(&interrupt) {
                self.add_handlers(level)?;
            }
        }
        self.add_readings()?;
        self.add_closings()?;
        if options.explains
            && let Some(probe) = self.builder.plan.probes.iter().find(|probe| probe.key.is_some())
        {
            self.builder.warn(
                WarningCode::NotExplained,
                format!("{} is not explained: a span with a --key is on no thread", probe.name),
            );
        }
        let follows_every_wait = options.explains && !options.finds_causes;
        if follows_every_wait {
            self.add_switches()?;
            self.add_point(
                Purpose::Cause(SlowCause::Wakeup),
                &self.tracepoint("sched:sched_waking")?,
                &["pid"],
            )?;
            self.add_syscalls(Purpose::Cause(SlowCause::Syscall).into(), "*")?;
            for (cause, counter) in [
                (SlowCause::MinorFault, Counter::MINOR_FAULTS),
                (SlowCause::MajorFault, Counter::MAJOR_FAULTS),
            ] {
                let probe = self.probe_for(Purpose::Cause(cause), "page faults", Kind::Counter)?;
                self.sample_counter(counter, probe, "")?;
            }
        }
        let has_locks = follows_every_wait || options.view == ViewKind::Locks;
        if has_locks {
            self.add_futex_waits()?;
            self.add_kernel_lock_waits()?;
        }
        if options.view == ViewKind::Locks {
            self.add_futex_wakes()?;
        }
        if has_locks || options.stack > 0 {
            self.builder.plan.stack_bytes =
                ((LOCKING_FRAMES + options.stack) * BYTES_A_FRAME).min(MOST_STACK_BYTES) as u32;
        }
        if options.finds_causes {
            self.add_stack_samples()?;
        }
        Ok(())
    }

    pub(super) fn probe_for(&mut self, purpose: Purpose, name: &str, kind: Kind) -> Result<usize> {
        self.builder.probe(purpose.into(), PlannedProbe::without_file(name.into(), kind))
    }

    pub(super) fn add_to(
        &mut self,
        tracepoint: &KnownTracepoint,
        filter: Option<&str>,
        action: Action,
    ) -> Result<()> {
        self.builder
            .kernel_event(tracepoint.source(), filter)
            .map(|kernel_event| add_once(&mut kernel_event.actions, action))
    }

    fn add_point(
        &mut self,
        purpose: Purpose,
        tracepoint: &KnownTracepoint,
        fields: &[&str],
    ) -> Result<()> {
        let probe = self.probe_for(purpose, &tracepoint.name, Kind::Tracepoint)?;
        self.add_to(
            tracepoint,
            None,
            tracepoint.showing(probe, Step::Point, Pairing::Thread, fields),
        )
    }

    fn add_handlers(&mut self, level: InterruptLevel) -> Result<()> {
        self.kernel.tracefs()?;
        for (_, stem) in HANDLERS.into_iter().filter(|(kind, _)| *kind == level) {
            let [Ok(entry), Ok(exit)] =
                ["entry", "exit"].map(|end| self.tracepoint(&format!("{stem}_{end}")))
            else {
                continue;
            };
            let name = stem.rsplit(':').next().unwrap_or(stem);
            let probe = self.probe_for(Purpose::Interrupt(level), name, Kind::Tracepoint)?;
            self.add_to(
                &entry,
                None,
                entry.showing(probe, Step::Begin, Pairing::Thread, &["name", "vec"]),
            )?;
            self.add_to(&exit, None, Action::new(probe, Step::End, Pairing::Thread))?;
        }
        Ok(())
    }

    /// A descriptor's name holds only until it is closed.
    fn add_closings(&mut self) -> Result<()> {
        let Plan { sites, kernel_events, .. } = &self.builder.plan;
        let actions = sites.iter().flat_map(|site| &site.actions);
        let actions = actions.chain(kernel_events.iter().flat_map(KernelEvent::all_actions));
        if !actions.flat_map(Action::operands).any(|it| matches!(it, Operand::Descriptor(_))) {
            return Ok(());
        }
        let probe = self.probe_for(Purpose::Closing, "close", Kind::Syscall)?;
        let source = self.tracepoint(syscalls::TRACEPOINTS[0])?.source();
        let entries = self.builder.kernel_event(source, None)?;
        for number in syscalls::CLOSING {
            let actions = entries.by_syscall.entry(*number as u64).or_default();
            add_once(actions, Action::new(probe, Step::Point, Pairing::Thread));
        }
        Ok(())
    }

    fn add_switches(&mut self) -> Result<()> {
        self.builder.plan.follows_switches = true;
        let switch = self.tracepoint("sched:sched_switch")?;
        self.add_point(
            Purpose::Cause(SlowCause::Switch),
            &switch,
            &["prev_pid", "next_pid", "next_comm"],
        )
    }

    fn add_futex_waits(&mut self) -> Result<()> {
        self.kernel.tracefs()?;
        let blocking = futex_filter(&BLOCKING_FUTEX_OPERATIONS);
        for (call, filter) in
            [("futex", Some(&*blocking)), ("futex_wait", None), ("futex_waitv", None)]
        {
            let [enter, exit] = match ["enter", "exit"]
                .map(|end| self.tracepoint(&format!("syscalls:sys_{end}_{call}")))
            {
                [Ok(enter), Ok(exit)] => [enter, exit],
                _ if filter.is_none() => continue,
                _ => return Err(Error::Unsupported(
                    "this kernel has no tracepoints for futex: it needs CONFIG_FTRACE_SYSCALLS=y"
                        .into(),
                )),
            };
            let probe = self.probe_for(Purpose::Cause(SlowCause::Futex), call, Kind::Syscall)?;
            let mut begin = enter.showing(
                probe,
                Step::Begin,
                Pairing::Thread,
                &["uaddr", "waiters", "op", "val"],
            );
            begin.stacks.user = true;
            self.add_to(&enter, filter, begin)?;
            self.add_to(&exit, None, exit.showing(probe, Step::End, Pairing::Thread, &["ret"]))?;
        }
        Ok(())
    }

    /// They have an event of their own, so that they cost no copy of the stack.
    fn add_futex_wakes(&mut self) -> Result<()> {
        let enter = self.tracepoint("syscalls:sys_enter_futex")?;
        let probe =
            self.probe_for(Purpose::Cause(SlowCause::FutexWake), "futex wakes", Kind::Syscall)?;
        self.builder.plan.kernel_events.push(KernelEvent {
            actions: vec![enter.showing(probe, Step::Point, Pairing::Thread, &["uaddr", "val"])],
            filter: Some(futex_filter(&WAKING_FUTEX_OPERATIONS)),
            ..KernelEvent::new(enter.source())
        });
        Ok(())
    }

    /// A goroutine's time is its thread's only while it is on that thread.
    fn add_goroutine_switches(&mut self) -> Result<()> {
        let probes = &self.builder.plan.probes;
        let is_probed = |file: &usize| {
            let binary = self.files[*file].binary;
            binary.is_go()
                && probes.iter().flat_map(|probe| &probe.file).any(|it| it.id == binary.open.id)
        };
        let programs = Vec::from_iter((0..self.files.len()).filter(is_probed));
        let mut functions = vec![
            ("runtime.schedule", SlowCause::GoroutineOut),
            ("runtime.execute", SlowCause::GoroutineIn),
        ];
        if self.request.options.finds_causes {
            functions.push(("runtime.park_m", SlowCause::GoroutinePark));
            functions.push(("runtime.ready", SlowCause::TaskWake));
        }
        self.add_scheduler_functions(&functions, &programs, Convention::Go)
    }

    /// Each entry of one of these functions is a single event, with its first argument.
    pub(super) fn add_scheduler_functions(
        &mut self,
        functions: &[(&str, SlowCause)],
        files: &[usize],
        convention: Convention,
    ) -> Result<()> {
        let task =
            values::function_argument(&Arg::plain(ArgName::Index(0)), convention, false).ok();
        for &(name, cause) in functions {
            for (file, address) in self.addresses_of(name, files) {
                let Ok(FunctionSites { entry, .. }) =
                    FunctionSites::of(self.files, Location { file, address }, true)
                else {
                    continue;
                };
                let probe = self.probe_for(Purpose::Cause(cause), name, Kind::Uprobe)?;
                let mut action = Action::new(probe, Step::Point, Pairing::Thread);
                action.arguments.group.clone_from(&task);
                self.add_action(&entry, action)?;
            }
        }
        Ok(())
    }

    fn add_kernel_lock_waits(&mut self) -> Result<()> {
        let [Ok(begin), Ok(end)] =
            ["begin", "end"].map(|end| self.tracepoint(&format!("lock:contention_{end}")))
        else {
            self.builder.warn(WarningCode::KernelLacksFeature, "this kernel has no contention tracepoints, which came with Linux 5.19: its own locks are not seen");
            return Ok(());
        };
        let probe = self.probe_for(
            Purpose::Cause(SlowCause::KernelLock),
            "lock:contention",
            Kind::Tracepoint,
        )?;
        for (tracepoint, step, fields) in
            [(begin, Step::Begin, &["lock_addr", "flags"][..]), (end, Step::End, &[])]
        {
            let lock = tracepoint
                .field(&Arg::named("lock_addr"))
                .map_err(|cause| Error::Unsupported(format!("{} {cause}", tracepoint.name)))?;
            let mut action = tracepoint.showing(probe, step, Pairing::ThreadKey(lock), fields);
            action.stacks.kernel = step == Step::Begin;
            self.add_to(&tracepoint, None, action)?;
        }
        Ok(())
    }

    /// A plain function that is unwound passes none of its exits. That leaves only its own time
    /// unknown, unless what happens next would be taken to be inside it.
    fn add_landings(&mut self) -> Result<()> {
        let options = self.request.options;
        if !self.builder.plan.probes.iter().any(|probe| {
            probe.kind == Kind::Uprobe
                && probe.observes == Observes::Calls
                && options.encloses(probe.purpose)
        }) {
            return Ok(());
        }
        let buffer =
            values::function_argument(&Arg::plain(ArgName::Index(0)), Convention::C, false).ok();
        let everywhere = Vec::from_iter(0..self.files.len());
        let mut landings = Vec::new();
        for (name, step) in LANDINGS {
            let places = self.addresses_of(name, &everywhere).into_iter();
            landings.extend(places.map(|(file, address)| (name, step, Location { file, address })));
        }
        // Another run may have patched them. This one then notices unwinding later, and says so.
        let is_hidden = |place: &Location| {
            let binary = self.files[place.file].binary;
            let offset = binary.elf.file_offset(place.address);
            offset.is_some_and(|offset| (self.request.is_hidden)(&binary.open, offset))
        };
        if landings.iter().any(|(.., place)| is_hidden(place)) {
            return Ok(());
        }
        for (name, step, place) in landings {
            let Ok(FunctionSites { entry, .. }) = FunctionSites::of(self.files, place, true) else {
                continue;
            };
            let probe = self.probe_for(Purpose::Landing, name, Kind::Uprobe)?;
            let mut action = Action::new(probe, step, values::frame(false));
            action.arguments.group =
                buffer.clone().filter(|_| matches!(step, Step::SetJump | Step::LongJump));
            self.add_action(&entry, action)?;
        }
        Ok(())
    }
}
