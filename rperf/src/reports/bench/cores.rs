//! The time that a cache line takes from one CPU to another.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::heat_map::HeatMap;
use super::latency::median_ns;
use super::machine::Machine;
use super::progress::Progress;
use super::{interrupt, placement};
use crate::kernel::id_list::IdList;
use crate::output::csv::{Csv, Field};
use crate::output::style::Style;
use crate::schema::Header;

pub const SCHEMA: &str = "rperf.core-latency/1";
pub const MOST_CPUS: usize = 2048;
const ROUND_TRIPS_IN_A_BATCH: u32 = 100;
/// A line's address decides which slice of the cache it passes through, so batches take turns.
const LINES: usize = 61;
/// The whole run aims for this long, within the limits on each pair.
const WHOLE_RUN: Duration = Duration::from_secs(10);
const FOR_A_PAIR: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(200)];

/// Whose turn it is.
const LEADER: u64 = 0;
const FOLLOWER: u64 = 1;
const NOBODY: u64 = 2;

#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CoreLatency {
    #[serde(flatten)]
    pub header: Header,
    pub cpus: Vec<u32>,
    /// Each pair once, the slowest first.
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub cpus: [u32; 2],
    /// One way.
    pub latency_ns: u64,
}

pub fn measure(
    cpus: Option<IdList>,
    time: Option<Duration>,
    machine: &Machine,
    quiet: bool,
) -> Result<CoreLatency> {
    let cpus = cpus.unwrap_or_else(|| machine.cpus.clone());
    cpus.iter().try_for_each(|cpu| machine.check_cpu(*cpu))?;
    if cpus.len() < 2 {
        bail!(
            "a cache line needs two CPUs to move between; this process may use {}",
            machine.cpuset
        );
    }
    ensure!(cpus.len() <= MOST_CPUS, "choose at most {MOST_CPUS} CPUs with -C");
    let count = cpus.len() * (cpus.len() - 1) / 2;
    let time = time.unwrap_or((WHOLE_RUN / count as u32).clamp(FOR_A_PAIR[0], FOR_A_PAIR[1]));
    let (progress, start) = (Progress::new(count, quiet), Instant::now());
    let lines: Vec<_> = std::iter::repeat_with(Line::default).take(LINES).collect();
    let all = cpus.iter().enumerate().flat_map(|(i, a)| cpus[i + 1..].iter().map(|b| [*a, *b]));
    let mut pairs = Vec::new();
    for cpus in all.take_while(|_| !interrupt::happened()) {
        progress.begin(&format!("CPU {} and CPU {}", cpus[0], cpus[1]));
        pairs.push(Pair {
            cpus,
            latency_ns: placement::on_own_thread(|| bounce(cpus, &lines, time))?,
        });
    }
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.latency_ns));
    let mut header = crate::recorder::header(SCHEMA, "cores", start.elapsed());
    if pairs.len() < count {
        header.warn("interrupted: not all pairs were measured");
    }
    Ok(CoreLatency { header, cpus: cpus.to_vec(), pairs })
}

/// Waits for `turn` and hands the line on. A compare-and-swap moves the line once for that, where
/// a load and a store would move it twice. Returns false if it is nobody's turn any more.
fn pass(line: &Line, turn: u64, next: u64) -> bool {
    loop {
        match line.0.compare_exchange(turn, next, Relaxed, Relaxed) {
            Ok(_) => return true,
            Err(NOBODY) => return false,
            Err(_) => {}
        }
    }
}

fn bounce([leader, follower]: [u32; 2], lines: &[Line], time: Duration) -> Result<u64> {
    let set_all = |turn| lines.iter().for_each(|line| line.0.store(turn, Relaxed));
    let batch = |line, turn, next| (0..ROUND_TRIPS_IN_A_BATCH).all(|_| pass(line, turn, next));
    set_all(LEADER);
    std::thread::scope(|scope| {
        let (ready, is_ready) = mpsc::channel();
        let follow = move || {
            let _ = ready.send(placement::run_on(&[follower].into_iter().collect()));
            lines.iter().cycle().all(|line| batch(line, FOLLOWER, LEADER));
        };
        std::thread::Builder::new().spawn_scoped(scope, follow).context("cannot start a thread")?;
        let lead = || {
            placement::run_on(&[leader].into_iter().collect())?;
            is_ready.recv()??;
            let (mut batches, start) = (Vec::new(), Instant::now());
            for line in lines.iter().cycle() {
                let batch_start = Instant::now();
                batch(line, LEADER, FOLLOWER);
                batches.push(batch_start.elapsed());
                // A few batches are needed to outvote one in which a thread was not running.
                let is_enough = batches.len() >= 9 && start.elapsed() >= time;
                if is_enough || batches.len() == 1 << 20 || interrupt::happened() {
                    break;
                }
            }
            // The leader's first turn of a batch waits for nobody.
            Ok(median_ns(batches, 2 * (ROUND_TRIPS_IN_A_BATCH - 1)))
        };
        let latency = lead();
        set_all(NOBODY);
        latency
    })
}

impl Pair {
    pub fn name(&self) -> String {
        format!("CPUs {} and {}", self.cpus[0], self.cpus[1])
    }
}

impl CoreLatency {
    pub fn heat_map(&self) -> HeatMap {
        let both_ways = self.pairs.iter().flat_map(|&Pair { cpus: [a, b], latency_ns }| {
            [(a, b), (b, a)].map(|pair| (pair, Some(latency_ns as f64)))
        });
        HeatMap {
            title: "Time to move a cache line from CPU to CPU".into(),
            unit: "ns",
            decimals: 0,
            higher_is_better: false,
            rows: self.cpus.clone(),
            columns: self.cpus.clone(),
            cells: HeatMap::grid(&self.cpus, &self.cpus, both_ways),
        }
    }

    pub fn extremes(&self) -> String {
        let describe = |pair: &Pair| format!("{} ns ({})", pair.latency_ns, pair.name());
        match &self.pairs[..] {
            [] => "No pair was measured.".into(),
            [only] => format!("One pair: {}.", describe(only)),
            [slowest, .., fastest] => format!(
                "Fastest {}, median {} ns, slowest {}.",
                describe(fastest),
                self.pairs[self.pairs.len() / 2].latency_ns,
                describe(slowest)
            ),
        }
    }

    pub fn text(&self, style: Style) -> String {
        format!("{}\n{}\n", self.heat_map().draw(style), self.extremes())
    }

    pub fn csv_rows(&self) -> Csv {
        let row = |pair: &Pair| {
            vec![
                Field::number(pair.cpus[0]),
                Field::number(pair.cpus[1]),
                Field::number(pair.latency_ns),
            ]
        };
        Csv {
            columns: vec!["cpu_a", "cpu_b", "latency_ns"],
            rows: self.pairs.iter().map(row).collect(),
        }
    }
}
