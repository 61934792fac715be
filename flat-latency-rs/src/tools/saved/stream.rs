//! Splits a file into its JSON values without holding it whole.

use crate::model::error::Error;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{self, Deserializer as _, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

/// Gives `take` the text of each value, or of each element where a value is an array.
pub(super) fn for_each_value<E: From<Error>>(
    source: impl Read,
    take: impl FnMut(&str) -> Result<(), E>,
) -> Result<(), E> {
    let mut decoding = DecodeReaderBytesBuilder::new();
    decoding.encoding(Some(encoding_rs::UTF_8)).bom_override(true);
    let mut text = BufReader::new(decoding.build(source));
    let first = first_letter(&mut text).map_err(|cause| Error::Unreadable(cause.to_string()))?;

    let mut values = Values { take, whole: 0, failure: None };
    let outcome = values.read(text, first == Some(b'['));
    if let Some(failure) = values.failure {
        return Err(failure);
    }
    let complaint = match (outcome, values.whole) {
        (Ok(()), 0) => "it holds no result".into(),
        (Ok(()), _) => return Ok(()),
        (Err(cause), _) if cause.is_io() => io::Error::from(cause).to_string(),
        (Err(cause), whole) if cause.is_eof() && (whole == 0 || first == Some(b'[')) => {
            "it is cut short: copy it again, or repeat the run".into()
        }
        (Err(cause), whole) if cause.is_eof() => format!(
            "it is cut short in its last line, after {whole} whole documents: remove that line"
        ),
        (Err(_), 0) if !matches!(first, Some(b'{' | b'[')) => {
            "it is not JSON: save results with --json, or to a name that ends in .json".into()
        }
        (Err(cause), _) => format!("its JSON is damaged: {cause}"),
    };
    Err(Error::Unreadable(complaint).into())
}

/// Skips white space, and leaves what follows it unread.
fn first_letter(text: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        match text.fill_buf()?.first().copied() {
            Some(letter) if letter.is_ascii_whitespace() => text.consume(1),
            first => return Ok(first),
        }
    }
}

struct Values<F, E> {
    take: F,
    whole: u64,
    /// A parser passes on only its own errors, so that of `take` waits here.
    failure: Option<E>,
}

impl<F: FnMut(&str) -> Result<(), E>, E> Values<F, E> {
    fn read(&mut self, text: impl Read, starts_with_array: bool) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_reader(text);
        if starts_with_array {
            parser.deserialize_seq(&mut *self)?;
        }
        for value in parser.into_iter::<Box<RawValue>>() {
            let value = value?;
            if value.get().starts_with('[') {
                serde_json::Deserializer::from_str(value.get()).deserialize_seq(&mut *self)?;
            } else {
                self.pass_on::<serde_json::Error>(&value)?;
            }
        }
        Ok(())
    }

    fn pass_on<Stop: de::Error>(&mut self, value: &RawValue) -> Result<(), Stop> {
        if let Err(failure) = (self.take)(value.get()) {
            self.failure = Some(failure);
            return Err(Stop::custom("a value was refused"));
        }
        self.whole += 1;
        Ok(())
    }
}

impl<'de, F: FnMut(&str) -> Result<(), E>, E> Visitor<'de> for &mut Values<F, E> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an array of results")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            self.pass_on(&element)?;
        }
        Ok(())
    }
}
