//! Go's `sync.Mutex` and `RWMutex`, for which goroutines wait without blocking a thread.
//!
//! Two uprobes in each Go process send every sleep and wake-up on the runtime's semaphores.

mod budget;
mod queues;
mod recent;
mod uprobes;
mod watch;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use rperf_common::cpu::Loss;
use rperf_common::go::SemaphoreEvent;
use rustc_hash::FxHashMap;

use self::uprobes::Uprobes;
pub use self::uprobes::configure;
use self::watch::Watch;
use super::open_waits::BlockedThread;
use super::options::Options;
use super::totals::Totals;
use crate::kernel;
use crate::probes::Ring;
use crate::process::SpaceId;
use crate::recorder::Session;
use crate::runtimes::go::probe_sites::SemaphoreProbes;
use crate::text::paths::file_name;

/// While a Go process is watched, so that its budget is kept to.
const DRAIN_EVERY: Duration = Duration::from_millis(50);
const MOST_PROCESSES: usize = 64;

const MISSED: &str = "some goroutines that were asleep before rperf looked are not counted, since they are \
    too many or cannot be read; Go's goroutine profile lists them";

pub struct Goroutines {
    options: Options,
    ring: Ring,
    /// `None` for a process that cannot be watched.
    processes: FxHashMap<SpaceId, (u32, Option<Watch>)>,
    /// Those that were stuck when their process ended.
    stuck: Vec<BlockedThread>,
    ring_losses: u64,
    stopped_at_ns: Option<u64>,
    pub warnings: BTreeSet<String>,
}

impl Goroutines {
    pub fn open(ebpf: &mut Ebpf, options: Options) -> Result<Self> {
        let ring = Ring::take(ebpf, "GO_EVENTS")?;
        let (processes, stuck, warnings) = Default::default();
        Ok(Self { options, ring, processes, stuck, ring_losses: 0, stopped_at_ns: None, warnings })
    }

    fn watches(&mut self) -> impl Iterator<Item = &mut Watch> {
        self.processes.values_mut().filter_map(|(_, watch)| watch.as_mut())
    }

    /// Waits until it is time for a drain. Safe to cancel.
    pub async fn due(&self) {
        match self.processes.is_empty() {
            true => std::future::pending().await,
            false => drop(tokio::time::timeout(DRAIN_EVERY, self.ring.wanted()).await),
        }
    }

    pub fn drain(&mut self, session: &mut Session, totals: &mut Totals) {
        let Self { ring, processes, stopped_at_ns, .. } = self;
        ring.drain(|record| {
            let Ok(event) = bytemuck::try_from_bytes::<SemaphoreEvent>(record) else { return };
            let space = session.processes.space_of(event.pid, event.time_ns);
            if let Some((_, Some(watch))) = processes.get_mut(&space)
                && stopped_at_ns.is_none_or(|end| event.time_ns <= end)
            {
                watch.take_in(event, session, totals);
            }
        });
        if self.stopped_at_ns.is_none() {
            self.forget_ended(session, totals);
            self.watch_new(session);
            self.keep_watching(session, totals);
        }
    }

    fn forget_ended(&mut self, session: &mut Session, totals: &mut Totals) {
        let ended = self
            .processes
            .extract_if(|space, (pid, _)| !session.processes.is_current(*pid, *space));
        for watch in ended.filter_map(|(_, (_, watch))| watch) {
            self.stuck.extend(watch.end(kernel::now(), totals));
        }
    }

    fn watch_new(&mut self, session: &mut Session) {
        let Session { runtimes, processes, .. } = session;
        let new = runtimes.semaphore_probes(processes, |id| self.processes.contains_key(&id.space));
        for (id, probes) in new {
            let watch = match probes {
                Err(binary) => Err(unseen(
                    &binary,
                    "its Go is not known, or PGO has inlined the runtime's semaphores",
                )),
                Ok(_) if self.watches().count() >= MOST_PROCESSES => Err(unseen(
                    "further processes",
                    &format!("{MOST_PROCESSES} Go processes are watched already"),
                )),
                Ok(SemaphoreProbes { file, sites, table }) => {
                    let log = runtimes.probed_waits.clone();
                    Ok(Watch::new(id, Uprobes::new(id.pid, file, sites), table, &self.options, log))
                }
            };
            let watch = watch.map_err(|warning| self.warnings.insert(warning)).ok();
            self.processes.insert(id.space, (id.pid, watch));
        }
    }

    fn keep_watching(&mut self, session: &mut Session, totals: &mut Totals) {
        let cpus = session.probes.iter().flat_map(|probes| probes.cpus.iter());
        let losses = cpus.map(|cpu| cpu.lost[Loss::SampleRingFull as usize].get()).sum();
        let has_lost = std::mem::replace(&mut self.ring_losses, losses) != losses;
        for (pid, slot) in self.processes.values_mut() {
            if slot.as_ref().is_some_and(|watch| watch.has_missed_sleepers) {
                self.warnings.insert(MISSED.into());
            }
            if let Some(Err(error)) =
                slot.as_mut().map(|watch| watch.go_on(has_lost, session, totals))
            {
                *slot = None;
                if std::fs::read_link(format!("/proc/{pid}/exe")).is_ok() {
                    self.warnings.insert(unseen(&format!("process {pid}"), &format!("{error:#}")));
                }
            }
        }
    }

    pub fn stop(&mut self, now_ns: u64) {
        self.stopped_at_ns = Some(now_ns);
        self.watches().for_each(|watch| watch.uprobes.detach());
    }

    /// Completes the totals of the `period_ns` up to `now_ns`, and returns who is waiting still.
    pub fn blocked(
        &mut self,
        now_ns: u64,
        period_ns: u64,
        totals: &mut Totals,
    ) -> Vec<BlockedThread> {
        let mut blocked = std::mem::take(&mut self.stuck);
        self.watches()
            .for_each(|watch| blocked.extend(watch.end_period(now_ns, period_ns, totals)));
        blocked
    }
}

fn unseen(program: &str, why: &str) -> String {
    format!(
        "the Go locks of {} are not probed: {why}; Go's mutex profile shows them",
        file_name(program)
    )
}
