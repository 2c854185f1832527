//! The time of a load that misses the caches, found by chasing pointers.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::machine::Machine;
use super::memory::{Pages, Region};
use super::sweep::Random;
use super::{interrupt, placement};

const LINE_WORDS: usize = 8;
const LOADS_IN_A_BATCH: u32 = 20_000;

pub struct Latency {
    pub ns: u64,
    /// The share of the pages that lay on the node.
    pub placed_percent: Option<f64>,
}

pub fn measure(
    machine: &Machine,
    cpu: u32,
    node: u32,
    bytes: u64,
    time: Duration,
) -> Result<Latency> {
    placement::on_own_thread(|| {
        placement::run_on(&[cpu].into_iter().collect())?;
        machine.binding(Some(node)).map_or(Ok(()), placement::allocate_on)?;
        let region = Region::private(bytes, Pages::Huge)?;
        link(&region)?;
        let (mut at, mut batches, start) = (0, Vec::new(), Instant::now());
        while batches.is_empty() || (start.elapsed() < time && !interrupt::happened()) {
            let start = Instant::now();
            at = black_box(chase(&region, at, LOADS_IN_A_BATCH));
            batches.push(start.elapsed());
        }
        let pages = placement::locate(&[&region]).ok();
        Ok(Latency {
            ns: median_ns(batches, LOADS_IN_A_BATCH),
            placed_percent: pages.map(|on| *on.get(&node).unwrap_or(&0.0)),
        })
    })
}

/// The time of one step of the middle batch, which interrupts and other tasks do not move.
pub fn median_ns(mut batches: Vec<Duration>, steps: u32) -> u64 {
    batches.sort_unstable();
    (batches[batches.len() / 2].as_nanos() as f64 / f64::from(steps)).round() as u64
}

/// Joins all cache lines in one random ring, which no prefetcher can follow: each new line goes
/// in after a random one of those before it.
fn link(words: &[AtomicU64]) -> Result<()> {
    let mut random = Random::new(0);
    words[0].store(0, Relaxed);
    for line in 1..words.len() / LINE_WORDS {
        if line % 4096 == 0 {
            interrupt::check()?;
        }
        let before = &words[random.below(line) * LINE_WORDS];
        words[line * LINE_WORDS].store(before.load(Relaxed), Relaxed);
        before.store((line * LINE_WORDS) as u64, Relaxed);
    }
    Ok(())
}

fn chase(words: &[AtomicU64], from: usize, loads: u32) -> usize {
    (0..loads).fold(from, |at, _| words[at].load(Relaxed) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_passes_through_each_line() {
        let region = Region::private(1000 * 64, Pages::System).unwrap();
        link(&region).unwrap();
        assert_eq!((1..=1000).find(|loads| chase(&region, 0, *loads) == 0), Some(1000));
    }
}
