//! All of rperf's probes. They are one object so that they share their maps; a command loads only
//! the programs that it needs.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "BPF has atomics that `core` offers only as intrinsics")]

mod atomic;
mod budget;
mod clock;
mod cpu;
mod cpu_ring;
mod cpu_speed;
mod go;
mod holdings;
mod jvm;
mod locks;
mod memory;
mod opaque;
mod python;
mod scheduler;
mod scope;
mod sockets;
mod task;
mod task_iterator;
mod user_stack;

/// The kernel lends its tracing helpers only to programs with a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

// The verifier refuses a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
