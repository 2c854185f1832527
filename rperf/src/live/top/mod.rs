//! `rperf top`: the cores' budget and the worst locks, refreshed as they change.

mod help;
mod keys;
mod page;
mod state;
mod terminal;
mod totals;

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::state::COLUMNS;
use self::{keys::Key, state::State, terminal::Terminal};
use super::watch::{Analyses, Watch};
use crate::exit::Status;
use crate::recorder::Recorder;
use crate::reports::lock::{Options, Report, View};
use crate::targets::TargetSpec;

/// Returns the totals, and the status of the command.
pub async fn run(
    spec: TargetSpec,
    options: Options,
    view: View,
    delay: Duration,
    shows_budget: bool,
) -> Result<(Report, Status)> {
    Terminal::check()?;
    // Before the screen changes, so that a command that cannot run is still heard of afterwards.
    let recorder = Recorder::prepare(spec)?;
    let mut watch =
        Watch::start(recorder, options, Analyses { budget: shows_budget, ..Analyses::default() })?;
    let mut state = State::new(view);
    let shown = show(&mut state, &mut watch, delay).await;
    let (last, status) = watch.finish().await?;
    state.add(last);
    shown?;
    Ok((state.totals.map(|totals| totals.locks).unwrap_or_default(), status))
}

async fn show(state: &mut State, watch: &mut Watch, delay: Duration) -> Result<()> {
    let mut terminal = Terminal::take().context("cannot draw on the terminal")?;
    let mut ticks = interval_at(Instant::now() + delay, delay);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let target = &watch.recorder().session.target;
        terminal
            .draw(|frame| page::draw(frame, state, &target.description))
            .context("cannot draw on the terminal")?;
        // A command writes to the same terminal.
        let redraw = (!target.spec.command.is_empty()).then_some(Key::Redraw);
        let keys_or_tick = async {
            tokio::select! {
                biased;
                keys = terminal.keys() => Some(keys),
                _ = ticks.tick() => None,
            }
        };
        let keys = match watch.run_until(keys_or_tick).await {
            ControlFlow::Break(_) => return Ok(()),
            ControlFlow::Continue(Some(keys)) => keys,
            ControlFlow::Continue(None) => {
                state.add(watch.take_interval().await?);
                Vec::from_iter(redraw)
            }
        };
        for key in keys {
            match key {
                Key::Quit => return Ok(()),
                Key::Redraw => terminal.forget_screen()?,
                Key::Suspend => terminal.suspend()?,
                _ => state.press(key),
            }
        }
    }
}
