//! Advice on CPU time that is no work: collecting, spinning, switching, and the kernel's.

use rustc_hash::{FxHashMap, FxHashSet};

use super::locks::is_locking;
use super::{Advice, Case, because, function, say, when};
use crate::analysis::why::Context;
use crate::analysis::why::ledger::{Account, KernelCause, largest};
use crate::reports::why::report::{Cause, Kind, Loss};
use crate::reports::why::sites::{by_function, library_call};
use crate::schema::Site;
use crate::text::paths::file_name;
use crate::text::units::duration;
use crate::trace::schedule::Waker;
use crate::trace::{Primitive, SiteId};

/// Wake-ups by one thread that are this close come from one call.
const ONE_CALL_NS: u64 = 50_000;

/// The variable that sets the threads of a library, by the start of its file's name.
const THREAD_SETTINGS: [(&str, &str); 7] = [
    ("libopenblas", "OPENBLAS_NUM_THREADS"),
    ("libscipy_openblas", "OPENBLAS_NUM_THREADS"),
    ("libmkl", "MKL_NUM_THREADS"),
    ("libblis", "BLIS_NUM_THREADS"),
    ("libgomp", "OMP_NUM_THREADS"),
    ("libomp", "OMP_NUM_THREADS"),
    ("libiomp", "OMP_NUM_THREADS"),
];

pub fn collector(case: &Case, cause: &Cause) -> Option<Advice> {
    let setting =
        match case.context.trace.collector.as_deref().filter(|_| cause.kind == Kind::Gc)? {
            "go" => "raise GOGC, and GOMEMLIMIT if that is set",
            "hotspot" => "raise -Xmx",
            "v8" => "raise --max-semi-space-size",
            _ => "call gc.freeze() after start-up, or raise gc.set_threshold",
        };
    let place = function(cause)
        .filter(|it| case.is_own(it))
        .map(|it| format!(" in {it}"))
        .unwrap_or_default();
    say(format!("Allocate less{place}, or {setting}."))
}

pub fn spinning_pool(case: &Case, cause: &Cause) -> Option<Advice> {
    let setting = |site: &Site| {
        let files =
            site.dso.iter().map(|it| file_name(it)).chain(site.stack.iter().map(String::as_str));
        files
            .into_iter()
            .find_map(|file| THREAD_SETTINGS.iter().find(|(start, _)| file.starts_with(start)))
            .map(|it| it.1)
    };
    match cause.kind {
        Kind::Spin => {
            say(format!("Sleep until there is work, in place of polling {}.", cause.name))
        }
        Kind::Oversubscription => {
            match largest(case.culprit_sites().filter_map(|(site, ns)| Some((setting(site)?, ns))))
            {
                Some((variable, _)) => say(format!(
                    "Run fewer threads: set {variable} so that all processes together have no more threads than cores."
                )),
                None => say(format!(
                    "Run no more threads than cores, or have {} sleep in place of spinning.",
                    cause.name
                )),
            }
        }
        _ => None,
    }
}

pub fn costly_fork(case: &Case, cause: &Cause) -> Option<Advice> {
    when(case.row.account == Account::Kernel(KernelCause::Fork))?;
    let forks = case.context.trace.processes.iter().filter(|it| it.parent_tid != 0).count().max(1);
    because(
        format!(
            "Each of {forks} forks costs {} of core time.",
            duration(case.row.ns() as u64 / forks as u64)
        ),
        format!(
            "Where {} forks only to exec, use posix_spawn, which copies no page tables. Otherwise fork less often.",
            function(cause)?
        ),
    )
}

pub fn mapping_churn(case: &Case, cause: &Cause) -> Option<Advice> {
    when(case.row.account == Account::Kernel(KernelCause::Mapping))?;
    let function = function(cause).filter(|it| case.is_own(it)).unwrap_or("the program");
    say(format!(
        "Keep and reuse memory in {function}, in place of unmapping, protecting or discarding it."
    ))
}

pub fn thundering_herd(case: &Case, cause: &Cause) -> Option<Advice> {
    let Context { trace, graph, .. } = case.context;
    when(
        matches!(cause.kind, Kind::Scheduling | Kind::Lock)
            && case.row.share_of(Loss::InKernel) > 0.5,
    )?;
    let is_signal = |wait: &&&crate::trace::Wait| {
        matches!(graph.primitive(wait), Some(Primitive::Signal | Primitive::Pool))
            && graph.waker(wait).is_some()
    };
    let signalled = Vec::from_iter(graph.waits.iter().filter(is_signal));
    // By waker: when it last woke a thread, and all that its latest call woke. That wakes none twice.
    let mut calls = FxHashMap::<Waker, (u64, FxHashSet<u32>)>::default();
    let is_first = |wait: &&&&crate::trace::Wait| {
        let (last, woken) = calls.entry(wait.waker).or_default();
        let is_first = wait.woken - *last > ONE_CALL_NS || woken.contains(&wait.tid);
        if is_first {
            woken.clear();
        }
        woken.insert(wait.tid);
        *last = wait.woken;
        is_first
    };
    let each = signalled.len() as f64 / signalled.iter().filter(is_first).count().max(1) as f64;
    when(each >= 2.0 * case.context.subject.cpus.len() as f64)?;
    let (site, _) =
        largest(signalled.iter().filter_map(|wait| {
            Some((trace.sites[wait.woken_from?].site.function.as_ref()?, 1.0))
        }))?;
    because(
        format!("One call wakes {each:.0} threads on average, which is more than can run."),
        format!("In {site}, wake one thread for each task, and not all of them."),
    )
}

/// The cost is that of passing work on, and not of any code that a holder runs.
pub fn tiny_hand_offs(case: &Case, cause: &Cause) -> Option<Advice> {
    let trace = case.context.trace;
    let takers =
        case.row.charges.iter().filter_map(|it| trace.sites[it.root.waiter?.1].path.first());
    let takers = rustc_hash::FxHashSet::from_iter(takers.map(|call| call.function));
    let is_taker = |site: SiteId| {
        trace.sites[site].path.first().is_some_and(|it| takers.contains(&it.function))
    };
    let is_overhead = case.row.share_of(Loss::InKernel) + case.row.share_of(Loss::CacheLines) > 0.5;
    let is_own_lock = || {
        by_function(&cause.waiters)
            .first()
            .is_some_and(|it| library_call(it.site).is_none_or(is_locking))
    };
    match cause.kind {
        Kind::Scheduling if is_overhead => {
            say("Hand work between threads in larger batches, so that they switch less often.")
        }
        Kind::Lock
            if is_overhead
                && is_own_lock()
                && cause.primitive.as_deref() == Some("mutex")
                && case.share_at(|site| !is_taker(site)) < 0.5 =>
        {
            say(format!(
                "Taking {} costs more than what is done under it. Take it once for a batch of work, or split it.",
                cause.name
            ))
        }
        _ => None,
    }
}
