//! Counters that are only read: for their totals, and to learn whether a gate can split them.

use super::perf_events::{MAX_SCANS, open};
use crate::model::error::{OrCannot, Result};
use crate::os::advice::open_error;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{
    Config, Counted, Inherit, PerfEvent, PerfEventKind, Shape, Sideband, Subject,
};
use crate::os::target::{Readers, Scope};
use crate::os::{procfs, sys};
use nix::errno::Errno;

/// Why this machine or user cannot have a counter, if so.
pub(crate) fn why_unavailable(counter: Counter) -> Option<String> {
    let config = Config::plain(PerfEventKind::Count { counter, is_pinned: false });
    Some(match open(config, Subject::Thread(sys::thread_id()), None, None).err()? {
        Errno::ENOENT | Errno::EOPNOTSUPP | Errno::ENODEV | Errno::EINVAL => {
            "this machine does not have it, as most virtual machines do not".into()
        }
        cause => open_error("open it", cause).to_string(),
    })
}

/// Why these counters cannot be read together at each sample, if so.
pub(crate) fn why_unreadable(counters: &[Counter], inherit: Inherit) -> Option<&'static str> {
    if counters.iter().any(|counter| counter.on_each_kind_of_core().len() > 1) {
        return Some(
            "this CPU has several kinds of core, whose counters cannot be read together at a gate",
        );
    }
    let open = |source, leader: Option<&PerfEvent>| {
        open(
            Config { source, inherit, enable_on_exec: false },
            Subject::Thread(sys::thread_id()),
            None,
            leader,
        )
    };
    let mut group = Vec::new();
    for &counter in counters {
        group.extend(
            open(PerfEventKind::Count { counter, is_pinned: group.is_empty() }, group.first()).ok(),
        );
    }
    group.iter().rev().for_each(|event| _ = event.enable());
    if group.len() < counters.len() || group.first()?.counted().is_none() {
        return Some("the CPU cannot count these all at once: name fewer");
    }
    let shape = Shape { counters: true, ..Shape::default() };
    let sampler = PerfEventKind::Samples {
        counter: Counter::SWITCHES,
        period: 1,
        shape,
        sideband: Sideband::default(),
    };
    open(sampler, group.first()).is_err().then_some(
        "this kernel cannot read it at a gate in threads that are yet to start: use Linux 6.12 or later, or -t",
    )
}

/// One counter over a whole target.
pub(crate) struct TargetCounter {
    /// One for each kind of core.
    parts: Vec<CounterEvents>,
    /// Whether they count on different CPUs, rather than follow the same threads.
    is_by_cpu: bool,
    /// Whether it counts child processes that the target leaves out.
    pub has_children: bool,
}

impl TargetCounter {
    pub fn open(counter: Counter, scope: &Scope, readers: &Readers) -> Result<Self> {
        let parts = counter
            .on_each_kind_of_core()
            .into_iter()
            .map(|it| CounterEvents::open(it, scope, readers));
        Ok(Self {
            parts: parts.collect::<Result<_>>()?,
            is_by_cpu: scope.wide_subject().is_some(),
            has_children: scope.only_processes().is_some(),
        })
    }

    /// Whether threads kept starting while it attached, so that a few may be missing.
    pub fn may_lack_threads(&self) -> bool {
        self.parts.iter().any(|part| part.may_lack_threads)
    }

    pub fn enable(&self) -> Result<()> {
        self.parts.iter().try_for_each(CounterEvents::enable)
    }

    /// An event whose thread has gone may refuse, which does no harm.
    pub fn disable(&self) {
        for event in self.parts.iter().flat_map(|part| &part.events) {
            let _ = event.disable();
        }
    }

    pub fn read(&self) -> Counted {
        let mut total = Counted::default();
        for part in self.parts.iter().map(CounterEvents::read) {
            total.value += part.value;
            total.running += part.running;
            // A thread's events are all enabled for the same time, and take turns to run.
            total.enabled = if self.is_by_cpu {
                total.enabled + part.enabled
            } else {
                total.enabled.max(part.enabled)
            };
        }
        total
    }
}

#[derive(Default)]
struct CounterEvents {
    events: Vec<PerfEvent>,
    /// This program's own threads, where the target takes them in.
    own: Vec<PerfEvent>,
    may_lack_threads: bool,
}

impl CounterEvents {
    fn open(counter: Counter, scope: &Scope, readers: &Readers) -> Result<Self> {
        let mut total = Self::default();
        let config = scope.config(PerfEventKind::Count { counter, is_pinned: false });
        let failed = |cause| open_error("open a counter", cause);
        if let Some(subject) = scope.wide_subject() {
            let own = if scope.holds_this_process() {
                procfs::threads(std::process::id())
            } else {
                Vec::new()
            };
            for cpu in scope.cpus()? {
                match open(config, subject, Some(cpu), None) {
                    // It is a core of another kind.
                    Err(Errno::ENOENT) if counter.config >> 32 != 0 => continue,
                    event => total.events.push(event.map_err(failed)?),
                }
                total.own.extend(
                    own.iter().filter_map(|tid| {
                        open(config, Subject::Thread(*tid), Some(cpu), None).ok()
                    }),
                );
            }
        } else {
            // Unlike samples, a thread's count cannot be told from its duplicate, so no scan adds to another.
            for _ in 0..MAX_SCANS {
                let tasks = scope.tasks();
                total.events.clear();
                for task in tasks.iter().filter(|task| !readers.all.contains(&task.tid)) {
                    match open(config, Subject::Thread(task.tid), None, None) {
                        Err(Errno::ESRCH) => {}
                        event => total.events.push(event.map_err(failed)?),
                    }
                }
                total.may_lack_threads = scope.tasks().iter().any(|task| !tasks.contains(task));
                if !total.may_lack_threads {
                    break;
                }
            }
        }
        Ok(total)
    }

    fn enable(&self) -> Result<()> {
        self.own
            .iter()
            .chain(&self.events)
            .try_for_each(PerfEvent::enable)
            .or_cannot("enable a counter")
    }

    fn read(&self) -> Counted {
        let sum = |events: &[PerfEvent]| {
            events.iter().filter_map(PerfEvent::counted).fold(Counted::default(), |sum, one| {
                Counted {
                    value: sum.value + one.value,
                    enabled: sum.enabled + one.enabled,
                    running: sum.running + one.running,
                }
            })
        };
        let (own, all) = (sum(&self.own), sum(&self.events));
        Counted { value: all.value.saturating_sub(own.value), ..all }
    }
}
