//! The probes on locks.

mod acquisition;
pub mod awaited;
mod burn;
mod contention;
mod embedded;
mod file;
mod futex;
mod futex_sample;
mod maps;
mod postgres;
mod probe;
mod queue;
mod rechecks;
mod record;
mod site;
mod slab;
mod sleepers;
mod tracepoint;
mod user_wait;
pub mod wait_event;
mod waits;
mod wakeups;
