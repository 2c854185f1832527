//! Exit codes, and how an error becomes one.

use std::fmt;
use std::process::ExitCode;

use crate::output::console;

/// How a command that ran to its end turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const DONE: Self = Self(0);
    pub const COULD_NOT_MEASURE: Self = Self(1);
    pub const BAD_USAGE: Self = Self(2);
    pub const GATE_TRIPPED: Self = Self(3);

    /// The first of the two that is a failure. A watched command's status goes ahead of a gate's.
    pub fn or(self, other: Self) -> Self {
        if self == Self::DONE { other } else { self }
    }
}

/// An error in what the user typed. Any other error means that rperf could not measure.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Like `anyhow::bail!`, for exit code 2.
macro_rules! bail_usage {
    ($($arg:tt)*) => {
        return Err($crate::exit::Usage(format!($($arg)*)).into())
    };
}
pub(crate) use bail_usage;

pub fn code(outcome: anyhow::Result<Status>) -> ExitCode {
    let status = outcome.unwrap_or_else(|error| {
        console::note(&format!("{error:#}"));
        if error.is::<Usage>() { Status::BAD_USAGE } else { Status::COULD_NOT_MEASURE }
    });
    ExitCode::from(status.0)
}
