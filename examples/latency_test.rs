//! Latency assertions and hooks in tests: `cargo test --example latency_test`.

use std::collections::BTreeMap;

#[flat::probe(args(key))]
fn lookup(index: &BTreeMap<u32, u32>, key: u32) -> Option<u32> {
    flat::mark_lazy!(index, size, index.len());
    index.get(&key).copied()
}

fn workload() -> usize {
    let index = BTreeMap::from_iter((0..500).map(|key| (key, key)));
    (0..1000).filter_map(|key| lookup(&index, key)).count()
}

fn main() {
    print!("{}", flat::measure("lookup", workload));
}

#[test]
fn lookups_are_fast() {
    flat::measure("lookup", workload).assert_below(99.0, std::time::Duration::from_secs(1));
}

#[test]
fn a_recording_can_include_other_threads() {
    let recording = flat::record("lookup");
    let threads = recording.threads();
    let worker = std::thread::spawn(move || {
        threads.include_current();
        workload()
    });
    assert_eq!(worker.join().unwrap(), 500);
    assert_eq!(recording.finish().get("lookup").unwrap().count(), 1000);
}

#[test]
fn a_hook_sees_arguments() {
    let (sender, keys) = std::sync::mpsc::channel();
    let subscription = flat::subscribe("lookup", move |event| {
        if let [flat::Value::Unsigned(key)] = event.args {
            sender.send(*key).unwrap();
        }
    });
    workload();
    drop(subscription);
    assert!(keys.into_iter().eq(0..1000));
}
