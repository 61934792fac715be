//! Turns a refusal into the present setting and the fix.

use super::settings::{setting, status};
use crate::model::error::Error;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::geteuid;
use std::io;

const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;

fn has_capability(number: u32) -> bool {
    let effective = status("self", "CapEff").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    effective.is_some_and(|mask| mask >> number & 1 == 1)
}

fn sysctl(name: &str) -> String {
    setting(&format!("/proc/sys/{}", name.replace('.', "/"))).unwrap_or_else(|| "not set".into())
}

pub(crate) fn may_trace_anyone() -> bool {
    has_capability(CAP_SYS_PTRACE)
}

/// Whether Yama limits whom this program may trace, or forbids it altogether.
pub(crate) fn may_trace_only_descendants() -> bool {
    match &*sysctl("kernel.yama.ptrace_scope") {
        "1" | "2" => !has_capability(CAP_SYS_PTRACE),
        scope => scope == "3",
    }
}

/// The error for a failure to reach another process.
pub(crate) fn access_error(pid: u32, action: &str, cause: io::Error) -> Error {
    let action = format!("{action} process {pid}");
    match cause.raw_os_error() {
        Some(libc::ENOENT | libc::ESRCH) => no_such_process(pid),
        Some(libc::EACCES | libc::EPERM) => Error::Refused { action, cause, advice: ptrace(pid) },
        _ => Error::Io { action, cause },
    }
}

pub(crate) fn no_such_process(pid: u32) -> Error {
    Error::NotFound(format!(
        "there is no process {pid}: it has exited, or is in another PID namespace"
    ))
}

/// The error for a perf event that the kernel would not open.
pub(crate) fn open_error(action: &str, cause: Errno) -> Error {
    let advice = match cause {
        Errno::EACCES | Errno::EPERM => tracing(),
        Errno::EMFILE | Errno::ENFILE => descriptors(),
        // ENOTSUPP is the kernel's own, and has no name here.
        Errno::UnknownErrno => {
            return Error::Unsupported(format!(
                "cannot {action}: this kernel refuses one of the probed instructions"
            ));
        }
        Errno::ENOSYS => "This kernel has no perf events: it needs CONFIG_PERF_EVENTS=y".into(),
        _ => return Error::Io { action: action.into(), cause: cause.into() },
    };
    Error::Refused { action: action.into(), cause: cause.into(), advice }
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
    lockdown().unwrap_or_else(|| match has_capability(CAP_SYS_ADMIN) {
        false => format!(
            "Kernel probes need root, and this is user {} without CAP_SYS_ADMIN \
             (kernel.perf_event_paranoid is {paranoid}): run it with sudo, or in a container with \
             --privileged",
            geteuid()
        ),
        true if !geteuid().is_root() && !has_capability(CAP_DAC_OVERRIDE) => format!(
            "The files of tracefs belong to root, and this is user {} without CAP_DAC_OVERRIDE: add \
             that capability to CAP_SYS_ADMIN, or run it with sudo",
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
    if let Some(owner) = owners.split_whitespace().find(|owner| *owner != me)
        && let Some(missing) = missing_to_debug_others()
    {
        return format!(
            "It belongs to user {owner}, and this is user {me} without {missing}: run as its \
             owner or with sudo"
        );
    }
    yama().unwrap_or_else(|| {
        format!(
            "kernel.yama.ptrace_scope is {}, so the process is not dumpable, has more privilege, or a security \
             module forbids it: run with sudo, or start the program with `flat-probe -- CMD`",
            sysctl("kernel.yama.ptrace_scope")
        )
    })
}

/// The capabilities that this process lacks for those of other users. `/proc/PID/mem` is its
/// owner's alone, so the right to debug is not enough.
pub(crate) fn missing_to_debug_others() -> Option<&'static str> {
    match [CAP_SYS_PTRACE, CAP_DAC_OVERRIDE].map(has_capability) {
        [true, true] => None,
        [true, false] => Some("CAP_DAC_OVERRIDE"),
        [false, true] => Some("CAP_SYS_PTRACE"),
        [false, false] => Some("CAP_SYS_PTRACE and CAP_DAC_OVERRIDE"),
    }
}

/// How Yama keeps this process from those of its own user, if it does.
pub(crate) fn yama() -> Option<String> {
    yama_ways(&sysctl("kernel.yama.ptrace_scope"), has_capability(CAP_SYS_PTRACE))
}

fn yama_ways(scope: &str, is_privileged: bool) -> Option<String> {
    let ways = match scope {
        "1" if !is_privileged => {
            "only a process's ancestors may attach. Run with sudo, set the scope to 0, or start"
        }
        "2" if !is_privileged => "only root may attach. Run with sudo, or start",
        "3" => "nobody may attach. Use --engine perf as root, or start",
        _ => return None,
    };
    Some(format!(
        "kernel.yama.ptrace_scope is {scope}: {ways} the program with `flat-probe -- CMD`"
    ))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_it_forbids() {
        let blamed = |is_privileged| {
            ["not set", "0", "1", "2", "3"].map(|scope| yama_ways(scope, is_privileged).is_some())
        };
        assert_eq!(
            [blamed(false), blamed(true)],
            [[false, false, true, true, true], [false, false, false, false, true]]
        );
        assert!(
            yama_ways("1", false)
                .is_some_and(|ways| ways.contains("ptrace_scope is 1") && ways.contains("-- CMD"))
        );
    }
}
