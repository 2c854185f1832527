//! Whether, and how, text is coloured.

use anstyle::Effects;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// The columns that a table has to fit.
    pub width: usize,
}

impl Style {
    /// For files and pipes.
    pub const PLAIN: Self = Self { colour: false, width: 100 };

    pub fn paint(self, look: anstyle::Style, text: &str) -> String {
        if self.colour { format!("{look}{text}{look:#}") } else { text.into() }
    }

    pub fn bold(self, text: &str) -> String {
        self.paint(Effects::BOLD.into(), text)
    }

    pub fn dim(self, text: &str) -> String {
        self.paint(Effects::DIMMED.into(), text)
    }
}
