//! The CPU clock, which samples the registers and stacks of the target's running threads.
//!
//! Any number of sources may subscribe to it. They come after it in the recorder's list.

pub mod pace;
mod phase;
pub mod user_code;

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::programs::{self, ProgramFd};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rperf_common::clock::{ClockSettings, RegisterSample, StackSample};
use rperf_common::cpu_ring::RingId;
use rperf_common::holdings::Reading;
use rperf_common::windows::TICK_SHIFT;
use tokio::time::{Instant, timeout_at};

use self::pace::Pace;
pub use self::pace::is_kept;
use crate::decode::Architecture;
use crate::kernel::btf::Btf;
use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::kernel::{self, bpf};
use crate::probes::{Config, Configure, CpuRings, Probes, RingSize};
use crate::process::{Code, Stack, is_kernel};
use crate::recorder::{Due, Session, Source};
use crate::targets::Target;

/// A tick costs a virtual machine 10 to 30 microseconds. The rate is just off a round number,
/// so that it does not keep step with the target's own timers.
pub const USUAL_FREQUENCY: u32 = 599;
/// A little slower, where each tick copies a stack.
pub const PERIOD_WITH_STACKS: Duration = Duration::from_nanos(1 << TICK_SHIFT);
const DRAIN_EVERY: Duration = Duration::from_millis(50);
/// How long the reader may be kept off the CPU before samples are lost.
const RING_HOLDS: Duration = Duration::from_millis(750);
const MOST_HALVINGS: u32 = 32;
const CANNOT_START: &str = "cannot start the CPU clock";
/// The least is a tenth of a second of stacks.
const RINGS: RingSize = RingSize { wanted_each: 0, most_in_all: 64 << 20, least_each: 512 << 10 };

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub period: Duration,
    /// One tick in this many copies the thread's stacks. Zero for none.
    pub stack_stride: u64,
    /// Has all CPUs tick together, and time a fixed loop with each stack. The stride then grows
    /// with the number of busy CPUs.
    pub compares_cpus: bool,
}

/// A tick of the clock, or the hit of a watchpoint that runs [`load_program`]'s program.
pub struct ClockSample {
    /// The registers are the kernel's if the thread was there, which only a tick with a stack shows.
    pub registers: RegisterSample,
    pub context: Option<ThreadContext>,
}

pub struct ThreadContext {
    /// Leaf first: the kernel's frames, if any, and then the user's.
    pub stack: Stack,
    /// The number and the first argument.
    pub system_call: Option<(i64, u64)>,
    /// How long a fixed loop took on the thread's CPU just then.
    pub reference_ns: u32,
    /// The words of the process's locks, if they are watched.
    pub locks: Option<Box<Reading>>,
}

/// Each batch is in order of time.
pub type Subscription = Receiver<Rc<[ClockSample]>>;

pub struct Clock {
    events: Vec<PerfEvent>,
    ring: CpuRings,
    subscribers: Vec<Sender<Rc<[ClockSample]>>>,
    pace: Pace,
    next_drain: Instant,
    pub options: Options,
    pub architecture: Architecture,
}

fn architecture() -> Result<Architecture> {
    Architecture::NATIVE.context("rperf decodes only x86-64 and arm64; use c2c --engine hardware")
}

impl Configure for Options {
    fn configure(&self, config: &mut Config, _: &Btf, _: &Target) -> Result<()> {
        let settings = ClockSettings {
            period_ns: self.period.as_nanos() as u64,
            register_words: architecture()?.register_words() as u64,
            times_reference_loop: self.compares_cpus.into(),
        };
        config.set_global("CLOCK_SETTINGS", &settings);
        let held = RING_HOLDS.div_duration_f64(self.period) as u64;
        let stack_bytes = (size_of::<StackSample>() as u64).checked_div(self.stack_stride);
        let wanted_each = held * (size_of::<RegisterSample>() as u64 + stack_bytes.unwrap_or(0));
        CpuRings::configure(config, RingId::Clock, RingSize { wanted_each, ..RINGS })
    }
}

/// Loads a program for perf events to run.
pub fn load_program(probes: &mut Probes, name: &str) -> Result<ProgramFd> {
    bpf::with_program(&mut probes.ebpf, name, |program: &mut programs::PerfEvent| {
        program.load()?;
        Ok(program.fd()?.try_clone()?)
    })
}

impl Clock {
    pub fn open(session: &mut Session, options: Options) -> Result<Self> {
        let cpus = session.target.cpus.clone();
        session.follow_processes()?;
        let probes = session.probes()?;
        probes.cpus.iter().for_each(|cpu| cpu.stack_stride.set(options.stack_stride));
        let events = open_events(&cpus, options.period, &load_program(probes, "rperf_clock")?)?;
        // The probe ignores the ticks before the window opens.
        if options.compares_cpus {
            events.iter().try_for_each(PerfEvent::enable).context(CANNOT_START)?;
            phase::align(&events, options.period).context(CANNOT_START)?;
            let interrupt_ns = phase::time_interrupt(options.period);
            probes.cpus.iter().for_each(|cpu| cpu.interrupt_ns.set(interrupt_ns));
        }
        Ok(Self {
            events,
            ring: CpuRings::open(&mut probes.ebpf, RingId::Clock)?,
            subscribers: Vec::new(),
            pace: Pace::new(kernel::now()),
            next_drain: Instant::now(),
            options,
            architecture: architecture()?,
        })
    }

    pub fn subscribe(&mut self) -> Subscription {
        let (subscriber, subscription) = mpsc::channel();
        self.subscribers.push(subscriber);
        subscription
    }

    /// Lowers the rate of stacks if it is too high, before any time is spent on those that have come.
    fn keep_pace(&mut self, session: &Session) -> u32 {
        let mut stacks = 0;
        self.ring.peek(|record| stacks += usize::from(record.len() == size_of::<StackSample>()));
        let more = self.pace.halvings(kernel::now(), stacks);
        let halvings = (halvings(session) + more).min(MOST_HALVINGS);
        let cpus = session.probes.iter().flat_map(|probes| &*probes.cpus);
        cpus.filter(|_| more > 0).for_each(|cpu| cpu.stack_stride.set(1 << halvings));
        halvings
    }
}

/// How many times the rate of stacks has been halved.
pub fn halvings(session: &Session) -> u32 {
    let first = session.probes.iter().flat_map(|probes| &*probes.cpus).next();
    first.and_then(|cpu| cpu.stack_stride.get().checked_ilog2()).unwrap_or(0)
}

/// How many ticks have found the target in the kernel.
pub fn kernel_samples(session: &Session) -> u64 {
    session.probes.iter().flat_map(|probes| &*probes.cpus).map(|cpu| cpu.kernel_samples.get()).sum()
}

/// How many have found it in a repeated string instruction.
pub fn string_samples(session: &Session) -> u64 {
    session.probes.iter().flat_map(|probes| &*probes.cpus).map(|cpu| cpu.string_samples.get()).sum()
}

impl Source for Clock {
    fn start(&mut self, _: &mut Session) -> Result<()> {
        self.events.iter().try_for_each(PerfEvent::enable).context(CANNOT_START)?;
        self.pace = Pace::new(kernel::now());
        log::debug!("sampling has started, every {:?}", self.options.period);
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        Box::pin(async { drop(timeout_at(self.next_drain, self.ring.wanted()).await) })
    }

    fn drain(&mut self, session: &mut Session) {
        self.next_drain = Instant::now() + DRAIN_EVERY;
        let halvings = if self.options.compares_cpus { self.keep_pace(session) } else { 0 };
        let mut batch = Vec::new();
        self.ring.drain(|record| match bytemuck::try_from_bytes::<StackSample>(record) {
            Ok(whole) => {
                let context = is_kept(whole.sample.time, halvings)
                    .then(|| context_of(whole, self.architecture, session));
                batch.push(ClockSample { registers: whole.sample, context });
            }
            Err(_) => batch.extend(
                bytemuck::try_pod_read_unaligned(record)
                    .map(|registers| ClockSample { registers, context: None }),
            ),
        });
        batch.sort_unstable_by_key(|sample| sample.registers.time);
        let batch: Rc<[_]> = batch.into();
        self.subscribers.retain(|subscriber| subscriber.send(batch.clone()).is_ok());
    }

    fn stop(&mut self, _: &mut Session) {
        self.events.clear();
    }
}

fn context_of(
    whole: &StackSample,
    architecture: Architecture,
    session: &mut Session,
) -> ThreadContext {
    let user = user_code::unwind(&whole.user, session);
    let reference_ns = whole.reference_ns.try_into().unwrap_or(u32::MAX);
    let locks = (whole.locks.is_set != 0).then(|| whole.locks.into());
    if !is_kernel(architecture.instruction_pointer(&whole.sample.registers)) {
        return ThreadContext { stack: user, system_call: None, reference_ns, locks };
    }
    let kernel = whole.kernel_frames.iter().take_while(|address| is_kernel(**address));
    // All but the leaf are return addresses, and a call may be its function's last instruction.
    let kernel = kernel.enumerate().map(|(depth, at)| Code::Kernel(at - u64::from(depth > 0)));
    let frames: Vec<_> = kernel.chain(user.iter().copied()).collect();
    ThreadContext {
        stack: session.processes.intern_stack(&frames),
        system_call: (whole.system_call >= 0).then_some((whole.system_call, whole.argument)),
        reference_ns,
        locks,
    }
}

fn open_events(cpus: &[u32], period: Duration, program: &ProgramFd) -> Result<Vec<PerfEvent>> {
    let mut attr = perf_event_attr { type_: sys::PERF_TYPE_SOFTWARE, ..Default::default() };
    attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
    attr.sample_period = period.as_nanos() as u64;
    attr.set_disabled(1);
    attr.set_exclude_idle(1);
    // Or it would be stopped and started for each thread that has a pinned event of its own.
    attr.set_pinned(1);
    let open = |cpu: &u32| {
        let event = PerfEvent::open(&attr, PerfTarget::Cpu(*cpu), None)?;
        event.attach_program(program.as_fd()).map(|()| event)
    };
    // A CPU may have just gone offline.
    let is_offline = |error: &std::io::Error| error.raw_os_error() == Some(libc::ENODEV);
    (cpus.iter().map(open).filter(|opened| !opened.as_ref().is_err_and(is_offline)))
        .collect::<Result<_, _>>()
        .context("cannot sample the CPU clock (see `rperf doctor`)")
}
