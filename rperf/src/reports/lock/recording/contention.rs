//! Pairs `contention_begin` with `contention_end`.

use rperf_common::lock::kind::MUTEX;
use rustc_hash::FxHashMap;

use super::tally::{Label, Tally, Wait};
use super::task::Task;
use crate::sources::perf_data::sample::Sample;
use crate::sources::perf_data::tracepoints::Tracepoint;

const BEGIN: &str = "lock:contention_begin";
const END: &str = "lock:contention_end";
pub const NEEDED: [&str; 2] = [BEGIN, END];

/// The waits that are under way, by thread and lock.
#[derive(Default)]
pub struct Contention(FxHashMap<(Task, u64), Wait>);

impl Contention {
    /// `None` if the event lacks a field.
    pub fn take(&mut self, event: &Tracepoint, sample: &Sample, tally: &mut Tally) -> Option<()> {
        let field = |name| event.number(sample.raw, name);
        if event.name == BEGIN {
            let (address, flags) = (field("lock_addr")?, field("flags")? as u32);
            let key = (Task::of(sample), address);
            // A mutex begins again each time it moves between spinning and sleeping.
            if flags & MUTEX == 0 || !self.0.contains_key(&key) {
                let part = tally.part(address, sample.tid, Label::Flags(flags));
                let unended = self.0.insert(key, Wait::begin(part, sample));
                tally.lose("waits_without_an_end", unended.is_some().into());
            }
        } else if event.name == END {
            // An end alone belongs to a wait that began before the recording.
            if let Some(wait) = self.0.remove(&(Task::of(sample), field("lock_addr")?)) {
                tally.end(wait, sample.time, field("ret")? == 0);
            }
        }
        Some(())
    }

    /// Returns how many waits were under way.
    pub fn forget(&mut self) -> u64 {
        std::mem::take(&mut self.0).len() as u64
    }

    pub fn finish(self, time: u64, tally: &mut Tally) {
        self.0.into_values().for_each(|wait| tally.leave_open(wait, time));
    }
}
