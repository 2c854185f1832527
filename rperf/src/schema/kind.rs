//! What time went to: useful work, or a kind of cause.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Work,
    Lock,
    FalseSharing,
    TrueSharing,
    Serial,
    Imbalance,
    Producer,
    Io,
    Sleep,
    Kernel,
    Spin,
    Scheduling,
    Quota,
    OtherProcesses,
    Steal,
    TooFewThreads,
    NoDemand,
    Unexplained,
    Gc,
    Oversubscription,
    Affinity,
    Deadlock,
    /// Only of latency: behind other work on a thread or an event loop.
    Queued,
}

impl Kind {
    /// As JSON spells them, in the order of the variants.
    pub const NAMES: [&str; 23] = [
        "work",
        "lock",
        "false-sharing",
        "true-sharing",
        "serial",
        "imbalance",
        "producer",
        "io",
        "sleep",
        "kernel",
        "spin",
        "scheduling",
        "quota",
        "other-processes",
        "steal",
        "too-few-threads",
        "no-demand",
        "unexplained",
        "gc",
        "oversubscription",
        "affinity",
        "deadlock",
        "queued",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}
