//! Matching a typed name against symbols, and suggesting others on a miss.

use crate::symbols::name::{Language, Name};
use flat::__private::{is_glob, matches, names_function, normalize_rust_path};
use sdt_reader::Function;

/// Names in `std` that a C++ symbol can stand for with two letters.
const ABBREVIATED: [&str; 6] = [
    "allocator",
    "basic_string",
    "basic_istream",
    "basic_ostream",
    "basic_iostream",
    "char_traits",
];

/// A function's name as it was typed.
pub(crate) struct Pattern<'a> {
    typed: &'a str,
    /// The name without `@VERSION`.
    stem: &'a str,
    version: Option<&'a str>,
    /// The stem without Rust's generic arguments.
    generic: String,
    /// Letters that every matching symbol holds, which spares demangling the others.
    needle: &'a str,
}

impl<'a> Pattern<'a> {
    pub fn new(typed: &'a str) -> Self {
        let (stem, version) = match typed.split_once('@') {
            Some((stem, version)) if !stem.contains('/') => {
                (stem, Some(version.trim_start_matches('@')))
            }
            _ => (typed, None),
        };
        let unqualified = stem.split(['(', '<', '[']).next().unwrap_or_default();
        let last = if stem.starts_with('<') { stem } else { unqualified }
            .rsplit("::")
            .next()
            .unwrap_or_default();
        let words = last.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let word = words.max_by_key(|word| word.len()).unwrap_or_default();
        let may_be_abbreviated = stem.starts_with("std::")
            && (is_glob(stem) || ABBREVIATED.iter().any(|name| name.contains(word)));
        let is_spelled_out = !last.contains(['{', '<', '[', '>'])
            && !last.contains("operator")
            && !may_be_abbreviated;
        let needle = if is_spelled_out { word } else { "" };
        Self { typed, stem, version, generic: normalize_rust_path(stem), needle }
    }

    pub fn is_glob(&self) -> bool {
        is_glob(self.typed)
    }

    /// Whether this names the annotated function at `path`, whose markers start with `stem`.
    pub fn names_annotated(&self, path: &str, stem: &str) -> bool {
        self.names_path(path) || matches(self.typed, stem)
    }

    /// Whether this names a row of a result, in any language.
    pub fn names_probe(&self, name: &str) -> bool {
        self.names_path(name) || is_go_tail(self.typed, name)
    }

    /// The pattern as it was typed, and without Rust's generic arguments if it has any.
    pub fn spellings(&self) -> Vec<String> {
        let mut spellings = vec![self.typed.to_owned(), self.generic.clone()];
        spellings.dedup();
        spellings
    }

    fn names_path(&self, path: &str) -> bool {
        names_function(self.typed, path) || names_function(&self.generic, path)
    }

    /// The function's name, if it matches. Its `path` is then what the row is called.
    pub fn name_of(&self, function: &Function) -> Option<Name> {
        let version_fits =
            self.version.is_none_or(|wanted| matches(wanted, function.version.unwrap_or_default()));
        if !version_fits || !function.symbol.contains(self.needle) {
            return None;
        }
        let mut name = Name::demangle(function.symbol);
        let has_go_suffix = function.symbol.ends_with(".abi0");
        if function.symbol == self.stem {
            if name.is_fragment || has_go_suffix {
                name.path = function.symbol.to_owned();
            }
        } else if name.is_fragment {
            return None;
        } else if name.is_instance && self.has_type_arguments() {
            if !self.names_instance(&name) {
                return None;
            }
            name.path.clone_from(&name.full);
        } else if has_go_suffix && !self.names_whole(&name) {
            let symbol = function.symbol;
            if !matches(self.stem, symbol) && !is_go_tail(self.stem, symbol) {
                return None;
            }
            name.path = symbol.to_owned();
        } else if !self.names_whole(&name) {
            let (wanted, full) = (tight(self.stem), tight(&name.full));
            let without_signature = full.rfind('(').map_or(&*full, |at| &full[..at]);
            let spelled = [&*full, full.trim_end_matches("const"), without_signature];
            if name.language != Language::Cpp
                || !spelled.iter().any(|text| names_function(&wanted, text))
            {
                return None;
            }
            name.path.clone_from(&name.full);
        }
        if let Some(version) = function.version.filter(|_| function.is_superseded) {
            name.path = format!("{}@{version}", name.path);
        }
        Some(name)
    }

    /// The path of the matching Rust function that `function` is a closure of.
    pub fn owner_of_closure(&self, function: &Function) -> Option<String> {
        let symbol = Some(function.symbol)
            .filter(|symbol| symbol.contains("closure") || symbol.starts_with("_RNC"))?;
        let path = Name::demangle(Some(symbol).filter(|symbol| symbol.contains(self.needle))?).path;
        path.strip_suffix("::{{closure}}").filter(|owner| self.names_path(owner)).map(str::to_owned)
    }

    fn names_whole(&self, name: &Name) -> bool {
        match name.language {
            Language::Rust => {
                names_function(self.stem, &name.path) || names_function(&self.generic, &name.path)
            }
            Language::Cpp => names_function(self.stem, &name.path),
            _ => matches(self.stem, &name.path) || is_go_tail(self.stem, &name.path),
        }
    }

    /// Whether it picks some instances of a generic. `Cache<T>` and `Cache<_>` pick none.
    pub fn has_type_arguments(&self) -> bool {
        let is_placeholder = |word: &str| word.len() == 1 && !word.contains(char::is_numeric);
        let is_go_instance = self.stem.contains("[go.shape.");
        is_go_instance || type_arguments(self.stem).iter().any(|word| !is_placeholder(word))
    }

    fn names_instance(&self, name: &Name) -> bool {
        if name.language != Language::Rust {
            return name.full == self.stem || is_go_tail(self.stem, &name.full);
        }
        let (wanted, present) = (type_arguments(self.stem), type_arguments(&name.full));
        let fits =
            |(wanted, present): (&String, &String)| wanted == "_" || matches(wanted, present);
        self.names_whole(name)
            && wanted.len() <= present.len()
            && wanted.iter().zip(&present).all(fits)
    }
}

/// `net/http.(*Server).Serve` is also `http.(*Server).Serve` and `Serve`.
fn is_go_tail(typed: &str, path: &str) -> bool {
    path.match_indices(['/', '.']).any(|(at, _)| &path[at + 1..] == typed)
}

fn tight(text: &str) -> String {
    text.replace(' ', "")
}

/// Each generic argument of a Rust path, without spaces or modules: `Vec<u8>` and `i32` for
/// `<a::Cache<alloc::vec::Vec<u8>>>::get::<i32>`.
fn type_arguments(path: &str) -> Vec<String> {
    let (mut arguments, mut depth) = (Vec::<String>::new(), 0_usize);
    // The bracket that a path starts with holds a type, not arguments.
    for letter in tight(path.strip_prefix('<').unwrap_or(path)).replace("->", "=").chars() {
        match (letter, depth, arguments.last_mut()) {
            ('<', 0, _) | (',', 1, _) => arguments.push(String::new()),
            ('>', 1, _) | (_, 0, _) | (_, _, None) => {}
            (':', _, Some(argument)) => {
                let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
                argument.truncate(argument.trim_end_matches(is_word).len());
            }
            (_, _, Some(argument)) => argument.push(letter),
        }
        match letter {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    arguments
}

/// The last part of a path, which is where typing errors show.
fn leaf(path: &str) -> &str {
    path.split('(')
        .next()
        .filter(|head| !head.ends_with('.'))
        .unwrap_or(path)
        .rsplit([':', '.'])
        .next()
        .unwrap_or(path)
}

/// " Did you mean ...?" with the nearest of `known`, or nothing.
pub(crate) fn suggestions(typed: &str, known: impl Iterator<Item = String>) -> String {
    let wanted = leaf(typed).replace(['*', '?'], "").to_lowercase();
    let tolerance = (wanted.len() / 3).clamp(1, 3);
    let distance = |path: &str| {
        let candidate = leaf(path).to_lowercase();
        let is_close = candidate.len().abs_diff(wanted.len()) <= tolerance;
        let edits = is_close
            .then(|| strsim::osa_distance(&wanted, &candidate))
            .filter(|edits| *edits <= tolerance);
        edits.or_else(|| {
            (wanted.len() > 3 && candidate.contains(&wanted)).then(|| tolerance + candidate.len())
        })
    };
    let mut near: Vec<_> = known.filter_map(|path| Some((distance(&path)?, path))).collect();
    near.sort_unstable();
    near.dedup();
    let names: Vec<_> = near.iter().take(3).map(|(_, path)| format!("`{path}`")).collect();
    if names.is_empty() { String::new() } else { format!(" Did you mean {}?", names.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_arguments_lose_their_modules() {
        let path = "<a::Cache<alloc::vec::Vec<u8>, (u8, &str)> as b::Get>::get::<fn() -> i32>";
        assert_eq!(type_arguments(path), ["Vec<u8>", "(u8,&str)", "fn()=i32"]);
        let picks = |typed| Pattern::new(typed).has_type_arguments();
        assert_eq!(["f::<u8>", "Cache<K, _>::get", "<A as B>::f"].map(picks), [true, false, false]);
    }

    #[test]
    fn the_needle_is_in_every_symbol_that_the_name_matches() {
        for symbol in ["_ZNSaIcEC1Ev", "_ZNSsC1Ev", "_ZNSdD0Ev", "_ZNSoD1Ev", "_ZNKSs4sizeEv"] {
            let path = Name::demangle(symbol).path;
            assert!(
                path.starts_with("std::") && symbol.contains(Pattern::new(&path).needle),
                "{path}"
            );
        }
        assert_eq!(Pattern::new("std::panicking::try::cleanup").needle, "cleanup");
    }
}
