//! A span's fields, as a probe's arguments.

use crate::Value;
use crate::marker::operands::Values;
use std::fmt::{self, Write};
use std::ops::Range;
use tracing_core::field::{Field, Visit};
use tracing_core::span::Attributes;

/// The recorder numbers a probe's arguments in four bits, and keeps one number for "none".
const MAX_FIELDS: usize = 15;

/// A visitor sees each value only for a moment, so this holds copies.
#[derive(Default)]
pub(super) struct Fields {
    /// They are separated by commas.
    names: String,
    values: Vec<Copied>,
    text: String,
}

enum Copied {
    Scalar(Value<'static>),
    /// Its place in [`Fields::text`].
    Text(Range<usize>),
}

impl Fields {
    pub fn of(attributes: &Attributes) -> Self {
        let mut fields = Self::default();
        attributes.record(&mut fields);
        fields
    }

    /// `take` is given the names, and the values.
    pub fn with_values(&self, take: impl FnOnce(&str, Values)) {
        let mut values = [Value::Unsigned(0); MAX_FIELDS];
        for (value, copied) in values.iter_mut().zip(&self.values) {
            *value = match copied {
                Copied::Scalar(value) => *value,
                Copied::Text(place) => Value::Str(&self.text[place.clone()]),
            };
        }
        take(&self.names, Values { all: &values[..self.values.len()], sizes: 0 });
    }

    fn add(&mut self, field: &Field, value: Copied) {
        if self.values.len() < MAX_FIELDS && !field.name().contains(',') {
            if !self.values.is_empty() {
                self.names.push(',');
            }
            self.names.push_str(field.name());
            self.values.push(value);
        }
    }

    fn add_text(&mut self, field: &Field, text: fmt::Arguments) {
        let start = self.text.len();
        let _ = self.text.write_fmt(text);
        self.add(field, Copied::Text(start..self.text.len()));
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, Copied::Scalar(Value::Unsigned(value)));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, Copied::Scalar(Value::Signed(value)));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, Copied::Scalar(Value::F64(value)));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, Copied::Scalar(Value::Bool(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add_text(field, format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add_text(field, format_args!("{value:?}"));
    }
}
