//! Measures a running target, with the engine that the machine allows.

use std::time::Duration;

use anyhow::{Result, bail};

use super::capture::Capture;
use super::report::{Engine, Node, Report, SCHEMA};
use crate::exit::Status;
use crate::kernel::topology::Topology;
use crate::recorder::{Recorder, Session, Sources};
use crate::schema::Header;
use crate::sources::clock::{self, Clock};
use crate::sources::counters::Counters;
use crate::sources::memory::accumulator::Accumulator;
use crate::sources::memory::software::{Coverage, Timing};
use crate::sources::memory::{hardware, software};
use crate::targets::{Scope, TargetSpec};
use crate::text::console;

/// On each CPU. A few stacks are enough to tell the callers.
const STACK_EVERY: Duration = Duration::from_millis(16);
/// A low rate of samples asks for a low cost.
const LEAST_STACK_STRIDE: u64 = 10;

pub struct Request {
    pub target: TargetSpec,
    /// `None` means the hardware engine where there is one.
    pub engine: Option<Engine>,
    pub line_size: u32,
    /// Samples a second on each CPU.
    pub frequency: Option<u32>,
    pub uses_watchpoints: bool,
    /// The hardware engine ignores loads of fewer cycles.
    pub ldlat: Option<u32>,
    pub user: bool,
    pub kernel: bool,
}

/// The report, and the status of the command if there was one.
pub async fn measure(request: &Request) -> Result<(Report, Status)> {
    let mut recorder = Recorder::prepare(request.target.clone())?;
    recorder.session.gaps.understands_32_bit = true;
    let mut warnings = Vec::new();
    let mut sampler = open(&mut recorder, request, &mut warnings)?;
    let target = &recorder.session.target;
    let mut counters = Counters::open(target);
    if request.target.command.is_empty() && request.target.duration.is_none() {
        console::progress(&format!("sampling {}; Ctrl-C ends it", target.description));
    }
    let sources: Sources = match &mut sampler {
        Sampler::Hardware(sampler) => &mut [&mut counters, &mut **sampler],
        Sampler::Software(clock, sampler) => &mut [&mut counters, &mut **clock, &mut **sampler],
    };
    recorder.start(sources)?;
    recorder.run(sources).await;

    let period = recorder.end_period();
    let (counts, mut header) = (counters.read(period), recorder.header(SCHEMA, period));
    warnings.into_iter().chain(counters.warnings()).for_each(|warning| header.warn(warning));
    let capture = match sampler {
        Sampler::Hardware(sampler) => {
            let accesses = sampler.finish(&mut header);
            on_this_machine(header, accesses, None)
        }
        Sampler::Software(_, sampler) => software_capture(*sampler, &recorder.session, header),
    };
    let status = recorder.finish().await.status;
    let report = recorder.session.name(|symbols| capture.into_report(symbols)).await;
    Ok((Report { counters: counts, ..report }, status))
}

pub fn software_capture(
    sampler: software::Sampler,
    session: &Session,
    mut header: Header,
) -> Capture {
    let (accesses, coverage, timing) = sampler.finish(session, &mut header);
    on_this_machine(header, accesses, Some((coverage, timing)))
}

fn on_this_machine(
    header: Header,
    accesses: Accumulator,
    software: Option<(Coverage, Timing)>,
) -> Capture {
    let nodes = Topology::read().into_iter().flat_map(|topology| topology.nodes);
    let nodes = nodes.map(|node| Node { id: node.id, cpus: node.cpus.to_vec() }).collect();
    Capture { header, accesses, nodes, software }
}

enum Sampler {
    Hardware(Box<hardware::Sampler>),
    Software(Box<Clock>, Box<software::Sampler>),
}

fn open(recorder: &mut Recorder, request: &Request, warnings: &mut Vec<String>) -> Result<Sampler> {
    let is_forced = request.engine == Some(Engine::Hardware);
    if is_forced || (request.engine.is_none() && hardware::is_offered()) {
        let Request { ldlat, frequency, user, kernel, line_size, .. } = *request;
        let options = hardware::Options { ldlat, frequency, user, kernel, line_size };
        match hardware::Sampler::open(&mut recorder.session, &options) {
            Ok(sampler) => return Ok(Sampler::Hardware(sampler.into())),
            Err(error) if is_forced || !user => {
                bail!("cannot use the hardware engine: {error:#}; --engine software needs no PMU")
            }
            Err(error) => warnings.push(format!("the software engine was used: {error:#}")),
        }
    }
    open_software(recorder, request, warnings)
}

fn open_software(
    recorder: &mut Recorder,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<Sampler> {
    if !request.user {
        bail!(
            "--all-kernel needs the hardware engine; the software engine examines only user code"
        );
    }
    if request.ldlat.is_some() {
        warnings.push(
            "--ldlat has no effect, because the software engine measures no latencies".into(),
        );
    }
    let period = Duration::from_secs(1) / request.frequency.unwrap_or(clock::USUAL_FREQUENCY);
    // Unwinding every process of a machine would cost too much.
    let is_named = !matches!(recorder.session.target.scope, Scope::System);
    let stack_stride =
        (STACK_EVERY.div_duration_f64(period) as u64).max(LEAST_STACK_STRIDE) * u64::from(is_named);
    let options = clock::Options { period, stack_stride, compares_cpus: false };
    recorder.load_probes("rperf c2c", &[&options])?;
    let session = &mut recorder.session;
    // A watchpoint ends the kernel's shortcut for switching between threads with equal events, so
    // each further event on them would slow every switch.
    session.follow_processes_on_cpus()?;
    let mut clock = Clock::open(session, options)?;
    let mut sampler =
        software::Sampler::open(session, &mut clock, request.line_size, request.uses_watchpoints)?;
    sampler.defer_stacks(session, &clock);
    Ok(Sampler::Software(clock.into(), sampler.into()))
}
