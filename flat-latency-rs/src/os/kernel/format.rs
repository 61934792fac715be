//! The layout of a trace event's records, as its `format` file in tracefs gives it.

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Format {
    pub id: u64,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    /// The type as C spells it: `unsigned long`, `char[16]`.
    pub type_name: String,
    pub offset: usize,
    pub size: usize,
    pub is_signed: bool,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    Scalar,
    /// An array of this many elements, or 0 if the format spells that as an expression.
    Array(usize),
    /// The field holds a length, above an offset from the start of the record.
    Located,
    /// Like `Located`, but the offset is counted from the end of the field.
    Relative,
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        let id = text.lines().find_map(|line| line.strip_prefix("ID: "))?.trim().parse().ok()?;
        Some(Self { id, fields: text.lines().filter_map(Field::parse).collect() })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Returns the fields, without those that every event has.
    pub fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields
            .iter()
            .filter(|field| !field.name.starts_with("common_") && field.name != "__syscall_nr")
    }
}

impl Field {
    fn parse(line: &str) -> Option<Self> {
        let (declaration, rest) = line.trim_start().strip_prefix("field:")?.split_once(';')?;
        let number =
            |key| rest.split_once(key)?.1.split_once(';')?.0.parse::<u16>().ok().map(usize::from);
        let (declared, length) =
            match declaration.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
                Some((declared, length)) => (declared, Some(length)),
                None => (declaration, None),
            };
        let (type_name, name) = declared.split_at(declared.rfind([' ', '*'])? + 1);
        let (storage, type_name) = match (type_name.trim().split_once(' '), length) {
            (Some(("__data_loc", rest)), _) => (Storage::Located, rest.into()),
            (Some(("__rel_loc", rest)), _) => (Storage::Relative, rest.into()),
            (_, Some(length)) => (
                Storage::Array(length.parse().unwrap_or(0)),
                format!("{}[{length}]", type_name.trim()),
            ),
            (_, None) => (Storage::Scalar, type_name.trim().into()),
        };
        Some(Self {
            name: name.into(),
            type_name,
            offset: number("offset:")?,
            size: number("size:")?,
            is_signed: number("signed:")? == 1,
            storage,
        })
    }

    pub fn is_text(&self) -> bool {
        self.type_name.trim_start_matches("const ").starts_with("char[")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_field() {
        let declarations = [
            "char comm[16]",
            "__data_loc char[] name",
            "const char * path",
            "void *call",
            "__u8 addr[sizeof(struct in6)]",
        ];
        let lines =
            declarations.map(|field| format!("\tfield:{field};\toffset:8;\tsize:4;\tsigned:0;\n"));
        let format =
            Format::parse(&format!("ID: 7\n{}print fmt: \"field:\"", lines.concat())).unwrap();
        assert_eq!(
            Vec::from_iter(format.fields.iter().map(|field| (
                &*field.name,
                field.storage,
                field.is_text()
            ))),
            [
                ("comm", Storage::Array(16), true),
                ("name", Storage::Located, true),
                ("path", Storage::Scalar, false),
                ("call", Storage::Scalar, false),
                ("addr", Storage::Array(0), false)
            ]
        );
    }

    proptest::proptest! {
        #[test]
        fn a_cut_format_gives_the_right_offset_or_none(id: u16, offset: u16, cut in 0..120_usize) {
            let text = format!("name: hits\nID: {id}\nformat:\n\tfield:u32 xsite;\toffset:1;\n\tfield:u32 site;\toffset:{offset};\tsize:4;\tsigned:0;\n");
            let read = |text| Format::parse(text).and_then(|format| Some((format.id, format.field("site")?.offset)));
            let expected = Some((id.into(), offset.into()));
            assert_eq!(read(&text), expected);
            assert!([None, expected].contains(&read(&text[..cut.min(text.len())])));
        }
    }
}
