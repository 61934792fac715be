//! What the machine says of itself and of the time that it takes.

use crate::os::procfs::setting;
use crate::os::sys::counter::Counter;
use crate::os::sys::perf::{Config, PerfEvent, PerfEventKind, Subject};

/// The hypervisor's name, if this is a virtual machine.
#[cfg(target_arch = "x86_64")]
pub(super) fn hypervisor() -> Option<String> {
    let signature = crate::os::clock::has_cpu_flag("hypervisor")
        .then(crate::os::sys::realtime::hypervisor_signature)?;
    let known = [
        ("KVM", "KVM"),
        ("TCG", "QEMU"),
        ("Microsoft", "Hyper-V"),
        ("VMware", "VMware"),
        ("Xen", "Xen"),
        ("VBox", "VirtualBox"),
    ];
    Some(
        known
            .iter()
            .find(|(start, _)| signature.starts_with(start))
            .map_or(signature, |(_, name)| name.to_string()),
    )
}

#[cfg(target_arch = "aarch64")]
pub(super) fn hypervisor() -> Option<String> {
    let about = [
        "/sys/class/dmi/id/sys_vendor",
        "/sys/class/dmi/id/product_name",
        "/proc/device-tree/compatible",
    ]
    .map(setting);
    let about = Vec::from_iter(about.into_iter().flatten()).join(" ");
    let known =
        ["QEMU", "KVM", "dummy-virt", "VMware", "Virtual", "Amazon EC2", "Google Compute Engine"];
    let named = known.iter().find(|name| about.contains(*name) && !about.contains(".metal"));
    setting("/sys/hypervisor/type").or(named.map(|name| name.to_string()))
}

/// What the hypervisor admits to having taken from a CPU since boot, in nanoseconds.
pub(super) fn steal_time(cpu: u32) -> Option<u64> {
    const TICK: u64 = 10_000_000;
    let text = setting("/proc/stat")?;
    let line = text.lines().find_map(|line| line.strip_prefix(&format!("cpu{cpu} ")))?;
    Some(line.split(' ').nth(7)?.parse::<u64>().ok()? * TICK)
}

/// Counts the system management interrupts that stop a thread, on the CPUs that count them.
pub(super) fn smi_counter(tid: u32) -> Option<PerfEvent> {
    let read = |file: &str| setting(&format!("/sys/bus/event_source/devices/msr/{file}"));
    let config = u64::from_str_radix(read("events/smi")?.strip_prefix("event=0x")?, 16).ok()?;
    let source = PerfEventKind::Count {
        counter: Counter { kind: read("type")?.parse().ok()?, config },
        is_pinned: false,
    };
    PerfEvent::open(Config::plain(source), Subject::Thread(tid), None, None)
        .ok()
        .filter(|event| event.enable().is_ok())
}

/// Returns the names of the soft interrupts, indexed by their numbers.
pub(super) fn softirq_names() -> Vec<String> {
    let table = setting("/proc/softirqs").unwrap_or_default();
    table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect()
}

/// The nanoseconds that real-time tasks may run in each period, and that period, if they are limited.
pub(super) fn real_time_budget() -> Option<[u64; 2]> {
    let read = |name| setting(&format!("/proc/sys/kernel/sched_rt_{name}_us"))?.parse::<i64>().ok();
    let period = u64::try_from(read("period")?).ok()?;
    // -1 turns the limit off. The server for ordinary tasks then takes as much whenever one is waiting.
    let runtime = u64::try_from(read("runtime")?).unwrap_or(period).min(period / 20 * 19);
    Some([runtime * 1000, period * 1000])
}
