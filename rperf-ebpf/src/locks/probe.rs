//! One run of a program, and its claim on its CPU's own state.

use core::ffi::c_void;

use rperf_common::cpu::{Cpu, Loss, state};
use rperf_common::lock::Family;

use crate::cpu;

pub struct Probe {
    pub context: *mut c_void,
    pub cpu: &'static Cpu,
    pub generation: u32,
    /// False if this run interrupted another of its family, whose per-CPU state it must not touch.
    pub is_alone: bool,
}

impl Probe {
    /// Runs `work` while measuring is on. User space waits for it before reading a generation.
    #[inline(always)]
    pub fn run(context: *mut c_void, family: Family, work: impl FnOnce(&Self)) {
        let Some(cpu) = cpu::measuring() else { return };
        let busy = &cpu.locks.busy[family as usize];
        let (generation, is_alone) = (cpu.locks.generation.get() & 1, busy.get() == 0);
        if is_alone {
            busy.set(generation + 1);
        }
        work(&Self { context, cpu, generation, is_alone });
        if is_alone {
            busy.set(0);
        }
    }

    /// Whether a wait that begins now, on this CPU, is to be measured.
    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.cpu.state.get() == state::RUNNING && self.cpu.watched.get() != 0
    }

    #[inline(always)]
    pub fn lose(&self, cause: Loss) {
        cpu::lose(self.cpu, cause);
    }
}
