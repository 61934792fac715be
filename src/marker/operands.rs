//! Rust values as marker operands.
//!
//! A macro sees expressions, not types, yet a note must spell out each operand's size and a
//! string takes two. So every argument list has a [`Shape`], whose constants reach the assembler
//! as `const` operands.

use crate::Value;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use std::ffi::CString;

/// The most operands that every SDT reader accepts.
pub(crate) const MAX_OPERANDS: usize = 12;

/// The operands of one hit. Unused words stay undefined, so they cost no instruction.
pub type Words = [MaybeUninit<u64>; MAX_OPERANDS];

/// The operands of a marker, as its note and its site record describe them.
#[derive(Clone, Copy)]
pub struct Layout {
    pub count: usize,
    /// Bytes, negative if signed; 0 past `count`.
    pub sizes: [i8; MAX_OPERANDS],
    /// The type letters of the marker format.
    pub types: [u8; MAX_OPERANDS],
}

impl Layout {
    const EMPTY: Self = Self { count: 0, sizes: [0; MAX_OPERANDS], types: [0; MAX_OPERANDS] };

    const fn with(mut self, letter: u8, size: i8) -> Self {
        assert!(
            self.count < MAX_OPERANDS,
            "a marker has at most 12 operands, and a string or byte slice takes two"
        );
        self.types[self.count] = letter;
        self.sizes[self.count] = size;
        self.count += 1;
        self
    }

    const fn followed_by(mut self, rest: Self) -> Self {
        let mut index = 0;
        while index < rest.count {
            self = self.with(rest.types[index], rest.sizes[index]);
            index += 1;
        }
        self
    }
}

/// A `Layout` as a type, free of the arguments' lifetimes.
pub trait Shape: 'static {
    const LAYOUT: Layout;
}

pub struct Scalar<const LETTER: u8, const SIZE: i8>;
pub struct Slice<const LETTER: u8>;

impl Shape for () {
    const LAYOUT: Layout = Layout::EMPTY;
}

impl<const LETTER: u8, const SIZE: i8> Shape for Scalar<LETTER, SIZE> {
    const LAYOUT: Layout = Layout::EMPTY.with(LETTER, SIZE);
}

impl<const LETTER: u8> Shape for Slice<LETTER> {
    const LAYOUT: Layout = Layout::EMPTY.with(LETTER, 8).with(b'n', 8);
}

impl<First: Shape, Rest: Shape> Shape for (First, Rest) {
    const LAYOUT: Layout = First::LAYOUT.followed_by(Rest::LAYOUT);
}

/// A value that can be a marker's argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a marker's argument",
    label = "not an integer, bool, char, float, raw pointer, string or byte slice",
    note = "pass one of its fields, or its address with `std::ptr::from_ref`"
)]
pub trait Arg {
    type Shape: Shape;

    fn value(&self) -> Value<'_>;
}

/// An [`Arg`] whose operands stay true when the value is moved out to the caller.
#[diagnostic::on_unimplemented(
    message = "`ret` cannot report a `{Self}`",
    label = "not an integer, bool, char, float, raw pointer, string or byte slice",
    note = "remove `ret`, and put a `flat::mark!` where the value is known"
)]
pub trait Returned {
    type Shape: Shape;

    fn returned(&self) -> Value<'_>;
}

macro_rules! arguments {
    ($trait:ident::$method:ident $(impl[$($generics:tt)*] $type:ty as $shape:ty: |$this:ident| $value:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $trait for $type {
            type Shape = $shape;

            #[inline(always)]
            fn $method(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}

macro_rules! returned_arguments {
    ($($impls:tt)*) => {
        arguments!(Arg::value $($impls)*);
        arguments!(Returned::returned $($impls)*);
    };
}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        returned_arguments! {
            impl[] $unsigned as Scalar<b'u', { size_of::<$unsigned>() as i8 }>: |this| Value::Unsigned(*this as u64);
            impl[] $signed as Scalar<b'i', { -(size_of::<$signed>() as i8) }>: |this| Value::Signed(*this as i64);
        }
    )*};
}

integers!(u8, i8; u16, i16; u32, i32; u64, i64; usize, isize;);

returned_arguments! {
    impl[] bool as Scalar<b'b', 1>: |this| Value::Bool(*this);
    impl[] char as Scalar<b'c', 4>: |this| Value::Char(*this);
    impl[] f32 as Scalar<b'f', 4>: |this| Value::F32(*this);
    impl[] f64 as Scalar<b'f', 8>: |this| Value::F64(*this);
    impl[T: ?Sized] *const T as Scalar<b'p', 8>: |this| Value::Pointer(this.expose_provenance());
    impl[T: ?Sized] *mut T as Scalar<b'p', 8>: |this| Value::Pointer(this.expose_provenance());
    impl[T: ?Sized] NonNull<T> as Scalar<b'p', 8>: |this| Value::Pointer(this.as_ptr().expose_provenance());
    impl[] String as Slice<b's'>: |this| Value::Str(this);
    impl[] Vec<u8> as Slice<b'y'>: |this| Value::Bytes(this);
    impl[] CString as Scalar<b'z', 8>: |this| Value::CStr(this);
    impl[T: Arg + ?Sized] &T as T::Shape: |this| T::value(this);
    impl[T: Arg + ?Sized] &mut T as T::Shape: |this| T::value(this);
}

arguments! {
    Arg::value
    impl[] str as Slice<b's'>: |this| Value::Str(this);
    impl[] [u8] as Slice<b'y'>: |this| Value::Bytes(this);
    impl[const N: usize] [u8; N] as Slice<b'y'>: |this| Value::Bytes(this);
    impl[] CStr as Scalar<b'z', 8>: |this| Value::CStr(this);
}

/// The arguments of one hit, or the value that a call returns.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub all: &'a [Value<'a>],
    /// Four bits for each: the bytes of its type, or 0 for a word.
    pub sizes: u64,
}

impl Values<'_> {
    pub const NONE: Self = Self { all: &[], sizes: 0 };

    /// Strings take two each. Those that do not fit are left out.
    pub(crate) fn words(self) -> Words {
        let mut words = [MaybeUninit::new(0); MAX_OPERANDS];
        let all = self.all.iter().flat_map(|it| it.words().into_iter().take(it.operand_count()));
        for (place, word) in words.iter_mut().zip(all) {
            place.write(word);
        }
        words
    }
}

/// Evaluated arguments: `()`, or a `Link` to more.
pub trait List {
    type Shape: Shape;
    const LENGTH: usize;
    /// As [`Values::sizes`].
    const SIZES: u64;

    fn write(&self, words: &mut Words, at: usize);
    fn fill<'a>(&'a self, values: &mut [Value<'a>]);

    #[inline(always)]
    fn words(&self) -> Words {
        let mut words = [MaybeUninit::uninit(); MAX_OPERANDS];
        self.write(&mut words, 0);
        words
    }

    /// `N` is at least the list's length.
    ///
    /// Out of line, it would copy values that have just been written, which stalls the processor.
    /// But inlined into a debug build, it would enlarge the annotated function's frame.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn with_values<const N: usize>(&self, take: impl FnOnce(Values)) {
        let mut values = [Value::Unsigned(0); N];
        self.fill(&mut values);
        take(Values { all: &values[..Self::LENGTH], sizes: Self::SIZES });
    }
}

pub struct Link<'a, S, Rest> {
    value: Value<'a>,
    rest: Rest,
    shape: PhantomData<fn() -> S>,
}

#[inline]
pub fn link<A: Arg + ?Sized, Rest>(argument: &A, rest: Rest) -> Link<'_, A::Shape, Rest> {
    Link { value: argument.value(), rest, shape: PhantomData }
}

impl List for () {
    type Shape = ();
    const LENGTH: usize = 0;
    const SIZES: u64 = 0;

    #[inline(always)]
    fn write(&self, _: &mut Words, _: usize) {}

    #[inline(always)]
    fn fill<'a>(&'a self, _: &mut [Value<'a>]) {}
}

impl<S: Shape, Rest: List> List for Link<'_, S, Rest> {
    type Shape = (S, Rest::Shape);
    const LENGTH: usize = 1 + Rest::LENGTH;
    const SIZES: u64 = Rest::SIZES << 4 | S::LAYOUT.sizes[0].unsigned_abs() as u64;

    #[inline(always)]
    fn write(&self, words: &mut Words, at: usize) {
        let [first, second] = self.value.words();
        words[at].write(first);
        if const { S::LAYOUT.count > 1 } {
            words[at + 1].write(second);
        }
        self.rest.write(words, at + const { S::LAYOUT.count });
    }

    #[inline(always)]
    fn fill<'a>(&'a self, values: &mut [Value<'a>]) {
        values[0] = self.value;
        self.rest.fill(&mut values[1..]);
    }
}
