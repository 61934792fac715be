//! What a patched call measures and costs, found by running the same stubs in this process.

use super::code::{EMPTY_FUNCTION, EMPTY_WINDOWS, Event, Hook, Image, Injected, PAGE, Placement};
use super::home::Home;
use super::planning::Tallies;
use crate::engine::recorder::Mode;
use crate::engine::recorder::RecorderOverhead;
use crate::engine::recorder::program::Program;
use crate::engine::recorder::settings::Settings;
use crate::model::error::{Error, OrCannot, Result};
use crate::model::kind::Kind;
use crate::os::sys::own_code::FileMapping;
use crate::plan::PlannedProbe;
use crate::symbols::decode::Location;
use crate::symbols::decode::patching::Window;
use flat::__private::Histogram;
use flat_recorder::patch::layout::Site;
use flat_recorder::script::layout::node;
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

const BATCHES: usize = 15;
const CALLS_IN_BATCH: u64 = 200;
/// Where a second copy of the empty function stays unpatched.
const UNPATCHED: usize = 64;

/// A recorder that has a program is measured with one like it.
pub(super) fn calibrate(
    settings: &Settings,
    injected: &Injected,
    program: Option<&Program>,
) -> Result<RecorderOverhead> {
    let action = "run the patch engine's code in this process";
    let new_file = || {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        memfd_create("flat-trial", flags).map(File::from).or_cannot(action)
    };
    let location = Location { file: 0, address: 0 };
    let probe = PlannedProbe::without_file("empty".into(), Kind::Uprobe);
    let program = program.map(|program| program.for_calibration(&probe)).transpose()?;
    let only_counts = program.as_ref().is_some_and(|program| program.mode == Mode::Counts);
    let tallies = Tallies::of_one(location, settings, program);
    let (home_file, code_file) = (new_file()?, new_file()?);
    let mapped_home =
        FileMapping::of_data(&home_file, Home::bytes(&tallies) as usize).or_cannot(action)?;
    home_file.write_all_at(&Home::FIRST_PROCESS.to_ne_bytes(), 0).or_cannot(action)?;
    let mut home = Home::create(settings, &tallies, home_file, mapped_home.address())?;

    let mut page = vec![0; PAGE as usize];
    for start in [0, UNPATCHED] {
        page[start..][..EMPTY_FUNCTION.len()].copy_from_slice(EMPTY_FUNCTION);
    }
    let unlinked = || Error::Unsupported(format!("cannot {action}"));
    let site = Site { function: 1, ..tallies.site_of(location, settings) };
    let image = image_of(&page, site, injected, only_counts).ok_or_else(unlinked)?;
    let code =
        FileMapping::of_code(&code_file, page.len() + image.code_bytes()).or_cannot(action)?;
    let linked = image.link(Placement {
        bias: code.address(),
        code: code.address() + PAGE,
        home: mapped_home.address(),
        arena_words: tallies.arena_words() as u32,
    });
    let linked = linked.ok_or_else(unlinked)?;
    for patch in &linked.patches {
        let start = (patch.address - code.address()) as usize;
        page[start..][..patch.length].copy_from_slice(&patch.replacement[..patch.length]);
    }
    code_file.write_all_at(&[page, linked.code].concat(), 0).or_cannot(action)?;

    home.start();
    let cost =
        time_calls(&code, 0, settings).saturating_sub(time_calls(&code, UNPATCHED, settings));
    let floor = match &home.scripted {
        Some(arena) => arena.floor(),
        None => {
            home.read(&tallies);
            home.recorded.values().next().map_or(0, |recorded| recorded.totals.median())
        }
    };
    Ok(RecorderOverhead { floor, cost })
}

fn image_of(page: &[u8], site: Site, injected: &Injected, only_counts: bool) -> Option<Image> {
    let hook = |event, site| vec![Hook::new(event, site, true)];
    let (windows, exit) = EMPTY_WINDOWS;
    let hooks = if only_counts {
        [(0, hook(Event::Count, Site { tally: site.tally + node::TALLY as u32, ..site }))].into()
    } else {
        BTreeMap::from([(0, hook(Event::Enter, site)), (exit, hook(Event::Exit, site))])
    };
    let windows = windows.map(|instructions| Window { instructions, island: None });
    Image::new(injected, windows.into(), &hooks, |_| Some(page.to_vec()))
}

/// The nanoseconds of one call of the function at this offset.
fn time_calls(code: &FileMapping, offset: usize, settings: &Settings) -> u64 {
    let (clock, mut times) = (settings.clock, Histogram::default());
    for _ in 0..BATCHES {
        let start = clock.now();
        for _ in 0..CALLS_IN_BATCH {
            code.call(offset);
        }
        times.record(clock.nanos(clock.now().saturating_sub(start)) / CALLS_IN_BATCH);
    }
    times.percentile(50.0)
}
