//! Lost core time, by the account that it is charged to. Accounts become causes afterwards.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::reports::why::report::Loss;
use crate::trace::{ResourceId, SiteId};

/// In the order in which waits are given idle cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    /// By the index of its throttling.
    Quota(usize),
    Scheduling,
    Stopped,
    Pause(ResourceId),
    Turn(ResourceId),
    Io(ResourceId),
    /// Waiting for a thread that runs: its code tells whether that is a producer, a serial phase or
    /// the slowest of equals.
    Output(ResourceId),
    Sleep(ResourceId),
    NoDemand,
    /// No thread waits that could use the core, though there are such threads at other times.
    Phase,
    TooFewThreads,
    /// By process id.
    OtherProcess(u32),
    Interrupts,
    Steal,
    Shootdown,
    /// By the index of the subject's shared line.
    SharedLine(usize),
    Unexplained,
}

/// Where the thread that others wait for is, and what it sleeps on there if it does.
pub type Culprit = (SiteId, Option<ResourceId>);

/// All in nanoseconds of core time.
#[derive(Clone, Default)]
pub struct Charges {
    pub losses: BTreeMap<Loss, f64>,
    /// By instant. It is empty for what is known only in total.
    pub over_time: FxHashMap<usize, f64>,
    pub waiters: FxHashMap<SiteId, f64>,
    /// As far as they are known without looking at the samples.
    pub culprits: FxHashMap<Culprit, f64>,
}

#[derive(Default)]
pub struct Ledger {
    pub accounts: BTreeMap<Account, Charges>,
    /// For how long each thread was kept from a CPU by other processes.
    pub displaced: FxHashMap<u32, f64>,
    /// By waiter, awaited thread and resource.
    pub dependencies: FxHashMap<(u32, u32, ResourceId), f64>,
}

impl Ledger {
    pub fn charge(
        &mut self,
        account: Account,
        loss: Loss,
        instant: Option<usize>,
        ns: f64,
    ) -> &mut Charges {
        let charges = self.accounts.entry(account).or_default();
        *charges.losses.entry(loss).or_default() += ns;
        if let Some(instant) = instant {
            *charges.over_time.entry(instant).or_default() += ns;
        }
        charges
    }
}

impl Charges {
    pub fn total(&self) -> f64 {
        self.losses.values().sum()
    }

    pub fn of(&self, loss: Loss) -> f64 {
        self.losses.get(&loss).copied().unwrap_or(0.0)
    }

    pub fn add_waiter(&mut self, site: SiteId, ns: f64) {
        *self.waiters.entry(site).or_default() += ns;
    }

    pub fn add_culprit(&mut self, culprit: Culprit, ns: f64) {
        *self.culprits.entry(culprit).or_default() += ns;
    }

    /// Adds a share of another's losses and waiters. Its culprits are for the caller to divide.
    pub fn add_share(&mut self, other: &Self, share: f64) {
        other
            .losses
            .iter()
            .for_each(|(loss, ns)| *self.losses.entry(*loss).or_default() += share * ns);
        other
            .over_time
            .iter()
            .for_each(|(at, ns)| *self.over_time.entry(*at).or_default() += share * ns);
        other.waiters.iter().for_each(|(site, ns)| self.add_waiter(*site, share * ns));
    }
}
