//! Follows each span as a call that is suspended while the span is not entered.

use super::fields::Fields;
use crate::marker::call::Call;
use crate::marker::guard::Guard;
use crate::marker::named;
use crate::recorder::{ThisProcess, is_watched};
use flat_recorder::host::Host;
use tracing_core::span::{Attributes, Id};
use tracing_core::{Interest, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> + Send + Sync {
    named::declare();
    let interest = |metadata: &'static Metadata<'static>| {
        if metadata.is_span() { Interest::sometimes() } else { Interest::never() }
    };
    let is_enabled = |metadata: &Metadata, _: &Context<S>| metadata.is_span() && is_watched();
    Probes.with_filter(dynamic_filter_fn(is_enabled).with_callsite_filter(interest))
}

struct Probes;

/// What a span keeps while someone listens to it.
struct SpanCall {
    call: Call,
    began_in_panic: bool,
    /// A span may be entered again, and on several threads at once. The call follows the first
    /// thread, until that has left it as often.
    entered_by: u32,
    depth: u32,
}

fn update<S>(id: &Id, context: &Context<S>, change: impl FnOnce(&mut SpanCall))
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if let Some(span) = context.span(id)
        && let Some(state) = span.extensions_mut().get_mut()
    {
        change(state);
    }
}

fn begin(attributes: &Attributes) -> Option<SpanCall> {
    let (name, mut call) = (attributes.metadata().name(), Call::idle());
    if call.needs_arguments(named::function(name, ""), 0) {
        let fields = Fields::of(attributes);
        fields.with_values(|names, args| call.enter_named(named::function(name, names), args));
    }
    if !call.is_running() {
        return None;
    }
    call.suspend();
    Some(SpanCall { call, began_in_panic: std::thread::panicking(), entered_by: 0, depth: 0 })
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Probes {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        // The layer may have been added twice.
        if span.extensions().get::<SpanCall>().is_none()
            && let Some(state) = begin(attributes)
        {
            span.extensions_mut().insert(state);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        update(id, &context, |state| {
            if state.depth == 0 {
                state.entered_by = ThisProcess.thread_id();
                state.call.resume();
            }
            if state.entered_by == ThisProcess.thread_id() {
                state.depth += 1;
            }
        });
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        update(id, &context, |state| {
            if state.depth > 0 && state.entered_by == ThisProcess.thread_id() {
                state.depth -= 1;
                if state.depth == 0 {
                    state.call.suspend();
                }
            }
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        // A hook may use `tracing`, so the span's lock is given back first.
        let state = context.span(&id).and_then(|span| span.extensions_mut().remove::<SpanCall>());
        if let Some(SpanCall { mut call, began_in_panic, .. }) = state {
            call.finish(std::thread::panicking() && !began_in_panic);
        }
    }
}
