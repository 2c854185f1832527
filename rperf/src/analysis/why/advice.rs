//! What to do about a cause. Each rule applies only where its evidence is there, and the first that
//! does gives the advice. No advice is better than a template.

use super::Context;
use super::ledger::{Account, KernelCause, Source, largest, total};
use super::peers::is_in_executor;
use super::rows::Row;
use crate::analysis::rollup::is_under;
use crate::reports::why::report::{Cause, Kind, Loss, PAUSES, SLOWER_CPU, STOPPED, UNSEEN};
use crate::reports::why::sites::{by_function, library_call, own_function};
use crate::runtimes::jvm::PINNED;
use crate::schema::Site;
use crate::text::paths::file_name;
use crate::text::units::duration;
use crate::trace::requests::DELAYED_ACK_NS;
use crate::trace::schedule::Waker;
use crate::trace::{FIRST_TASK, KERNEL_LOCK, Origin, Primitive, SiteId};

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

pub struct Case<'a> {
    pub context: &'a Context<'a>,
    pub row: &'a Row,
    /// A replay shows that the job would end sooner had this step begun first.
    pub is_started_late: bool,
}

struct Advice {
    fix: String,
    /// What the rule saw, beyond the cause's own evidence.
    evidence: Option<String>,
}

type Rule = fn(&Case, &Cause) -> Option<Advice>;

const RULES: [Rule; 25] = [
    outside_the_program,
    nagle,
    pinned_carrier,
    full_executor,
    blocked_event_loop,
    durable_writes,
    slow_reader,
    awaited_replies,
    fixed_sleep,
    collector,
    spinning_pool,
    costly_fork,
    mapping_churn,
    thundering_herd,
    tiny_hand_offs,
    runtime_lock,
    sleeping_holder,
    lock_inside_library,
    small_pool,
    long_critical_section,
    idle_workers,
    late_step,
    slow_program,
    running_code,
    too_few_threads,
];

pub fn advise(case: &Case, cause: &mut Cause) {
    if let Some(Advice { fix, evidence }) = RULES.iter().find_map(|rule| rule(case, cause)) {
        cause.fix = fix;
        cause.evidence.extend(evidence);
    }
}

fn say(fix: impl Into<String>) -> Option<Advice> {
    Some(Advice { fix: fix.into(), evidence: None })
}

fn because(evidence: String, fix: String) -> Option<Advice> {
    Some(Advice { fix, evidence: Some(evidence) })
}

fn when(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// The program's function with the most blame, or else that in which most was waited.
fn function(cause: &Cause) -> Option<&str> {
    let blames = if cause.culprits.is_empty() { &cause.waiters } else { &cause.culprits };
    own_function(by_function(blames).first()?.site)
}

impl Case<'_> {
    /// The share of the row whose culprit is at such a site.
    fn share_at(&self, holds: impl Fn(SiteId) -> bool) -> f64 {
        let known = || self.row.charges.iter().filter(|it| it.culprit_site().is_some());
        total(known().filter(|it| it.culprit_site().is_some_and(&holds))) / total(known()).max(1.0)
    }

    fn culprit_sites(&self) -> impl Iterator<Item = (&Site, f64)> {
        let sites = self.row.charges.iter().filter_map(|it| Some((it.culprit_site()?, it.ns)));
        sites.map(|(site, ns)| (&self.context.trace.sites[site].site, ns))
    }

    /// Whether the user can edit a function of this name.
    fn is_own(&self, name: &str) -> bool {
        let trace = self.context.trace;
        let id = trace.functions.iter().position(|it| it == name);
        let has_line = |id| {
            trace.sites.iter().flat_map(|it| &it.path).any(|it| it.function == id && it.line != 0)
        };
        id.is_some_and(|id| trace.origin(id) == Origin::Own && has_line(id))
    }
}

fn outside_the_program(case: &Case, cause: &Cause) -> Option<Advice> {
    say(match cause.kind {
        Kind::FalseSharing | Kind::TrueSharing => match case.row.account {
            Account::SharedLine(index) => &case.context.trace.shared_lines[index].fix,
            _ => "",
        },
        Kind::Quota => {
            "Raise the cgroup's CPU limit, or run no more busy threads than it pays for."
        }
        Kind::Affinity => {
            "Let its threads use all of their CPUs: find the call of sched_setaffinity, or the setting such as taskset or OMP_PROC_BIND, that binds them. New threads inherit it."
        }
        Kind::Deadlock => {
            "Take these locks in the same order everywhere; `rperf lock` shows who holds each."
        }
        Kind::OtherProcesses if cause.name == SLOWER_CPU => {
            "Use cores of one kind whose sibling threads are free, or give slower cores less of the work."
        }
        Kind::OtherProcesses => "Give the target CPUs of its own, or move the other processes.",
        Kind::Steal => "Use a virtual machine with dedicated cores.",
        Kind::NoDemand => "Measure again under more load to find its limit.",
        Kind::Unexplained if cause.name == STOPPED => {
            "Continue or thaw the target, and measure again."
        }
        Kind::Unexplained if cause.name == UNSEEN => {
            "They may wait for a timer or in a queue inside the program; its runtime's own instrument can tell."
        }
        Kind::Unexplained => "Measure for longer, and read the warnings for what was not seen.",
        Kind::Serial if cause.name == PAUSES => "",
        _ => return None,
    })
}

fn nagle(case: &Case, cause: &Cause) -> Option<Advice> {
    let Context { trace, graph, .. } = case.context;
    when(cause.kind == Kind::Io && case.row.account != Account::Io(Source::Disk))?;
    let split = trace
        .requests
        .served
        .iter()
        .chain(&trace.requests.calls)
        .filter(|it| it.is_split_under_nagle)
        .count();
    let is_held_back = |it: &&super::ledger::Charge| {
        let wait = it.root.culprit.zip(it.instant).and_then(|(culprit, at)| {
            graph.wait_at(culprit.actor, case.context.instants.all[at].time)
        });
        wait.is_some_and(|it| {
            (DELAYED_ACK_NS * 3 / 4..6 * DELAYED_ACK_NS).contains(&(it.woken - it.start))
        })
    };
    let is_own_reply = matches!(case.row.account, Account::Io(Source::Nagle(_)));
    when(
        is_own_reply
            || split > 0
                && 2.0 * total(case.row.charges.iter().filter(is_held_back)) > case.row.ns(),
    )?;
    because(
        format!(
            "{split} messages were written in pieces with Nagle's rule on, and the waits last as long as a delayed ACK."
        ),
        "Set TCP_NODELAY on the socket that writes in pieces, or send each message in one write."
            .into(),
    )
}

fn pinned_carrier(case: &Case, cause: &Cause) -> Option<Advice> {
    let is_pinned =
        |site: SiteId| case.context.trace.sites[site].site.stack.iter().any(|it| it == PINNED);
    let pinned =
        case.row.charges.iter().filter(|it| it.root.chain.iter().any(|(_, site)| is_pinned(*site)));
    when(2.0 * total(pinned) > case.row.ns())?;
    because(
        "A virtual thread waits here while it is pinned, so no other can use its carrier.".into(),
        format!(
            "{} waits while pinned to its carrier. Call it outside synchronized and computeIfAbsent, or use JDK 24 or later.",
            function(cause)?
        ),
    )
}

fn full_executor(case: &Case, cause: &Cause) -> Option<Advice> {
    let Context { trace, graph, .. } = case.context;
    let is_worker =
        |site: SiteId| trace.sites[site].site.stack.iter().any(|it| it == "_WorkItem.run");
    when(cause.kind != Kind::Lock && case.share_at(is_worker) > 0.5)?;
    let threads = rustc_hash::FxHashSet::from_iter(
        case.row.charges.iter().filter_map(|it| Some(it.root.culprit?.actor)),
    )
    .len();
    let queued = graph
        .waits
        .iter()
        .filter(|it| it.point.is_some_and(|it| is_in_executor(&trace.sites[it.site].site)));
    let tasks = queued.map(|it| graph.weight(it.tid) * (it.woken - it.start) as f64).sum::<f64>()
        / trace.duration_ns() as f64;
    when(tasks > 2.0 * threads as f64)?;
    say(format!(
        "Tasks queue for the executor's threads, which wait in {}. Raise its max_workers, or await an asynchronous call.",
        function(cause)?
    ))
}

/// A thread waits in the middle of a task, or of a request while others are not even read.
fn blocked_event_loop(case: &Case, cause: &Cause) -> Option<Advice> {
    let (context, function) = (case.context, function(cause)?);
    when(matches!(case.row.account, Account::Sleep(_) | Account::Io(_)))?;
    if case.share_at(|site| context.trace.polling_sites.contains(&site)) > 0.5 {
        let is_rust = context
            .trace
            .sites
            .iter()
            .any(|it| it.site.stack.iter().any(|it| it.starts_with("tokio::")));
        let how = if is_rust { "move it to spawn_blocking" } else { "run it in a thread" };
        return because(
            "The thread sleeps in the middle of a task, so no other task can use it.".into(),
            format!(
                "{function} blocks a thread that runs tasks. Await an asynchronous call, or {how}."
            ),
        );
    }
    let is_threads =
        case.row.charges.iter().filter_map(|it| it.root.culprit).all(|it| it.actor < FIRST_TASK);
    let has_queue = context.loads.iter().flatten().any(|load| load.has_queue);
    // An event loop that waits for its sockets blocks nothing.
    let awaited =
        largest(case.row.charges.iter().filter_map(|it| Some((it.root.chain.last()?.0, it.ns))));
    let is_idle_loop =
        awaited.is_some_and(|(id, _)| context.trace.resources[id].primitive == Primitive::Poll);
    when(
        has_queue
            && !is_idle_loop
            && is_threads
            && matches!(case.row.account, Account::Io(Source::Peer(_)))
            && !cause.culprits.is_empty(),
    )?;
    say(format!(
        "Requests queue while {function} waits. Have more calls in flight: await an asynchronous client, or run it on more threads or workers."
    ))
}

fn durable_writes(case: &Case, cause: &Cause) -> Option<Advice> {
    when(
        case.row.account == Account::Io(Source::Disk)
            && case.share_at(|site| case.context.purposes.is_sync(site)) > 0.5,
    )?;
    say(format!(
        "Put more writes into each sync of {}, or use a faster disk. Syncing less often than you acknowledge loses data in a crash.",
        function(cause)?
    ))
}

fn slow_reader(case: &Case, _: &Cause) -> Option<Advice> {
    let trace = case.context.trace;
    when(matches!(
        case.row.account,
        Account::Sleep(_) | Account::Io(Source::Process(_) | Source::Other(_))
    ))?;
    let for_room = case.row.charges.iter().filter_map(|it| {
        let (_, site) = it
            .root
            .chain
            .iter()
            .find(|(id, _)| trace.resources[*id].primitive == Primitive::Room)?;
        Some((trace.sites[*site].site.function.as_ref()?, it.ns))
    });
    when(2.0 * for_room.clone().map(|it| it.1).sum::<f64>() > case.row.ns())?;
    say(format!(
        "{} writes faster than the other end reads. Make the reader faster, or write less.",
        largest(for_room)?.0
    ))
}

fn awaited_replies(case: &Case, cause: &Cause) -> Option<Advice> {
    match (case.row.account, function(cause)) {
        (Account::Io(Source::Peer(_)), Some(function)) if case.is_own(function) => say(format!(
            "Have more of the calls of {function} in flight at once, or put more into each."
        )),
        (Account::Io(Source::Peer(_)), _) => say(
            "Requests wait for this peer. Allow more connections to it, call it less often, or make it faster.",
        ),
        (Account::Io(Source::Disk), Some(function)) => {
            say(format!("Have {function} make fewer and larger requests, or more of them at once."))
        }
        _ => None,
    }
}

fn fixed_sleep(case: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::Sleep)?;
    if cause.name == "sleep" && case.context.trace.processes.len() > 2 {
        return say(
            "In the script, wait for the event itself, as with wait -n, and not for a fixed time.",
        );
    }
    let function = function(cause).filter(|it| case.is_own(it))?;
    say(format!("In {function}, wait for the event itself and not for a fixed time."))
}

fn collector(case: &Case, cause: &Cause) -> Option<Advice> {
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

fn spinning_pool(case: &Case, cause: &Cause) -> Option<Advice> {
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

fn costly_fork(case: &Case, cause: &Cause) -> Option<Advice> {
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

fn mapping_churn(case: &Case, cause: &Cause) -> Option<Advice> {
    when(case.row.account == Account::Kernel(KernelCause::Mapping))?;
    let function = function(cause).filter(|it| case.is_own(it)).unwrap_or("the program");
    say(format!(
        "Keep and reuse memory in {function}, in place of unmapping, protecting or discarding it."
    ))
}

fn thundering_herd(case: &Case, cause: &Cause) -> Option<Advice> {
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
    let mut last = rustc_hash::FxHashMap::<Waker, u64>::default();
    let is_first = |wait: &&&&crate::trace::Wait| {
        last.insert(wait.waker, wait.woken).is_none_or(|before| wait.woken - before > ONE_CALL_NS)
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
fn tiny_hand_offs(case: &Case, cause: &Cause) -> Option<Advice> {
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

fn runtime_lock(case: &Case, cause: &Cause) -> Option<Advice> {
    let function = function(cause).filter(|_| cause.kind == Kind::Lock);
    match (cause.primitive.as_deref()?, &*cause.name) {
        ("gil", _) => say(format!(
            "Run {} in several processes, or in native code that releases the GIL.",
            function?
        )),
        (_, "malloc arena") => say(format!(
            "Allocate less in {}, raise MALLOC_ARENA_MAX if that is set, or use an allocator that has a cache for each thread.",
            function?
        )),
        (KERNEL_LOCK, _) => say(""),
        _ if !case.row.members.is_empty() => say("Do less work under each of these locks."),
        _ => None,
    }
}

fn sleeping_holder(case: &Case, cause: &Cause) -> Option<Advice> {
    let holders = by_function(&cause.culprits);
    let holder = holders.first().filter(|_| cause.kind == Kind::Lock)?;
    let (awaited, function, name) = (holder.waits_for?, own_function(holder.site)?, &cause.name);
    when(!is_pool(cause))?;
    say(match awaited {
        "its client" => format!(
            "{name} is held from one request of a client to the next. Shorten that client's transaction."
        ),
        _ if !case.is_own(function) => return say(""),
        _ if case.share_at(|site| case.context.purposes.is_sync(site)) > 0.5 => {
            format!(
                "Let others take {name} while {function} syncs, and acknowledge each write only after its sync."
            )
        }
        _ => format!("In {function}, do not hold {name} while waiting for {awaited}."),
    })
}

/// A call that does not speak of waiting or locking takes the lock for its own ends.
fn lock_inside_library(case: &Case, cause: &Cause) -> Option<Advice> {
    let waiters = by_function(&cause.waiters);
    let site = waiters.first().filter(|_| cause.kind == Kind::Lock && !is_pool(cause))?.site;
    let (call, caller) = (library_call(site).filter(|it| !is_locking(it))?, own_function(site)?);
    when(case.is_own(caller))?;
    say(format!(
        "Call {call} less often in {caller}, or use a variant or setting of it that takes no shared lock."
    ))
}

fn is_locking(call: &str) -> bool {
    let words = crate::runtimes::native::words::Words::of(call);
    let locking = "lock locking monitor rdlock wrlock timedlock trylock flock lockf wait timedwait await sem futex yield syscall fcntl fcntl64 acquire park mutex critical read recv";
    words.iter().any(|word| locking.split(' ').any(|it| it == word))
}

fn is_pool(cause: &Cause) -> bool {
    matches!(
        cause.primitive.as_deref(),
        Some("semaphore" | "connection pool" | "thread pool" | "channel")
    )
}

fn small_pool(_: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::Lock && is_pool(cause))?;
    say(match cause.primitive.as_deref()? {
        "thread pool" => {
            "Raise UV_THREADPOOL_SIZE, up to the number of cores for work that computes.".into()
        }
        "connection pool" => {
            let waiter = own_function(by_function(&cause.waiters).first()?.site)?;
            format!("Allow the pool that {waiter} waits for more connections.")
        }
        _ => format!("Let more through {} at once, or hold it for less time.", cause.name),
    })
}

fn long_critical_section(case: &Case, cause: &Cause) -> Option<Advice> {
    let (trace, name) = (case.context.trace, &cause.name);
    when(cause.kind == Kind::Lock)?;
    let takes_it = |function: &str| {
        let id = trace.functions.iter().position(|it| it == function);
        case.row.charges.iter().any(|it| {
            it.root.waiter.zip(id).is_some_and(|((_, site), id)| is_under(trace, site, id))
        })
    };
    match function(cause).filter(|it| case.is_own(it) && !takes_it(it)) {
        Some(function) => say(format!(
            "Run {function} outside {name}, or split the lock so that threads seldom need the same one."
        )),
        None => say(format!(
            "Hold {name} for less time, or split it so that threads seldom need the same one."
        )),
    }
}

fn idle_workers(case: &Case, _: &Cause) -> Option<Advice> {
    when(case.row.has_idle_equals)?;
    say(
        "One worker has the connections while its equals idle. Spread them, for example with SO_REUSEPORT.",
    )
}

fn late_step(case: &Case, cause: &Cause) -> Option<Advice> {
    when(case.is_started_late && matches!(cause.kind, Kind::Serial | Kind::Imbalance))?;
    because(
        "Replayed with the longest steps first, the job ends that much sooner.".into(),
        format!(
            "Start {} first, if it needs none of the steps before it, or split its input.",
            cause.name
        ),
    )
}

/// The culprit is a program or a library that the user only calls.
fn slow_program(case: &Case, cause: &Cause) -> Option<Advice> {
    when(
        case.row.account == Account::Running && !function(cause).is_some_and(|it| case.is_own(it)),
    )?;
    let name = &cause.name;
    say(match cause.kind {
        Kind::Producer => {
            format!("{name} is the slowest stage. Give it less to do, or run several of it.")
        }
        Kind::Imbalance => "Divide the input more evenly, or into more and smaller pieces.".into(),
        _ => format!("Give {name} less to do, or run other work beside it."),
    })
}

fn running_code(case: &Case, cause: &Cause) -> Option<Advice> {
    let name = &cause.name;
    say(match cause.kind {
        Kind::Serial if case.context.loads.is_some() => format!(
            "Requests queue while one thread runs {name}. Hand it to a pool of threads, or run more workers."
        ),
        Kind::Serial => {
            format!("Split {name} among the threads, or overlap it with the parallel work.")
        }
        Kind::Imbalance => format!(
            "Hand out the work of {name} in smaller pieces, each to the first thread that is free."
        ),
        Kind::Producer => format!(
            "{name} is the slowest stage. Run it on more threads, or move some of its work to the other stages."
        ),
        _ => return None,
    })
}

fn too_few_threads(case: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::TooFewThreads)?;
    say(match case.context.programs.are_several || case.context.trace.processes.len() > 8 {
        true => "Run more of its steps at once, as with make -j.",
        false => "Run more threads or workers; `rperf scale` measures what that gains.",
    })
}
