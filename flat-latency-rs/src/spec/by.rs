//! Splitting calls into groups.

use super::{Arg, usage};
use crate::model::error::{Error, Result};
use std::fmt;
use std::str::FromStr;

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
            _ => Self::Arg(text.parse().map_err(|error| match error {
                Error::Usage(_) => usage(
                    text,
                    "process, thread, cpu or an argument such as arg0, arg0+8:str or 'c->name'",
                ),
                other => other,
            })?),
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
