//! Rust values as marker operands.
//!
//! A macro sees expressions, not types, yet a note must spell out each operand's size and a
//! string takes two. So every argument list has a [`Shape`], whose constants reach the assembler
//! as `const` operands.

use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use std::ffi::CString;

/// The most operands that every SDT reader accepts.
const MAX_OPERANDS: usize = 12;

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

/// A [`Layout`] as a type, free of the arguments' lifetimes.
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

    /// One or two operands, as `Shape` says.
    fn words(&self) -> [u64; 2];
}

/// An [`Arg`] whose operands stay true when the value is moved out to the caller.
#[diagnostic::on_unimplemented(
    message = "`ret` cannot report a `{Self}`",
    label = "not an integer, bool, char, float, raw pointer, string or byte slice",
    note = "remove `ret`, and put a `flat::mark!` where the value is known"
)]
pub trait Returned {
    type Shape: Shape;

    fn returned_words(&self) -> [u64; 2];
}

macro_rules! arguments {
    ($(impl[$($generics:tt)*] $type:ty as $shape:ty: |$value:ident| $words:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Arg for $type {
            type Shape = $shape;

            #[inline(always)]
            fn words(&self) -> [u64; 2] {
                let $value = self;
                $words
            }
        }
    )*};
}

macro_rules! returned_arguments {
    ($(impl[$($generics:tt)*] $type:ty as $shape:ty: |$value:ident| $words:expr;)*) => {$(
        arguments!(impl[$($generics)*] $type as $shape: |$value| $words;);

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Returned for $type {
            type Shape = $shape;

            #[inline(always)]
            fn returned_words(&self) -> [u64; 2] {
                self.words()
            }
        }
    )*};
}

const fn signed_size<T>(letter: u8) -> i8 {
    if letter == b'i' { -(size_of::<T>() as i8) } else { size_of::<T>() as i8 }
}

macro_rules! integers {
    ($letter:literal: $($type:ty),*) => {$(
        returned_arguments! {
            impl[] $type as Scalar<$letter, { signed_size::<$type>($letter) }>:
                |value| [*value as u64, 0];
        }
    )*};
}

integers!(b'u': u8, u16, u32, u64, usize);
integers!(b'i': i8, i16, i32, i64, isize);
integers!(b'b': bool);
integers!(b'c': char);

/// Exposing the pointer makes the compiler write what it points to before the marker.
#[inline(always)]
fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.cast::<u8>().expose_provenance() as u64
}

#[inline(always)]
fn slice(bytes: &[u8]) -> [u64; 2] {
    [address(bytes), bytes.len() as u64]
}

returned_arguments! {
    impl[] f32 as Scalar<b'f', 4>: |value| [value.to_bits().into(), 0];
    impl[] f64 as Scalar<b'f', 8>: |value| [value.to_bits(), 0];
    impl[T: ?Sized] *const T as Scalar<b'p', 8>: |value| [address(*value), 0];
    impl[T: ?Sized] *mut T as Scalar<b'p', 8>: |value| [address(*value), 0];
    impl[T: ?Sized] NonNull<T> as Scalar<b'p', 8>: |value| [address(value.as_ptr()), 0];
    impl[] String as Slice<b's'>: |value| slice(value.as_bytes());
    impl[] Vec<u8> as Slice<b'y'>: |value| slice(value);
    impl[] CString as Scalar<b'z', 8>: |value| [address(value.as_ptr()), 0];
    impl[T: Arg + ?Sized] &T as T::Shape: |value| T::words(value);
    impl[T: Arg + ?Sized] &mut T as T::Shape: |value| T::words(value);
}

arguments! {
    impl[] str as Slice<b's'>: |value| slice(value.as_bytes());
    impl[] [u8] as Slice<b'y'>: |value| slice(value);
    impl[const N: usize] [u8; N] as Slice<b'y'>: |value| slice(value);
    impl[] CStr as Scalar<b'z', 8>: |value| [address(value.as_ptr()), 0];
}

/// The operands of one hit. Unused words stay undefined, so they cost no instruction.
pub struct Operands<S> {
    pub words: [MaybeUninit<u64>; MAX_OPERANDS],
    shape: PhantomData<fn() -> S>,
}

impl<S: Shape> Operands<S> {
    #[inline(always)]
    pub(crate) fn pair(words: [u64; 2]) -> Self {
        let mut operands =
            Self { words: [MaybeUninit::uninit(); MAX_OPERANDS], shape: PhantomData };
        operands.set::<S>(0, words);
        operands
    }

    #[inline(always)]
    fn set<Part: Shape>(&mut self, at: usize, [first, second]: [u64; 2]) {
        if const { Part::LAYOUT.count > 0 } {
            self.words[at] = MaybeUninit::new(first);
        }
        if const { Part::LAYOUT.count > 1 } {
            self.words[at + 1] = MaybeUninit::new(second);
        }
    }
}

/// One evaluated argument. The value it came from must outlive the marker.
pub struct Args<S, Rest> {
    words: [u64; 2],
    rest: Rest,
    shape: PhantomData<fn() -> S>,
}

impl Args<(), ()> {
    /// Prepends `value` to the list `rest`, which ends in `()`.
    #[inline(always)]
    pub fn link<A: Arg + ?Sized, Rest>(value: &A, rest: Rest) -> Args<A::Shape, Rest> {
        Args { words: value.words(), rest, shape: PhantomData }
    }

    /// Lays a list out as operands.
    #[inline(always)]
    pub fn flatten<L: List>(list: L) -> Operands<L::Shape> {
        let mut operands =
            Operands { words: [MaybeUninit::uninit(); MAX_OPERANDS], shape: PhantomData };
        list.write(&mut operands, 0);
        operands
    }
}

pub trait List {
    type Shape: Shape;

    fn write<Whole: Shape>(&self, operands: &mut Operands<Whole>, at: usize);
}

impl List for () {
    type Shape = ();

    #[inline(always)]
    fn write<Whole: Shape>(&self, _: &mut Operands<Whole>, _: usize) {}
}

impl<S: Shape, Rest: List> List for Args<S, Rest> {
    type Shape = (S, Rest::Shape);

    #[inline(always)]
    fn write<Whole: Shape>(&self, operands: &mut Operands<Whole>, at: usize) {
        operands.set::<S>(at, self.words);
        self.rest.write(operands, at + const { S::LAYOUT.count });
    }
}
