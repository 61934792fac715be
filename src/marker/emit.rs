//! The assembly of a marker site and of its semaphore.
//!
//! Each choice here answers a way in which markers fail without a word:
//!
//! - lld and mold keep the note of a function that they discard, with a junk address, and libbpf
//!   then refuses every site of that name. The site record is allocated and retained and refers
//!   to the site, so the function stays.
//! - The kernel raises a semaphore in the first writable mapping of its file page. Under lld and
//!   mold that can be RELRO's copy, so one comdat member aligns `.probes` to a page.
//! - LTO drops or duplicates symbols that it cannot see. So each block that reads a semaphore
//!   defines it, under `.ifndef`, weak and hidden in a comdat group of its own.
//! - A note refers to its semaphore weakly: where nothing reads one, the address is 0.
//! - perf finds a site's file offset from that of `.stapsdt.base`, which is right only if the two
//!   are loaded alike. lld and mold load code apart from read-only data, so the base is code.
//! - A site's record has the name of a static. On aarch64, LLVM merges statics that can be written,
//!   and their names are lost. So there, the named static is a constant reference to the real one.
//! - The 5-byte NOP is never used: kernels that optimise it overwrite the red zone.
//!
//! These are `macro_rules` of this crate, so the target, not the host, picks the architecture,
//! and their `unsafe` does not trip a caller's `forbid(unsafe_code)`.

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __arch {
    // Every tool probes the one-byte NOP; a kernel that can, probes the long one without a trap.
    (nop) => { ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0" };
    (page) => { "4096" };
    (static $name:ident: $type:ty = $value:expr) => { pub static $name: $type = $value; };
    (load $symbol:expr) => { concat!("movzwl ", $symbol, "(%rip), {value:e}") };
    (asm [$($template:tt)*] [$($operands:tt)*] $(call = $call:expr)?) => {
        ::core::arch::asm!(
            $($template)* $($operands)* $(in("rdi") $call,)?
            options(att_syntax, readonly, nostack, preserves_flags),
        )
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __arch {
    (nop) => { "nop" };
    (page) => { "65536" };
    (static $name:ident: $type:ty = $value:expr) => {
        pub static $name: &$type = {
            static __FLAT_WRITABLE: $type = $value;
            &__FLAT_WRITABLE
        };
    };
    (load $symbol:expr) => {
        concat!("adrp {value:x}, ", $symbol, "\nldrh {value:w}, [{value:x}, :lo12:", $symbol, "]")
    };
    (asm [$($template:tt)*] [$($operands:tt)*] $(call = $call:expr)?) => {
        ::core::arch::asm!(
            $($template)* $($operands)* $(in("x0") $call,)?
            options(readonly, nostack, preserves_flags),
        )
    };
}

/// Defines `$symbol` as `$bytes` zeroes in `$section`, once per linked file.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_once {
    ($symbol:expr, $section:literal, $flags:literal, $group:expr, $align:expr, $bytes:literal) => {
        concat!(
            ".ifndef ",
            $symbol,
            "\n",
            ".pushsection ",
            $section,
            ",\"",
            $flags,
            "GR\",%progbits,",
            $group,
            ",comdat\n",
            ".balign ",
            $align,
            "\n",
            ".weak ",
            $symbol,
            "\n",
            ".hidden ",
            $symbol,
            "\n",
            $symbol,
            ": .space ",
            $bytes,
            "\n",
            ".size ",
            $symbol,
            ", ",
            $bytes,
            "\n",
            ".popsection\n",
            ".endif",
        )
    };
}

/// The value of a semaphore.
#[doc(hidden)]
#[macro_export]
macro_rules! __semaphore {
    ($semaphore:literal) => {{
        let value: u32;
        // SAFETY: it reads two bytes that the same block defines. The block is not `pure`, so
        // the read is never hoisted out of a loop.
        unsafe {
            $crate::__arch!(asm [
                $crate::__define_once!(
                    "flat_semaphores", ".probes", "aw", "flat_semaphores", $crate::__arch!(page), 2
                ),
                $crate::__define_once!($semaphore, ".probes", "aw", $semaphore, "2", 2),
                $crate::__arch!(load $semaphore),
            ] [value = out(reg) value,]);
        }
        value
    }};
}

/// One site. `slots` offers as many registers as the arguments could need; the assembler drops
/// those that `$shape` does not use.
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    (
        words: $words:ident, shape: $shape:ty,
        provider: $provider:literal, name: $name:literal, semaphore: $semaphore:literal,
        role: $role:literal, flags: $flags:literal, path: $path:path, names: $names:literal,
        slots: [$($index:literal $gap:literal $word:ident $size:ident $letter:ident),*]
        $(, call: $call:expr)?
    ) => {{
        // SAFETY: the only instructions are NOPs; the rest is data in other sections.
        unsafe {
            $crate::__arch!(asm [
                concat!("990: ", $crate::__arch!(nop)),
                $crate::__define_once!("_.stapsdt.base", ".stapsdt.base", "ax", ".stapsdt.base", "1", 1),
                concat!(".weak ", $semaphore),
                concat!(".hidden ", $semaphore),

                ".pushsection .note.stapsdt,\"\",%note",
                ".balign 4",
                ".4byte 8, 993f-992f, 3",
                ".asciz \"stapsdt\"",
                concat!("992: .8byte 990b, _.stapsdt.base, ", $semaphore),
                concat!(".asciz \"", $provider, "\", \"", $name, "\""),
                $(
                    concat!(".if {", stringify!($size), "}"),
                    concat!(".ascii \"", $gap, "{", stringify!($size), "}@{", stringify!($word), "}\""),
                    ".endif",
                )*
                ".byte 0",
                "993: .balign 4",
                ".popsection",

                ".pushsection .flat.sites,\"aR\",%progbits",
                ".balign 4",
                "994: .4byte 995f-994b",
                concat!(".byte 1, ", $role, ", ", $flags, ", 0"),
                ".4byte 990b-.",
                $(
                    concat!(".if {", stringify!($letter), "}"),
                    concat!(".byte {", stringify!($letter), "}"),
                    ".endif",
                )*
                ".byte 0",
                ".asciz \"{path}\"",
                concat!(".asciz \"", $names, "\""),
                "995: .balign 4",
                ".popsection",
            ] [
                path = sym $path,
                $(
                    $word = in(reg) $words[$index],
                    $size = const <$shape as $crate::__private::Shape>::LAYOUT.sizes[$index],
                    $letter = const <$shape as $crate::__private::Shape>::LAYOUT.types[$index],
                )*
            ] $(call = $call)?);
        }
    }};
}

/// Stands in for a body that the attribute could not parse. Only the assembler refuses it, which is
/// not reached after a syntax error. So it adds no error to the compiler's, and a body that only the
/// compiler can parse is never dropped in silence.
#[doc(hidden)]
#[macro_export]
macro_rules! __refuse_unparsed_body {
    () => {
        // SAFETY: it is never assembled.
        unsafe {
            ::core::arch::asm!(
                ".error \"flat::probe cannot parse this function: update flat, or remove the attribute\"",
                options(noreturn),
            )
        }
    };
}
