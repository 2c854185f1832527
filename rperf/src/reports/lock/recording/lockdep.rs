//! Follows the events of a `CONFIG_LOCK_STAT` kernel: acquire, contended, acquired and release.

use rustc_hash::FxHashMap;

use super::tally::{Label, PartId, Tally, Wait};
use super::task::Task;
use crate::sources::perf_data::sample::Sample;
use crate::sources::perf_data::tracepoints::Tracepoint;

pub const NEEDED: &str = "lock:lock_acquired";
/// In the flags of `lock_acquire`. The other is for a trylock.
const READ: u64 = 2;
/// Of one lock by one thread, as with RCU. Deeper ones are releases that went unseen.
const DEEPEST_NESTING: usize = 48;

/// From `lock_acquire` to `lock_release`.
struct Attempt {
    part: PartId,
    flags: u64,
    /// A reader or a trylock counts at once, since some never announce that they have acquired.
    held_since: Option<u64>,
    wait: Option<Wait>,
}

/// The attempts that are under way, by thread and lock, innermost last.
#[derive(Default)]
pub struct Lockdep(FxHashMap<(Task, u64), Vec<Attempt>>);

impl Lockdep {
    /// `None` if the event lacks a field.
    pub fn take(&mut self, event: &Tracepoint, sample: &Sample, tally: &mut Tally) -> Option<()> {
        let Some(step) = event.name.strip_prefix("lock:lock_") else { return Some(()) };
        let (address, time) = (event.number(sample.raw, "lockdep_addr")?, sample.time);
        let key = (Task::of(sample), address);
        if step == "acquire" {
            let label = Label::Name(event.text(sample.raw, "name")?.into());
            let part = tally.part(address, sample.tid, label);
            self.acquire(key, part, event.number(sample.raw, "flags")?, time, tally);
            return Some(());
        }
        // Without an attempt, the event belongs to one from before the recording.
        let Some(attempts) = self.0.get_mut(&key) else { return Some(()) };
        let attempt = attempts.last_mut()?;
        match step {
            "contended" => {
                tally.count_acquired(attempt.part, -i64::from(attempt.held_since.take().is_some()));
                attempt.wait = Some(Wait::begin(attempt.part, sample));
            }
            "acquired" => {
                tally.count_acquired(
                    attempt.part,
                    attempt.held_since.replace(time).is_none().into(),
                );
                attempt.wait.take().into_iter().for_each(|wait| tally.end(wait, time, true));
            }
            "release" => {
                match attempts.pop()? {
                    Attempt { wait: Some(wait), .. } => tally.end(wait, time, false),
                    Attempt { part, held_since: Some(since), .. } => {
                        tally.count_hold(part, time.saturating_sub(since))
                    }
                    _ => {}
                }
                if attempts.is_empty() {
                    self.0.remove(&key);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn acquire(
        &mut self,
        key: (Task, u64),
        part: PartId,
        flags: u64,
        time: u64,
        tally: &mut Tally,
    ) {
        let attempts = self.0.entry(key).or_default();
        // Only readers nest. Otherwise a release went unseen, as one does while a thread that is
        // recorded on its own is switched out. As in perf, the new attempt is not counted.
        if attempts.last().is_some_and(|outer| outer.flags == 0 || flags & READ == 0) {
            self.0.remove(&key);
            return tally.lose("broken_lock_sequences", 1);
        }
        let held_since = (flags != 0).then_some(time);
        tally.count_acquired(part, held_since.is_some().into());
        attempts.truncate(DEEPEST_NESTING);
        attempts.push(Attempt { part, flags, held_since, wait: None });
    }

    fn take_waits(&mut self) -> impl Iterator<Item = Wait> {
        std::mem::take(&mut self.0).into_values().flatten().filter_map(|attempt| attempt.wait)
    }

    /// Returns how many waits were under way.
    pub fn forget(&mut self) -> u64 {
        self.take_waits().count() as u64
    }

    pub fn finish(mut self, time: u64, tally: &mut Tally) {
        self.take_waits().for_each(|wait| tally.leave_open(wait, time));
    }
}
