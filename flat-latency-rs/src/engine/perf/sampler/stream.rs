//! A plan's sites and kernel events, as the events to open.
//!
//! Closing a trace event takes the kernel tens of milliseconds, so sites share one wherever they
//! are of one kind, and agree in what is dear to copy: strings and stacks.

use super::definitions::{Definitions, KPROBES, UPROBES};
use super::fields::Surroundings;
use super::layout::{Layout, SITE_FIELD};
use super::overhead_model::SiteClass;
use super::record::{Sample, long, word};
use crate::model::cost::TrapCost;
use crate::model::error::{Error, Result};
use crate::model::event::{Hit, InterruptLevel, Reading, Style};
use crate::model::step::Step;
use crate::os::kernel::{Format, Tracefs, syscalls};
use crate::os::procfs::descriptor_path;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{PerfEventKind, Shape, Sideband};
use crate::plan::{
    Action, KernelEvent, KernelEventSource, Place, Plan, Sampling, Site, WantedStacks,
};
use nix::errno::Errno;
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How many calls may be inside one kernel function at once, of all tasks: the kernel's limit.
const MOST_SLEEPERS: usize = 4096;
/// With many functions, they share this many, which take about 16 MB of the kernel's memory.
const ALL_SLEEPERS: usize = 64 * MOST_SLEEPERS;
/// With more system calls than this, the kernel's filter costs more than the records that it saves.
const LONGEST_FILTER: usize = 48;
/// The kernel's default for the depth of a stack, and its marks of context.
const KERNEL_STACK_BYTES: usize = 8 * 140;
/// How often a running thread's counters are read, which bounds what a run's end leaves unread.
const READING_PERIOD: u64 = 10_000_000;

/// One kind of sample, and what it means.
pub(super) struct Stream {
    /// What messages call this stream.
    pub name: String,
    counter: Counter,
    pub shape: Shape,
    pub filter: Option<String>,
    pub is_uprobe: bool,
    pub sampling: Sampling,
    /// What a sample costs the target beyond the price of its class, in nanoseconds.
    pub surcharge: u64,
    layout: Layout,
    selector: SiteSelector,
    /// A probe event has one class for each of its sites.
    classes: Vec<SiteClass>,
    common: Option<Common>,
    /// For the two tracepoints of every system call: which it is, and the offset of the number.
    raw_syscall: Option<(Step, usize)>,
}

/// How a sample says which of the layout's sites it is from.
enum SiteSelector {
    Only,
    /// The site's number is at this offset, and its arguments follow.
    Numbered(usize),
    /// The system call's number is at this offset. Others than these are site 0.
    Syscall(usize, FxHashMap<u64, usize>),
}

/// The offsets of fields that every trace event has.
#[derive(Clone, Copy)]
struct Common {
    flags: usize,
    tid: usize,
}

impl Stream {
    fn new<'a>(
        name: String,
        counter: Counter,
        layout: Layout,
        actions: impl Iterator<Item = &'a Action>,
        plan: &Plan,
    ) -> Self {
        let stacks = stacks_of(actions);
        let shape = Shape {
            counters: !plan.counters().is_empty(),
            kernel_stack: stacks.kernel,
            user_chain: stacks.kernel && stacks.user,
            registers: stacks.registers || stacks.user,
            stack_bytes: if stacks.user { plan.stack_bytes } else { 0 },
            ..Shape::default()
        };
        Self {
            name,
            counter,
            shape,
            filter: None,
            is_uprobe: false,
            sampling: Sampling::All,
            surcharge: 0,
            layout,
            selector: SiteSelector::Only,
            classes: Vec::new(),
            common: None,
            raw_syscall: None,
        }
    }

    fn traced(mut self, format: &Format) -> Self {
        let offset = |name| Some(format.field(name)?.offset);
        self.common = offset("common_flags")
            .zip(offset("common_pid"))
            .map(|(flags, tid)| Common { flags, tid });
        self.shape.raw = true;
        self
    }

    pub fn of_kernel_event(kernel_event: &KernelEvent, plan: &Plan) -> Self {
        let cases = kernel_event.by_syscall.values().map(|own| {
            let mut actions = [&kernel_event.actions[..], own].concat();
            if !kernel_event.actions.is_empty() {
                crate::plan::order_actions(&plan.probes, &mut actions);
            }
            actions
        });
        let sites = Vec::from_iter(std::iter::once(kernel_event.actions.clone()).chain(cases));
        let layout = Layout::new(sites.iter().map(Vec::as_slice), false);
        let (name, format) = match &kernel_event.source {
            KernelEventSource::Counter(counter) => {
                let (name, actions) = ("a software counter".into(), kernel_event.all_actions());
                let stream = Self::new(name, *counter, layout, actions, plan);
                return Self { sampling: kernel_event.sampling, ..stream };
            }
            KernelEventSource::Tracepoint(name, format) => (name, format),
        };
        let mut stream =
            Self::new(name.clone(), trace_event(format), layout, kernel_event.all_actions(), plan)
                .traced(format);
        stream.filter.clone_from(&kernel_event.filter);
        stream.sampling = kernel_event.sampling;
        let mut ends = syscalls::TRACEPOINTS.into_iter().zip([Step::Begin, Step::End]);
        stream.raw_syscall = ends
            .find(|(known, _)| known == name)
            .and_then(|(_, step)| Some((step, format.field("id")?.offset)));
        match format.field("id").filter(|_| !kernel_event.by_syscall.is_empty()) {
            None => stream.shape.period = true,
            Some(id) => {
                stream.selector = SiteSelector::Syscall(
                    id.offset,
                    kernel_event.by_syscall.keys().copied().zip(1..).collect(),
                );
                stream.filter = (kernel_event.actions.is_empty()
                    && kernel_event.by_syscall.len() <= LONGEST_FILTER)
                    .then(|| syscall_filter(kernel_event.by_syscall.keys()));
            }
        }
        stream
    }

    /// The entries of the system calls that probes make, without which their exits cannot be told
    /// from a signal handler's.
    fn of_probes_syscalls(plan: &Plan) -> Result<Self> {
        let name = syscalls::TRACEPOINTS[0];
        let source =
            KernelEventSource::Tracepoint(name.into(), Tracefs::open()?.format(name)?.into());
        let filter = Some(syscall_filter(syscalls::OF_PROBES.iter()));
        Ok(Self::of_kernel_event(&KernelEvent { filter, ..KernelEvent::new(source) }, plan))
    }

    pub fn source(&self, sideband: Sideband) -> PerfEventKind {
        let period = match self.sampling {
            Sampling::OneIn(period) => period,
            _ if self.counter.is_clock() => READING_PERIOD,
            _ => 1,
        };
        PerfEventKind::Samples { counter: self.counter, period, shape: self.shape, sideband }
    }

    /// An upper bound on a record's size, for a group of this many events.
    pub fn largest_record(&self, group: usize) -> usize {
        // A tracepoint's strings, or a path that is mapped, may take a page.
        let own = self.layout.largest_record().max(4096 + 256);
        own + 8 * group + KERNEL_STACK_BYTES + self.shape.stack_bytes as usize
    }

    /// Whether it has uprobes that read through the target's pointers.
    #[inline]
    pub fn reads_memory(&self) -> bool {
        self.is_uprobe && self.layout.reads_memory()
    }

    pub fn has_probe(&self, probe: usize) -> bool {
        self.layout.has_probe(probe)
    }

    /// The thread's id outside every namespace, if the sample has it.
    pub fn kernel_tid(&self, sample: &Sample) -> Option<u32> {
        word(sample.raw, self.common?.tid)
    }

    #[inline]
    pub fn level(&self, sample: &Sample) -> InterruptLevel {
        self.common
            .and_then(|common| sample.raw.get(common.flags))
            .map_or(InterruptLevel::Task, |flags| InterruptLevel::of_flags(*flags))
    }

    /// Whether the sample begins or ends a system call, and that call's number.
    #[inline]
    pub fn raw_syscall(&self, sample: &Sample) -> Option<(Step, u64)> {
        let (step, at) = self.raw_syscall?;
        Some((step, long(sample.raw, at)?))
    }

    /// The number and the first two arguments of a system call that begins with this sample.
    pub fn syscall_entry(&self, body: &[u8]) -> Option<(u64, [u64; 2])> {
        let Some((Step::Begin, at)) = self.raw_syscall else { return None };
        let raw = Sample::parse(body, &self.shape)?.raw;
        Some((long(raw, at)?, [long(raw, at + 8)?, long(raw, at + 16)?]))
    }

    /// Whether it slows the system calls that it gives no sample of.
    pub fn burdens_other_syscalls(&self) -> bool {
        self.name.starts_with("syscalls:") || self.is_of_syscalls() && self.filter.is_some()
    }

    pub fn is_of_syscalls(&self) -> bool {
        matches!(self.selector, SiteSelector::Syscall(..))
    }

    #[inline]
    pub fn class(&self, sample: &Sample) -> SiteClass {
        let SiteSelector::Numbered(at) = self.selector else { return SiteClass::Tracepoint };
        let class = word(sample.raw, at).and_then(|site| self.classes.get(site as usize));
        class.copied().unwrap_or(SiteClass::Tracepoint)
    }

    /// Calls `sink` with each hit that a sample stands for. `None` if the sample makes no sense.
    #[inline]
    pub fn decode(
        &self,
        sample: &Sample,
        surroundings: &dyn Surroundings,
        mut sink: impl FnMut(Hit),
    ) -> Option<()> {
        let sink = |mut hit: Hit| {
            if let Sampling::OneIn(period) = self.sampling {
                hit.argument = Some(Reading::Number(period, Style::Unsigned));
            }
            sink(hit);
        };
        let (site, arguments_at) = match &self.selector {
            SiteSelector::Only => (0, 0),
            SiteSelector::Numbered(at) => (word(sample.raw, *at)? as usize, at + 4),
            SiteSelector::Syscall(at, sites) => {
                (sites.get(&long(sample.raw, *at)?).copied().unwrap_or(0), 0)
            }
        };
        self.layout.decode(site, sample, arguments_at, self.level(sample), surroundings, sink)
    }
}

fn syscall_filter<'a>(numbers: impl Iterator<Item = &'a u64>) -> String {
    Vec::from_iter(numbers.map(|number| format!("id == {}", *number as i64))).join(" || ")
}

pub(super) fn trace_event(format: &Format) -> Counter {
    Counter { kind: PERF_TYPE_TRACEPOINT, config: format.id }
}

fn stacks_of<'a>(actions: impl Iterator<Item = &'a Action>) -> WantedStacks {
    actions.fold(WantedStacks::default(), |all, action| WantedStacks {
        user: all.user || action.stacks.user,
        kernel: all.kernel || action.stacks.kernel,
        registers: all.registers || action.stacks.registers,
    })
}

/// What sites must agree in to share an event.
#[derive(Clone, Copy, PartialEq)]
struct EventGroupKey {
    is_kernel: bool,
    at_return: bool,
    stacks: WantedStacks,
    has_text: bool,
}

impl EventGroupKey {
    fn of(site: &Site) -> Self {
        let (is_kernel, at_return) = match site.place {
            Place::User { cost, .. } => (false, cost == TrapCost::Trampoline),
            Place::Kernel { at_return, .. } => (true, at_return),
        };
        let has_text = site.actions.iter().any(Action::reads_text);
        Self { is_kernel, at_return, stacks: stacks_of(site.actions.iter()), has_text }
    }
}

/// The streams of a run, with the definitions in tracefs that they need.
#[derive(Default)]
pub(super) struct Streams {
    pub all: Vec<Stream>,
    /// The probes whose kernel functions were refused, with the kernel's answer for each site.
    pub refused: BTreeMap<usize, Vec<Errno>>,
    uprobes: Option<Definitions>,
    kprobes: Option<Definitions>,
    tracefs: Option<Tracefs>,
}

impl Streams {
    /// `extra` sites go beside the plan's.
    pub fn new(plan: &Plan, extra: &[Site]) -> Result<Self> {
        let mut streams = Self::default();
        let mut groups = Vec::<(EventGroupKey, Vec<&Site>)>::new();
        for site in plan.sites.iter().chain(extra) {
            let key = EventGroupKey::of(site);
            match groups.iter_mut().find(|(known, _)| *known == key) {
                Some((_, members)) => members.push(site),
                None => groups.push((key, vec![site])),
            }
        }
        if !groups.is_empty() {
            let tracefs = Tracefs::open()?;
            for (key, sites) in groups {
                streams.define(&tracefs, key, &sites, plan)?;
            }
            streams.tracefs = Some(tracefs);
        }
        streams.all.extend(
            plan.kernel_events
                .iter()
                .map(|kernel_event| Stream::of_kernel_event(kernel_event, plan)),
        );
        let takes_every_exit = |kernel_event: &KernelEvent| {
            matches!(&kernel_event.source, KernelEventSource::Tracepoint(name, _) if name == syscalls::TRACEPOINTS[1])
                && !kernel_event.actions.is_empty()
        };
        if !syscalls::OF_PROBES.is_empty() && plan.kernel_events.iter().any(takes_every_exit) {
            streams.all.push(Stream::of_probes_syscalls(plan)?);
        }
        Ok(streams)
    }

    fn define(
        &mut self,
        tracefs: &Tracefs,
        key: EventGroupKey,
        sites: &[&Site],
        plan: &Plan,
    ) -> Result<()> {
        let (slot, file) =
            if key.is_kernel { (&mut self.kprobes, KPROBES) } else { (&mut self.uprobes, UPROBES) };
        let definitions = match slot {
            Some(definitions) => definitions,
            None => slot.insert(Definitions::open(tracefs, file)?),
        };
        let kind = match (key.at_return, key.is_kernel) {
            (false, _) => "p".into(),
            (true, false) => "r".into(),
            (true, true) => format!("r{}", MOST_SLEEPERS.min(ALL_SLEEPERS / sites.len())),
        };
        let layout = Layout::new(sites.iter().map(|site| &site.actions[..]), !key.is_kernel);
        let (event, mut is_defined) = (self.all.len(), false);
        for (index, site) in sites.iter().enumerate() {
            let definition = match &site.place {
                Place::User { file, offset, semaphore, .. } => {
                    let semaphore =
                        semaphore.map(|offset| format!("({offset:#x})")).unwrap_or_default();
                    let (path, arguments) =
                        (descriptor_path(&file.file), layout.definition(index, *offset));
                    format!("{path}:{offset:#x}{semaphore} {arguments}")
                }
                Place::Kernel { function, .. } => {
                    format!("{function} {}", layout.definition(index, 0))
                }
            };
            match (definitions.add_site(event, &kind, &definition), &site.place) {
                (Ok(()), _) => is_defined = true,
                (Err(cause), _) if cause.raw_os_error() == Some(libc::E2BIG) => {
                    return Err(Error::Limit("the kernel cannot read so much at one probe: name fewer arguments, or shorter paths".into()));
                }
                (Err(cause), Place::User { file, offset, .. }) => {
                    return Err(Error::Io {
                        action: format!("define a probe at offset {offset:#x} of {}", file.name()),
                        cause,
                    });
                }
                (Err(cause), Place::Kernel { .. }) => {
                    let cause = Errno::from_raw(cause.raw_os_error().unwrap_or(libc::EINVAL));
                    site.actions.iter().for_each(|action| {
                        self.refused.entry(action.probe).or_default().push(cause)
                    });
                }
            }
        }
        if !is_defined {
            return Ok(());
        }
        let format = tracefs.format(&definitions.name(event))?;
        let site_field = format.field(SITE_FIELD).ok_or_else(|| {
            Error::Unsupported("the kernel has dropped a probe's arguments".into())
        })?;
        let name = if key.is_kernel { "the kernel functions" } else { "the user probes" };
        let actions = sites.iter().flat_map(|site| &site.actions);
        self.all.push(Stream {
            is_uprobe: !key.is_kernel,
            selector: SiteSelector::Numbered(site_field.offset),
            classes: sites.iter().map(|site| SiteClass::of(&site.place)).collect(),
            ..Stream::new(name.into(), trace_event(&format), layout, actions, plan).traced(&format)
        });
        Ok(())
    }

    /// The hits that kprobes could not handle.
    pub fn missed(&self) -> u64 {
        self.kprobes
            .as_ref()
            .zip(self.tracefs.as_ref())
            .map_or(0, |(kprobes, tracefs)| kprobes.missed(tracefs))
    }
}
