//! What to measure, as it is typed.

use crate::error::{Error, Result};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Functions or spans to time. Names take globs.
///
/// `FILE` is a path, looked up in the target's root first, or a library's short name (`libc`).
/// Without it, the target's executable and libraries are searched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub(crate) file: Option<String>,
    pub(crate) what: What,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum What {
    Annotated(String),
    Function(String),
    Address(u64),
    Span(Span),
    Any(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub provider: String,
    pub begin: String,
    pub end: String,
    pub key: Option<Arg>,
}

impl Probe {
    /// `[FILE:]NAME`: functions that have `#[flat::probe]`.
    pub fn annotated(spec: &str) -> Result<Self> {
        Self::with_file(spec, "[FILE:]NAME", What::Annotated)
    }

    /// `[FILE:]FUNC` or `[FILE:]0xADDR`: any function.
    pub fn uprobe(spec: &str) -> Result<Self> {
        let mut probe = Self::with_file(spec, "[FILE:]FUNC or FILE:0xADDR", What::Function)?;
        if let What::Function(name) = &probe.what
            && let Some(digits) = name.strip_prefix("0x")
        {
            let address = u64::from_str_radix(digits, 16);
            probe.what = What::Address(address.map_err(|_| usage(name, "a hexadecimal address"))?);
        }
        Ok(probe)
    }

    /// `[FILE:]PROVIDER:BEGIN,END`: from one marker to another on the same thread.
    pub fn sdt(spec: &str) -> Result<Self> {
        let wrong =
            || usage(spec, "[FILE:]PROVIDER:BEGIN,END, as in postgresql:query__start,query__done");
        let (start, end) = spec.rsplit_once(',').ok_or_else(wrong)?;
        let (rest, begin) = start.rsplit_once(':').ok_or_else(wrong)?;
        let (file, provider) =
            rest.rsplit_once(':').map_or((None, rest), |(file, name)| (Some(file), name));
        let end = end.trim();
        let end = end.strip_prefix(provider).and_then(|rest| rest.strip_prefix(':')).unwrap_or(end);
        let names = [provider, begin.trim(), end];
        if file == Some("")
            || names.iter().any(|name| name.is_empty() || name.contains([':', ',', '/']))
        {
            return Err(wrong());
        }
        let [provider, begin, end] = names.map(str::to_owned);
        Ok(Self {
            file: file.map(str::to_owned),
            what: What::Span(Span { provider, begin, end, key: None }),
        })
    }

    /// `[FILE:]NAME`: the annotated functions of this name, or else any function.
    pub fn named(spec: &str) -> Result<Self> {
        Self::with_file(spec, "[FILE:]NAME", What::Any)
    }

    /// Pairs a span's markers by this argument, across the threads of a process.
    pub fn key(mut self, key: Arg) -> Result<Self> {
        match &mut self.what {
            What::Span(Span { key: slot @ None, .. }) => *slot = Some(key),
            What::Span(_) => return Err(Error::Usage("a span takes one --key".into())),
            _ => {
                return Err(Error::Usage(
                    "--key pairs the markers of a span: put it after --sdt".into(),
                ));
            }
        }
        Ok(self)
    }

    fn with_file(spec: &str, form: &str, what: fn(String) -> What) -> Result<Self> {
        let is_single = |at: usize| !spec[..at].ends_with(':') && !spec[at + 1..].starts_with(':');
        let colon = spec.rmatch_indices(':').map(|(at, _)| at).find(|at| is_single(*at));
        let (file, name) = colon.map_or((None, spec), |at| (Some(&spec[..at]), &spec[at + 1..]));
        if file == Some("") || name.trim().is_empty() {
            return Err(usage(spec, form));
        }
        Ok(Self { file: file.map(str::to_owned), what: what(name.trim().to_owned()) })
    }
}

fn usage(text: &str, form: &str) -> Error {
    Error::Usage(format!("`{text}` is not {form}"))
}

/// An argument: `arg0`, `arg1` ... or an annotated function's parameter, with `:str` to read the
/// string that it points to. Made with [`str::parse`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub(crate) which: Which,
    pub(crate) as_text: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Which {
    Index(usize),
    Name(String),
}

impl FromStr for Arg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_suffix(":str").unwrap_or(text);
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let which = match name.strip_prefix("arg").and_then(|digits| digits.parse().ok()) {
            _ if !is_name => {
                return Err(usage(text, "an argument: write arg0, arg1:str or a parameter's name"));
            }
            Some(index) => Which::Index(index),
            None => Which::Name(name.to_owned()),
        };
        Ok(Self { which, as_text: name.len() < text.len() })
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.as_text { ":str" } else { "" };
        match &self.which {
            Which::Index(index) => write!(out, "arg{index}{suffix}"),
            Which::Name(name) => write!(out, "{name}{suffix}"),
        }
    }
}

/// How to split each probe's calls into groups. A call belongs to where it began.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum By {
    /// By process id.
    Process,
    /// By thread id.
    Thread,
    /// By CPU number.
    Cpu,
    /// By an argument's value.
    Arg(Arg),
}

impl FromStr for By {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "process" => Self::Process,
            "thread" => Self::Thread,
            "cpu" => Self::Cpu,
            _ => Self::Arg(
                text.parse()
                    .map_err(|_| usage(text, "process, thread, cpu or an argument such as arg0"))?,
            ),
        })
    }
}

impl fmt::Display for By {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process => out.write_str("process"),
            Self::Thread => out.write_str("thread"),
            Self::Cpu => out.write_str("cpu"),
            Self::Arg(argument) => argument.fmt(out),
        }
    }
}

/// How the perf engine sees an ordinary function return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReturnProbe {
    /// The trampoline where it is provably safe, and otherwise the exits.
    #[default]
    Auto,
    /// Probes on the function's exits, which leave the stack alone.
    Sites,
    /// The kernel replaces the return address. This kills a program that unwinds through it.
    Trampoline,
}

/// Parses `250ns`, `10us`, `10µs`, `1.5 ms`, `2s`, `1m` or `1h`, in any letter case.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let wrong =
        || usage(text, "a duration: write a number and one of ns, us, ms, s, m, h, as in 1.5ms");
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').ok_or_else(wrong)?,
    );
    let unit_nanos: u128 = match unit.trim_start().to_lowercase().as_str() {
        "ns" => 1,
        // The micro sign and the Greek letter look alike.
        "us" | "\u{b5}s" | "\u{3bc}s" => 1000,
        "ms" => 1_000_000,
        "s" | "sec" => 1_000_000_000,
        "m" | "min" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return Err(wrong()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| wrong())?;
    let scale = 10_u128.checked_pow(fraction.len() as u32).ok_or_else(wrong)?;
    let nanos =
        digits.checked_mul(unit_nanos).and_then(|scaled| i64::try_from(scaled / scale).ok());
    let too_long = || Error::Usage(format!("`{text}` is too long: the limit is 292 years"));
    Ok(Duration::from_nanos(nanos.ok_or_else(too_long)? as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_ends_at_the_last_single_colon() {
        for (spec, file, name) in [
            ("malloc", None, "malloc"),
            ("shop::cart::get", None, "shop::cart::get"),
            ("libc:malloc", Some("libc"), "malloc"),
            ("/a b:c/#d:ns::f(std::string)", Some("/a b:c/#d"), "ns::f(std::string)"),
        ] {
            let expected =
                Probe { file: file.map(String::from), what: What::Function(name.into()) };
            assert_eq!(Probe::uprobe(spec).unwrap(), expected);
        }
        assert_eq!(Probe::uprobe("a:0x1F").unwrap().what, What::Address(31));
        assert!(["", "libc:", ":f", "a:0xg"].iter().all(|spec| Probe::uprobe(spec).is_err()));
    }

    #[test]
    fn spans() {
        let probe = Probe::sdt("/x,y:z/pg:db:start,db:done").unwrap();
        let span =
            Span { provider: "db".into(), begin: "start".into(), end: "done".into(), key: None };
        assert_eq!(probe, Probe { file: Some("/x,y:z/pg".into()), what: What::Span(span) });
        assert!(
            ["db:start", "start,done", "db:a,", "db:a,b,c", "/pg:a,b"]
                .iter()
                .all(|spec| Probe::sdt(spec).is_err())
        );
    }

    #[test]
    fn durations() {
        let written = ["250ns", "10us", "10µs", "10 ΜS", "1.5 ms", ".5S", "1m"];
        let nanos = [250, 10_000, 10_000, 10_000, 1_500_000, 500_000_000, 60_000_000_000];
        assert_eq!(
            written.map(|text| parse_duration(text).unwrap()),
            nanos.map(Duration::from_nanos)
        );
        for text in ["10", "ms", "-1s", "1.2.3s", "1,5ms", "1e3s", "999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn an_accepted_spec_loses_no_text(spec in "[ab:,é/#]{0,10}") {
            if let Ok(Probe { file, what: What::Function(name) }) = Probe::uprobe(&spec) {
                assert_eq!(file.map_or(name.clone(), |file| format!("{file}:{name}")), spec);
            }
            if let Ok(Probe { what: What::Span(span), .. }) = Probe::sdt(&spec) {
                assert!(spec.contains(&format!("{}:{},", span.provider, span.begin)) && spec.ends_with(&span.end));
            }
        }
    }
}
