//! What sharing a line costs, without a PMU.
//!
//! The time on its accesses is not the answer: a hot table draws samples though nobody disturbs it.
//! So each thread's loss is the lesser of two figures. One is that time, less what the accesses
//! would take on a line of their own. The other is what the other threads can cause at most: one
//! transfer for each of their writes, and for each of their reads of what this thread has written.

use std::collections::{BTreeMap, BTreeSet};

use crate::decode::spin::Role;
use crate::sources::memory::accumulator::{Cell, CellId, Cells};
use crate::sources::memory::overlap::History;
use crate::sources::memory::software::{Timing, WATCHED_BYTES};

/// Between two cores of one socket, on the slow side.
const TRANSFER_NS: f64 = 100.0;
/// A load or store that hits the core's own cache, where the next instruction waits for it.
const PLAIN_ACCESS_NS: f64 = 1.5;
/// The share of an access's time that is taken to be lost, where its runs could not be counted.
const USUAL_LOSS: f64 = 0.75;
/// A thread may lose this many times the time that others are seen to spend on taking the
/// line from it. Their cores hide some of that time behind other work.
const HIDDEN_FACTOR: f64 = 3.0;
const STRAY_SAMPLES: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub ns: f64,
    pub spin_ns: f64,
    /// `ns` if no thread's loss had been bounded by the others' accesses.
    pub unbounded_ns: f64,
}

/// At most `ns`, and this share of a thread's own loss.
#[derive(Clone, Copy, Default)]
struct Bound {
    ns: f64,
    share: f64,
}

#[derive(Default)]
struct Thread {
    /// Apart from waiting for a spinlock, which is lost however seldom the line moves.
    lost_ns: f64,
    polling_ns: f64,
    reading_ns: f64,
    /// On the few instructions before its reads.
    near_reads_ns: f64,
    writing_ns: f64,
    written_words: BTreeSet<u8>,
    /// What its writes can cost another thread.
    writes: Bound,
}

/// The time on a cell's accesses, less what they would take if no other core used the line.
pub fn stall_ns(id: &CellId, cell: &Cell, timing: &Timing) -> f64 {
    let alone = if cell.is_locked { timing.atomic_ns } else { PLAIN_ACCESS_NS };
    let each = timing.access_ns.get(&(id.tid, id.ip));
    let share = each.map_or(USUAL_LOSS, |each| (1.0 - alone / each).max(0.0));
    cell.samples.saturating_sub(cell.spin_samples.into()) as f64 * timing.period_ns * share
}

/// The most that others' reads can cost a writer. A reader's core may hide nearly all of its own
/// misses, so each read that fits in its time may have taken the line. A stray sample is no such proof.
/// Where the reads themselves draw no samples, those just before them show that they are frequent.
fn caused_by_reads(reading_ns: f64, near_reads_ns: f64, period_ns: f64) -> f64 {
    let most_reads = (reading_ns - STRAY_SAMPLES * period_ns) / PLAIN_ACCESS_NS;
    (HIDDEN_FACTOR * (reading_ns + near_reads_ns)).max(most_reads * TRANSFER_NS)
}

pub fn of_line(cells: &Cells, history: &History, timing: &Timing) -> Cost {
    let (mut threads, mut lock_spin_ns) = (BTreeMap::<u32, Thread>::new(), 0.0);
    for (id, cell) in cells {
        let thread = threads.entry(id.tid).or_default();
        let time = cell.samples as f64 * timing.period_ns;
        let spinning = f64::from(cell.spin_samples) * timing.period_ns;
        thread.lost_ns += stall_ns(id, cell, timing);
        if cell.spin == Some(Role::Acquire) {
            lock_spin_ns += spinning;
        } else {
            thread.lost_ns += spinning;
            thread.polling_ns += spinning;
        }
        if cell.writes > 0 {
            thread.written_words.insert(id.offset / WATCHED_BYTES as u8 * WATCHED_BYTES as u8);
            thread.writing_ns += (time - timing.period_ns).max(0.0);
        } else {
            thread.reading_ns += time;
            thread.near_reads_ns += f64::from(cell.near_samples) * timing.period_ns;
        }
    }
    let (mut all_writes, mut all_reading_ns, mut all_near_reads_ns) = (Bound::default(), 0.0, 0.0);
    for (tid, thread) in &mut threads {
        let rates = thread.written_words.iter().map(|word| history.write_rates.get(&(*tid, *word)));
        let rates = rates.map(|rate| rate.copied().unwrap_or_default());
        let per_ns: f64 = rates.clone().map(|rate| rate.per_ns()).sum();
        thread.writes.ns = per_ns * history.active_ns() as f64 * TRANSFER_NS;
        // A writer that draws samples may have been timed only in a lull.
        if !rates.clone().all(|rate| rate.is_settled()) {
            thread.writes.ns = thread.writes.ns.max(HIDDEN_FACTOR * thread.writing_ns);
        }
        thread.writes.share = rates.map(|rate| rate.untimed_share()).sum();
        all_writes.ns += thread.writes.ns;
        all_writes.share += thread.writes.share;
        all_reading_ns += thread.reading_ns;
        all_near_reads_ns += thread.near_reads_ns;
    }
    let mut cost = Cost { ns: lock_spin_ns, spin_ns: lock_spin_ns, unbounded_ns: lock_spin_ns };
    for thread in threads.values().filter(|thread| thread.lost_ns > 0.0) {
        let limit = |bound: Bound| bound.ns + bound.share * thread.lost_ns;
        let by_writers = limit(all_writes) - limit(thread.writes);
        let by_readers = limit(thread.writes).min(caused_by_reads(
            all_reading_ns - thread.reading_ns,
            all_near_reads_ns - thread.near_reads_ns,
            timing.period_ns,
        ));
        let lost = thread.lost_ns.min((by_writers + by_readers).max(0.0));
        cost.ns += lost;
        cost.spin_ns += lost * thread.polling_ns / thread.lost_ns;
        cost.unbounded_ns += thread.lost_ns;
    }
    cost
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_hides_its_misses_can_cost_a_writer_far_more_than_its_own_time() {
        let period_ns = 1.67e6;
        assert!(caused_by_reads(15.0 * period_ns, 0.0, period_ns) > 362e6);
        assert!(caused_by_reads(2.0 * period_ns, 0.0, period_ns) < 11e6);
    }

    #[test]
    fn a_hot_reader_counts_though_its_reads_draw_no_samples() {
        let period_ns = 1.67e6;
        assert!(caused_by_reads(0.0, 290.0 * period_ns, period_ns) > 672e6);
    }
}
