//! The perf engine's share of a session: its events paired, gated, priced and handed to a view.

use super::Ending;
use super::period::warn_of_survivors;
use super::reader::Waker;
use super::start::Parts;
use crate::analysis::{Analysis, Calls, Gated, MAX_OPEN_CALLS, RowRules};
use crate::error::Result;
use crate::event::{Event, EventKind, Moment};
use crate::perf::{Losses, PerfEngine, Price, Setup, UNANCHORED};
use crate::plan::{Place, Plan, Purpose, Row, Step, Tap};
use crate::report::{Coverage, Kind, share_of_time};
use crate::resolve::some_of;
use crate::spec::{Options, View};
use crate::stacks::Stacks;
use crate::target::Scope;
use crate::{procfs, sys};
use flat::__private::{Count, Nanos};

/// A report warns when probing costs more than this.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;
/// The time over which the overhead is judged against its limit.
const OVERHEAD_WINDOW: u64 = 200_000_000;

/// What a view's analysis is made from.
pub(super) struct Start<'a> {
    pub plan: &'a Plan,
    pub rules: &'a [RowRules],
    /// With the code that the target has now, if the plan takes stacks.
    pub stacks: Stacks,
    /// When every probe was live.
    pub time: u64,
}

pub(super) struct PerfRun<A: Analysis> {
    /// `None` once every probe has been detached.
    engine: Option<PerfEngine>,
    pub plan: Plan,
    pub prices: Vec<Price>,
    pub calls: Calls<Gated<A>>,
    pub start: u64,
    /// For each row, whether the kernel accepted it.
    is_live: Vec<bool>,
    scope: Scope,
    options: Options,
    waker: Waker,
    /// The threads that have hit a probe, up to one for each CPU.
    busy_threads: Vec<u32>,
    cpus: usize,
    hits: Vec<u64>,
    /// When the overhead was last judged, and each row's hits then.
    window: (u64, Vec<u64>),
    /// Each row's hits at the last report.
    reported_hits: Vec<u64>,
    /// The engine's cost of filtering, at those two times.
    filtering: [u64; 2],
    lost_by_earlier_engines: Losses,
    reported_losses: Losses,
}

impl<A: Analysis> PerfRun<A> {
    pub fn attach(parts: Parts, analysis: impl FnOnce(Start) -> A) -> Result<Self> {
        let Parts { mut plan, scope, options, waker, .. } = parts;
        let is_running =
            plan.stack_bytes > 0 && scope.follows().is_some() && !scope.is_before_exec();
        let has_kernel_stacks =
            plan.taps.iter().flat_map(Tap::all_actions).any(|action| action.callers.kernel);
        let mut stacks = Stacks::prepared(
            &if is_running { scope.processes() } else { Vec::new() },
            has_kernel_stacks,
        );
        let mut engine = attach_engine(&plan, scope, options, &waker)?;
        plan.warnings.append(&mut engine.warnings);
        let (rules, start) = (RowRules::of(&plan.rows), engine.start());
        engine.tasks().iter().filter(|_| is_running).for_each(|task| stacks.load(task.pid));
        let analysis = analysis(Start { plan: &plan, rules: &rules, stacks, time: start });
        let mut calls = Calls::new(rules.clone(), Gated::new(&options.gate, &rules, analysis));
        for &task in engine.tasks() {
            let name = procfs::stat(task.tid).map(|stat| stat.name).unwrap_or_default();
            calls.accept(&Event {
                at: Moment { task, ..Moment::default() },
                kind: EventKind::Named(name.as_bytes()),
            });
        }
        let first_call = |row: &&Row| row.purpose == Purpose::Outside && !scope.is_before_exec();
        let note = plan.rows.iter().find(first_call).map(|row| {
            format!(
                "a thread that was already inside {} counts as outside it until that call ends",
                row.name
            )
        });
        plan.warnings.extend(note);
        let no_hits = vec![0; plan.rows.len()];
        Ok(Self {
            prices: engine.prices.clone(),
            is_live: engine.live_rows().to_vec(),
            cpus: scope.cpus()?.len(),
            engine: Some(engine),
            plan,
            start,
            scope: scope.clone(),
            options: options.clone(),
            waker,
            calls,
            busy_threads: Vec::new(),
            window: (start, no_hits.clone()),
            reported_hits: no_hits.clone(),
            hits: no_hits,
            filtering: [0; 2],
            lost_by_earlier_engines: Losses::default(),
            reported_losses: Losses::default(),
        })
    }

    pub fn analysis(&mut self) -> &mut A {
        &mut self.calls.analysis.inner
    }

    /// The rows that were asked for and are probed, each with its index.
    pub fn measured(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.plan
            .rows
            .iter()
            .enumerate()
            .filter(|(index, row)| row.purpose == Purpose::Measured && self.is_live[*index])
    }

    pub fn summary(&self) -> String {
        // The name that `*` gives a number is no system call that anyone knows.
        let rows = self
            .measured()
            .map(|(_, row)| row)
            .filter(|row| !(row.is_optional && row.name.starts_with("syscall_")));
        let names = Vec::from_iter(rows.map(|row| match row.kind {
            Kind::Syscall | Kind::Kprobe if row.instant.is_none() => {
                format!("{}:{}", row.kind, row.name)
            }
            _ => row.name.clone(),
        }));
        let reason = self.measured().find_map(|(_, row)| row.engine_reason.as_ref());
        format!(
            "{} (perf engine{})",
            some_of(&names),
            reason.map(|reason| format!(", because {reason}")).unwrap_or_default()
        )
    }

    pub fn poll(&mut self) {
        let now = sys::now();
        self.drain(now);
        if let Some(limit) =
            self.options.max_overhead.filter(|_| now - self.window.0 >= OVERHEAD_WINDOW)
        {
            self.keep_overhead_below(limit, now);
        }
    }

    fn drain(&mut self, until: u64) {
        let Some(engine) = &mut self.engine else { return };
        let mut latest = 0;
        engine.drain(until, |event| {
            if let EventKind::Hit(hit) = &event.kind {
                let tid = event.at.task.tid;
                self.hits[hit.row] += 1;
                if self.busy_threads.len() < self.cpus
                    && std::mem::replace(&mut latest, tid) != tid
                    && !self.busy_threads.contains(&tid)
                {
                    self.busy_threads.push(tid);
                }
            }
            self.calls.accept(event);
        });
    }

    /// What each row has cost the target since it had `earlier` hits, which this brings up to date.
    fn costs(hits: &[u64], prices: &[Price], earlier: &mut [u64]) -> Vec<u64> {
        let rows = hits.iter().zip(prices).zip(earlier);
        rows.map(|((hits, price), earlier)| (hits - std::mem::replace(earlier, *hits)) * price.hit)
            .collect()
    }

    /// The same for what belongs to no row.
    fn cost_of_filtering(&mut self, which: usize) -> u64 {
        let all = self.engine.as_ref().map_or(0, PerfEngine::cost_of_filtering);
        all.saturating_sub(std::mem::replace(&mut self.filtering[which], all))
    }

    fn percent(&self, cost: u64, duration: u64) -> f64 {
        share_of_time(cost, duration, self.busy_threads.len())
    }

    fn keep_overhead_below(&mut self, limit: f64, now: u64) {
        let duration = now - std::mem::replace(&mut self.window.0, now);
        let costs = Self::costs(&self.hits, &self.prices, &mut self.window.1);
        let shared = self.cost_of_filtering(0);
        // The others would be wrong without the rows that serve them, so those go only with all.
        let is_measured = |row: &usize| self.plan.rows[*row].purpose == Purpose::Measured;
        let mut rows: Vec<_> = (0..costs.len()).collect();
        rows.sort_by_key(|row| (is_measured(row), costs[*row]));
        let mut kept_cost = shared;
        let kept = rows.iter().take_while(|row| {
            kept_cost += costs[**row];
            self.percent(kept_cost, duration) <= limit
        });
        let mut hottest = rows.split_off(kept.count());
        if hottest.is_empty() {
            return;
        }
        let names = match rows.iter().any(is_measured)
            || hottest.iter().all(is_measured) && rows.is_empty()
        {
            true => {
                some_of(&Vec::from_iter(hottest.iter().rev().map(|row| &self.plan.rows[*row].name)))
            }
            false => {
                hottest.append(&mut rows);
                "every probe".into()
            }
        };
        let percent = self.percent(shared + costs.iter().sum::<u64>(), duration);
        self.plan.warnings.push(format!(
            "detached {names} when probing cost {percent:.0}%, above --max-overhead {limit}: later calls are not counted"
        ));
        self.detach(&hottest, !rows.is_empty());
    }

    /// Sites cannot leave a trace event, so a new engine takes over with the rest. The two overlap,
    /// and the rows that stay miss nothing.
    fn detach(&mut self, rows: &[usize], keeps_others: bool) {
        self.plan.detach(rows);
        let scope = match self.scope {
            Scope::Held { .. } | Scope::Processes { .. } => {
                Scope::of_survivors(self.calls.processes(), self.scope.has_descendants())
            }
            _ => self.scope.clone(),
        };
        let mut successor = None;
        if keeps_others && self.plan.needs_perf() {
            match attach_engine(&self.plan, &scope, &self.options, &self.waker) {
                Ok(engine) => successor = Some(engine),
                Err(error) => {
                    self.plan.warnings.push(format!("the other probes were detached too: {error}"))
                }
            }
        }
        let handover = sys::now();
        self.drain(handover);
        self.calls.close(handover, |row| successor.is_none() || rows.contains(&row));
        successor.iter_mut().for_each(|engine| engine.start_at(handover + 1));
        self.lost_by_earlier_engines = self.losses();
        (self.calls.forgotten, self.engine) = (0, successor);
        self.window.1.clone_from(&self.hits);
        self.filtering = [0; 2];
    }

    fn losses(&self) -> Losses {
        let forgotten = Losses { to_rings: self.calls.forgotten, ..Losses::default() };
        let all = self.engine.iter().map(PerfEngine::losses).chain([forgotten]);
        all.fold(self.lost_by_earlier_engines, |sum, losses| {
            sum.combine(losses, u64::saturating_add)
        })
    }

    /// Brings the analysis up to `now`, and says what its figures lack and what they cost.
    pub fn cover(&mut self, now: u64, ending: Ending, coverage: &mut Coverage) {
        self.drain(now);
        if ending != Ending::Interval {
            self.calls.close(now, |_| true);
        }
        coverage.warnings.extend_from_slice(&self.plan.warnings);
        for site in &self.plan.sites {
            if let Place::User { file, .. } = &site.place {
                coverage.add_file(file);
            }
        }
        self.plan.rows.iter().flat_map(|row| &row.file).for_each(|file| coverage.add_file(file));
        self.report_losses(coverage);
        self.report_overhead(coverage);
        self.report_doubts(ending, coverage);
        if self.scope.follows().is_some() {
            warn_of_survivors(coverage, ending, self.calls.processes());
        }
    }

    /// Of what may have been put inside the wrong call, or on the wrong side of the gate.
    fn report_doubts(&mut self, ending: Ending, coverage: &mut Coverage) {
        let gate = &self.calls.analysis;
        if ending != Ending::Interval && gate.openings == 0 && !gate.starts_open() {
            coverage.warnings.push(
                "the gate never opened. A call that began before the run does not open it".into(),
            );
        }
        let (mut unseen, mut begun_unseen, mut blind) = (Vec::new(), Vec::new(), Vec::new());
        for (index, row) in self.plan.rows.iter().enumerate() {
            let [displaced, orphans] = [&mut self.calls.displaced, &mut self.calls.orphans]
                .map(|counts| std::mem::take(&mut counts[index]));
            let is_gate = matches!(row.purpose, Purpose::Within | Purpose::Outside);
            let encloses =
                row.instant.is_none() && row.key.is_none() && self.options.encloses(row.purpose);
            unseen.extend((encloses && displaced > 0).then_some(&row.name));
            begun_unseen.extend((is_gate && orphans > 0).then_some(&row.name));
            blind.extend(
                row.blind_spot
                    .as_ref()
                    .filter(|_| {
                        row.kind == Kind::Uprobe && (is_gate || row.instant == Some(Step::End))
                    })
                    .map(|cause| (&row.name, cause)),
            );
        }
        let warnings = [
            blind.first().map(|(name, cause)| format!("{name} can end unseen, because {cause}. Such an end is no event, and moves no gate. Where nothing unwinds, --return-probe trampoline sees every return")),
            (!unseen.is_empty()).then(|| format!("calls of {} ended unseen, so what came after them was taken to be inside them", some_of(&unseen))),
            (!begun_unseen.is_empty()).then(|| format!("calls of {} ended that began before the run, or before a fork. The gate did not know of them", some_of(&begun_unseen))),
        ];
        coverage.warnings.extend(warnings.into_iter().flatten());
    }

    fn report_losses(&mut self, coverage: &mut Coverage) {
        let all = self.losses();
        let new =
            all.combine(std::mem::replace(&mut self.reported_losses, all), u64::saturating_sub);
        coverage.lost_events += new.to_rings + new.to_kprobes;
        let mut warn =
            |applies: bool, warning: String| coverage.warnings.extend(applies.then_some(warning));
        let gates = if self.options.gate.is_always_open() {
            ""
        } else {
            ". Each loss also puts every gate back in its first state"
        };
        let effect = match self.options.view {
            View::Stat => "They are in no count",
            _ => {
                "Their calls, and those under way then, are in no figure, which favours short calls"
            }
        };
        warn(
            new.to_rings > 0,
            format!(
                "{} events were lost to a full ring. {effect}: raise --buffer-size, or probe less{gates}",
                Count(new.to_rings)
            ),
        );
        warn(
            new.to_kprobes > 0,
            format!(
                "the kernel missed {} hits of its probed functions, of any task: too many calls were inside one at once, or one probe interrupted another. Such calls are unfinished or uncounted: probe fewer functions",
                Count(new.to_kprobes)
            ),
        );
        warn(
            all.narrow_programs > 0,
            "the system calls of 32-bit programs are left out, since those number them otherwise"
                .into(),
        );
        warn(self.engine.as_ref().is_some_and(PerfEngine::may_have_lost_probes), UNANCHORED.into());
        warn(
            self.engine.as_ref().is_some_and(PerfEngine::has_lost_counters),
            "something else took the CPU's counters, which stopped every event: these counts are too low".into(),
        );
        warn(
            std::mem::take(&mut self.calls.has_shed),
            format!(
                "more than {} calls were open at once: the oldest were given up as unfinished",
                Count(MAX_OPEN_CALLS as u64)
            ),
        );
    }

    fn report_overhead(&mut self, coverage: &mut Coverage) {
        let cost =
            Self::costs(&self.hits, &self.prices, &mut self.reported_hits).iter().sum::<u64>()
                + self.cost_of_filtering(1);
        let percent = coverage.add_overhead(cost, std::mem::take(&mut self.busy_threads).len());
        if percent > HIGH_OVERHEAD_PERCENT {
            let could_record = self.options.view == View::Latency
                && self
                    .measured()
                    .any(|(_, row)| row.file.is_some() && row.engine_reason.is_none());
            let cure = match could_record {
                true => {
                    "Probe less, set --max-overhead, or use #[flat::probe], which costs a fiftieth in process"
                }
                false => "Probe less, or set --max-overhead",
            };
            coverage.warnings.push(format!(
                "kernel probes took about {percent:.0}% of the target's time ({}). {cure}",
                Nanos(cost)
            ));
        }
    }
}

fn attach_engine(
    plan: &Plan,
    scope: &Scope,
    options: &Options,
    waker: &Waker,
) -> Result<PerfEngine> {
    let engine = PerfEngine::attach(
        plan,
        scope,
        Setup { buffer_size: options.buffer_size, reader: waker.tid, calibrates: true },
    )?;
    engine.wakers().try_for_each(|ring| waker.watch(ring))?;
    Ok(engine)
}
