//! The perf engine's share of a session: its events paired, priced and turned into report rows.

use super::Latency;
use super::reader::Waker;
use crate::analysis::{Calls, GroupTally, MAX_GROUPS, MAX_OPEN_CALLS, RowRules, RowTally};
use crate::error::Result;
use crate::event::{Event, EventKind};
use crate::perf::{PerfEngine, Price, UNANCHORED};
use crate::plan::Plan;
use crate::report::{Engine, Figures, Group, ProbeReport, Report, Running, share_of_time};
use crate::resolve::some_of;
use crate::target::Scope;
use crate::{procfs, sys};
use flat::__private::{Count, Nanos, Tally};

/// A report warns when probing costs more than this.
const HIGH_OVERHEAD_PERCENT: f64 = 5.0;
/// The time over which the overhead is judged against its limit.
const OVERHEAD_WINDOW: u64 = 200_000_000;

pub(super) struct PerfRun {
    /// `None` once every probe has been detached.
    engine: Option<PerfEngine>,
    plan: Plan,
    scope: Scope,
    options: Latency,
    waker: Waker,
    prices: Vec<Price>,
    calls: Calls,
    /// The threads that have hit a probe, up to one for each CPU.
    busy_threads: Vec<u32>,
    cpus: usize,
    /// When the overhead was last judged, and each row's hits then.
    window: (u64, Vec<u64>),
    /// Each row's hits at the last report.
    reported_hits: Vec<u64>,
    lost_by_earlier_engines: u64,
    reported_lost: u64,
}

impl PerfRun {
    pub fn attach(plan: Plan, scope: Scope, options: &Latency, waker: Waker) -> Result<Self> {
        let engine = attach_engine(&plan, &scope, options, &waker)?;
        let rules = plan.rows.iter().map(|row| RowRules {
            is_future: row.is_future,
            sees_every_return: row.blind_spot.is_none(),
        });
        let mut calls = Calls::new(rules.collect(), options.by.clone());
        for &task in engine.tasks() {
            let name = procfs::stat(task.tid).map(|stat| stat.name).unwrap_or_default();
            calls.accept(&Event { time: 0, task, kind: EventKind::Named(name.as_bytes()) });
        }
        let no_hits = vec![0; plan.rows.len()];
        Ok(Self {
            prices: engine.prices.clone(),
            cpus: engine.wakers().count(),
            engine: Some(engine),
            plan,
            scope,
            options: options.clone(),
            waker,
            calls,
            busy_threads: Vec::new(),
            window: (sys::now(), no_hits.clone()),
            reported_hits: no_hits,
            lost_by_earlier_engines: 0,
            reported_lost: 0,
        })
    }

    pub fn summary(&self) -> String {
        let names: Vec<_> = self.plan.rows.iter().map(|row| &row.name).collect();
        let reason = self.plan.rows.iter().find_map(|row| row.engine_reason.as_ref());
        format!(
            "{} (perf engine{})",
            some_of(&names),
            reason.map(|reason| format!(", because {reason}")).unwrap_or_default()
        )
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.calls.processes()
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
            let tid = event.task.tid;
            if self.busy_threads.len() < self.cpus
                && matches!(event.kind, EventKind::Hit(_))
                && std::mem::replace(&mut latest, tid) != tid
                && !self.busy_threads.contains(&tid)
            {
                self.busy_threads.push(tid);
            }
            self.calls.accept(event);
        });
    }

    /// What each row has cost the target since it had `earlier` hits, which this brings up to date.
    fn costs(rows: &[RowTally], prices: &[Price], earlier: &mut [u64]) -> Vec<u64> {
        let rows = rows.iter().zip(prices).zip(earlier);
        rows.map(|((row, price), earlier)| {
            (row.hits - std::mem::replace(earlier, row.hits)) * price.hit
        })
        .collect()
    }

    fn percent(&self, cost: u64, duration: u64) -> f64 {
        share_of_time(cost, duration, self.busy_threads.len())
    }

    fn keep_overhead_below(&mut self, limit: f64, now: u64) {
        let duration = now - std::mem::replace(&mut self.window.0, now);
        let costs = Self::costs(&self.calls.ledger.rows, &self.prices, &mut self.window.1);
        let mut rows: Vec<_> = (0..costs.len()).collect();
        rows.sort_by_key(|row| costs[*row]);
        let total = costs.iter().sum();
        let mut kept_cost = 0;
        let kept = rows.iter().take_while(|row| {
            kept_cost += costs[**row];
            self.percent(kept_cost, duration) <= limit
        });
        let hottest = rows.split_off(kept.count());
        if hottest.is_empty() {
            return;
        }
        let names =
            some_of(&Vec::from_iter(hottest.iter().rev().map(|row| &self.plan.rows[*row].name)));
        let percent = self.percent(total, duration);
        self.plan.warnings.push(format!(
            "detached {names} when probing cost {percent:.0}%, above --max-overhead {limit}: later calls are not counted"
        ));
        self.detach(&hottest);
    }

    /// Sites cannot leave a trace event, so a new engine takes over with the rest. The two overlap,
    /// and the rows that stay miss nothing.
    fn detach(&mut self, rows: &[usize]) {
        for site in &mut self.plan.sites {
            site.actions.retain(|action| !rows.contains(&action.row));
        }
        self.plan.sites.retain(|site| !site.actions.is_empty());
        let scope = match self.scope {
            Scope::Threads(_) => self.scope.clone(),
            _ => Scope::of_survivors(self.calls.processes(), self.scope.has_descendants()),
        };
        let mut successor = None;
        if !self.plan.sites.is_empty() {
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
        self.lost_by_earlier_engines +=
            std::mem::replace(&mut self.engine, successor).map_or(0, |engine| engine.lost());
        self.window.1 = self.calls.ledger.rows.iter().map(|row| row.hits).collect();
    }

    pub fn report(&mut self, now: u64, is_final: bool, report: &mut Report) {
        self.drain(now);
        if is_final {
            self.calls.close(now, |_| true);
        }
        report.warnings.extend_from_slice(&self.plan.warnings);
        let running = self.calls.running(now);
        for (index, (count, oldest)) in running.into_iter().enumerate() {
            let mut probe = self.row_report(index, report);
            probe.figures.running =
                (count > 0).then_some(Running { running: count, oldest_running_ns: oldest });
            report.probes.push(probe);
        }
        report
            .warnings
            .extend(self.blind_spots(&report.probes[report.probes.len() - self.plan.rows.len()..]));
        self.plan.sites.iter().for_each(|site| report.add_file(&site.file));
        self.plan.rows.iter().for_each(|row| report.add_file(&row.file));
        self.report_shortfalls(report);
        self.report_overhead(report);
        self.calls.ledger.clear();
        self.busy_threads.clear();
    }

    fn row_report(&self, index: usize, report: &mut Report) -> ProbeReport {
        let (row, tallies) = (&self.plan.rows[index], &self.calls.ledger.rows[index]);
        let mut all = Tally::default();
        tallies.groups.iter().for_each(|group| all.merge(&group.tally));
        let mut probe = ProbeReport::new(
            &row.name,
            row.kind,
            Engine::Perf,
            self.prices[index].floor,
            Figures::of(&all, row.is_future),
        );
        probe.file = Some(row.file.name());
        probe.paired_by.clone_from(&row.key);
        probe.engine_reason.clone_from(&row.engine_reason);
        if self.options.by.is_some() {
            let group = |GroupTally { key, name, tally }: &GroupTally| Group {
                key: key.clone(),
                name: name.clone(),
                figures: Figures::of(tally, row.is_future),
            };
            probe.groups =
                tallies.groups.iter().filter(|group| !group.tally.is_empty()).map(group).collect();
            probe.groups.sort_by_key(|group| std::cmp::Reverse(group.figures.times.total_ns));
        }
        if tallies.has_overflowed() {
            let limit = Count(MAX_GROUPS as u64);
            report.warnings.push(format!("{} has too many keys (the limit is {limit}): the later ones are in the group (other)", row.name));
        }
        probe
    }

    /// `probes` are this engine's rows.
    fn blind_spots(&self, probes: &[ProbeReport]) -> Option<String> {
        let rows =
            self.plan.rows.iter().zip(probes).filter(|(_, probe)| probe.figures.unfinished > 0);
        let affected =
            Vec::from_iter(rows.filter_map(|(row, _)| Some((&row.name, row.blind_spot.as_ref()?))));
        let ((name, cause), others) = affected.split_first()?;
        let others = Vec::from_iter(others.iter().map(|(name, _)| name));
        let likewise = if others.is_empty() {
            String::new()
        } else {
            format!("; so can {}", some_of(&others))
        };
        Some(format!(
            "{name} can end unseen, because {cause}{likewise}. Such calls count as unfinished. Where nothing unwinds, --return-probe trampoline sees every return"
        ))
    }

    fn report_shortfalls(&mut self, report: &mut Report) {
        let lost = self.lost_by_earlier_engines
            + self.calls.forgotten
            + self.engine.as_ref().map_or(0, PerfEngine::lost);
        let lost = lost.saturating_sub(std::mem::replace(&mut self.reported_lost, lost));
        report.lost_events += lost;
        if lost > 0 {
            report.warnings.push(format!(
                "{} events were lost to a full ring. Their calls, and those under way then, are in no figure, which favours short calls: raise --buffer-size, or probe less",
                Count(lost)
            ));
        }
        if self.engine.as_ref().is_some_and(|engine| engine.may_have_lost_probes) {
            report.warnings.push(UNANCHORED.into());
        }
        if std::mem::take(&mut self.calls.has_shed) {
            let limit = Count(MAX_OPEN_CALLS as u64);
            report.warnings.push(format!(
                "more than {limit} calls were open at once: the oldest were given up as unfinished"
            ));
        }
    }

    fn report_overhead(&mut self, report: &mut Report) {
        let cost = Self::costs(&self.calls.ledger.rows, &self.prices, &mut self.reported_hits)
            .iter()
            .sum();
        let percent = report.add_overhead(cost, self.busy_threads.len());
        if percent > HIGH_OVERHEAD_PERCENT {
            report.warnings.push(format!(
                "kernel probes took about {percent:.0}% of the target's time ({}). Probe less, set --max-overhead, or use #[flat::probe], which costs a hundredth in process",
                Nanos(cost)
            ));
        }
    }
}

fn attach_engine(
    plan: &Plan,
    scope: &Scope,
    options: &Latency,
    waker: &Waker,
) -> Result<PerfEngine> {
    let engine = PerfEngine::attach(plan, scope, options.buffer_size, waker.tid)?;
    engine.wakers().try_for_each(|ring| waker.watch(ring))?;
    Ok(engine)
}
