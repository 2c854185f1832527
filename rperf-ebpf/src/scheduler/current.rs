//! The running task, read with plain loads. Where the kernel guards every return against
//! speculation, a helper that reads a field costs as much as all the rest of a short path.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};
use rperf_common::scheduler::Place;

use super::maps::SCHEDULER_SETTINGS;
use crate::cpu::SETTINGS;
use crate::setting;

/// A pointer whose type the verifier knows. No exported function can be given one.
#[derive(Clone, Copy)]
struct Typed(*const u8);

impl Typed {
    /// `offset` must be a setting, which is a constant to the verifier.
    #[inline(always)]
    fn field<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the field against the kernel's types, and a fault gives zero.
        unsafe { self.0.wrapping_add(offset as usize).cast::<T>().read_volatile() }
    }
}

#[derive(Clone, Copy)]
pub struct Current(Typed);

impl Current {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: the helper takes no arguments and cannot fail.
        Self(Typed(unsafe { bpf_get_current_task_btf() }.cast()))
    }

    #[inline(always)]
    pub fn runtime_ns(self) -> u64 {
        self.0.field(setting!(SCHEDULER_SETTINGS.layout.task_runtime))
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.0.field(setting!(SCHEDULER_SETTINGS.layout.task_flags))
    }

    #[inline(always)]
    pub fn job_control(self) -> u32 {
        self.0.field(setting!(SCHEDULER_SETTINGS.layout.task_jobctl))
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        let start = setting!(SETTINGS.layout.task_comm);
        [self.0.field(start), self.0.field(start + 8)]
    }

    /// Where the program's own code starts and ends.
    #[inline(always)]
    pub fn code(self) -> [u64; 2] {
        let mm = Typed(self.0.field(setting!(SCHEDULER_SETTINGS.layout.task_mm)));
        let start = setting!(SCHEDULER_SETTINGS.layout.mm_start_code);
        [mm.field(start), mm.field(start + 8)]
    }

    /// Where it entered the kernel, and the first two arguments of its system call.
    #[inline(always)]
    pub fn entry(self) -> (Place, [u64; 2]) {
        // SAFETY: the pointer is the running task's, and the helper cannot fail.
        let saved = Typed(unsafe { bpf_task_pt_regs(self.0.0.cast_mut().cast()) } as *const u8);
        let place = Place {
            ip: saved.field(setting!(SETTINGS.registers.ip)),
            sp: saved.field(setting!(SETTINGS.registers.sp)),
            callers: 0,
            system_call: saved.field::<u32>(setting!(SETTINGS.registers.system_call)) as i32,
        };
        let first = saved.field(setting!(SETTINGS.registers.arguments[0]));
        (place, [first, saved.field(setting!(SETTINGS.registers.arguments[1]))])
    }
}
