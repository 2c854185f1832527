//! What rperf's eBPF programs share with user space. It changes with them, and is no stable API.
#![no_std]
#![doc(hidden)]

pub mod clock;
pub mod cpu;
pub mod cpu_ring;
pub mod go;
pub mod histogram;
pub mod holdings;
pub mod jvm;
pub mod key;
pub mod lock;
pub mod pid_namespace;
pub mod python;
pub mod scheduler;
pub mod settings;
pub mod shared;
pub mod sockets;
pub mod user_stack;
pub mod windows;
