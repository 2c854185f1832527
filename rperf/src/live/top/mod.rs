//! `rperf top`: the worst locks, refreshed as they change.

mod keys;
mod page;
mod state;
mod terminal;
mod totals;

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::state::COLUMNS;
use self::{keys::Key, state::State, terminal::Terminal};
use crate::exit::Status;
use crate::reports::lock::{Capture, Options, Report, View};
use crate::target::{Target, TargetSpec};

/// Returns the totals, and the status of the command.
pub async fn run(
    spec: TargetSpec,
    options: Options,
    view: View,
    delay: Duration,
) -> Result<(Report, Status)> {
    Terminal::check()?;
    let mut target = Target::prepare(spec)?;
    let mut capture = Capture::attach(&target, options)?;
    let mut state = State::new(view);
    // Before the screen changes, so that a command that cannot run is still heard of afterwards.
    capture.start(&mut target);
    let shown = show(&mut state, &mut capture, &mut target, delay).await;
    state.add(capture.finish(&target));
    let status = target.finish().await.status;
    shown.context("cannot draw on the terminal")?;
    Ok((state.totals.unwrap_or_default(), status))
}

async fn show(
    state: &mut State,
    capture: &mut Capture,
    target: &mut Target,
    delay: Duration,
) -> Result<()> {
    let mut terminal = Terminal::take()?;
    let mut ticks = interval_at(Instant::now() + delay, delay);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        terminal.draw(|frame| page::draw(frame, state, &target.description))?;
        let keys = tokio::select! {
            biased;
            _ = target.ended() => return Ok(()),
            keys = terminal.keys() => keys,
            _ = ticks.tick() => {
                state.add(capture.take_report(target));
                // A command writes to the same terminal.
                Vec::from_iter((!target.spec.command.is_empty()).then_some(Key::Redraw))
            }
            () = capture.gather() => Vec::new(),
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
