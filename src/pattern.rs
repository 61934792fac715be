//! Names as people type them: a glob, or any tail of a path.

use crate::path::normal_path_in;
use crate::text::Text;

/// Whether `pattern` names the function at `path`: the whole of it, or a tail that starts after
/// `::`. A trait's method `<a::Type as b::Trait>::f` also answers to `Type::f`, `Trait::f` and
/// `<Type as Trait>::f`. Generic arguments may be left out.
pub fn names_function(pattern: &str, path: &str) -> bool {
    names_function_in::<String>(pattern, path)
}

pub(crate) fn names_function_in<T: Text>(pattern: &str, path: &str) -> bool {
    matches_tail(pattern, path) || path.contains('<') && names_generic::<T>(pattern, path)
}

#[inline(never)]
fn names_generic<T: Text>(pattern: &str, path: &str) -> bool {
    names_exactly::<T>(pattern, path) || names_exactly::<T>(pattern, &normal_path_in::<T>(path))
}

fn names_exactly<T: Text>(pattern: &str, path: &str) -> bool {
    if matches_tail(pattern, path) {
        return true;
    }
    let Some((owner, interface, method)) = split_trait_method(path) else { return false };
    match split_trait_method(pattern) {
        Some(wanted) => {
            matches_tail(wanted.0, owner)
                && matches_tail(wanted.1, interface)
                && matches(wanted.2, method)
        }
        None => [owner, interface]
            .iter()
            .any(|parent| matches_tail(pattern, &T::joined(&[parent, "::", method]))),
    }
}

fn split_trait_method(path: &str) -> Option<(&str, &str, &str)> {
    let (qualified, method) = path.strip_prefix('<')?.split_once(">::")?;
    let (owner, interface) = qualified.split_once(" as ")?;
    Some((owner, interface, method))
}

fn matches_tail(pattern: &str, path: &str) -> bool {
    // A `::` inside `<Type as Trait>` or a signature does not start a tail.
    let start = if path.starts_with('<') { path.find(">::").unwrap_or(0) } else { 0 };
    let end = path
        .rfind('(')
        .filter(|_| path.contains(')') && !path.contains(")::"))
        .unwrap_or(path.len());
    let is_outside_arguments =
        |at: usize| path[start..at].matches('<').count() <= path[start..at].matches('>').count();
    let tails = path
        .match_indices("::")
        .filter(|(at, _)| (start..end).contains(at) && is_outside_arguments(*at));
    matches(pattern, path) || tails.into_iter().any(|(at, _)| matches(pattern, &path[at + 2..]))
}

/// Whether `pattern` has a wildcard.
pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// A shell's glob: `*`, `?`, `[a-z]` and `[!a-z]`. A text also matches itself, brackets and all.
pub fn matches(pattern: &str, text: &str) -> bool {
    if pattern == text {
        return true;
    }
    let (mut pattern, mut text) = (pattern, text);
    // Only the latest star ever needs to take more, which keeps this quadratic at worst.
    let mut retry = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            (pattern, retry) = (rest, Some((rest, text.chars())));
            continue;
        }
        let mut letters = text.chars();
        let Some(letter) = letters.next() else { return pattern.is_empty() };
        if let Some(rest) = accept(pattern, letter) {
            (pattern, text) = (rest, letters.as_str());
        } else if let Some((after_star, skipped)) = &mut retry {
            skipped.next();
            (pattern, text) = (after_star, skipped.as_str());
        } else {
            return false;
        }
    }
}

/// The rest of `pattern`, if its first element accepts `letter`.
fn accept(pattern: &str, letter: char) -> Option<&str> {
    let class = pattern.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let Some((class, rest)) = class.filter(|(class, _)| !class.is_empty()) else {
        return pattern.strip_prefix(['?', letter]);
    };
    let excluded = class.strip_prefix(['!', '^']);
    let mut members = excluded.unwrap_or(class).chars();
    let mut found = false;
    while let Some(first) = members.next() {
        let is_range = members.as_str().len() > 1 && members.as_str().starts_with('-');
        let last = if is_range { members.nth(1).unwrap_or(first) } else { first };
        found |= (first..=last).contains(&letter);
    }
    (found != excluded.is_some()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs() {
        for (pattern, text) in [
            ("*", ""),
            ("a*c*", "abbcé"),
            ("f_[0-4x]?", "f_3é"),
            ("[!a]", "b"),
            ("<[u8]>", "<[u8]>"),
            ("*[]", "op[]"),
        ] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in
            [("a*c", "abcd"), ("?", ""), ("f_[0-4]", "f_5"), ("[!a]", "a"), ("a", "ab")]
        {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
        assert!(!matches(&("*a".repeat(200) + "b"), &"a".repeat(2000)));
    }

    #[test]
    fn tails_and_traits() {
        let method = "<shop::Cart as core::fmt::Debug>::fmt";
        for pattern in ["fmt", "Cart::fmt", "shop::*", "Debug::fmt", "<Cart as Debug>::fmt", method]
        {
            assert!(names_function(pattern, method), "{pattern}");
        }
        for pattern in ["mt", "Cart", "Debug*x", "<Cart as Display>::fmt", "art::fmt"] {
            assert!(!names_function(pattern, method), "{pattern}");
        }
        assert!(names_function("cart::get", "shop::cart::get"));
        assert!(!names_function("shop::get", "shop::cart::get"));
        assert!(!names_function("str*", "ns::f(std::string)"));
    }
}
