//! Charges the CPU time that was not useful: spinning, system calls for waiting, and cache lines.

use rustc_hash::FxHashSet;

use super::grid::Grid;
use super::ledger::{Account, Ledger};
use super::roots::Roots;
use crate::reports::why::report::Loss;
use crate::trace::{CpuState, Primitive, Sample, SharedLine};

/// The CPU time that each of the subject's samples stands for.
pub fn sample_ns(roots: &Roots, cpu_ns: f64) -> f64 {
    let trace = roots.waits.trace;
    let even_share = cpu_ns / roots.waits.samples().count().max(1) as f64;
    if trace.has_stacks { even_share } else { even_share.min(trace.sample_ns as f64) }
}

/// The idle cores must have been charged already.
pub fn charge(roots: &Roots, grid: Grid, cpu_ns: f64, ledger: &mut Ledger) {
    let (resources, each_ns) = (&roots.waits.trace.resources, sample_ns(roots, cpu_ns));
    let account_of = |id: usize| match resources[id].primitive {
        Primitive::Pause => Account::Pause(id),
        _ => roots.account_of(id),
    };
    let mut work_ns = cpu_ns;
    for (_, sample) in roots.waits.samples() {
        let (account, loss) = match sample.state {
            CpuState::Work | CpuState::Collecting | CpuState::Compiling => continue,
            CpuState::Spinning(id) => (account_of(id), Loss::Spinning),
            // Waking a thread for each request is a cost of switching, and no wait for that thread.
            CpuState::Calling(id)
                if roots.behaviours[id].is_turn
                    || ledger.accounts.contains_key(&account_of(id)) =>
            {
                (account_of(id), Loss::InKernel)
            }
            CpuState::Calling(_) | CpuState::Switching => (Account::Scheduling, Loss::InKernel),
            CpuState::Shootdown => (Account::Shootdown, Loss::InKernel),
        };
        let charges = ledger.charge(account, loss, Some(grid.nearest(sample.time)), each_ns);
        match account {
            Account::Shootdown => charges.add_culprit((sample.site, None), each_ns),
            _ => charges.add_waiter(sample.site, each_ns),
        }
        work_ns -= each_ns;
    }
    let is_whole = roots.waits.subject.cpu_time.is_some();
    for (index, line) in roots.waits.trace.shared_lines.iter().enumerate().filter(|_| is_whole) {
        let ns = (line.cost_ns as f64).min(work_ns.max(0.0));
        // A lock that is next to never waited for costs only as a line, and has no holder to blame.
        let is_awaited =
            |it: &Account| ledger.accounts.get(it).is_some_and(|it| 10.0 * it.total() > ns);
        let owner = line.resource.map(account_of).filter(is_awaited);
        let charges =
            ledger.charge(owner.unwrap_or(Account::SharedLine(index)), Loss::CacheLines, None, ns);
        let instants = Vec::from_iter(samples_in(roots, line).map(|it| grid.nearest(it.time)));
        for instant in &instants {
            *charges.over_time.entry(*instant).or_default() += ns / instants.len() as f64;
        }
        let all = line.sites.iter().map(|(_, weight)| *weight).sum::<u64>().max(1) as f64;
        for (site, weight) in &line.sites {
            charges.add_waiter(*site, ns * *weight as f64 / all);
            if owner.is_none() {
                charges.add_culprit((*site, None), ns * *weight as f64 / all);
            }
        }
        work_ns -= ns;
    }
}

/// The samples in the functions that touch a line, which tell when its cost arose.
fn samples_in<'a>(roots: &'a Roots, line: &SharedLine) -> impl Iterator<Item = &'a Sample> {
    let sites = &roots.waits.trace.sites;
    let file = |site: usize| sites[site].site.source.as_deref().and_then(|it| it.split(':').next());
    let place = move |site: usize| (&sites[site].site.function, file(site));
    let touching = FxHashSet::from_iter(line.sites.iter().map(|(site, _)| place(*site)));
    roots
        .waits
        .work()
        .map(|(_, sample)| sample)
        .filter(move |it| touching.contains(&place(it.site)))
}
