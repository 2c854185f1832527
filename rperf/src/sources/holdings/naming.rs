//! Joins what was read of each lock with the trace's samples and resources.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::layout::{Layout, State};
use super::process::{Tick, Watched};
use super::scout;
use crate::runtimes::native::waits::{Class, LockType};
use crate::symbols::Variable;
use crate::trace::{CodeSite, CpuState, Holding, Primitive, ResourceId, Trace};
use crate::tracer::naming::resources::word_of;
use crate::tracer::source::Builder;

pub fn add(locks: Vec<Watched>, builder: &mut Builder) {
    let Builder { trace, resources, symbols, sites } = builder;
    let points = trace.schedule.waits.iter().filter_map(|wait| wait.point);
    let awaited = FxHashMap::from_iter(points.map(|point| (point.queue, point.resource)));
    for mut lock in locks.into_iter().filter(|lock| !lock.ticks.is_empty()) {
        let (queue, variable) = (word_of(&lock.data), symbols.variable(&lock.data));
        if !lock.is_confirmed && !variable.as_ref().is_some_and(scout::is_lock) {
            continue;
        }
        let known = resources.of_word(&lock.data).or(awaited.get(&queue).copied());
        let window = &trace.schedule.window;
        let periods =
            lock.periods.iter().map(|it| it.start.max(window.start)..it.end.min(window.end));
        let watched = Vec::from_iter(periods.filter(|period| !period.is_empty()));
        let states = states_by_sample(trace, &lock);
        let is_inverted = matches!(lock.layout, Layout::Spin)
            && is_free_at_one(trace, known, &states, variable.as_ref());
        let is_held = |index: &u32| {
            let sample = &trace.samples[*index as usize];
            let pid = trace.schedule.threads.get(&sample.tid).map(|thread| thread.pid);
            states.get(index) != Some(&State::One)
                && pid == Some(lock.pid)
                && watched.iter().any(|period| period.contains(&sample.time))
        };
        let held = match is_inverted {
            true => Vec::from_iter((0..trace.samples.len() as u32).filter(is_held)),
            false => Vec::from_iter(states.keys().copied()),
        };
        let is_owned = |index: &u32| matches!(states.get(index), Some(State::HeldBy(_)));
        let owned = Vec::from_iter(held.iter().copied().filter(is_owned));
        // A runtime's idle threads sleep behind a mutex too.
        if held.is_empty() || known.is_some_and(|id| resources.all[id].primitive != Primitive::Lock)
        {
            continue;
        }
        let resource = known.unwrap_or_else(|| {
            let mut types =
                variable.iter().flat_map(|it| &it.steps).flat_map(|step| &step.type_name);
            if types.any(|name| name.to_lowercase().contains("mutex")) {
                lock.used_as.class = Class::Lock(LockType::Mutex);
            }
            let name =
                after_holder(trace, &sites.all, if owned.is_empty() { &held } else { &owned });
            resources.of_held((lock.pid, &lock.data), lock.used_as, name, symbols)
        });
        let has_owner = matches!(lock.layout, Layout::Owner);
        trace.holdings.push(Holding { resource, queue, watched, has_owner, held, owned });
    }
}

/// By the sample's index. Those at which the word was zero are left out.
fn states_by_sample(trace: &Trace, lock: &Watched) -> BTreeMap<u32, State> {
    let with_index = |tick: &Tick| {
        let first = trace.samples.partition_point(|sample| sample.time < tick.time);
        let same = trace.samples[first..].iter().take_while(|sample| sample.time == tick.time);
        let index = first + same.into_iter().position(|sample| sample.tid == tick.tid)?;
        Some((index as u32, tick.state))
    };
    lock.ticks.iter().filter_map(with_index).collect()
}

/// A thread spins only for a lock that is held, which shows what that looks like.
fn is_free_at_one(
    trace: &Trace,
    resource: Option<ResourceId>,
    states: &BTreeMap<u32, State>,
    variable: Option<&Variable>,
) -> bool {
    let spins =
        |index: u32| Some(trace.samples[index as usize].state) == resource.map(CpuState::Spinning);
    let count = |state, is_spinning| {
        states.iter().filter(|(index, it)| **it == state && spins(**index) == is_spinning).count()
    };
    variable.is_some_and(scout::is_free_at_one)
        || count(State::Held, true) > 2 * count(State::One, true) && count(State::One, false) > 0
}

/// For a lock of which nothing is known but the code that ran while it was held.
fn after_holder(trace: &Trace, sites: &[CodeSite], samples: &[u32]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for site in samples.iter().map(|index| &sites[trace.samples[*index as usize].site].site) {
        *counts.entry(site.function.as_deref().unwrap_or("unknown code")).or_default() += 1;
    }
    let commonest = counts.into_iter().max_by_key(|(_, count)| *count);
    format!("around {}()", commonest.map_or("unknown code", |(function, _)| function))
}
