//! A progress bar on standard error, if that is a terminal. It has no thread of its own, so the
//! workers can be forked while it shows.

use std::cell::Cell;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const PARTS_OF_A_STEP: u64 = 1000;

pub struct Progress {
    bar: ProgressBar,
    begun: Cell<u64>,
}

impl Progress {
    pub fn new(steps: usize, quiet: bool) -> Self {
        let bar = match quiet {
            true => ProgressBar::hidden(),
            false => ProgressBar::new(steps as u64 * PARTS_OF_A_STEP),
        };
        let style = ProgressStyle::with_template("[{bar:24}] {percent:>3}% {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("=> ");
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            begun: Cell::new(0),
        }
    }

    pub fn begin(&self, step: &str) {
        self.bar.set_position(self.begun.replace(self.begun.get() + 1) * PARTS_OF_A_STEP);
        self.bar.set_message(step.to_owned());
    }

    /// `done` is the share of the current step, from 0 to 1.
    pub fn show(&self, done: f64) {
        let steps = self.begun.get().saturating_sub(1) as f64 + done.min(1.0);
        self.bar.set_position((steps * PARTS_OF_A_STEP as f64) as u64);
    }
}
