//! What the guards of gated and ungated functions have in common.

use super::operands::{List, Returned, Shape};
use crate::Value;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The sites of a function, by the numbers that `sdt-macros` gives them.
pub(super) mod site {
    pub const NONE: u8 = 0;
    pub const ENTRY: u8 = 1;
    pub const RETURN: u8 = 2;
    pub const UNWIND: u8 = 3;
    pub const RESUME: u8 = 4;
    pub const SUSPEND: u8 = 5;
    /// A return whose value was not seen, because `?` or a macro made it.
    pub const RETURN_UNSEEN: u8 = 6;
    pub const FAILURE: u8 = 7;
}

/// The flags of a site record, and one more.
pub(crate) mod flag {
    pub const FUTURE: u8 = 2;
    /// The guard moves during the call, so its address cannot name the call. No record has this.
    pub const MOVES: u8 = 128;
}

/// One call, which may or may not be watched. All but `is_running` do nothing if it is not.
pub trait Guard {
    fn is_running(&self) -> bool;

    /// A poll begins. The entry begins the first, unless the call was suspended since.
    fn resume(&mut self);

    /// A poll returns `Pending`, or the function returns its future.
    fn suspend(&mut self);

    /// Notes the value that is on its way to the caller.
    fn note(&mut self, note: Note);

    /// The future is ready.
    fn complete(&mut self);

    /// A poll has panicked.
    fn unwind(&mut self);
}

#[derive(Clone, Copy, Default)]
pub struct Note<'a> {
    pub(super) value: Option<Value<'a>>,
    /// The bytes of the value's type.
    pub(super) size: u8,
    pub(super) has_failed: bool,
}

/// What a probe says of its function's result.
pub trait Report: Copy {
    /// The operands of the return marker.
    type Shape: Shape;
}

#[diagnostic::on_unimplemented(
    message = "`err` needs a `Result`, and this function returns `{T}`",
    label = "not a `Result`",
    note = "remove `err`"
)]
pub trait Reports<T>: Report {
    fn note(returned: &T) -> Note<'_>;
}

#[derive(Clone, Copy)]
pub struct NoValue;

/// The option `ret`.
pub struct TheValue<S>(PhantomData<fn() -> S>);

/// The option `err`.
#[derive(Clone, Copy)]
pub struct Failures;

impl<S> TheValue<S> {
    pub const NEW: Self = Self(PhantomData);
}

impl<S> Copy for TheValue<S> {}

impl<S> Clone for TheValue<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl Report for NoValue {
    type Shape = ();
}

impl<S: Shape> Report for TheValue<S> {
    type Shape = S;
}

impl Report for Failures {
    type Shape = ();
}

impl<T> Reports<T> for NoValue {
    #[inline(always)]
    fn note(_: &T) -> Note<'_> {
        Note::default()
    }
}

impl<T: Returned<Shape = S>, S: Shape> Reports<T> for TheValue<S> {
    #[inline(always)]
    fn note(returned: &T) -> Note<'_> {
        let size = const { S::LAYOUT.sizes[0].unsigned_abs() };
        Note { value: Some(returned.returned()), size, has_failed: false }
    }
}

impl<T, E> Reports<Result<T, E>> for Failures {
    #[inline(always)]
    fn note(returned: &Result<T, E>) -> Note<'_> {
        Note { has_failed: returned.is_err(), ..Note::default() }
    }
}

/// Notes a value on its way to the caller.
#[inline]
pub fn returning<T, R: Reports<T>>(returned: T, call: &mut impl Guard, _: R) -> T {
    if call.is_running() {
        call.note(R::note(&returned));
    }
    returned
}

/// The shapes of a function's arguments and result, which only type inference knows.
pub struct Shapes<A, R>(PhantomData<fn() -> (A, R)>);

#[inline(always)]
pub fn shapes<L: List, R: Report>(_: &L, _: R) -> Shapes<L::Shape, R::Shape> {
    Shapes(PhantomData)
}

/// As `FnOnce`, a closure may return what it borrows mutably.
#[inline(always)]
pub fn call_once<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// A value of any type for a branch that is never taken. Unlike `unreachable!()`, it does not
/// make the code after it look dead to the compiler's lints.
pub fn absent<T>() -> T {
    unreachable!()
}

/// What the body of an `async fn` that never returns yields, since `!` cannot be written there.
pub enum Never {}

/// A number that no other call under way in the process has.
#[inline(always)]
pub(super) fn identity<G>(guard: &G, flags: u8) -> usize {
    let address = core::ptr::from_ref(guard).addr();
    if flags & flag::MOVES == 0 { address } else { serial_number(address) }
}

/// It is odd, and so is no guard's address. Thread-local storage might allocate, so threads are
/// spread over the counters by their stacks.
fn serial_number(stack: usize) -> usize {
    const COUNTERS: usize = 64;
    #[repr(align(64))]
    struct Counter(AtomicUsize);
    static NEXT: [Counter; COUNTERS] = [const { Counter(AtomicUsize::new(0)) }; COUNTERS];

    let index = flat_recorder::script::mix(stack as u64 >> 20) as usize >> (64 - COUNTERS.ilog2());
    // Another copy of this crate in the process starts elsewhere.
    let first = NEXT.as_ptr().addr() << 12;
    let count = first.wrapping_add(NEXT[index].0.fetch_add(1, Relaxed));
    count.wrapping_mul(COUNTERS).wrapping_add(index) << 1 | 1
}
