//! Function paths without their generic arguments.

use crate::text::Text;

/// Gives a Rust function one spelling under both manglings and for all its generic instances:
/// `<a::Cache<u8>>::get::<i32>` and `a::Cache<T>::get` become `a::Cache::get`.
pub fn normalize_rust_path(path: &str) -> String {
    normal_path_in(path)
}

pub(crate) fn normal_path_in<T: Text>(path: &str) -> T {
    respell(path, |text| without_groups_in(text, '<', '>', |_| true))
}

/// As [`normalize_rust_path`], for a path whose arguments are those of its `impl` block. Concrete
/// ones stay, since `From<u8>` and `From<u16>` are different functions.
pub fn declared_rust_path(path: &str) -> String {
    declared_path_in(path)
}

/// The module in which `span!` nests a span's name. It is no part of the span's path, and nor are
/// the closures and `async` blocks around it.
const SPAN_MODULE: &str = "__flat_span";

/// Whether [`declared_rust_path`] would leave a `type_name` as it is.
#[cfg(flat_live)]
pub(crate) fn is_declared(path: &str) -> bool {
    !path.contains(['<', '#']) && !path.contains(SPAN_MODULE)
}

pub(crate) fn declared_path_in<T: Text>(path: &str) -> T {
    let is_generic = |group: &str| group.chars().all(|letter| "<_, >".contains(letter));
    respell(path, |text| without_groups_in(&erase_parameters::<T>(text), '<', '>', is_generic))
}

/// Symbols name a type's parameters, and `type_name` writes `_` and shows lifetimes.
fn erase_parameters<T: Text>(mut rest: &str) -> T {
    const KEPT: &str = "bool char str f32 f64 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize as const dyn fn for impl mut";
    let is_word = |letter: char| letter.is_alphanumeric() || "_:'".contains(letter);
    let mut erased = T::default();
    while let Some(piece) = rest.split_inclusive(|letter| !is_word(letter)).next() {
        if let Some(after_lifetime) = rest.strip_prefix("'_, ").or(rest.strip_prefix("'_ ")) {
            rest = after_lifetime;
            continue;
        }
        rest = &rest[piece.len()..];
        let (word, mut separator) =
            piece.split_at(piece.trim_end_matches(|letter| !is_word(letter)).len());
        if separator == "," {
            (separator, rest) = (", ", rest.strip_prefix(' ').unwrap_or(rest));
        }
        let is_parameter = !word.is_empty()
            && !word.contains(':')
            && !word.starts_with(|first: char| first.is_ascii_digit())
            && !KEPT.split(' ').any(|kept| kept == word);
        erased.push_str(if is_parameter { "_" } else { word });
        erased.push_str(separator);
    }
    erased
}

/// Puts each bracketed part of `path` through `simplify`.
fn respell<T: Text>(path: &str, simplify: impl Fn(&str) -> T) -> T {
    let mut plain = T::default();
    let mut rest = path;
    while let Some(open) = rest.find('<') {
        let Some(length) = group_length(&rest[open..], '<', '>') else { break };
        plain.push_str(&rest[..open]);
        let (group, inner) = (&rest[open..open + length], &rest[open + 1..open + length - 1]);
        rest = &rest[open + length..];
        if let Some(block) = inner.strip_prefix("impl ").map(&simplify) {
            // Legacy mangling's form for an `impl` in another module than its type.
            plain = match block.split_once(" for ") {
                Some((interface, owner)) => T::joined(&["<", owner, " as ", interface, ">"]),
                None => block,
            };
        } else if plain.is_empty() {
            let owner = simplify(inner);
            plain = if owner.contains(" as ") { T::joined(&["<", &owner, ">"]) } else { owner };
        } else if let Some(before_turbofish) = plain.strip_suffix("::").map(str::len) {
            plain.truncate(before_turbofish);
        } else {
            plain.push_str(&simplify(group));
        }
    }
    plain.push_str(rest);
    let mut spelled = T::default();
    for (index, part) in plain.split("::").enumerate() {
        if part == SPAN_MODULE {
            spelled.truncate(spelled.trim_end_matches("::{{closure}}").len());
            continue;
        }
        // `type_name` marks a raw identifier, and a symbol does not.
        let part = part.strip_prefix("r#").unwrap_or(part);
        spelled.push_str(if index == 0 { "" } else { "::" });
        spelled.push_str(if part.starts_with("{closure#") { "{{closure}}" } else { part });
    }
    spelled
}

/// The length of the bracketed group that `text` starts with.
fn group_length(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 0_usize;
    let mut previous = ' ';
    for (at, letter) in text.char_indices() {
        if letter == open {
            depth += 1;
        } else if letter == close && (previous, letter) != ('-', '>') {
            depth -= 1;
            if depth == 0 {
                return Some(at + 1);
            }
        }
        previous = letter;
    }
    None
}

/// `text` without the bracketed groups that `unwanted` picks.
pub fn without_groups(
    text: &str,
    open: char,
    close: char,
    unwanted: impl Fn(&str) -> bool,
) -> String {
    without_groups_in(text, open, close, unwanted)
}

fn without_groups_in<T: Text>(
    text: &str,
    open: char,
    close: char,
    unwanted: impl Fn(&str) -> bool,
) -> T {
    let mut plain = T::default();
    let mut rest = text;
    while let Some(start) = rest.find(open) {
        let Some(length) = group_length(&rest[start..], open, close) else { break };
        let end = start + length;
        plain.push_str(if unwanted(&rest[start..end]) { &rest[..start] } else { &rest[..end] });
        rest = &rest[end..];
    }
    plain.push_str(rest);
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_and_a_type_name_declare_the_same_path() {
        for (symbol, type_name, declared) in [
            ("a::Cache<K,V>::get", "a::Cache<'_, _, _>::get", "a::Cache::get"),
            ("a::Parser::next", "a::Parser<'_>::next", "a::Parser::next"),
            ("a::match", "a::r#match", "a::match"),
            ("a::f::{closure#0}::__flat_span::g", "a::f::{{closure}}::__flat_span::g", "a::f::g"),
            ("a::Grid<T,u8>::get", "a::Grid<_, u8>::get", "a::Grid<_, u8>::get"),
            ("<T as a::Show>::show", "<_ as a::Show>::show", "<_ as a::Show>::show"),
            (
                "<a::X as b::From<&str>>::from",
                "m::<impl b::From<&'_ str> for a::X>::from",
                "<a::X as b::From<&str>>::from",
            ),
        ] {
            assert_eq!([symbol, type_name].map(declared_rust_path), [declared; 2]);
        }
    }

    #[test]
    fn rust_paths_have_one_spelling() {
        for (written, normal) in [
            ("a::Cache<T>::get", "a::Cache::get"),
            ("<a::Cache<u8>>::get::<fn() -> i32>", "a::Cache::get"),
            ("<a::Cache<T> as core::fmt::Debug>::fmt", "<a::Cache as core::fmt::Debug>::fmt"),
            ("b::<impl c::Show<u8> for a::Cache<T>>::show", "<a::Cache as c::Show>::show"),
            ("b::<impl a::Cache<T>>::get", "a::Cache::get"),
            ("a::f::<u8>::{closure#1}", "a::f::{{closure}}"),
            ("a::unclosed<", "a::unclosed<"),
        ] {
            assert_eq!(normalize_rust_path(written), normal);
        }
    }
}
