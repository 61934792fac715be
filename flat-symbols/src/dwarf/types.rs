//! Types: their names, sizes and members.

use super::entry::{Entry, LONGEST_CHAIN, endless};
use super::units::Unit;
use crate::Error;
use gimli::{AttributeValue, DwTag, Operation};

const ALIASES: [DwTag; 5] = [
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_const_type,
    gimli::DW_TAG_volatile_type,
    gimli::DW_TAG_restrict_type,
    gimli::DW_TAG_atomic_type,
];
const POINTERS: [DwTag; 3] =
    [gimli::DW_TAG_pointer_type, gimli::DW_TAG_reference_type, gimli::DW_TAG_rvalue_reference_type];
const RECORDS: [DwTag; 3] =
    [gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type, gimli::DW_TAG_union_type];
/// The most entries that are looked at for the members of one type.
const MAX_MEMBERS: usize = 10_000;

/// A type without its aliases and qualifiers.
#[derive(Clone)]
pub(super) struct Type<'d, 'a>(pub Entry<'d, 'a>);

pub(super) struct Member<'d, 'a> {
    pub name: &'a str,
    pub entry: Entry<'d, 'a>,
    /// From the start of the type that was asked for its members.
    pub bit_offset: u64,
    /// Set for a bit field.
    pub bits: Option<u64>,
}

impl<'d, 'a> Type<'d, 'a> {
    /// The type of a parameter, member or element, or what a pointer points to. `None` is `void`.
    pub fn of(entry: &Entry<'d, 'a>) -> Result<Option<Self>, Error> {
        let mut next = entry.type_of()?;
        for _ in 0..LONGEST_CHAIN {
            next = match next {
                Some(alias) if ALIASES.contains(&alias.tag()) => alias.type_of()?,
                Some(stub) if stub.die.has_attr(gimli::DW_AT_signature) => {
                    stub.follow(gimli::DW_AT_signature)?
                }
                found => return Ok(found.map(Self)),
            };
        }
        Err(endless())
    }

    pub fn is_pointer(&self) -> bool {
        POINTERS.contains(&self.0.tag())
    }

    /// Whether it fits one integer register. A pointer does too.
    pub fn is_integer(&self) -> bool {
        let is_scalar =
            [gimli::DW_TAG_base_type, gimli::DW_TAG_enumeration_type].contains(&self.0.tag());
        self.is_pointer()
            || is_scalar && self.encoding() != Some(gimli::DW_ATE_float) && self.size() <= Some(8)
    }

    /// The length of an array of one dimension, if it is fixed.
    pub fn elements(&self) -> Result<Option<u64>, Error> {
        let [range] = &self.0.children()?[..] else { return Ok(None) };
        Ok(range
            .number(gimli::DW_AT_count)
            .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1)))
    }

    pub fn is_record(&self) -> bool {
        RECORDS.contains(&self.0.tag())
    }

    pub fn is_array(&self) -> bool {
        self.0.tag() == gimli::DW_TAG_array_type
    }

    pub fn encoding(&self) -> Option<gimli::DwAte> {
        match self.0.die.attr_value(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => Some(encoding),
            _ => None,
        }
    }

    /// That of an array is not known.
    pub fn size(&self) -> Option<u64> {
        self.0.number(gimli::DW_AT_byte_size).or(self.is_pointer().then_some(8))
    }

    pub fn name(&self) -> Result<String, Error> {
        type_name(Some(self.0.clone()))
    }

    /// A unit often only declares what it passes pointers to. Another unit then has the members.
    pub fn defined(&self) -> Result<Self, Error> {
        if !self.0.has_flag(gimli::DW_AT_declaration) {
            return Ok(self.clone());
        }
        let (info, name) = (self.0.unit.info, self.0.name()?);
        let is_itself = |(record, _): &(Self, _)| record.0.die.offset() == self.0.die.offset();
        let scope =
            records_named(self.0.unit, name)?.into_iter().find(is_itself).map(|(_, scope)| scope);
        let own = (0..info.units.len()).map(|index| info.compiled_unit(index));
        let shared = info
            .supplement
            .iter()
            .flat_map(|file| (0..file.len()).map(|index| file.open(info, index)));
        let mut found = None::<Self>;
        for unit in own.chain(shared) {
            for (record, its_scope) in records_named(unit?, name)? {
                if record.0.has_flag(gimli::DW_AT_declaration) || Some(its_scope) != scope {
                    continue;
                }
                if found.get_or_insert_with(|| record.clone()).layout()? != record.layout()? {
                    return Err(Error::Argument(format!(
                        "has a type `{}`, and the file has several of that name",
                        self.name()?
                    )));
                }
            }
        }
        let name = self.name()?;
        found.ok_or_else(|| {
            Error::Argument(format!(
                "has a type `{name}` that the file does not describe: use offsets"
            ))
        })
    }

    /// The name and place of each of its own members.
    fn layout(&self) -> Result<Vec<(&'a str, Option<u64>)>, Error> {
        let mut layout = Vec::new();
        for member in self.0.children()? {
            if member.tag() == gimli::DW_TAG_member && !member.has_flag(gimli::DW_AT_declaration) {
                layout.push((member.name()?.unwrap_or_default(), bit_offset(&member)));
            }
        }
        Ok(layout)
    }

    /// Its own members, and then those of its base classes and of its unnamed members.
    pub fn members(&self) -> Result<Vec<Member<'d, 'a>>, Error> {
        let (mut members, mut seen) = (Vec::new(), 0);
        let mut pending = std::collections::VecDeque::from([(self.defined()?, 0_u64)]);
        while let Some((record, start)) = pending.pop_front() {
            for entry in record.0.children()? {
                seen += 1;
                if seen > MAX_MEMBERS {
                    return Err(endless());
                }
                let is_part =
                    [gimli::DW_TAG_member, gimli::DW_TAG_inheritance].contains(&entry.tag());
                // A static member is only declared, and a virtual base has no fixed place.
                if !is_part || entry.has_flag(gimli::DW_AT_declaration) {
                    continue;
                }
                let Some(offset) = bit_offset(&entry) else { continue };
                let (bit_offset, bits) =
                    (start.wrapping_add(offset), entry.number(gimli::DW_AT_bit_size));
                match entry.name()? {
                    Some(name) => members.push(Member { name, entry, bit_offset, bits }),
                    None => pending.extend(
                        Self::of(&entry)?.filter(Self::is_record).map(|it| (it, bit_offset)),
                    ),
                }
            }
        }
        Ok(members)
    }
}

/// A unit's records of this name, each with the names of the namespaces and records around it.
fn records_named<'d, 'a>(
    unit: Unit<'d, 'a>,
    wanted: Option<&str>,
) -> Result<Vec<(Type<'d, 'a>, Vec<&'a str>)>, Error> {
    let (mut found, mut around) = (Vec::new(), Vec::<(isize, &str)>::new());
    for (offset, depth) in unit.find(&[&RECORDS[..], &[gimli::DW_TAG_namespace]].concat())? {
        let entry = unit.entry(offset)?;
        let name = entry.name()?;
        // Whatever lies deeper than its parent's children is inside something else, such as a function.
        around.truncate(around.partition_point(|(outer, _)| *outer < depth));
        if name == wanted
            && entry.tag() != gimli::DW_TAG_namespace
            && around.len() < LONGEST_CHAIN
            && depth == around.len() as isize + 1
        {
            found.push((Type(entry), around.iter().map(|(_, name)| *name).collect()));
        }
        around.push((depth, name.unwrap_or_default()));
    }
    Ok(found)
}

fn bit_offset(member: &Entry) -> Option<u64> {
    if let Some(bits) = member.number(gimli::DW_AT_data_bit_offset) {
        return Some(bits);
    }
    let bytes = match member.die.attr(gimli::DW_AT_data_member_location) {
        None => 0,
        Some(place) => place.udata_value().or_else(|| {
            match place.exprloc_value()?.operations(member.unit.unit.encoding()).next() {
                Ok(Some(Operation::PlusConstant { value })) => Some(value),
                _ => None,
            }
        })?,
    };
    // Before DWARF 5, a bit field's place counts from the high end of its storage.
    let within = match member.die.attr(gimli::DW_AT_bit_offset) {
        None => 0,
        Some(from_top) => {
            let from_top = from_top.udata_value().or(from_top.sdata_value().map(|it| it as u64))?;
            let storage = member.number(gimli::DW_AT_byte_size)?.wrapping_mul(8);
            storage.wrapping_sub(from_top).wrapping_sub(member.number(gimli::DW_AT_bit_size)?)
        }
    };
    Some(bytes.wrapping_mul(8).wrapping_add(within))
}

/// As the source has it, or nearly.
pub(super) fn type_name(mut next: Option<Entry>) -> Result<String, Error> {
    let (mut before, mut after) = (String::new(), String::new());
    for _ in 0..LONGEST_CHAIN {
        let Some(entry) = next else { return Ok(format!("{before}void{after}")) };
        let name = match (entry.name()?, entry.tag()) {
            (Some(name), _) => Some(name),
            (_, gimli::DW_TAG_subroutine_type) => Some("function"),
            (_, gimli::DW_TAG_enumeration_type) => Some("enum"),
            (_, tag) if RECORDS.contains(&tag) => Some("struct"),
            _ => None,
        };
        match (name, entry.tag()) {
            (Some(name), _) => return Ok(format!("{before}{name}{}", after.replace("* *", "**"))),
            (_, gimli::DW_TAG_pointer_type) => after.insert_str(0, " *"),
            (_, gimli::DW_TAG_reference_type) => after.insert_str(0, " &"),
            (_, gimli::DW_TAG_rvalue_reference_type) => after.insert_str(0, " &&"),
            (_, gimli::DW_TAG_array_type) => after.insert_str(0, "[]"),
            // A pointer that is itself constant tells a caller nothing.
            (_, gimli::DW_TAG_const_type)
                if !entry.type_of()?.is_some_and(|it| POINTERS.contains(&it.tag())) =>
            {
                before = "const ".into()
            }
            _ => {}
        }
        next = entry.type_of()?;
    }
    Err(endless())
}
