//! One entry, and the references that lead from it.

use super::Slice;
use super::units::Unit;
use crate::{Error, Line};
use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag};

/// No compiler makes a chain of references this long. Damage can make an endless one.
pub(super) const LONGEST_CHAIN: usize = 32;

#[derive(Clone)]
pub(super) struct Entry<'d, 'a> {
    pub unit: Unit<'d, 'a>,
    pub die: DebuggingInformationEntry<Slice<'a>>,
}

pub(super) fn endless() -> Error {
    Error::damaged("its references go round in a circle")
}

impl<'a> Entry<'_, 'a> {
    pub fn tag(&self) -> DwTag {
        self.die.tag()
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.die.attr(name)?.udata_value()
    }

    pub fn has_flag(&self, name: DwAt) -> bool {
        self.die.attr_value(name) == Some(AttributeValue::Flag(true))
    }

    /// The entry that this attribute refers to.
    pub fn follow(&self, name: DwAt) -> Result<Option<Self>, Error> {
        let Unit { info, file, .. } = self.unit;
        let entry = match self.die.attr_value(name) {
            None => return Ok(None),
            Some(AttributeValue::UnitRef(offset)) => self.unit.entry(offset),
            Some(AttributeValue::DebugInfoRef(offset)) => file.entry_at(info, offset),
            Some(AttributeValue::DebugInfoRefSup(offset)) => {
                let supplement = info.supplement.as_ref();
                supplement
                    .ok_or_else(|| Error::Missing("a supplementary file".into()))?
                    .entry_at(info, offset)
            }
            Some(AttributeValue::DebugTypesRef(signature)) => file.type_signed(info, signature),
            Some(_) => Err(Error::damaged(format!("{name} is no reference"))),
        };
        entry.map(Some)
    }

    /// This entry if it has the attribute, or else the one that it is an instance or definition of.
    pub fn having(&self, name: DwAt) -> Result<Option<Self>, Error> {
        let mut entry = self.clone();
        for _ in 0..LONGEST_CHAIN {
            if entry.die.has_attr(name) {
                return Ok(Some(entry));
            }
            entry = match entry.follow(gimli::DW_AT_abstract_origin)? {
                Some(origin) => origin,
                None => match entry.follow(gimli::DW_AT_specification)? {
                    Some(declaration) => declaration,
                    None => return Ok(None),
                },
            };
        }
        Err(endless())
    }

    pub fn text(&self, name: DwAt) -> Result<Option<&'a str>, Error> {
        let Some(entry) = self.having(name)? else { return Ok(None) };
        let value = entry.die.attr_value(name).map(|value| entry.unit.unit.attr_string(value));
        Ok(value.transpose()?.and_then(|text| str::from_utf8(text.slice()).ok()))
    }

    pub fn name(&self) -> Result<Option<&'a str>, Error> {
        self.text(gimli::DW_AT_name)
    }

    /// Its mangled name, if it has one.
    pub fn symbol(&self) -> Result<Option<&'a str>, Error> {
        match self.text(gimli::DW_AT_linkage_name)? {
            None => self.name(),
            found => Ok(found),
        }
    }

    /// `None` stands for `void`.
    pub fn type_of(&self) -> Result<Option<Self>, Error> {
        self.having(gimli::DW_AT_type)?.map_or(Ok(None), |entry| entry.follow(gimli::DW_AT_type))
    }

    pub fn children(&self) -> Result<Vec<Self>, Error> {
        let (mut tree, mut found) =
            (self.unit.unit.entries_tree(Some(self.die.offset()))?, Vec::new());
        let mut children = tree.root()?.children();
        while let Some(child) = children.next()? {
            found.push(Self { unit: self.unit, die: child.entry().clone() });
        }
        Ok(found)
    }

    /// Where it is declared, if its definition or its origin says so.
    pub fn declared_at(&self) -> Result<Option<Line>, Error> {
        let (Some(with_file), Some(with_line)) =
            (self.having(gimli::DW_AT_decl_file)?, self.having(gimli::DW_AT_decl_line)?)
        else {
            return Ok(None);
        };
        with_file.line(gimli::DW_AT_decl_file, with_line.number(gimli::DW_AT_decl_line))
    }

    /// That line, of the file which this attribute gives.
    pub fn line(&self, file: DwAt, number: Option<u64>) -> Result<Option<Line>, Error> {
        let unit = self.unit.with_lines;
        let header = unit.line_program.as_ref().map(|program| program.header());
        let (Some(header), Some(index), Some(number)) = (header, self.number(file), number) else {
            return Ok(None);
        };
        let Some(file) = header.file(index) else { return Ok(None) };
        let mut path = std::path::PathBuf::new();
        let directory = file.directory(header).map(|it| unit.attr_string(it)).transpose()?;
        for part in [unit.comp_dir, directory, Some(unit.attr_string(file.path_name())?)]
            .into_iter()
            .flatten()
        {
            path.push(&*part.to_string_lossy());
        }
        Ok(Some(Line { file: path.to_string_lossy().into_owned(), number: number as u32 }))
    }
}
