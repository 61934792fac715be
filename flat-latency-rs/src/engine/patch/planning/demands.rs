//! What the hooks of a script need of the place where they run.

use crate::engine::patch::code::can_read_thread_pointer;
use crate::symbols::decode::patching::go_stack_has_room;
use crate::symbols::decode::{Code, Location, ThreadId, ThreadIds};
use flat_recorder::patch::layout::Site;
use std::cell::OnceCell;

const NO_THREAD_ID: &str = "it is not known where its runtime keeps a thread's id";
const NO_THREAD_POINTER: &str =
    "this CPU or kernel does not let a thread read its own pointer (fsgsbase)";
const NO_STACK: &str = "its goroutine's stack may have no room left for a script";

pub(super) struct Demands<'a> {
    files: &'a [Code<'a>],
    /// The most stack that a hook takes.
    stack_bytes: i64,
    thread_ids: Vec<OnceCell<ThreadIds>>,
}

impl<'a> Demands<'a> {
    pub fn new(files: &'a [Code<'a>], stack_bytes: i64) -> Self {
        Self { files, stack_bytes, thread_ids: vec![OnceCell::new(); files.len()] }
    }

    /// Fails unless hooks can run at this place. Returns the site with what they need to know there.
    pub fn meet(
        &self,
        place: Location,
        needs_task: bool,
        mut site: Site,
    ) -> Result<Site, &'static str> {
        if !go_stack_has_room(&self.files[place.file], place.address, self.stack_bytes) {
            return Err(NO_STACK);
        }
        if !needs_task {
            return Ok(site);
        }
        let ids = self.thread_ids[place.file].get_or_init(|| ThreadIds::of(self.files, place.file));
        site.thread_id_offset = match ids.at(self.files, place).ok_or(NO_THREAD_ID)? {
            ThreadId::InThread(_) if !can_read_thread_pointer() => return Err(NO_THREAD_POINTER),
            ThreadId::InThread(offset) => offset,
            ThreadId::InGoMachine(offset) => {
                site.flags |= Site::HAS_GOROUTINE;
                offset
            }
        };
        Ok(site)
    }
}
