//! Why no function has a name.

use super::caveats::parts_in;
use super::{Resolver, inlining};
use crate::model::error::Error;
use crate::spec::pattern::{Pattern, suggestions};
use crate::symbols::binaries::{Binary, has_short_name};
use crate::symbols::name::Name;
use sdt_reader::Function;

/// Since glibc 2.34, these libraries are empty.
const MERGED_INTO_LIBC: [&str; 5] = ["libanl", "libdl", "libpthread", "librt", "libutil"];

impl Resolver<'_> {
    /// It first reads the sources of names that are slow. If one has it, the plan must be made again.
    pub(super) fn no_function(&mut self, typed: &str, scope: &[usize]) -> Error {
        let (pattern, mut unread) = (Pattern::new(typed), String::new());
        for binary in scope.iter().map(|file| self.files[*file].binary) {
            match binary.read_further_names() {
                Ok(true)
                    if binary
                        .functions()
                        .is_ok_and(|all| all.iter().any(|it| pattern.name_of(it).is_some())) =>
                {
                    self.has_new_names = true;
                    return Error::NotFound(typed.into());
                }
                Err(cause) if unread.is_empty() => {
                    unread = format!(" {}.", binary.symbols_error(cause))
                }
                _ => {}
            }
        }
        let place = self.describe(scope);
        if let Some(text) =
            self.only_in_parts(&pattern, scope).or_else(|| self.only_inlined(&pattern, scope))
        {
            return Error::NotFound(format!(
                "`{typed}` has no code of its own in {place}: {text}."
            ));
        }
        if let Some(file) = self.elsewhere(&pattern, scope) {
            return Error::NotFound(format!(
                "no function `{typed}` in {place}. It is in {file}: write {file}:{typed}."
            ));
        }
        if let Some((_, cause)) = self.unreadable.first() {
            return Error::NotFound(format!(
                "no function `{typed}` in the files that could be read: {cause}."
            ));
        }
        let functions =
            scope.iter().flat_map(|file| self.files[*file].functions().unwrap_or_default());
        let names = functions
            .map(|function| Name::demangle(function.symbol))
            .filter(|name| !name.is_fragment);
        let near = suggestions(
            typed,
            names.map(|name| {
                if name.is_instance && pattern.has_type_arguments() { name.full } else { name.path }
            }),
        );
        let cure = scope.first().map_or_else(String::new, |file| cure(self.files[*file].binary));
        Error::NotFound(format!(
            "no function `{typed}` in {place}.{near}{unread}{cure} If it is in another file, write FILE:FUNC."
        ))
    }

    fn only_in_parts(&self, pattern: &Pattern, scope: &[usize]) -> Option<String> {
        let mut parts = scope.iter().flat_map(|file| parts_in(&self.files[*file]));
        let part =
            parts.find(|part| pattern.names_probe(&Name::demangle(part.symbol).path))?.symbol;
        Some(format!(
            "its start is inlined into its callers, and the rest is {part}. That can be timed by that name, without the calls that return early"
        ))
    }

    fn only_inlined(&self, pattern: &Pattern, scope: &[usize]) -> Option<String> {
        let is_wanted = |symbol: &str| pattern.name_of(&Function::new(symbol, 0, 0)).is_some();
        scope.iter().find_map(|file| {
            let places =
                self.files[*file].debug_info().ok()??.inlinings(is_wanted, &[], u64::MAX).ok()?;
            (!places.is_empty())
                .then(|| format!("it is always inlined, and {}", inlining::advice(&places)))
        })
    }

    /// A file that has the function, and that the search was told to leave out.
    fn elsewhere(&self, pattern: &Pattern, scope: &[usize]) -> Option<String> {
        let others = Vec::from_iter((0..self.files.len()).filter(|file| !scope.contains(file)));
        let found = self.matching(pattern, &others).ok()?;
        let path = &self.files[found.first().filter(|_| !pattern.is_glob())?.file].binary.open.path;
        Some(path.file_name()?.to_string_lossy().into_owned())
    }
}

fn cure(binary: &Binary) -> String {
    let file = binary.open.name();
    if MERGED_INTO_LIBC.iter().any(|name| has_short_name(&binary.open.path, name)) {
        " Since glibc 2.34, that library's functions are in libc: write libc:FUNC.".into()
    } else if binary.is_stripped() && !binary.go_table().is_ok_and(|table| table.is_some()) {
        format!(
            " {file} is stripped: install its debug symbols, set DEBUGINFOD_URLS, or give an address as FILE:0xADDR."
        )
    } else if binary.is_go() {
        " If it was inlined away, mark it //go:noinline.".into()
    } else if binary.has_dwarf() {
        String::new()
    } else {
        " If it was inlined away, mark it #[flat::probe] or #[inline(never)].".into()
    }
}
