//! The hooks of a run that keeps one histogram for each function.

use super::{frame_at, home_of};
use flat_recorder::patch::hooks::Frame;
use flat_recorder::patch::layout::Site;

pub extern "C" fn enter(site: &Site, frame: *const u64, _: u64, goroutine: *const u64) {
    let (home, frame) = (home_of(site), frame_at(site, frame, goroutine));
    if site.tally == 0 || home.enter_quickly(site, frame, home).is_none() {
        home.enter(site, frame, home);
    }
}

pub extern "C" fn exit(site: &Site, frame: *const u64, _: u64, goroutine: *const u64) {
    let (home, frame) = (home_of(site), frame_at(site, frame, goroutine));
    let has_been_tried = cfg!(target_arch = "x86_64") && frame.stack == 0;
    if has_been_tried || home.exit_quickly(site, frame).is_none() {
        home.exit(site, frame, home);
    }
}

/// These two serve the usual call of a timed function that is not Go's, on x86-64. They need few
/// registers, and return `false` if the others must run.
pub extern "C" fn enter_quickly(site: &Site, frame: *const u64) -> bool {
    let home = home_of(site);
    home.enter_quickly(site, frame_at(site, frame, core::ptr::null()), home).is_some()
}

pub extern "C" fn exit_quickly(site: &Site, frame: *const u64) -> bool {
    home_of(site).exit_quickly(site, frame_at(site, frame, core::ptr::null())).is_some()
}

pub extern "C" fn returned(site: &Site, frame: u64) {
    let home = home_of(site);
    home.returned(site, Frame { stack: 0, position: frame, return_address: site.address }, home);
}
