//! Window after window: ordering the samplers about, and attributing what they find.
//!
//! It has no thread of its own. The caller sleeps while a CPU is sampled, unless a ring needs
//! draining, so that it takes as little as it can from what it measures.

use super::report::CpuTally;
use super::sampler::{Sampled, Sampler, Shared, SpinOrder, failed};
use super::timeline::Timeline;
use super::{Cause, Gap, Hwlat, Report, Schedule, Share, machine};
use crate::engine::perf::sampler::{PerfSampler, Setup};
use crate::model::error::{Error, OrCannot, Result};
use crate::model::event::{EventKind, Task};
use crate::model::phrases::some_of;
use crate::model::warning::{Warning, WarningCode};
use crate::os::clock::Clock;
use crate::os::procfs;
use crate::os::sys::perf::PerfEvent;
use crate::os::sys::{self, realtime};
use crate::os::target::{Readers, Scope};
use crate::plan::{PlannedProbe, resolve};
use crate::results::report::Header;
use flat::__private::{Count, Nanos};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, SystemTime};

const CALIBRATION: Duration = Duration::from_millis(100);
/// The most gaps in one window: 1 MiB for each CPU.
const MAX_GAPS: u64 = 1 << 16;
/// Time for every sampler to get its order, and the caller to fall asleep, before any spins.
const HEAD_START: u64 = 1_000_000;
/// How soon a request to stop is noticed between windows.
const STOP_POLL: u64 = 20_000_000;
/// The most that entering or leaving the kernel is taken to cost: on bare metal, and where an
/// interrupt passes through a hypervisor.
const ALLOWANCE: u64 = 3_000;
const VIRTUAL_ALLOWANCE: u64 = 20_000;

/// What one window found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Window {
    /// Which it was, from 1.
    pub number: u64,
    /// How many there will be at most.
    pub of: u64,
    /// Its gaps, in order of time.
    pub gaps: Vec<Gap>,
}

struct Cpu {
    sampler: Sampler,
    timeline: Timeline,
    tally: CpuTally,
    smi: Option<PerfEvent>,
}

/// The kernel's view of the samplers.
struct Observer {
    engine: PerfSampler,
    probes: Vec<PlannedProbe>,
    softirqs: Vec<String>,
}

/// A search for gaps that is under way.
pub struct Sampling {
    observer: Option<Observer>,
    cpus: Vec<Cpu>,
    options: Hwlat,
    schedule: Schedule,
    clock: Clock,
    bell: Arc<EventFd>,
    report: Report,
    /// When the first window begins and the last has ended, on the perf engine's clock.
    start: u64,
    end: u64,
    next_start: u64,
    windows: u64,
}

impl Sampling {
    pub(super) fn start(options: &Hwlat) -> Result<Self> {
        let numbers = options.cpus.clone().map_or_else(realtime::allowed_cpus, Ok)?;
        procfs::check_online(&numbers)?;
        let turns = if options.all_at_once { 1 } else { numbers.len() as u64 };
        let schedule = options.schedule(turns)?;
        let bell = Arc::new(
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                .or_cannot("make an eventfd")?,
        );
        let room = (schedule.width / schedule.threshold + 2).min(MAX_GAPS) as usize;
        let shared = Shared {
            priority: options.priority,
            room,
            stop: Arc::clone(&options.stop),
            bell: Arc::clone(&bell),
        };
        let samplers = numbers
            .iter()
            .map(|cpu| Sampler::start(*cpu, shared.clone()))
            .collect::<Result<Vec<_>>>()?;

        let (clock, mut warnings) = (Clock::best(CALIBRATION), Vec::new());
        let observer = match Observer::attach(&samplers) {
            Ok(observer) => Some(observer),
            Err(error) if options.only.iter().any(|cause| *cause != Cause::Unknown) => {
                return Err(Error::Unsupported(format!(
                    "--cause needs the kernel's tracepoints, but it {error}"
                )));
            }
            Err(error) => {
                let text = format!(
                    "every cause is unknown. Telling them takes the kernel's tracepoints, but it {error}"
                );
                warnings.push(Warning::new(WarningCode::UnknownCauses, text));
                None
            }
        };
        let mut warn = |code, text| warnings.push(Warning::new(code, text));
        if !clock.is_counter() {
            warn(
                WarningCode::PoorClock,
                "the CPU's counter is not invariant, or the kernel distrusts it, so the slower monotonic clock is read",
            );
        }
        if clock.needs_system_call() {
            warn(
                WarningCode::PoorClock,
                "each reading of that clock is a system call here, so the shortest gaps cannot be seen",
            );
        }
        if samplers.iter().any(|sampler| !sampler.is_locked) {
            warn(
                WarningCode::UnlockedMemory,
                "its memory could not be locked, so a page fault may show as a gap: raise `ulimit -l`",
            );
        }
        let budget = machine::real_time_budget().filter(|_| options.priority.is_some());
        if budget.is_some_and(|[runtime, period]| schedule.most_in(period, turns) >= runtime) {
            warn(
                WarningCode::RealTimeThrottling,
                "it spins for longer than real-time tasks may, so the kernel will throttle it, which shows as long gaps: shorten --width",
            );
        }

        let start = sys::now() + HEAD_START;
        let report = Report {
            header: Header::new("hwlat", SystemTime::now() + Duration::from_nanos(HEAD_START)),
            duration_ns: 0,
            threshold_ns: schedule.threshold,
            width_ns: schedule.width,
            window_ns: schedule.window,
            clock: String::new(),
            clock_hz: 0,
            hypervisor: machine::hypervisor(),
            only: options.only.clone(),
            hard_limit_ns: options.hard_limit,
            over_limit: 0,
            lost_events: 0,
            warning_codes: warnings.iter().map(|warning| warning.code).collect(),
            warnings: warnings.into_iter().map(|warning| warning.text).collect(),
            cpus: Vec::new(),
        };
        let cpu = |sampler: Sampler| Cpu {
            smi: machine::smi_counter(sampler.tid),
            sampler,
            timeline: Timeline::default(),
            tally: CpuTally::default(),
        };
        let cpus = samplers.into_iter().map(cpu).collect();
        Ok(Self {
            observer,
            cpus,
            options: options.clone(),
            schedule,
            clock,
            bell,
            report,
            start,
            end: start,
            next_start: start,
            windows: 0,
        })
    }

    /// One line that says what will be sampled, and how.
    pub fn summary(&self) -> String {
        let cpus = match &self.cpus[..] {
            [only] => format!("CPU {}", only.sampler.cpu),
            all => format!(
                "{} CPUs {}",
                all.len(),
                if self.options.all_at_once { "at once" } else { "in turn" }
            ),
        };
        format!(
            "{cpus}, spinning for {} of every {}",
            Nanos(self.schedule.width),
            Nanos(self.schedule.window)
        )
    }

    /// When and where it is measured. A gap's time counts from this start.
    pub fn header(&self) -> &Header {
        &self.report.header
    }

    /// Waits for the next window and samples it. `None` at the end of the run.
    pub fn next_window(&mut self) -> Result<Option<Window>> {
        let is_stopped = || self.options.stop.load(Relaxed);
        let deadline = self.start.saturating_add(self.schedule.duration.unwrap_or(u64::MAX));
        if self.windows >= self.schedule.windows() {
            return Ok(None);
        }
        while let (rest @ 1.., false) =
            (self.next_start.saturating_sub(sys::now() + HEAD_START), is_stopped())
        {
            std::thread::sleep(Duration::from_nanos(rest.min(STOP_POLL)));
        }
        let chosen = if self.options.all_at_once {
            0..self.cpus.len()
        } else {
            let turn = self.windows as usize % self.cpus.len();
            turn..turn + 1
        };
        let is_virtual = self.report.hypervisor.is_some();
        let steal = |cpu: &Cpu| is_virtual.then(|| machine::steal_time(cpu.sampler.cpu)).flatten();
        let steal_before = Vec::from_iter(self.cpus[chosen.clone()].iter().map(steal));
        // After a late start the rest follows as late, so that no two windows run together.
        let start = self.next_start.max(sys::now() + HEAD_START);
        if is_stopped() || start >= deadline && self.windows > 0 {
            return Ok(None);
        }
        let width =
            self.schedule.width.min(deadline.saturating_sub(start).max(super::SHORTEST_WIDTH));
        let order =
            SpinOrder { clock: self.clock, start, width, threshold: self.schedule.threshold };
        self.cpus[chosen.clone()].iter().try_for_each(|cpu| cpu.sampler.order(order))?;
        let results =
            chosen.clone().map(|index| self.wait_for(index)).collect::<Result<Vec<_>>>()?;
        self.drain();

        let mut gaps = Vec::new();
        for ((index, sampled), before) in chosen.zip(results).zip(steal_before) {
            let stolen = steal(&self.cpus[index])
                .zip(before)
                .map(|(after, before)| after.saturating_sub(before));
            gaps.append(&mut self.account(index, order.clock, &sampled, stolen)?);
        }
        gaps.sort_by_key(|gap| gap.at_ns);
        (self.windows, self.next_start) = (self.windows + 1, start + self.schedule.window);
        self.end = if self.options.stop.load(Relaxed) {
            sys::now()
        } else {
            self.next_start.min(deadline).max(self.end)
        };
        Ok(Some(Window { number: self.windows, of: self.schedule.windows(), gaps }))
    }

    fn wait_for(&mut self, index: usize) -> Result<Sampled> {
        loop {
            let _ = self.bell.read();
            match self.cpus[index].sampler.results.try_recv() {
                Ok(sampled) => return Ok(sampled),
                Err(TryRecvError::Disconnected) => return Err(failed()),
                Err(TryRecvError::Empty) => {}
            }
            let rings = self.observer.iter().flat_map(|observer| observer.engine.wakers());
            let mut sources = Vec::from_iter(
                rings
                    .chain([self.bell.as_fd()])
                    .map(|source| PollFd::new(source, PollFlags::POLLIN)),
            );
            // The timeout is only for a sampler that has died.
            let patience = PollTimeout::try_from(
                Duration::from_nanos(2 * self.schedule.width) + Duration::from_secs(1),
            );
            let _ = poll(&mut sources, patience.unwrap_or(PollTimeout::MAX));
            self.drain();
        }
    }

    fn drain(&mut self) {
        let Some(Observer { engine, probes, softirqs }) = &mut self.observer else { return };
        engine.drain(sys::now(), |event| {
            let concerned = self
                .cpus
                .iter_mut()
                .filter(|cpu| event.kind == EventKind::Gap || cpu.sampler.tid == event.at.task.tid);
            concerned.for_each(|cpu| cpu.timeline.accept(event, probes, softirqs));
        });
    }

    fn account(
        &mut self,
        index: usize,
        clock: Clock,
        sampled: &Sampled,
        stolen: Option<u64>,
    ) -> Result<Vec<Gap>> {
        let Cpu { sampler, timeline, tally, .. } = &mut self.cpus[index];
        if sampled.has_strayed {
            return Err(Error::NotFound(format!(
                "CPU {} went offline, or left this process's cpuset, while it was sampled",
                sampler.cpu
            )));
        }
        if clock.is_counter() && !sampled.is_steady(clock) {
            self.report.warn(WarningCode::PoorClock, format!(
"the counter of CPU {} did not keep its rate: that window is left out, and the monotonic clock is read from then on",
                sampler.cpu
            ));
            self.clock = Clock::MONOTONIC;
            return Ok(Vec::new());
        }
        if sampled.is_full {
            self.report.warn(
                WarningCode::WindowFull,
                format!(
                    "windows ended early, at {} gaps each: raise --threshold, or shorten --width",
                    Count(sampled.gaps.len() as u64)
                ),
            );
        }

        let allowance =
            if self.report.hypervisor.is_some() { VIRTUAL_ALLOWANCE } else { ALLOWANCE };
        let mut gaps = Vec::new();
        for &[first, last] in &sampled.gaps {
            let (at, length) = (sampled.time_of(first), clock.nanos(last - first));
            tally.in_gaps += length;
            let causes = match self.observer {
                Some(_) => timeline.split(at..at + length, allowance),
                None => vec![Share { cause: Cause::Unknown, name: None, duration_ns: length }],
            };
            gaps.extend(Gap::new(
                sampler.cpu,
                at.saturating_sub(self.start),
                causes,
                &self.options.only,
                self.schedule.threshold,
            ));
        }
        let ticks = &sampled.spun.ticks;
        timeline.forget_before(sampled.time_of(ticks.end));
        tally.add_window(
            sampled.time_of(ticks.start).saturating_sub(self.start),
            clock.nanos(ticks.end - ticks.start),
            &gaps,
        );
        tally.loops += sampled.spun.loops;
        tally.steal = stolen.map(|stolen| stolen + tally.steal.unwrap_or(0));
        self.report.over_limit += gaps
            .iter()
            .filter(|gap| self.options.hard_limit.is_some_and(|limit| gap.duration_ns > limit))
            .count() as u64;
        self.end = self.end.max(sampled.time_of(ticks.end));
        Ok(gaps)
    }

    /// Reports on the windows so far.
    pub fn finish(self) -> Report {
        let Self { observer, cpus, mut report, clock, .. } = self;
        report.duration_ns = self.end - self.start;
        report.clock = match clock.is_counter() {
            true if cfg!(target_arch = "aarch64") => "cntvct",
            true => "tsc",
            false => "monotonic",
        }
        .into();
        report.clock_hz = clock.ticks(super::SECOND);
        report.lost_events = observer.map_or(0, |observer| observer.engine.losses().to_rings);
        if report.lost_events > 0 {
            report.warn(
                WarningCode::LostEvents,
                format!(
                    "{} events were lost, so the causes of some gaps are unknown: shorten --width",
                    Count(report.lost_events)
                ),
            );
        }
        let (sampled, missed): (Vec<_>, Vec<_>) =
            cpus.into_iter().partition(|cpu| cpu.tally.sampled > 0);
        if !missed.is_empty() {
            let numbers = Vec::from_iter(missed.iter().map(|cpu| cpu.sampler.cpu.to_string()));
            report.warn(
                WarningCode::CpuNotSampled,
                format!(
                    "these CPUs had no turn: {}. Run for longer, or sample all at once",
                    some_of(&numbers)
                ),
            );
        }
        let cpu_report = |cpu: Cpu| {
            let smi_count = cpu.smi.and_then(|smi| smi.counted()).map(|counted| counted.value);
            cpu.tally.report(cpu.sampler.cpu, report.duration_ns, smi_count)
        };
        report.cpus = sampled.into_iter().map(cpu_report).collect();
        report
    }
}

impl Observer {
    fn attach(samplers: &[Sampler]) -> Result<Self> {
        let plan = resolve::interrupts()?;
        let pinned = samplers
            .iter()
            .map(|sampler| (Task { pid: std::process::id(), tid: sampler.tid }, sampler.cpu));
        // The rings belong to the process's first thread, since the caller's may end before they do.
        let setup = Setup {
            buffer_size: Some(1 << 20),
            readers: &Readers::only(std::process::id()),
            calibrates: false,
        };
        let engine = PerfSampler::attach(&plan, &Scope::Pinned(pinned.collect()), setup)?;
        Ok(Self { engine, probes: plan.probes, softirqs: machine::softirq_names() })
    }
}
