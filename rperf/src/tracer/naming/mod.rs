//! Turns a period's raw schedule and samples into a trace. It runs on the naming thread.

mod kernel;
pub mod resources;
mod schedule;
pub mod sites;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::kernel::OnCpu;
use self::resources::Resources;
use self::sites::{Frames, Sites};
use super::source::Addition;
use crate::process::comm::thread_name;
use crate::process::{Code, Stack};

use crate::runtimes::Activity;

use crate::sources::profile::{Doing, Instruction, Samples};
use crate::sources::scheduler::Recorded;
use crate::symbols::Symbols;
use crate::trace::{CpuState, KernelWork, Sample, Trace};

/// A trace in the making. Its sites and resources are kept apart until the end.
pub struct Builder<'a> {
    pub trace: Trace,
    pub symbols: &'a mut Symbols,
    pub sites: Sites,
    pub resources: Resources,
}

/// Completes `begun`, which has what is known without names.
pub fn trace(
    begun: Trace,
    schedule: Recorded,
    samples: &Samples,
    additions: Vec<Addition>,
    symbols: &mut Symbols,
) -> Trace {
    let mut frames = FxHashMap::<Stack, (Frames, u64)>::default();
    let slept_at = schedule::stacks(&schedule).map(|stack| (stack, 0));
    for (stack, count) in slept_at.chain(samples.all.iter().map(|sample| (&sample.doing.stack, 1)))
    {
        frames.entry(stack.clone()).or_insert_with(|| (Frames::of(stack, symbols), 0)).1 += count;
    }
    let mut sites = Sites::new(frames.values().map(|(frames, count)| (frames, *count)));
    let mut resources = Resources::new(&schedule, samples, |stack| &frames[stack].0, symbols);
    let comms =
        FxHashMap::from_iter(schedule.threads.iter().map(|(tid, thread)| (*tid, thread.comm)));
    let comm = |tid: u32| comms.get(&tid).copied().filter(|comm| *comm != [0; 2]);

    let schedule = schedule::name(schedule, &frames, &mut sites, &mut resources);
    let mut doings = FxHashMap::default();
    let named = |sample: &crate::sources::profile::Sample| {
        let (doing, time, tid) = (&sample.doing, sample.time, sample.tid);
        let (site, state) = *doings.entry((Arc::as_ptr(doing), comm(tid))).or_insert_with(|| {
            let frames = &frames[&doing.stack].0;
            let state = state(doing, frames, &mut resources, symbols);
            (sites.intern(frames, state == CpuState::Shootdown, comm(tid).map(thread_name)), state)
        });
        Sample {
            time,
            tid,
            site,
            state,
            is_streaming: doing.instruction == Instruction::Streaming,
            reference_ns: sample.reference_ns,
            repeats: sample.repeats,
            in_kernel: matches!(doing.stack.first(), Some(Code::Kernel(_))),
            ..Sample::default()
        }
    };
    let named_samples =
        samples.all.iter().filter(|it| schedule.window.contains(&it.time)).map(named).collect();

    let trace = Trace {
        schedule,
        samples: named_samples,
        sample_ns: samples.each_ns,
        has_stacks: samples.has_stacks,
        collector: samples
            .all
            .iter()
            .filter(|it| it.doing.activity == Activity::Collector)
            .find_map(|it| frames[&it.doing.stack].0.collector())
            .map(Into::into),
        ..begun
    };
    let mut builder = Builder { trace, symbols, sites, resources };
    additions.into_iter().for_each(|add| add(&mut builder));
    let Builder { trace, sites, resources, symbols } = builder;
    Trace {
        resources: resources.all,
        lock_instances: resources.instances,
        sites: sites.all,
        functions: sites.functions,
        origins: sites.origins,
        symbol_gaps: symbols.gaps(),
        ..trace
    }
}

fn state(doing: &Doing, frames: &Frames, resources: &mut Resources, symbols: &Symbols) -> CpuState {
    let function = frames.site_function();
    if let Some(id) = resources.of_activity(doing.activity, function) {
        return if frames.kernel.is_empty() {
            CpuState::Spinning(id)
        } else {
            CpuState::Calling(id)
        };
    }
    match (&doing.instruction, kernel::on_cpu(&frames.kernel)) {
        _ if doing.activity == Activity::Scheduler => CpuState::Switching,
        _ if doing.activity == Activity::Collector => CpuState::Collecting,
        _ if doing.activity == Activity::Compiler => CpuState::Compiling,
        (Instruction::Futex(word), _) => {
            resources.of_word(word).map_or(CpuState::Switching, CpuState::Calling)
        }
        (Instruction::Yielding(role), _) => {
            CpuState::Spinning(resources.of_spin(*role, None, None, function))
        }
        (Instruction::Spinning(role, word), _) => {
            let variable = word.as_ref().and_then(|word| {
                symbols.variable(word).or_else(|| symbols.accessed_object(&doing.stack))
            });
            CpuState::Spinning(resources.of_spin(*role, word.as_ref(), variable, function))
        }
        // Waking and sleeping inside a sync are part of that.
        (_, OnCpu::Switching) if kernel::work(&frames.kernel) == Some(KernelWork::Sync) => {
            CpuState::Kernel(KernelWork::Sync)
        }
        (_, OnCpu::Spinning(taker)) => CpuState::Spinning(resources.kernel_lock(&taker)),
        (_, OnCpu::Shootdown) => CpuState::Shootdown,
        (_, OnCpu::Switching) => CpuState::Switching,
        (_, OnCpu::Work) => kernel::work(&frames.kernel).map_or(CpuState::Work, CpuState::Kernel),
    }
}
