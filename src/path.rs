//! Function paths without their generic arguments.

/// Gives a Rust function one spelling under both manglings and for all its generic instances:
/// `<a::Cache<u8>>::get::<i32>` and `a::Cache<T>::get` become `a::Cache::get`.
pub fn normalize_rust_path(path: &str) -> String {
    let mut plain = String::with_capacity(path.len());
    let mut rest = path;
    while let Some(open) = rest.find('<') {
        let Some(length) = group_length(&rest[open..], '<', '>') else { break };
        plain.push_str(&rest[..open]);
        let inner = &rest[open + 1..open + length - 1];
        rest = &rest[open + length..];
        let simplified = || without_groups(inner, '<', '>', |_| true);
        if let Some(block) = inner.starts_with("impl ").then(simplified) {
            // Legacy mangling's form for an `impl` in another module than its type.
            plain = match block["impl ".len()..].split_once(" for ") {
                Some((interface, owner)) => format!("<{owner} as {interface}>"),
                None => block["impl ".len()..].to_owned(),
            };
        } else if plain.is_empty() {
            let owner = simplified();
            plain = if owner.contains(" as ") { format!("<{owner}>") } else { owner };
        } else if let Some(before_turbofish) = plain.strip_suffix("::") {
            plain.truncate(before_turbofish.len());
        }
    }
    plain.push_str(rest);
    let segments = plain
        .split("::")
        .map(|part| if part.starts_with("{closure#") { "{{closure}}" } else { part });
    segments.collect::<Vec<_>>().join("::")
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
    let mut plain = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(open) {
        let Some(length) = group_length(&rest[start..], open, close) else { break };
        let end = start + length;
        plain.push_str(if unwanted(&rest[start..end]) { &rest[..start] } else { &rest[..end] });
        rest = &rest[end..];
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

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
