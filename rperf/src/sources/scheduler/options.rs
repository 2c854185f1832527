//! How the scheduler is watched, and the settings of the probes that follow from that.

use anyhow::Result;
use rperf_common::cpu_ring::RingId;
use rperf_common::scheduler::*;
use rperf_common::settings::ABSENT;

use super::system_calls::{POLLS, TIMERS};
use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure, CpuRings, RingSize};
use crate::targets::Target;

const INTERVALS: RingSize =
    RingSize { wanted_each: 2 << 20, most_in_all: 32 << 20, least_each: 128 << 10 };
/// The probes' allowance of stacks shrinks on a large machine too.
const STACKS: RingSize =
    RingSize { wanted_each: 2 << 20, most_in_all: 16 << 20, least_each: 256 << 10 };

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without stacks, a wait is known by its system call and the instruction that made it.
    pub copies_stacks: bool,
}

impl Configure for Options {
    fn configure(&self, config: &mut Config, btf: &Btf, _: &Target) -> Result<()> {
        let settings = SchedulerSettings {
            poll_calls: POLLS.map(|call| call as i32),
            timer_calls: TIMERS.map(|call| call as i32),
            copies_stacks: self.copies_stacks.into(),
            layout: layout(btf)?,
            wakers: waker_layout(btf),
        };
        config.set_global("SCHEDULER_SETTINGS", &settings);
        config.set_length("THREAD_KEYS", BUCKETS);
        config.set_length("THREADS", BUCKETS * IDS_IN_BUCKET as u32);
        config.set_length("SENT_STACKS", SENT_SLOTS);
        CpuRings::configure(config, RingId::Intervals, INTERVALS)?;
        let wanted_each = if self.copies_stacks { STACKS.wanted_each } else { 0 };
        CpuRings::configure(config, RingId::SchedulerStacks, RingSize { wanted_each, ..STACKS })
    }
}

fn waker_layout(btf: &Btf) -> WakerLayout {
    let from_run_queue = |variable, fields: &[&str]| {
        let within = fields.iter().map(|field| btf.offset(field)).sum::<Option<u32>>();
        let distance = || {
            Some(
                (btf.per_cpu_offset(variable)? + within?)
                    .wrapping_sub(btf.per_cpu_offset("runqueues")?),
            )
        };
        distance().unwrap_or(ABSENT)
    };
    let timer_base_size = btf.size_of("timer_base").unwrap_or(0);
    let timer_bases = btf.per_cpu_variable("timer_bases");
    let bit = |path| btf.bit_offset(path).unwrap_or(ABSENT);
    WakerLayout {
        running_hrtimer: from_run_queue(
            "hrtimer_bases",
            &["hrtimer_cpu_base.clock_base", "hrtimer_clock_base.running"],
        ),
        hrtimer_base_size: btf.size_of("hrtimer_clock_base").unwrap_or(0),
        running_timer: from_run_queue("timer_bases", &["timer_base.running_timer"]),
        timer_base_size,
        timer_bases: timer_bases
            .and_then(|(_, size)| size.checked_div(timer_base_size))
            .unwrap_or(0),
        in_net_rx_action: from_run_queue("softnet_data", &["softnet_data.in_net_rx_action"]),
        backlog_state: from_run_queue("softnet_data", &["softnet_data.backlog.state"]),
        in_iowait_bit: bit("task_struct.in_iowait"),
        in_eventfd_bit: (btf.bit_offset("task_struct.in_eventfd"))
            .unwrap_or_else(|| bit("task_struct.in_eventfd_signal")),
    }
}

fn layout(btf: &Btf) -> Result<SchedulerLayout> {
    let at = |path| btf.offset(path).unwrap_or(ABSENT);
    Ok(SchedulerLayout {
        task_runtime: btf.required_offset("task_struct.se.sum_exec_runtime")?,
        task_jobctl: btf.required_offset("task_struct.jobctl")?,
        task_flags: btf.required_offset("task_struct.flags")?,
        task_restart: btf.required_offset("task_struct.restart_block.futex")?,
        task_mm: btf.required_offset("task_struct.mm")?,
        mm_start_code: btf.required_offset("mm_struct.start_code")?,
        lock_start: at("file_lock.fl_start"),
        lock_type: btf.offset("file_lock.c.flc_type").unwrap_or(at("file_lock.fl_type")),
        task_on_cpu: btf.required_offset("task_struct.on_cpu")?,
        task_cpu: btf.required_offset("task_struct.thread_info.cpu")?,
        task_files: btf.required_offset("task_struct.files")?,
        files_table: btf.required_offset("files_struct.fdt")?,
        table_length: btf.required_offset("fdtable.max_fds")?,
        table_files: btf.required_offset("fdtable.fd")?,
        file_inode: btf.required_offset("file.f_inode")?,
        file_dentry: btf.required_offset("file.f_path.dentry")?,
        file_socket: btf.required_offset("file.private_data")?,
        dentry_inode: btf.required_offset("dentry.d_inode")?,
        dentry_name: btf.required_offset("dentry.d_name.name")?,
        inode_mode: btf.required_offset("inode.i_mode")?,
        socket_sock: at("socket.sk"),
        sock_family: at("sock.__sk_common.skc_family"),
        sock_bind_locks: btf.bit_offset("sock.sk_userlocks").map_or(ABSENT, |first| first + 2),
        sock_backlog: at("sock.sk_max_ack_backlog"),
        unix_address: at("unix_sock.addr"),
        unix_peer: at("unix_sock.peer"),
        address_users: at("unix_address.refcnt"),
    })
}
