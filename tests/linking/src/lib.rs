//! A dependency, part of which nobody calls.

#![forbid(unsafe_code)]

/// Instantiated in whoever calls it.
#[flat::probe]
pub fn generic<T: Into<u64>>(value: T) -> u64 {
    flat::mark_lazy!(linking, begin);
    value.into() + 1
}

/// Shares its marker's name with a site in the caller.
#[flat::probe]
#[inline(never)]
pub fn used(value: u64) -> u64 {
    flat::mark_lazy!(linking, end, value);
    value * 2
}

/// The linker would like to discard this.
#[flat::probe]
#[inline(never)]
pub fn unused(value: u64) {
    flat::mark_lazy!(linking, end, value);
    flat::mark!(linking, never);
}

/// Returns how often `enabled!` saw a listener.
#[inline]
pub fn run(calls: u32) -> u32 {
    let mut heard = 0;
    for call in 0..calls {
        used(generic(call));
        if flat::enabled!(linking, asked) {
            flat::mark!(linking, asked, call);
            heard += 1;
        }
        flat::mark!(linking, bare);
    }
    heard
}
