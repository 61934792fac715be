//! Turns a refusal into the present setting and the fix.

use crate::procfs::{setting, status};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::geteuid;

const CAP_SYS_ADMIN: u32 = 21;

fn is_administrator() -> bool {
    let effective = status("self", "CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    effective.is_some_and(|mask| mask >> CAP_SYS_ADMIN & 1 == 1)
}

fn sysctl(name: &str) -> String {
    setting(&format!("/proc/sys/{}", name.replace('.', "/"))).unwrap_or_else(|| "not set".into())
}

fn lockdown() -> Option<String> {
    let modes = setting("/sys/kernel/security/lockdown")?;
    modes.contains("[confidentiality]").then(|| {
        "The kernel is locked down (lockdown=confidentiality), which forbids tracing: boot with \
         lockdown=integrity"
            .into()
    })
}

/// Why tracefs or a perf event was refused.
pub(crate) fn tracing() -> String {
    let paranoid = sysctl("kernel.perf_event_paranoid");
    lockdown().unwrap_or_else(|| match is_administrator() {
        false => format!(
            "Kernel probes need root, and this is user {} without CAP_SYS_ADMIN \
             (kernel.perf_event_paranoid is {paranoid}): run it with sudo, or in a container with \
             --privileged",
            geteuid()
        ),
        true => format!(
            "This process has CAP_SYS_ADMIN, so a user namespace, a seccomp filter or a security \
             module forbids it (kernel.perf_event_paranoid is {paranoid}): run it on the host, or \
             in a container with --privileged"
        ),
    })
}

pub(crate) fn no_uprobes() -> String {
    "This kernel has no tracefs or no uprobe events: it needs CONFIG_UPROBE_EVENTS=y".into()
}

/// Why another process's memory is closed to this one.
pub(crate) fn ptrace(pid: u32) -> String {
    let me = geteuid().to_string();
    let owners = status(pid, "Uid").unwrap_or_default();
    if let Some(owner) = owners.split_whitespace().find(|owner| *owner != me) {
        return format!(
            "It belongs to user {owner}, and this is user {me} without CAP_SYS_PTRACE: run as its \
             owner or with sudo"
        );
    }
    let scope = sysctl("kernel.yama.ptrace_scope");
    let ways = match scope.as_str() {
        "1" => {
            "only its ancestors may attach. Run with sudo, start the program with `flat-probe -- CMD`, or set the scope to 0"
        }
        "2" => "only root may attach. Run with sudo, or start the program with `flat-probe -- CMD`",
        "3" => "nobody may attach. Start the program with `flat-probe -- CMD`",
        _ => {
            "so the process is not dumpable, has more privilege, or a security module forbids it. Run with sudo, or start the program with `flat-probe -- CMD`"
        }
    };
    format!("kernel.yama.ptrace_scope is {scope}: {ways}")
}

pub(crate) fn locked_memory(ring_bytes: usize) -> String {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft / 1024);
    format!(
        "Each CPU needs {} KiB of locked memory; `ulimit -l` is {limit} and \
         kernel.perf_event_mlock_kb is {}: raise either, or lower --buffer-size",
        ring_bytes / 1024,
        sysctl("kernel.perf_event_mlock_kb")
    )
}

pub(crate) fn descriptors() -> String {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    format!(
        "Each running thread takes a descriptor per CPU, and `ulimit -Hn` is {limit}: raise it, \
         name fewer threads with -t, or start the program with `-- CMD`"
    )
}
