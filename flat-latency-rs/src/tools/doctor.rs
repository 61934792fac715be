//! What works on this machine for this user, found by trying it.

use crate::engine::perf::sampler;
use crate::engine::{in_process, patch};
use crate::model::cost::TrapCost;
use crate::model::error::Result;
use crate::os::kernel::Tracefs;
use crate::os::sys::counter::Counter;
use crate::os::sys::features;
use crate::os::{advice, procfs};
use crate::results::report::Header;
use flat::__private::{Count, Nanos};
use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::time::SystemTime;

/// The result of [`examine`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// When and where it was made.
    #[serde(flatten)]
    pub header: Header,
    /// One for each thing that was tried.
    pub checks: Vec<Check>,
}

/// One thing that works, or does not.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// A stable name, such as `kernel-probes`.
    pub name: String,
    /// How well it works.
    pub status: Status,
    /// What was found; if it does not fully work, the cause and the fix.
    pub detail: String,
}

/// How well something works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// It works.
    Ok,
    /// It works for some targets, or at a higher cost.
    Limited,
    /// It does not work.
    Unavailable,
}

type Outcome = (Status, String);
type Examination = fn() -> Result<Outcome>;

/// Tries each engine on this program's own code. It touches no other process.
pub fn examine() -> Diagnosis {
    let header = Header::new("doctor", SystemTime::now());
    let trials: [(&str, Examination); 11] = [
        ("in-process", in_process_engine),
        ("patching", patch_engine),
        ("running-processes", running_processes),
        ("kernel-probes", kernel_probes),
        ("system-calls", system_calls),
        ("kernel-functions", kernel_functions),
        ("hardware-counters", hardware_counters),
        ("trap-free-markers", trap_free_markers),
        ("return-trampoline", return_trampoline),
        ("child-processes", child_processes),
        ("descriptors", descriptors),
    ];
    let check = |(name, trial): (&str, Examination)| {
        let outcome = procfs::check_namespace().and_then(|()| trial());
        let (status, detail) =
            outcome.unwrap_or_else(|error| (Status::Unavailable, error.to_string()));
        Check { name: name.into(), status, detail }
    };
    Diagnosis { header, checks: trials.map(check).into() }
}

fn either(works: bool, then: &str, otherwise: &str) -> Result<Outcome> {
    Ok(if works { (Status::Ok, then.into()) } else { (Status::Limited, otherwise.into()) })
}

fn in_process_engine() -> Result<Outcome> {
    let in_process::SelfTest { has_counter, cost } = in_process::self_test()?;
    let works = format!("#[flat::probe] functions cost {} a call", Nanos(cost));
    either(
        has_counter,
        &works,
        &format!(
            "{works}, on the monotonic clock: the kernel does not trust the CPU's counter. Its log says why"
        ),
    )
}

fn patch_engine() -> Result<Outcome> {
    Ok((Status::Ok, format!("a patched function costs {} a call", Nanos(patch::self_test()?))))
}

fn running_processes() -> Result<Outcome> {
    Ok(match (advice::yama(), advice::missing_to_debug_others()) {
        (Some(ways), _) => (Status::Limited, ways),
        (None, Some(missing)) => (
            Status::Limited,
            format!(
                "-p reaches this user's processes only, for want of {missing}: use sudo for others"
            ),
        ),
        (None, None) => (Status::Ok, "-p reaches every process".into()),
    })
}

fn kernel_probes() -> Result<Outcome> {
    let marker =
        if features::has_trap_free_site() { TrapCost::TrapFree } else { TrapCost::Emulated };
    let overheads = sampler::self_test(
        [[marker; 2], [TrapCost::Emulated, TrapCost::Stepped]]
            .map(sampler::CalibrationCase::User)
            .into(),
    )?;
    let [span, call] = [0, 1].map(|probe| Nanos(2 * overheads[probe].hit));
    Ok((Status::Ok, format!("--sdt costs {span} a span, and --uprobe {call} a call")))
}

fn system_calls() -> Result<Outcome> {
    Tracefs::open()?;
    Ok(match sampler::self_test(vec![sampler::CalibrationCase::Tracepoint])?[0] {
        overhead if overhead.floor == 0 => (
            Status::Unavailable,
            "this kernel has no raw_syscalls tracepoints, or refuses them".into(),
        ),
        overhead => (Status::Ok, format!("--syscall costs {} a call", Nanos(2 * overhead.hit))),
    })
}

/// It defines no probe, since every task on the machine would meet one.
fn kernel_functions() -> Result<Outcome> {
    Ok(if Tracefs::open()?.has_kprobes() {
        (Status::Ok, "this kernel has kprobes".into())
    } else {
        (
            Status::Unavailable,
            "this kernel has no kprobes (CONFIG_KPROBE_EVENTS): use --syscall or --tracepoint"
                .into(),
        )
    })
}

fn hardware_counters() -> Result<Outcome> {
    Ok(match Counter::named("cycles").and_then(crate::os::counters::why_unavailable) {
        None => (Status::Ok, "stat can count cycles".into()),
        Some(reason) => (Status::Unavailable, format!("stat cannot count cycles: {reason}")),
    })
}

fn trap_free_markers() -> Result<Outcome> {
    either(
        features::has_trap_free_site(),
        "flat's markers fire without a trap",
        "each marker costs a trap, since this kernel does not optimise the 10-byte NOP: a newer one on x86-64 does",
    )
}

fn return_trampoline() -> Result<Outcome> {
    either(
        features::trampoline_passes_seccomp(),
        "--return-probe trampoline is safe under a seccomp filter",
        "this kernel's can kill a target under seccomp, so leave --return-probe trampoline out: a later stable release mends it",
    )
}

fn child_processes() -> Result<Outcome> {
    either(
        features::can_prevent_context_swaps(),
        "kernel probes stay with each child",
        sampler::MAY_LOSE_UPROBES,
    )
}

fn descriptors() -> Result<Outcome> {
    const ENOUGH_THREADS: u64 = 1000;
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let threads = limit / (2 * procfs::online_cpus()?.len() as u64 + 3);
    let reach = format!("kernel probes can attach to at least {} running threads", Count(threads));
    either(threads >= ENOUGH_THREADS, &reach, &format!("{reach}. {}", advice::descriptors()))
}
