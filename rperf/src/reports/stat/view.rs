//! The ways in which a stat report is laid out.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    People,
    /// perf's `-x`, with its separator.
    Separated(String),
    /// perf's `-j`.
    JsonLines,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub layout: Layout,
    /// Leaves the commas out of large numbers.
    pub bare_numbers: bool,
    /// The date for the comment with which perf starts a file.
    pub started_on: Option<String>,
    /// The intervals were written as they ended, so no text is left to show.
    pub already_shown: bool,
}
