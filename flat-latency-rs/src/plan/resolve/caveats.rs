//! Warns where the calls of a symbol are not those of the function in the source.

use super::Resolver;
use super::functions::Match;
use crate::model::phrases::some_of;
use crate::model::warning::WarningCode;
use crate::spec::pattern::Pattern;
use crate::symbols::binaries::has_short_name;
use crate::symbols::decode::Code;
use crate::symbols::name::{Language, Name};
use sdt_reader::Function;
use std::collections::{BTreeMap, BTreeSet};

impl Resolver<'_> {
    /// `timed` are the functions that `pattern` has brought into the run.
    pub(super) fn note_caveats(&mut self, pattern: &Pattern, timed: &[Match]) {
        let (mut twins, mut parts) = (Remarks::new(), Remarks::new());
        for in_file in timed.chunk_by(|one, other| one.file == other.file) {
            let code = &self.files[in_file[0].file];
            let all_parts = Vec::from_iter(
                parts_in(code).map(|part| (Name::demangle(part.symbol).full, part.symbol)),
            );
            for found in in_file {
                let remark = |all: &mut Remarks, other: String| {
                    all.entry(found.name.path.clone()).or_default().insert(other)
                };
                for twin in code
                    .at(found.function.address)
                    .iter()
                    .filter_map(|other| as_twin(code, &found.name.path, &found.function, other))
                {
                    remark(&mut twins, twin);
                }
                for (_, part) in all_parts
                    .iter()
                    .filter(|(owner, _)| !found.name.is_fragment && *owner == found.name.full)
                {
                    remark(&mut parts, part.to_string());
                }
                self.inlining.add(found);
            }
            if pattern.has_type_arguments()
                && in_file.iter().all(|found| {
                    found.name.language == Language::Rust
                        && !found.name.is_instance
                        && !found.name.path.contains('<')
                })
            {
                let name = &in_file[0].name.path;
                self.builder.warn(WarningCode::SharedCode, format!(
                    "every instance of {name} is timed, since its symbols do not tell them apart. Those of -Csymbol-mangling-version=v0 do"
                ));
            }
        }
        if let Some((name, others, more)) = first_of(&twins) {
            self.builder.warn(WarningCode::SharedCode, format!(
                "{name} has the same address as {others}, whose calls are counted as its own{more}. A linker's --icf, or the compiler, folds functions whose code is the same"
            ));
        }
        if let Some((name, others, more)) = first_of(&parts) {
            self.builder.warn(WarningCode::SplitFunction, format!(
                "{name} was split, and the callers that have inlined its start are missed: they return early or call {others}, which can be timed by that name{more}"
            ));
        }
    }
}

/// Some other symbols, for each function that a warning is about.
type Remarks = BTreeMap<String, BTreeSet<String>>;

/// The first function, its other symbols, and a clause about the remaining functions.
fn first_of(remarks: &Remarks) -> Option<(&str, String, String)> {
    let (name, others) = remarks.first_key_value()?;
    let rest = Vec::from_iter(remarks.keys().skip(1));
    let more =
        if rest.is_empty() { String::new() } else { format!("; likewise {}", some_of(&rest)) };
    Some((name, some_of(&Vec::from_iter(others)), more))
}

/// What is left of the functions whose first tests were inlined.
pub(super) fn parts_in<'a, 'b>(code: &'a Code<'b>) -> impl Iterator<Item = &'a Function<'b>> {
    let is_part = |function: &&Function| {
        function.symbol.contains(".part.") && !function.symbol.contains(".cold")
    };
    code.functions()
        .unwrap_or_default()
        .iter()
        .filter(is_part)
        .filter(|it| Name::demangle(it.symbol).is_fragment)
}

/// The name of `other`, if that is another function of the source than `own`, whose probe is called `probe`.
/// A library gives one function several names, which differ in their prefixes and in a closing `64`.
pub(super) fn as_twin(
    code: &Code,
    probe: &str,
    own: &Function,
    other: &Function,
) -> Option<String> {
    if other.symbol == own.symbol || other.size == 0 || other.is_superseded {
        return None;
    }
    let (own, name) = (Name::demangle(own.symbol), Name::demangle(other.symbol));
    let is_same = match name.language {
        Language::Plain => {
            let [own, other] = [&own.path, &name.path].map(|path| path.trim_end_matches("64"));
            let is_private_name = |long: &str, short| long.starts_with('_') && long.contains(short);
            let is_in_libc =
                || ["libc", "libm"].iter().any(|name| has_short_name(&code.binary.open.path, name));
            own == other
                || is_private_name(own, other)
                || is_private_name(other, own)
                || other.starts_with('_') && is_in_libc()
        }
        // The instances of a generic are one probe, unless one was picked.
        _ if probe == own.full => name.full == own.full,
        _ => name.path == own.path,
    };
    (!is_same).then_some(if name.path == own.path { name.full } else { name.path })
}
