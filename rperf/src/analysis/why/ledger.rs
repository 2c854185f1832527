//! Lost core time, as a list of charges to accounts. Accounts become causes afterwards.

use crate::reports::why::report::Loss;
use crate::trace::schedule::ActorId;
use crate::trace::{ResourceId, SiteId};

/// In the order in which waits are given idle cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    /// By the index of its throttling.
    Quota(usize),
    Affinity,
    Scheduling,
    Stopped,
    Deadlock,
    /// A runtime's collections and other pauses.
    Collection,
    /// A lock, or anything else that actors take turns with.
    Turn(ResourceId),
    Io(Source),
    Kernel(KernelCause),
    /// Waiting for code that runs: a producer, a serial phase or the slowest of equals.
    Running,
    Sleep(ResourceId),
    /// Requests wait, and no actor that rperf sees waits for them.
    Unseen,
    NoDemand,
    TooFewThreads,
    Oversubscription,
    /// `None` for a loop that polls through function calls.
    Spin(Option<ResourceId>),
    /// By process id.
    OtherProcess(u32),
    Interrupts,
    /// rperf's programs and interrupts, on the subject's threads.
    Probes,
    Steal,
    /// By its index in the trace.
    SharedLine(usize),
    Unexplained,
}

/// What ends a wait from outside the subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Disk,
    /// By its index in the trace.
    Peer(u32),
    /// The delayed ACKs of a listener's clients, by its index.
    Nagle(u32),
    /// A thread of another process.
    Process(u32),
    Other(ResourceId),
}

/// Work of the kernel's that another call would avoid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KernelCause {
    Fork,
    Mapping,
}

/// The actor that others wait for.
#[derive(Clone, Copy, Debug)]
pub struct Culprit {
    pub actor: ActorId,
    /// `None` if it ran, and no sample shows where.
    pub site: Option<SiteId>,
    /// If it was asleep itself.
    pub waits_for: Option<Account>,
}

/// Where a chain of waits ends.
#[derive(Clone, Debug)]
pub struct Root {
    pub account: Account,
    pub culprit: Option<Culprit>,
    /// What was waited on, and where, from the first waiter on.
    pub chain: Vec<(ResourceId, SiteId)>,
    /// The first waiter, and whom it waited for.
    pub waiter: Option<(ActorId, SiteId)>,
    pub awaited: Option<ActorId>,
}

#[derive(Clone, Debug)]
pub struct Charge {
    pub root: Root,
    pub loss: Loss,
    /// `None` for what is known only in total.
    pub instant: Option<usize>,
    pub ns: f64,
    /// Whether any work was waiting for this core.
    pub delays: bool,
}

impl Root {
    pub fn of(account: Account) -> Self {
        Self { account, culprit: None, chain: Vec::new(), waiter: None, awaited: None }
    }

    pub fn blaming(self, actor: ActorId, site: Option<SiteId>) -> Self {
        Self { culprit: Some(Culprit { actor, site, waits_for: None }), ..self }
    }
}

impl Charge {
    pub fn new(root: Root, loss: Loss, instant: Option<usize>, ns: f64) -> Self {
        Self { root, loss, instant, ns, delays: true }
    }

    pub fn culprit_site(&self) -> Option<SiteId> {
        self.root.culprit?.site
    }

    /// What its first waiter waited on.
    pub fn resource(&self) -> Option<ResourceId> {
        Some(self.root.chain.first()?.0)
    }
}

pub fn total<'a>(charges: impl IntoIterator<Item = &'a Charge>) -> f64 {
    charges.into_iter().fold(0.0, |sum, charge| sum + charge.ns)
}

/// The key with the most weight, and its share of all.
pub fn largest<K: Ord>(weights: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut totals = std::collections::BTreeMap::<K, f64>::new();
    weights.into_iter().for_each(|(key, weight)| *totals.entry(key).or_default() += weight);
    let all: f64 = totals.values().sum();
    let (key, most) = totals.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some((key, most / all))
}
