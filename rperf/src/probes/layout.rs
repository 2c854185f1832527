//! Where the running kernel keeps what all probes read.

use anyhow::Result;
use rperf_common::settings::{ABSENT, Layout, RegisterOffsets};

use crate::kernel::btf::Btf;

/// The bits of the preemption count that mean a softirq, an interrupt or an NMI is being served.
const IN_INTERRUPT: u32 = 0x00ff_0100;
/// The same, in kernels that also count there how often interrupts were disabled.
const IN_INTERRUPT_WITH_DISABLE_COUNT: u32 = 0x7f00_0100;

/// Where a task keeps the register that leads to its thread-local storage.
const THREAD_POINTER: &str = match cfg!(target_arch = "aarch64") {
    true => "task_struct.thread.uw.tp_value",
    false => "task_struct.thread.fsbase",
};

pub fn layout(btf: &Btf) -> Result<Layout> {
    let at = |path| btf.offset(path).unwrap_or(ABSENT);
    let counts_disabling = btf.has_function("_raw_spin_lock_irq_disable");
    Ok(Layout {
        task_comm: btf.required_offset("task_struct.comm")?,
        task_state: btf.required_offset("task_struct.__state")?,
        task_thread_pointer: btf.required_offset(THREAD_POINTER)?,
        task_cfs_rq: at("task_struct.se.cfs_rq"),
        task_preempt_count: at("task_struct.thread_info.preempt_count"),
        rq_to_preempt_count: rq_to_preempt_count(btf).unwrap_or(ABSENT),
        interrupt_mask: if counts_disabling {
            IN_INTERRUPT_WITH_DISABLE_COUNT
        } else {
            IN_INTERRUPT
        },
        cfs_rq_rq: at("cfs_rq.rq"),
        rq_cpu: at("rq.cpu"),
    })
}

fn rq_to_preempt_count(btf: &Btf) -> Option<u32> {
    let in_hot_struct =
        || Some(btf.per_cpu_offset("pcpu_hot")? + btf.offset("pcpu_hot.preempt_count")?);
    let count = btf.per_cpu_offset("__preempt_count").or_else(in_hot_struct)?;
    btf.offset("task_struct.se.cfs_rq")?;
    Some(count.wrapping_sub(btf.per_cpu_offset("runqueues")?))
}

pub fn tells_interrupts_apart(layout: &Layout) -> bool {
    layout.task_preempt_count != ABSENT || layout.rq_to_preempt_count != ABSENT
}

#[cfg(target_arch = "x86_64")]
pub fn registers(btf: &Btf) -> Result<RegisterOffsets> {
    let at = |register: &str| btf.required_offset(&format!("pt_regs.{register}"));
    Ok(RegisterOffsets {
        ip: at("ip")?,
        sp: at("sp")?,
        fp: at("bp")?,
        // There is no link register, and the unwinder ignores this.
        lr: at("ip")?,
        system_call: at("orig_ax")?,
        arguments: [at("di")?, at("si")?, at("dx")?],
    })
}

#[cfg(target_arch = "aarch64")]
pub fn registers(btf: &Btf) -> Result<RegisterOffsets> {
    let at = |register: &str| btf.required_offset(&format!("pt_regs.{register}"));
    let x = |number: u32| at("regs").map(|first| first + 8 * number);
    Ok(RegisterOffsets {
        ip: at("pc")?,
        sp: at("sp")?,
        fp: x(29)?,
        lr: x(30)?,
        system_call: at("syscallno")?,
        arguments: [at("orig_x0")?, x(1)?, x(2)?],
    })
}
