//! Exit codes, and the errors that have their own.

use std::fmt;

/// How a command that ran to its end turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const DONE: Self = Self(0);
    pub const COULD_NOT_MEASURE: Self = Self(1);
    pub const BAD_USAGE: Self = Self(2);
    pub const GATE_TRIPPED: Self = Self(3);
    pub const CANNOT_RUN: Self = Self(126);
    pub const NOT_FOUND: Self = Self(127);

    pub fn of_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<Failure>() {
            Some(failure) => failure.status,
            None if error.is::<Usage>() => Self::BAD_USAGE,
            None => Self::COULD_NOT_MEASURE,
        }
    }

    /// The first of the two that is a failure. A watched command's status goes ahead of a gate's.
    pub fn or(self, other: Self) -> Self {
        if self == Self::DONE { other } else { self }
    }
}

/// An error in what the user typed.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A command that failed so that there is nothing to report.
#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Like `anyhow::bail!`, for exit code 2.
macro_rules! bail_usage {
    ($($arg:tt)*) => {
        return Err($crate::exit::Usage(format!($($arg)*)).into())
    };
}
pub(crate) use bail_usage;
