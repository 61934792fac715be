//! From a symbol to the name that its author wrote.

use cpp_demangle::DemangleOptions;
use flat::__private::{declared_rust_path, normalize_rust_path, without_groups};
use sdt_reader::Site;

/// The mangling scheme of a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    /// Legacy or v0 mangling.
    Rust,
    /// Itanium mangling.
    Cpp,
    /// Not mangled: C, Go or assembly.
    Plain,
}

/// A demangled function name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    /// The path, without hash, generic arguments or signature: the same for all instances.
    pub path: String,
    /// The name with generic arguments and signature, as far as the symbol has them.
    pub full: String,
    /// The mangling scheme.
    pub language: Language,
    /// Whether this is a piece that the compiler split off (`f.cold`, `f.part.0`), which is
    /// reached from the function itself. A clone (`f.isra.0`, `f.llvm.123`) is not.
    pub is_fragment: bool,
    /// Whether `full` has the type arguments of one instance of a Rust or Go generic.
    pub is_instance: bool,
}

impl Name {
    /// Demangles as Rust, or else as C++; any other name stays as it is.
    pub fn demangle(symbol: &str) -> Self {
        let (stem, is_fragment) = strip_compiler_suffixes(symbol);
        // Go marks in this way what takes its arguments on the stack, as assembly does.
        let stem = stem.strip_suffix(".abi0").map_or(stem, |it| it.trim_end_matches(".wrapper"));
        let (language, full, path) = if let Some(full) = rust(stem) {
            // Legacy mangling has the declared arguments, and v0 those of one instance.
            let path = if stem.starts_with("_R") {
                normalize_rust_path(&full)
            } else {
                declared_rust_path(&full)
            };
            (Language::Rust, full, path)
        } else if let Some((full, bare)) = cpp(stem) {
            (Language::Cpp, full, without_template_arguments(&bare))
        } else {
            // Go writes type arguments as `f[go.shape.int]`.
            (Language::Plain, stem.to_owned(), without_groups(stem, '[', ']', |_| true))
        };
        let is_instance = match language {
            Language::Rust => stem.starts_with("_R") && full.rfind('<') > Some(0),
            Language::Cpp => false,
            Language::Plain => full.contains("[go.shape."),
        };
        Self { path, full, language, is_fragment, is_instance }
    }
}

/// Whether the compiler may have given this copy of a function other parameters than the source has.
pub(crate) fn is_clone(symbol: &str) -> bool {
    const CHANGING: [&str; 6] = ["isra", "constprop", "part", "specialized", "argprom", "argelim"];
    symbol[strip_compiler_suffixes(symbol).0.len()..]
        .split('.')
        .any(|word| CHANGING.contains(&word))
}

/// The symbol that `f.cold` or `f.cold.1` would have been split from.
pub(crate) fn owner_of_cold_part(symbol: &str) -> Option<&str> {
    let (owner, rest) = symbol.rsplit_once(".cold")?;
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    (rest.is_empty() || rest.strip_prefix('.').is_some_and(is_number)).then_some(owner)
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
            _ if matches!(last, "cold" | "localalias" | "argprom" | "argelim") => (rest, last),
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

fn is_identifier(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The function that holds a site made by `flat`. The record names an item nested in it.
pub(crate) fn function_of(site: &Site) -> String {
    let nested = declared_rust_path(&Name::demangle(&site.symbol).full);
    let outer = nested.rsplit_once("::").map_or(&*nested, |(outer, _)| outer);
    outer.trim_end_matches("::{{closure}}").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("runtime.futex.abi0", "runtime.futex", false),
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
