//! Progress, warnings and errors, which all go to standard error.

use std::io::{IsTerminal, Write};

use super::printable;

/// Unlike `eprintln!`, this does not panic when standard error is closed.
pub fn note(message: &str) {
    let lines: Vec<_> = message.lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "rperf: {}", lines.join("\n  "));
}

pub fn warn(message: &str) {
    note(&format!("warning: {}", printable(message)));
}

/// Says what is going on, but only to a person at a terminal.
pub fn progress(message: &str) {
    if std::io::stderr().is_terminal() {
        note(message);
    }
}
