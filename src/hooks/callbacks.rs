//! Calling hooks without harm to the program.

use super::listeners::{self, Listener, Role, ThreadId, deafly, is_deaf, read, unique_id, write};
use crate::marker::function::Function;
use crate::marker::operands::{List, MAX_OPERANDS};
use crate::pattern::matches;
use crate::{Event, EventKind, Value};
use flat_recorder::outcome::Outcome;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Instant;

type Callback = dyn Fn(&Event) + Send + Sync;

pub(super) struct Hook {
    /// Taken at the guard's drop. A call under way holds its own reference.
    callback: RwLock<Option<Arc<Callback>>>,
    has_panicked: AtomicBool,
}

impl Hook {
    pub fn new(callback: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self {
            callback: RwLock::new(Some(Arc::new(callback))),
            has_panicked: AtomicBool::new(false),
        }
    }

    pub fn of(listener: &Listener) -> Option<&Self> {
        if let Role::Hook(hook) = &listener.role { Some(hook) } else { None }
    }

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Relaxed)
    }

    pub fn discard(&self) {
        let callback = deafly(|| write(&self.callback).take());
        drop(callback);
    }

    fn tell(&self, event: &Event) {
        // No lock is held during the call, so a hook may subscribe, or drop its own guard.
        let Some(callback) = read(&self.callback).clone() else { return };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(move || callback(event))) {
            // Dropping it could panic again.
            std::mem::forget(payload);
            self.has_panicked.store(true, Relaxed);
        }
    }
}

fn working_hook(listener: &Listener) -> Option<&Hook> {
    Hook::of(listener).filter(|hook| !listener.is_inherited() && !hook.has_panicked())
}

/// Hands `take` the hooks that hear this thread and that `wants` picks, if there are any.
fn with_hooks<T>(
    wants: impl Fn(&Listener) -> bool,
    take: impl FnOnce(Vec<Arc<Listener>>) -> T,
) -> Option<T> {
    if is_deaf() {
        return None;
    }
    let is_chosen = |listener: &&Arc<Listener>| {
        working_hook(listener).is_some() && listener.hears(ThreadId::current()) && wants(listener)
    };
    deafly(|| {
        let hooks = Vec::from_iter(listeners::all().iter().filter(is_chosen).cloned());
        (!hooks.is_empty()).then(|| take(hooks))
    })
}

fn tell_all(hooks: &[Arc<Listener>], event: &Event) {
    for listener in hooks {
        if let Some(hook) = working_hook(listener) {
            hook.tell(event);
        }
    }
}

fn names_marker(listener: &Listener, label: &str) -> bool {
    let name = label.split_once(':').map_or(label, |(_, name)| name);
    listener.patterns.iter().any(|pattern| matches(pattern, label) || matches(pattern, name))
}

/// Whether a tool or a hook listens to the marker `PROVIDER:NAME`.
#[inline(always)]
pub fn is_wanted(semaphore: u32, label: &str) -> bool {
    #[cold]
    fn is_hooked(label: &str) -> bool {
        with_hooks(|listener| names_marker(listener, label), drop).is_some()
    }
    semaphore != 0 || listeners::any() && is_hooked(label)
}

/// Tells the hooks of a lazy marker.
#[inline]
pub fn marker_fired(label: &str, args: &impl List) {
    fn tell_of_marker(name: &str, args: &[Value]) {
        let kind = EventKind::Marker;
        let event = Event { kind, name, args, call: 0, duration: None, failed: false };
        with_hooks(|listener| names_marker(listener, name), |hooks| tell_all(&hooks, &event));
    }
    if listeners::any() {
        args.with_values::<MAX_OPERANDS>(|args| tell_of_marker(label, args.all));
    }
}

/// Whether a hook would be given the function's arguments. A counter has no use for them.
pub(crate) fn reads_arguments(function: &Function) -> bool {
    listeners::audience(function).has_hooks
        && with_hooks(|listener| listener.names(function), drop).is_some()
}

/// A call that at least one hook hears.
pub(crate) struct HookedCall {
    hooks: Vec<Arc<Listener>>,
    name: &'static str,
    id: u64,
    start: Instant,
    value: Option<Kept>,
}

impl HookedCall {
    #[cold]
    pub fn begin(function: &'static Function, args: &[Value]) -> Option<Box<Self>> {
        let begin = |hooks: Vec<Arc<Listener>>| {
            let (kind, name, id) = (EventKind::Entry, function.path(), unique_id());
            tell_all(&hooks, &Event { kind, name, args, call: id, duration: None, failed: false });
            Box::new(Self { hooks, name, id, start: Instant::now(), value: None })
        };
        let mut call = with_hooks(|listener| listener.names(function), begin)?;
        call.start = Instant::now();
        Some(call)
    }

    #[cold]
    pub fn keep(&mut self, value: Value) {
        deafly(|| self.value = Some(Kept::new(value)));
    }

    #[cold]
    pub fn end(self: Box<Self>, outcome: Outcome) {
        let (duration, is_unwound) = (self.start.elapsed(), outcome == Outcome::Unwound);
        deafly(move || {
            let value = self.value.as_ref().filter(|_| !is_unwound).map(Kept::value);
            let event = Event {
                kind: if is_unwound { EventKind::Unwind } else { EventKind::Return },
                name: self.name,
                args: value.as_slice(),
                call: self.id,
                duration: Some(duration),
                failed: outcome == Outcome::Failed,
            };
            tell_all(&self.hooks, &event);
            drop(self);
        });
    }
}

/// A copy of a returned value, since hooks hear of the return only after the value has moved on.
enum Kept {
    Scalar(Value<'static>),
    Str(String),
    Bytes(Vec<u8>),
    CStr(CString),
}

impl Kept {
    fn new(value: Value) -> Self {
        match value {
            Value::Str(text) => Self::Str(text.into()),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
            Value::CStr(text) => Self::CStr(text.into()),
            _ => Self::Scalar(value.without_text()),
        }
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Str(text) => Value::Str(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::CStr(text) => Value::CStr(text),
        }
    }
}
