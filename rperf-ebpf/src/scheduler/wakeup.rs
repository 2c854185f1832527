//! Notes when a thread of the target becomes ready to run, and who made it so.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::scheduler::*;
use rperf_common::settings;

use super::maps;
use super::switch::sleep_of;
use crate::cpu::{self, SETTINGS};
use crate::user_stack::SavedRegisters;
use crate::{scope, setting, task};

/// The bit of the preemption count that means a softirq is being served.
const IN_SOFTIRQ: u32 = 0x100;

#[raw_tracepoint]
pub fn rperf_waking(program: RawTracePointContext) -> i32 {
    let Some(thread) = maps::find(program.arg(0)) else { return 0 };
    let Some(cpu) = cpu::measuring() else { return 0 };
    let (ids, mut system_call) = (task::current_ids(), -1);
    let context = match (scope::interrupt_bits(cpu), ids.tid != 0 && scope::has_current()) {
        (0, false) => context::OTHER_THREAD,
        (0, true) => context::TARGET_THREAD,
        (IN_SOFTIRQ, false) => context::SOFTIRQ,
        (IN_SOFTIRQ, true) => {
            system_call = SavedRegisters::of_current().system_call();
            context::TARGET_SOFTIRQ
        }
        _ => context::INTERRUPT,
    };
    thread.wakeup.set(Wakeup {
        time: cpu::now(),
        sampled_at: cpu.scheduler.sampled_at.get(),
        comm: if context == context::OTHER_THREAD { scope::current_comm() } else { [0; 2] },
        pid: ids.pid,
        tid: ids.tid,
        context,
        system_call,
    });
    0
}

/// A new thread waits for a CPU before its first run.
#[raw_tracepoint]
pub fn rperf_new_thread(program: RawTracePointContext) -> i32 {
    let Some(cpu) = cpu::measuring() else { return 0 };
    let (task, is_inherited) =
        (program.arg(0), setting!(SETTINGS.scope) == settings::scope::CGROUPS);
    let ids = task::ids_of(task);
    if ids.tid != 0
        && (if is_inherited { scope::has_current() } else { scope::has_listed(ids) })
        && let Some(thread) = maps::find(task).or_else(|| maps::claim(cpu, task))
    {
        thread.pid.set(ids.pid);
        thread.tid.set(ids.tid);
        thread.cgroup.set(0);
        thread.runtime_ns.set(0);
        thread.sleep.set(sleep_of(SavedRegisters(0), 0));
        maps::clear_wakeup(thread);
        thread.off_cpu_since.set(cpu::now());
    }
    0
}
