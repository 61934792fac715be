//! From a symbol to the name that its author wrote.

use cpp_demangle::DemangleOptions;

/// The mangling scheme of a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// Legacy or v0 mangling.
    Rust,
    /// Itanium mangling.
    Cpp,
    /// Not mangled: C, Go or assembly.
    Plain,
}

/// A demangled function name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Name {
    /// The path, without hash, generic arguments or signature: the same for all instances.
    pub path: String,
    /// The name with generic arguments and signature, as far as the symbol has them.
    pub full: String,
    /// The mangling scheme.
    pub language: Language,
    /// Whether this is a piece that the compiler split off (`f.cold`, `f.part.0`), which is
    /// reached from the function itself. A clone (`f.isra.0`, `f.llvm.123`) is not.
    pub is_fragment: bool,
}

impl Name {
    /// Demangles as Rust, or else as C++; any other name stays as it is.
    pub fn demangle(symbol: &str) -> Self {
        let (stem, is_fragment) = strip_compiler_suffixes(symbol);
        let (language, full, path) = if let Some(full) = rust(stem) {
            let path = normalize_rust_path(&full);
            (Language::Rust, full, path)
        } else if let Some((full, bare)) = cpp(stem) {
            (Language::Cpp, full, without_template_arguments(&bare))
        } else {
            // Go writes type arguments as `f[go.shape.int]`.
            (Language::Plain, stem.to_owned(), without_groups(stem, '[', ']', |_| true))
        };
        Self { path, full, language, is_fragment }
    }
}

fn strip_compiler_suffixes(symbol: &str) -> (&str, bool) {
    const NUMBERED: [&str; 8] =
        ["cold", "part", "isra", "constprop", "llvm", "lto_priv", "__uniq", "specialized"];
    let (mut stem, mut is_fragment) = (symbol, false);
    loop {
        let Some((rest, last)) = stem.rsplit_once('.') else { return (stem, is_fragment) };
        let is_number = !last.is_empty() && last.bytes().all(|digit| digit.is_ascii_hexdigit());
        let (rest, word) = match rest.rsplit_once('.') {
            Some((rest, word)) if is_number && NUMBERED.contains(&word) => (rest, word),
            _ if matches!(last, "cold" | "localalias") => (rest, last),
            // LLVM numbers local symbols whose names collide.
            _ if is_number && rest.starts_with('_') && rest.ends_with('E') => (rest, ""),
            _ => return (stem, is_fragment),
        };
        is_fragment |= matches!(word, "cold" | "part");
        stem = rest;
    }
}

fn rust(symbol: &str) -> Option<String> {
    // A C++ name without parameters parses as a legacy Rust one, but lacks the hash.
    let hashed = symbol.strip_suffix('E').and_then(|rest| rest.get(rest.len().checked_sub(19)?..));
    if !symbol.starts_with("_R") && !hashed.is_some_and(|hash| hash.starts_with("17h")) {
        return None;
    }
    let mut name = String::new();
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    std::fmt::write(&mut name, format_args!("{demangled:#}")).ok()?;
    Some(name)
}

/// The name with its signature, and without.
fn cpp(symbol: &str) -> Option<(String, String)> {
    let parsed = cpp_demangle::Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let options = DemangleOptions::new().no_return_type();
    Some((
        parsed.demangle_with_options(&options).ok()?,
        parsed.demangle_with_options(&options.no_params()).ok()?,
    ))
}

fn without_template_arguments(name: &str) -> String {
    // The brackets of `operator<<` and `operator->` are not a template's.
    let (head, operator) = name.split_at(name.rfind("operator").unwrap_or(name.len()));
    let is_word = operator.get(8..).is_some_and(|rest| rest.starts_with(is_identifier));
    let strip = |text| without_groups(text, '<', '>', |_| true);
    let plain = if is_word { strip(name) } else { strip(head) + operator };
    without_groups(&plain, '[', ']', |group| group.starts_with("[abi:"))
}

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

fn is_identifier(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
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

fn without_groups(text: &str, open: char, close: char, unwanted: impl Fn(&str) -> bool) -> String {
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

    #[test]
    fn symbols_lose_hashes_suffixes_and_arguments() {
        for (symbol, path, is_fragment) in [
            ("_ZN4shop5parse17h0123456789abcdefE.llvm.8812", "shop::parse", false),
            ("_ZN4shop5parse17h0123456789abcdefE.31", "shop::parse", false),
            ("_RNvCs1234_4shop5parse", "shop::parse", false),
            ("_ZN2ns3BoxIiE3getEi.cold", "ns::Box::get", true),
            ("_ZN2ns3BoxIiElsEi", "ns::Box::operator<<", false),
            ("_ZN2ns4nameB5cxx11Ev", "ns::name", false),
            ("work.part.0.isra.3", "work", true),
            ("work.constprop.0", "work", false),
            ("main.(*Pool[go.shape.int]).Get", "main.(*Pool).Get", false),
            ("main.init.0", "main.init.0", false),
        ] {
            let name = Name::demangle(symbol);
            assert_eq!((name.path.as_str(), name.is_fragment), (path, is_fragment), "{symbol}");
        }
        assert_eq!(Name::demangle("_ZN2ns3BoxIiE3getEi").full, "ns::Box<int>::get(int)");
    }

    proptest::proptest! {
        #[test]
        fn no_symbol_is_emptied_or_panics(symbol in r"[a-z](operator|impl | for |::|[<>\[\].é0-]|cold){0,12}") {
            assert!(Name::demangle(&symbol).path.starts_with(&symbol[..1]));
            assert!(normalize_rust_path(&symbol).len() <= symbol.len() + 8);
            assert!(without_template_arguments(&symbol).len() <= symbol.len());
        }
    }
}
