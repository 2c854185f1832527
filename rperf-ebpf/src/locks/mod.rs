//! The probes on locks.

mod acquisition;
mod burn;
mod contention;
mod embedded;
mod futex;
mod futex_sample;
mod maps;
mod probe;
mod queue;
mod record;
mod site;
mod sleepers;
mod waits;
