//! Finds loops that poll through function calls, which no instruction gives away.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cpu_use::Use;
use crate::trace::{Sample, SiteId, Trace};

/// The functions in which the common MPI and OpenMP libraries and TBB look for something to do.
const PROGRESS_LOOPS: [&str; 9] = [
    "opal_progress",
    "ompi_request_default_wait",
    "MPIDI_CH3I_Progress",
    "MPIR_Wait_state",
    "ucp_worker_progress",
    "__kmp_wait_template",
    "__kmp_fork_barrier",
    "__kmp_hyper_barrier_release",
    "receive_or_steal_task",
];
/// Code gets nowhere if this share of its samples find all registers as they were the last time.
const STATIONARY: f64 = 0.7;
const FEWEST_SAMPLES: f64 = 8.0;
/// A thread polls if it spends this share of its time in such code, and some other thread under a
/// quarter as much. Threads that all repeat one small job look stationary too, but equally so.
const LEAST_SHARE: f64 = 0.3;

pub fn mark(trace: &Trace, samples: &mut [(&Sample, Use)]) {
    let stack = |site: SiteId| &trace.sites[site].site.stack;
    let is_progress_loop = |function: &String| {
        let name = function.split(['(', '<']).next().and_then(|it| it.rsplit("::").next());
        name.is_some_and(|name| PROGRESS_LOOPS.contains(&name))
    };
    let named = (0..trace.sites.len()).filter(|site| stack(*site).iter().any(is_progress_loop));
    let named = FxHashSet::from_iter(named);

    let work = || samples.iter().filter(|(_, used)| *used == Use::Work).map(|(sample, _)| *sample);
    // An interpreter's registers say little of its program, and its frames are not in a file.
    let is_native =
        |site: SiteId| trace.sites[site].site.dso.as_ref().is_some_and(|it| it.starts_with('/'));
    let leaf = |sample: &Sample| stack(sample.site).first().filter(|_| is_native(sample.site));
    let repeats = work().filter_map(|sample| Some((leaf(sample)?, sample.repeats?)));
    let stationary = shares(repeats);
    let is_stationary = |sample: &Sample| {
        !sample.in_kernel
            && leaf(sample).and_then(|it| stationary.get(it)).is_some_and(|it| *it >= STATIONARY)
    };
    let by_thread = shares(work().map(|sample| (sample.tid, is_stationary(sample))));
    let least = 4.0 * by_thread.values().copied().fold(1.0, f64::min);
    let polls = |sample: &Sample| {
        by_thread.get(&sample.tid).is_some_and(|share| *share >= least.max(LEAST_SHARE))
            && is_stationary(sample)
    };
    let verdicts =
        Vec::from_iter(samples.iter().map(|(it, _)| named.contains(&it.site) || polls(it)));
    for ((_, used), is_polling) in samples.iter_mut().zip(verdicts) {
        if is_polling && matches!(used, Use::Work | Use::Spinning(_)) {
            *used = Use::Spinning(None);
        }
    }
}

/// For each key with enough observations, the share of them that hold.
fn shares<K: std::hash::Hash + Eq>(
    observations: impl Iterator<Item = (K, bool)>,
) -> FxHashMap<K, f64> {
    let mut counts = FxHashMap::<K, (f64, f64)>::default();
    for (key, holds) in observations {
        let (all, held) = counts.entry(key).or_default();
        (*all, *held) = (*all + 1.0, *held + f64::from(u8::from(holds)));
    }
    let enough = counts.into_iter().filter(|(_, (all, _))| *all >= FEWEST_SAMPLES);
    enough.map(|(key, (all, held))| (key, held / all)).collect()
}
