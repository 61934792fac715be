//! What the hooks of a script need of the place where they run.

use crate::engine::patch::code::{Injected, can_read_thread_pointer};
use crate::symbols::decode::patching::go_stack_has_room;
use crate::symbols::decode::{
    Code, Location, ThreadId, ThreadIds, knows_goroutine, moves_thread_pointer,
};
use flat_recorder::patch::layout::Site;
use std::cell::OnceCell;

const NO_THREAD_ID: &str = "it is not known where its runtime keeps a thread's id";
const NO_THREAD_POINTER: &str =
    "this CPU or kernel does not let a thread read its own pointer (fsgsbase)";
const OWN_THREAD_POINTER: &str =
    "its program sets its own thread pointers, so that reading a thread's id could fault";
const NO_STACK: &str = "its goroutine's stack may have no room left for a script";

pub(super) struct Demands<'a> {
    files: &'a [Code<'a>],
    /// The most stack that a hook takes, and that it takes of a goroutine which it knows.
    stack_bytes: i64,
    goroutine_stack_bytes: i64,
    thread_ids: Vec<OnceCell<ThreadIds>>,
    moves_thread_pointer: OnceCell<bool>,
}

impl<'a> Demands<'a> {
    pub fn new(files: &'a [Code<'a>], injected: &Injected) -> Self {
        Self {
            files,
            stack_bytes: injected.stack_bytes(),
            goroutine_stack_bytes: injected.goroutine_stack_bytes(),
            thread_ids: vec![OnceCell::new(); files.len()],
            moves_thread_pointer: OnceCell::new(),
        }
    }

    /// Fails unless hooks can run at this place. Returns the site with what they need to know there.
    pub fn meet(
        &self,
        place: Location,
        needs_task: bool,
        mut site: Site,
    ) -> Result<Site, &'static str> {
        let (code, mut stack_bytes) = (&self.files[place.file], self.stack_bytes);
        if knows_goroutine(code, place.address) {
            site.flags |= Site::HAS_GOROUTINE;
            stack_bytes = self.goroutine_stack_bytes;
        }
        if !go_stack_has_room(code, place.address, stack_bytes) {
            return Err(NO_STACK);
        }
        if !needs_task {
            return Ok(site);
        }
        let ids = self.thread_ids[place.file].get_or_init(|| ThreadIds::of(self.files, place.file));
        let is_moved = || {
            *self.moves_thread_pointer.get_or_init(|| self.files.iter().any(moves_thread_pointer))
        };
        site.thread_id_offset = match ids.at(self.files, place).ok_or(NO_THREAD_ID)? {
            ThreadId::InThread(_) if !can_read_thread_pointer() => return Err(NO_THREAD_POINTER),
            ThreadId::InThread(_) if is_moved() => return Err(OWN_THREAD_POINTER),
            ThreadId::InThread(offset) | ThreadId::InGoMachine(offset) => offset,
        };
        Ok(site)
    }
}
