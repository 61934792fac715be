//! A function, and its parameters.

use super::DebugInfo;
use super::entry::{Entry, LONGEST_CHAIN, endless};
use super::types::type_name;
use super::units::holding;
use crate::Error;

pub(super) struct Parameter<'d, 'a> {
    pub name: &'a str,
    /// As the source has it.
    pub declared: Entry<'d, 'a>,
    /// As this copy of the function has it. A clone may have dropped it.
    pub compiled: Option<Entry<'d, 'a>>,
}

impl<'a> DebugInfo<'a> {
    pub(super) fn subprogram_at(&self, address: u64) -> Result<Option<Entry<'_, 'a>>, Error> {
        let Some(index) = self.unit_at(address)? else { return Ok(None) };
        let unit = self.compiled_unit(index)?;
        holding(unit.code()?, address).map(|offset| unit.entry(offset)).transpose()
    }

    /// The symbol of the function that is described at `address`, or else its plain name.
    pub fn symbol_at(&self, address: u64) -> Result<Option<&'a str>, Error> {
        self.subprogram_at(address)?.map_or(Ok(None), |function| function.symbol())
    }

    /// The parameters and result of the function at `address`, as in `(c: client *, flags: int) -> int`.
    pub fn signature_at(&self, address: u64) -> Result<Option<String>, Error> {
        let Some(function) = self.subprogram_at(address)? else { return Ok(None) };
        let mut parameters = Vec::new();
        for Parameter { name, declared, .. } in parameters_of(&function)? {
            let name = if name.is_empty() { "_" } else { name };
            parameters.push(format!("{name}: {}", type_name(declared.type_of()?)?));
        }
        let result = match function.type_of()? {
            None => String::new(),
            result => format!(" -> {}", type_name(result)?),
        };
        Ok(Some(format!("({}){result}", parameters.join(", "))))
    }
}

/// In the order of the source.
pub(super) fn parameters_of<'d, 'a>(
    function: &Entry<'d, 'a>,
) -> Result<Vec<Parameter<'d, 'a>>, Error> {
    let mut compiled = Vec::new();
    for entry in formal_parameters(function)? {
        compiled.push((entry.name()?, entry));
    }
    let mut parameters = Vec::new();
    for declared in formal_parameters(&first_origin(function)?)? {
        let name = declared.name()?;
        let compiled = compiled.iter().find(|(other, _)| name.is_some() && *other == name);
        parameters.push(Parameter {
            name: name.unwrap_or_default(),
            declared,
            compiled: compiled.map(|(_, entry)| entry.clone()),
        });
    }
    Ok(parameters)
}

fn first_origin<'d, 'a>(function: &Entry<'d, 'a>) -> Result<Entry<'d, 'a>, Error> {
    let mut entry = function.clone();
    for _ in 0..LONGEST_CHAIN {
        match entry.follow(gimli::DW_AT_abstract_origin)? {
            Some(origin) => entry = origin,
            None => return Ok(entry),
        }
    }
    Err(endless())
}

fn formal_parameters<'d, 'a>(function: &Entry<'d, 'a>) -> Result<Vec<Entry<'d, 'a>>, Error> {
    const MAX_PARAMETERS: usize = 256;
    let mut children = function.children()?;
    // Go lists results as parameters, with this flag.
    children.retain(|it| {
        it.tag() == gimli::DW_TAG_formal_parameter && !it.has_flag(gimli::DW_AT_variable_parameter)
    });
    children.truncate(MAX_PARAMETERS);
    Ok(children)
}
