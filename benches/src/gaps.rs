//! `hwlat` beside a bare loop and `oslat`.

use crate::process::{Process, Workload, sibling};
use crate::table::{Goal, row};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::process::{Command, Stdio};
use std::time::Duration;

const ROUNDS: usize = 7;
const THEFTS: u64 = 20;
const THEFT_MICROSECONDS: u64 = 700;

fn last_cpu() -> Result<String> {
    Ok((std::thread::available_parallelism()?.get() - 1).to_string())
}

/// A run of one CPU, during which `meanwhile` happens.
fn flat(seconds: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<Value> {
    let options = ["hwlat", "--json", "-C", &last_cpu()?, "--width", seconds, "--count", "1"];
    let mut tool =
        Process::start(&[&[&*sibling("flat-probe")], &options[..]].concat(), Stdio::null())?;
    meanwhile()?;
    Ok(serde_json::from_str::<Value>(&tool.line()?)?["cpus"][0].take())
}

/// Its count of steps for each microsecond of length, and its seconds.
fn oslat(seconds: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<(Vec<(u64, u64)>, f64)> {
    let file = tempfile::NamedTempFile::new()?;
    let json = format!("--json={}", file.path().display());
    let mut tool = Command::new("oslat")
        .args(["-q", "-c", &last_cpu()?, "-D", seconds, "-b", "1024", &json])
        .stdout(Stdio::null())
        .spawn()?;
    meanwhile()?;
    ensure!(tool.wait()?.success(), "oslat failed");
    let thread = serde_json::from_reader::<_, Value>(file)?["thread"]["0"].take();
    let buckets = thread["histogram"].as_object().context("no histogram")?.iter();
    Ok((
        buckets
            .filter_map(|(length, count)| Some((length.parse().ok()?, count.as_u64()?)))
            .collect(),
        thread["duration"].as_f64().context("no duration")?,
    ))
}

pub fn hwlat() -> Result<()> {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
    let mut workload = Workload::start_under(&["taskset", "-c", &last_cpu()?], &[])?;
    let [mut ours, mut bare, mut theirs] = [(); 3].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        // With the gaps in, as the other two have them.
        let cpu = flat("1s", || Ok(()))?;
        ours.push(number(&cpu["sampled_ns"]) / number(&cpu["loops"]));
        bare.push(workload.run("thousand_clock_reads", 50_000, 1)? / 1000.0);
        let (buckets, seconds) = oslat("1", || Ok(()))?;
        theirs.push(seconds * 1e9 / buckets.iter().map(|(_, count)| count).sum::<u64>() as f64);
    }
    row("the loop's period / a bare loop's", "ns", &ours, &bare, Goal::Ratio(1.15));
    row("the loop's period / oslat's", "ns", &ours, &theirs, Goal::Ratio(1.0));

    let mut thief =
        Workload::start_under(&["chrt", "-f", "2", "taskset", "-c", &last_cpu()?], &[])?;
    // oslat warms up for a second first.
    let mut steal = || {
        std::thread::sleep(Duration::from_secs(2));
        for _ in 0..THEFTS {
            thief.run(&format!("spin_{THEFT_MICROSECONDS}us"), 0, 0)?;
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    };
    let is_theft = |microseconds: u64| (THEFT_MICROSECONDS..1000).contains(&microseconds);
    let cpu = flat("4s", &mut steal)?;
    let gaps = || cpu["gaps"].as_array().into_iter().flatten();
    let seen = gaps().filter(|gap| is_theft(number(&gap["duration_ns"]) as u64 / 1000)).count();
    let named = gaps()
        .filter(|gap| {
            gap["name"] == "workload"
                && number(&gap["duration_ns"]) as u64 / 1000 >= THEFT_MICROSECONDS
        })
        .count();
    let seen_by_oslat: u64 = oslat("4", &mut steal)?
        .0
        .iter()
        .filter(|(length, _)| is_theft(*length))
        .map(|(_, count)| count)
        .sum();
    println!(
        "  of {THEFTS} thefts of {THEFT_MICROSECONDS} µs, flat names the thief in {named}; gaps from that to 1 ms: flat {seen}, oslat {seen_by_oslat}"
    );
    Ok(())
}
