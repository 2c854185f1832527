//! When the target's threads run, sleep and wait for a CPU, and who wakes them.

mod current;
mod files;
mod maps;
mod open_intervals;
mod sleep;
mod stacks;
mod switch;
mod tried_lock;
mod waker;
mod wakeup;
