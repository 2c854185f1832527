//! Goroutines, futures and coroutines. Their waits are in the schedule, beside the threads'.

use serde::{Deserialize, Serialize};

use super::schedule::ActorId;

/// The id of a trace's first task, which is above that of any thread.
pub const FIRST_TASK: ActorId = 1 << 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    pub pid: u32,
    /// The function that it was started with.
    pub name: String,
    /// How many tasks it stands for, where only some were looked at.
    pub weight: f32,
}
