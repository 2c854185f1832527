//! The single exchanges of a period. They are thinned, so that memory and the probes' traffic do not
//! grow with the load.

use rperf_common::sockets::{ExchangeRecord, mark};

use crate::trace::requests::{Exchange, Thinning};

const MOST_KEPT: usize = 100_000;
const MOST_A_SECOND: u64 = 20_000;
/// A burst of this many is no reason to thin.
const BURST: u64 = 2_000;
/// About 16 microseconds.
const FIRST_GRID_SHIFT: u32 = 14;
/// An amendment follows its request closely.
const AMENDED_WITHIN: usize = 256;

#[derive(Default)]
pub struct Exchanges {
    /// By role. An exchange's endpoint is still its slot in the probes' table.
    lists: [Vec<Exchange>; 2],
    pub thinning: Thinning,
    /// How many have come since `counted_from`.
    recent: u64,
    counted_from: u64,
}

impl Exchanges {
    pub fn add(&mut self, record: &ExchangeRecord) {
        let ExchangeRecord { connection, start, end, read_at, reader, sender, marks, .. } = *record;
        let list = &mut self.lists[record.role as usize & 1];
        if marks & mark::AMENDMENT != 0 {
            let mut latest = list.iter_mut().rev().take(AMENDED_WITHIN);
            if let Some(exchange) = latest.find(|it| it.connection == connection) {
                exchange.is_split_under_nagle = true;
            }
            return;
        }
        let exchange = Exchange {
            endpoint: record.endpoint,
            connection,
            start,
            end,
            read_at,
            reader,
            sender,
            is_split_under_nagle: marks & mark::HELD != 0,
            was_unaccepted: marks & mark::UNACCEPTED != 0,
            is_open: false,
        };
        if self.thinning.keeps(&exchange) {
            list.push(exchange);
            self.recent += 1;
        }
    }

    fn len(&self) -> usize {
        self.lists.iter().map(Vec::len).sum()
    }

    /// Thins until there are few enough, and they come slowly enough.
    pub fn limit(&mut self, now: u64) {
        let elapsed_ms = now.saturating_sub(self.counted_from) / 1_000_000;
        let mut allowed = BURST + MOST_A_SECOND * elapsed_ms / 1000;
        if self.recent > allowed || self.len() > MOST_KEPT {
            // What is kept shrinks as the rate does.
            allowed = allowed.min(self.recent / 2);
            let goal = (self.len() as u64 * allowed / self.recent.max(1)) as usize;
            while self.len() > goal.clamp(BURST as usize / 2, MOST_KEPT * 3 / 4) {
                self.coarsen();
            }
        } else if elapsed_ms < 250 {
            return;
        }
        (self.recent, self.counted_from) = (0, now);
    }

    fn coarsen(&mut self) {
        let Thinning { grid_shift, slow_ns } = self.thinning;
        let mut lengths = Vec::from_iter(self.lists.iter().flatten().map(Exchange::duration_ns));
        // The slowest tenth of what is kept stays whole, also where it is shorter than the grid's step.
        let rank = lengths.len() * 9 / 10;
        let slow_ns = slow_ns.max(*lengths.select_nth_unstable(rank).1 + 1);
        let thinning =
            Thinning { grid_shift: (grid_shift + 1).clamp(FIRST_GRID_SHIFT, 63), slow_ns };
        self.lists.iter_mut().for_each(|list| list.retain(|it| thinning.keeps(it)));
        self.thinning = thinning;
    }

    /// The next period is thinned less if there is room.
    pub fn take(&mut self) -> ([Vec<Exchange>; 2], Thinning) {
        let thinning = self.thinning;
        self.thinning = match thinning.grid_shift {
            ..=FIRST_GRID_SHIFT => Thinning::default(),
            shift => Thinning { grid_shift: shift - 1, slow_ns: thinning.slow_ns / 2 },
        };
        (std::mem::take(&mut self.lists), thinning)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(6))]

        #[test]
        fn thinning_keeps_the_slowest_and_the_weights_give_the_count(
            usual_ns in 5_000..2_000_000u64,
            gap_ns in 1_001..9_000u64,
        ) {
            const COUNT: u64 = 200_000;
            let mut exchanges = Exchanges::default();
            for index in 0..COUNT {
                let spread = index * 7919 % 1000 * usual_ns / 1000;
                let ns = if index % 10_000 == 0 { 50 * usual_ns } else { usual_ns + spread };
                let start = index * gap_ns;
                exchanges.add(&ExchangeRecord { start, end: start + ns, ..Zeroable::zeroed() });
                if index % 5000 == 0 {
                    exchanges.limit(start);
                }
            }
            let ([kept, _], thinning) = exchanges.take();
            prop_assert!(kept.len() < COUNT as usize / 2);
            prop_assert_eq!(kept.iter().filter(|it| it.duration_ns() == 50 * usual_ns).count(), 20);
            let estimate: f64 = kept.iter().map(|it| thinning.weight(it)).sum();
            prop_assert!((estimate / COUNT as f64 - 1.0).abs() < 0.2, "{estimate}");
        }
    }
}
