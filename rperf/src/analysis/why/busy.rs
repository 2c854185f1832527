//! Charges the CPU time that was not useful: spinning, sleeping and waking, collecting, the kernel's
//! avoidable work, and cache lines.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Context;
use super::cpu_use::Use;
use super::jobs::FEWEST_SAMPLES;
use super::ledger::{Account, Charge, Root};
use crate::analysis::rollup;
use crate::reports::why::report::Loss;
use crate::trace::{
    FIRST_TASK, FunctionId, KERNEL_LOCK, Primitive, ResourceId, Sample, SharedLine,
};

/// Spinners that work for less than this part of their spinning wait for nobody in particular.
const ONLY_POLLING: f64 = 0.02;
/// The first samples in a spin loop are taken for work.
const UNDECODED_SAMPLES: usize = 8;
const MOST_BLAMED: usize = 8;

struct Busy<'a> {
    context: &'a Context<'a>,
    /// By resource: the root that most of the waiting on it led to.
    homes: FxHashMap<ResourceId, Account>,
    only_polled: FxHashSet<Option<ResourceId>>,
    /// By spinlock.
    sections: FxHashMap<ResourceId, FunctionId>,
}

/// `idle` has the charges for the idle cores.
pub fn charge(context: &Context, idle: &[Charge], cpu_ns: f64) -> Vec<Charge> {
    let (busy, each_ns) = (Busy::new(context, idle), context.cpu.each_ns);
    let mut charges = Vec::new();
    for (sample, used) in &context.cpu.all {
        let instant = context.instants.nearest(sample.time);
        let (roots, loss) = match *used {
            Use::Work | Use::Compiling => continue,
            Use::Spinning(id) => (busy.of_spin(sample, id, instant), Loss::Spinning),
            Use::Calling(id) => (vec![busy.at(sample, Some(id), busy.of_call(id))], Loss::InKernel),
            Use::Switching => (vec![busy.of_switch(sample, instant)], Loss::InKernel),
            Use::Wasted(account) => {
                let loss =
                    if account == Account::Collection { Loss::Collecting } else { Loss::InKernel };
                (vec![Root::of(account).blaming(sample.tid, Some(sample.site))], loss)
            }
        };
        let ns = each_ns / roots.len() as f64;
        let delays = busy.delays(sample, *used, instant);
        charges.extend(
            roots.into_iter().map(|root| Charge { delays, ..Charge::new(root, loss, instant, ns) }),
        );
    }
    let mut work_ns = cpu_ns - super::ledger::total(&charges);
    let lines = context.trace.shared_lines.iter().enumerate();
    for (index, line) in lines.filter(|(_, line)| is_charged(context, line)) {
        let ns = (line.cost_ns as f64).min(work_ns.max(0.0));
        // A lock that is next to never waited for costs only as a line, and has no holder to blame.
        let on_lock = |it: &&Charge| it.resource() == line.resource && line.resource.is_some();
        let is_awaited =
            10.0 * super::ledger::total(idle.iter().chain(&charges).filter(on_lock)) > ns;
        let owner = line.resource.filter(|_| is_awaited).map(|id| busy.of_call(id));
        charges.extend(busy.of_line(line, owner.unwrap_or(Account::SharedLine(index)), ns));
        work_ns -= ns;
    }
    charges
}

/// A line of a runtime's own is not the user's to fix, and in a collector is part of its time already.
pub fn is_charged(context: &Context, line: &SharedLine) -> bool {
    let trace = context.trace;
    let function =
        line.sites.first().and_then(|(site, _)| trace.sites[*site].site.function.as_ref());
    let touches = |it: &&(&Sample, Use)| {
        function.is_some_and(|name| trace.sites[it.0.site].site.stack.contains(name))
    };
    let is_runtimes = |(_, used): &(&Sample, Use)| {
        matches!(used, Use::Compiling | Use::Wasted(Account::Collection))
    };
    let usual = super::ledger::largest(
        context.cpu.all.iter().filter(touches).map(|it| (is_runtimes(it), 1.0)),
    );
    !line.name.starts_with("runtime.")
        && context.subject.cpu_time.is_some()
        && usual.is_none_or(|(is_runtimes, _)| !is_runtimes)
}

impl<'a> Busy<'a> {
    fn new(context: &'a Context<'a>, idle: &[Charge]) -> Self {
        let (mut spins, mut work) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, usize>::default());
        for (sample, used) in &context.cpu.all {
            match used {
                Use::Spinning(id) => spins.entry(*id).or_default().push(*sample),
                Use::Work => *work.entry(sample.tid).or_default() += 1,
                _ => {}
            }
        }
        let only_polls = |spins: &[&Sample]| {
            let spinners = FxHashSet::from_iter(spins.iter().map(|it| it.tid));
            let work = spinners.iter().filter_map(|tid| work.get(tid));
            (work.map(|count| count.saturating_sub(UNDECODED_SAMPLES)).sum::<usize>() as f64)
                < ONLY_POLLING * spins.len() as f64
                && !shares_the_job(context, spins, &spinners)
        };
        let locks = spins.iter().filter_map(|(id, spins)| {
            Some((id.filter(|id| context.purposes.is_turn(*id))?, spins))
        });
        Self {
            context,
            homes: super::idle::homes(idle),
            only_polled: spins
                .iter()
                .filter(|(_, spins)| only_polls(spins))
                .map(|(id, _)| *id)
                .collect(),
            sections: locks
                .filter_map(|(id, spins)| Some((id, critical_section(context, spins)?)))
                .collect(),
        }
    }

    /// A root whose waiter is the sample's thread.
    fn at(&self, sample: &Sample, resource: Option<ResourceId>, account: Account) -> Root {
        let chain = Vec::from_iter(resource.map(|id| (id, sample.site)));
        Root { chain, waiter: Some((sample.tid, sample.site)), ..Root::of(account) }
    }

    /// Sleeping and waking belong to the lock or the device that is waited for.
    fn of_call(&self, id: ResourceId) -> Account {
        match self.homes.get(&id) {
            Some(
                home @ (Account::Turn(_)
                | Account::Io(_)
                | Account::Collection
                | Account::Kernel(_)),
            ) => *home,
            _ if self.context.purposes.is_turn(id) => Account::Turn(id),
            _ if self.context.trace.resources[id].primitive == Primitive::Pause => {
                Account::Collection
            }
            _ => Account::Scheduling,
        }
    }

    /// A runtime parks and wakes its threads as its tasks queue for a lock and get their turn.
    fn of_switch(&self, sample: &Sample, instant: Option<usize>) -> Root {
        let claims = instant.iter().flat_map(|at| &self.context.instants.all[*at].claims);
        let mut points = claims.filter(|wait| wait.tid >= FIRST_TASK).filter_map(|wait| wait.point);
        match points.find(|point| self.context.purposes.is_turn(point.resource)) {
            Some(point) => self.at(
                &Sample { site: point.site, ..*sample },
                Some(point.resource),
                self.of_call(point.resource),
            ),
            None => self.at(sample, None, Account::Scheduling),
        }
    }

    /// Nobody wakes a spinner, so what ran beside it must tell what it waited for.
    fn of_spin(&self, spin: &Sample, id: Option<ResourceId>, instant: Option<usize>) -> Vec<Root> {
        let Context { trace, cpu, instants, .. } = self.context;
        let blame = |account: Account, it: &Sample| Root {
            awaited: Some(it.tid),
            ..self.at(spin, id, account).blaming(it.tid, Some(it.site))
        };
        let has_too_many = instant.map(|at| &instants.all[at]).is_some_and(|it| {
            let is_full = it.running.len() + it.others.len() == self.context.subject.cpus.len();
            is_full && it.ready.len() > it.others.len()
        });
        // Threads that take turns on too few CPUs wake each other as a lock's do, whatever they wait for.
        let is_lock = |id: &ResourceId| {
            trace.resources[*id].primitive == Primitive::Lock
                || !(has_too_many || self.only_polled.contains(&Some(*id)))
        };
        let home = id
            .filter(is_lock)
            .map(|id| self.of_call(id))
            .filter(|home| *home != Account::Scheduling);
        if let Some((id, home)) = id.zip(home) {
            let mut others = cpu.at(spin.time).iter().filter(|(it, _)| it.tid != spin.tid);
            if trace.resources[id].type_name == KERNEL_LOCK
                && let Some((holder, Use::Wasted(account))) = others
                    .find(|it| matches!(it.1, Use::Wasted(Account::Kernel(_) | Account::Io(_))))
            {
                return vec![blame(*account, holder)];
            }
            let section = self.sections.get(&id);
            let holder = cpu
                .beside(spin)
                .find(|it| section.is_some_and(|at| rollup::is_under(trace, it.site, *at)));
            return vec![
                holder.map_or_else(|| self.at(spin, Some(id), home), |it| blame(home, it)),
            ];
        }
        let awaited = Vec::from_iter(
            cpu.beside(spin).take(MOST_BLAMED).map(|it| blame(Account::Running, it)),
        );
        match () {
            () if has_too_many => vec![blame(Account::Oversubscription, spin)],
            () if self.only_polled.contains(&id) || awaited.is_empty() => {
                vec![self.at(spin, id, Account::Spin(id))]
            }
            () => awaited,
        }
    }

    /// A server that keeps up loses nothing by wasted CPU time. Nor does a program whose collector
    /// runs beside it on a core that would be idle.
    fn delays(&self, sample: &Sample, used: Use, instant: Option<usize>) -> bool {
        let Some(index) = instant else { return true };
        let (context, instant) = (self.context, &self.context.instants.all[index]);
        let is_beside = used == Use::Wasted(Account::Collection)
            && context.cpu.beside(sample).count() >= context.parallelism_of_work
            && instant.ready.is_empty();
        !is_beside && context.loads.as_ref().is_none_or(|loads| loads[index].is_saturated)
    }

    /// The samples in the functions that touch a line tell when its cost arose.
    fn of_line(&self, line: &SharedLine, account: Account, ns: f64) -> Vec<Charge> {
        let Context { trace, cpu, instants, loads, .. } = self.context;
        let place = |site: usize| {
            let site = &trace.sites[site].site;
            (&site.function, site.source.as_deref().and_then(|it| it.split(':').next()))
        };
        let all = line.sites.iter().map(|(_, weight)| *weight).sum::<u64>().max(1) as f64;
        let mut charges = Vec::new();
        for (site, weight) in line
            .sites
            .iter()
            .map(|(site, weight)| (Some(*site), *weight as f64))
            .chain(line.sites.is_empty().then_some((None, all)))
        {
            let touching =
                cpu.work().filter(|it| site.is_some_and(|site| place(it.site) == place(site)));
            let mut times = Vec::from_iter(touching.map(|it| instants.nearest(it.time)));
            times.extend(times.is_empty().then_some(None));
            let mut root = Root { waiter: site.map(|site| (0, site)), ..Root::of(account) };
            if matches!(account, Account::SharedLine(_)) {
                root = root.blaming(0, site);
            }
            let step = times.len().div_ceil(256);
            let each_ns = ns * weight / all / times.iter().step_by(step).len() as f64;
            charges.extend(times.into_iter().step_by(step).map(|instant| Charge {
                delays: loads.as_ref().is_none_or(|loads| {
                    instant
                        .map_or(loads.iter().any(|it| it.is_saturated), |at| loads[at].is_saturated)
                }),
                ..Charge::new(root.clone(), Loss::CacheLines, instant, each_ns)
            }));
        }
        charges
    }
}

/// Whether the spinners also run the function that they usually spin beside, however little.
fn shares_the_job(context: &Context, spins: &[&Sample], spinners: &FxHashSet<u32>) -> bool {
    let function = |sample: &Sample| context.trace.sites[sample.site].site.function.as_deref();
    let beside =
        spins.iter().step_by(spins.len().div_ceil(512)).flat_map(|it| context.cpu.beside(it));
    let job = super::ledger::largest(beside.filter_map(|it| Some((function(it)?, 1.0))));
    // Work at the loop's own site is spinning that was not yet decoded.
    let loops = FxHashSet::from_iter(spins.iter().map(|it| it.site));
    let own =
        context.cpu.work().filter(|it| spinners.contains(&it.tid) && !loops.contains(&it.site));
    job.is_some_and(|(job, _)| own.filter(|it| function(it) == Some(job)).count() >= FEWEST_SAMPLES)
}

/// On many cores, most of what runs beside a spinner has nothing to do with its lock. The critical
/// section is the function that, tick after tick, exactly one thread is in.
fn critical_section(context: &Context, spins: &[&Sample]) -> Option<FunctionId> {
    let (trace, mut ticks) =
        (context.trace, FxHashMap::<FunctionId, (usize, usize, usize)>::default());
    for spin in spins.iter().step_by(spins.len().div_ceil(512)) {
        let mut inside = FxHashMap::<FunctionId, (FxHashSet<u32>, usize)>::default();
        for sample in context.cpu.beside(spin) {
            for (depth, call) in trace.path(sample).iter().enumerate() {
                inside
                    .entry(call.function)
                    .or_insert((FxHashSet::default(), depth))
                    .0
                    .insert(sample.tid);
            }
        }
        for (function, (threads, depth)) in inside {
            let (alone, together, depths) = ticks.entry(function).or_default();
            *if threads.len() == 1 { alone } else { together } += 1;
            *depths += depth;
        }
    }
    // Code outside the lock may be alone by chance, but only the code inside is never in company.
    let score = |(alone, together, _): &(usize, usize, usize)| alone.saturating_sub(10 * together);
    let most = ticks.values().map(score).max().filter(|most| *most > 0)?;
    // Of the functions that fit nearly as well, the deepest leaves out the most else.
    let usual = ticks.into_iter().filter(|(_, seen)| 10 * score(seen) >= 9 * most);
    usual
        .min_by_key(|(function, seen @ (alone, together, depths))| {
            (100 * depths / (alone + together), most - score(seen), *function)
        })
        .map(|it| it.0)
}
