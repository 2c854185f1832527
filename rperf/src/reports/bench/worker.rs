//! What a worker process and each of its threads do.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::control::{Control, Phase, Slot};
use super::crew::Mailbox;
use super::loops::{Access, Kernel, Pass};
use super::machine::Machine;
use super::memory::Region;
use super::plan::{Binding, Plan};
use super::report::Thread;
use super::sweep::{Order, Random, Sweep, random_walk};
use super::{interrupt, placement};

/// 256 KiB: long enough to hide the bookkeeping, short enough to stop at once.
const PIECE_WORDS: usize = 32 << 10;
/// The C library picks its way to zero memory by the length, and perf hands it whole regions.
const MEMSET_PIECE_WORDS: usize = 128 << 20;

/// What all workers have in common.
pub struct Job<'a> {
    pub plan: &'a Plan,
    pub machine: &'a Machine,
    pub control: &'a Control,
}

/// The memory that one thread works on, and its process's lock.
#[derive(Clone, Copy)]
struct Memory<'a> {
    global: &'a [AtomicU64],
    process: &'a [AtomicU64],
    own: &'a [AtomicU64],
    lock: &'a Mutex<()>,
}

impl Job<'_> {
    fn move_to(&self, place: &Binding) -> Result<()> {
        if let Some(cpus) = &place.cpus {
            placement::run_on(cpus)?;
        }
        self.machine.binding(place.node).map_or(Ok(()), placement::allocate_on)
    }

    /// Gives a region its pages and contents, where thread `task` wants them.
    pub fn initialise(&self, region: &Region, task: usize) -> Result<()> {
        let fill =
            || region.fill((!self.plan.request.init_zero).then_some(task as u64), interrupt::check);
        let place = self.plan.init_place.as_ref().unwrap_or(&self.plan.places[task]);
        if region.is_empty() || *place == Binding::default() {
            return fill();
        }
        placement::on_own_thread(|| self.move_to(place).and_then(|()| fill()))
    }

    pub fn process(&self, index: usize, global: &Region, mailbox: &Mailbox) -> Result<()> {
        let work = &self.plan.workload;
        let first = index * work.threads;
        let process = Region::private(work.process_bytes, work.pages)?;
        self.initialise(&process, first)?;
        global.touch();
        let memory = Memory { global, process: &process, own: &[], lock: &Mutex::new(()) };
        std::thread::scope(|scope| {
            for thread in 0..work.threads {
                let run = move || {
                    mailbox.or_give_up(|| mailbox.post(self.thread(first + thread, memory)?))
                };
                let builder = std::thread::Builder::new().name(format!("thread {index}/{thread}"));
                let started = builder.spawn_scoped(scope, run);
                if let Err(error) =
                    started.context("cannot start a thread; lower -t, or raise `ulimit -u`")
                {
                    mailbox.give_up(error);
                }
            }
        });
        Ok(())
    }

    fn thread(&self, task: usize, shared: Memory) -> Result<Thread> {
        let (work, control) = (&self.plan.workload, self.control);
        self.move_to(&self.plan.places[task])?;
        let own = Region::private(work.thread_bytes, work.pages)?;
        self.initialise(&own, task)?;
        let mut worker = Worker {
            job: self,
            memory: Memory { own: &own, ..shared },
            slot: control.slot(task),
            task,
            phase: Phase::Trial,
            random: Random::new(task as u64),
            carried: task as u64,
        };
        control.wait_for(Phase::Trial, &worker.slot);
        while worker.one_loop(0) {}

        worker.phase = Phase::Measure;
        worker.slot.bytes.store(0, Relaxed);
        let [user_before, system_before] = placement::cpu_time();
        control.clock();
        let perturbations = worker.all_loops()?;
        let runtime = control.clock();
        let [user, system] = placement::cpu_time();
        let cpu = placement::current_cpu();
        black_box(worker.carried);

        // Looking for pages and freeing them would disturb the threads that still run.
        control.wait_for(Phase::Report, &worker.slot);
        let pages = placement::locate(&[shared.global, shared.process, &own]).ok();
        let node = self.machine.topology.node_of(cpu);
        let bytes = worker.slot.bytes.load(Relaxed);
        let runtime_ns = (runtime.as_nanos() as u64).max(1);
        Ok(Thread {
            process: task / work.threads,
            thread: task % work.threads,
            bytes,
            loops: worker.slot.loops.load(Relaxed),
            runtime_ns,
            gb_per_s: bytes as f64 / runtime_ns as f64,
            user_ns: user.saturating_sub(user_before).as_nanos() as u64,
            system_ns: system.saturating_sub(system_before).as_nanos() as u64,
            cpu,
            node,
            local_percent: pages.as_ref().zip(node).map(|(on, n)| *on.get(&n).unwrap_or(&0.0)),
            memory: pages.map(|on| on.into_iter().map(Into::into).collect()),
            perturbations,
        })
    }

    /// Throws the calling thread to the far half of the machine, and lets it go again.
    fn perturb(&self) -> Result<()> {
        let (cpus, before) = (&self.machine.cpus, placement::affinity()?);
        let is_low = cpus[..cpus.len() / 2].contains(&placement::current_cpu());
        let far = if is_low { cpus.last() } else { cpus.first() };
        placement::run_on(&far.copied().into_iter().collect())?;
        placement::run_on(&before)
    }
}

struct Worker<'a> {
    job: &'a Job<'a>,
    memory: Memory<'a>,
    slot: Slot<'a>,
    task: usize,
    phase: Phase,
    random: Random,
    /// Each pass's result feeds the next.
    carried: u64,
}

impl Worker<'_> {
    /// Returns how often the thread was perturbed.
    fn all_loops(&mut self) -> Result<u32> {
        let request = &self.job.plan.request;
        let perturb_every = request.perturb_every.filter(|_| self.task == 0);
        let (mut perturbations, mut perturbed_at) = (0, Duration::ZERO);
        for number in 0..request.loops.unwrap_or(u64::MAX) {
            self.slot.set_cpu(placement::current_cpu());
            if !self.one_loop(number) {
                break;
            }
            self.slot.loops.store(number + 1, Relaxed);
            if perturb_every.is_some_and(|every| self.job.control.clock() >= perturbed_at + every) {
                self.job.perturb()?;
                (perturbations, perturbed_at) = (perturbations + 1, self.job.control.clock());
            }
        }
        Ok(perturbations)
    }

    /// Returns false if the phase ended before the loop did.
    fn one_loop(&mut self, number: u64) -> bool {
        let (work, memory) = (&self.job.plan.workload, self.memory);
        let in_process = (self.task % work.threads, work.threads);
        let swept = self.sweep(memory.global, (self.task, self.job.plan.places.len()), number)
            && self.sweep(memory.process, in_process, number)
            && self.sweep(memory.own, (0, 1), number);
        let lock = || memory.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let sleep = self.job.plan.request.sleep;
        if swept && !sleep.is_zero() && self.phase == Phase::Measure {
            let _held = lock();
            self.job.control.sleep(self.phase, sleep);
        }
        let locked = &memory.process[..work.locked_bytes as usize / 8];
        let _held = (swept && !locked.is_empty()).then(lock);
        swept && self.sweep(locked, in_process, number)
    }

    fn sweep(&mut self, words: &[AtomicU64], rank: (usize, usize), number: u64) -> bool {
        if words.is_empty() {
            return true;
        }
        let (work, control) = (&self.job.plan.workload, self.job.control);
        let backwards = work.order == Order::Alternating && (rank.0 as u64 + number) % 2 == 1;
        let visit = |piece: Range<usize>| {
            if !control.is_in(self.phase) {
                return false;
            }
            let words = &words[piece];
            // Never zero, which some CPUs write faster than other values.
            let value = self.carried | 1;
            let pass = Pass { access: work.access, stores: control.stores(), backwards, value };
            self.carried = self.carried.wrapping_add(work.kernel.run(words, pass));
            let bytes = self.slot.bytes.load(Relaxed) + size_of_val(words) as u64;
            self.slot.bytes.store(bytes, Relaxed);
            true
        };
        let like_perf = work.kernel == Kernel::Scalar;
        if work.order == Order::Random {
            return random_walk(words.len(), if like_perf { 1 } else { 32 }, &mut self.random)
                .all(visit);
        }
        let is_memset = like_perf && work.access == Access::Zero;
        let piece_words = if is_memset { MEMSET_PIECE_WORDS } else { PIECE_WORDS };
        Sweep { words: words.len(), piece_words, rank, backwards }.in_order().all(visit)
    }
}
