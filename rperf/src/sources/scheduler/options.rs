//! How the scheduler is watched, and the settings of the probes that follow from that.

use anyhow::Result;
use rperf_common::scheduler::*;
use rperf_common::settings::ABSENT;

use super::system_calls::POLLING;
use crate::kernel::btf::Btf;
use crate::probes::{Config, Configure};
use crate::targets::Target;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Without stacks, a wait is known by its system call and the instruction that made it.
    pub copies_stacks: bool,
}

impl Configure for Options {
    fn configure(&self, config: &mut Config, btf: &Btf, target: &Target) -> Result<()> {
        let mut polling_calls = [0; 8];
        POLLING.iter().for_each(|call| polling_calls[*call as usize / 64] |= 1 << (call % 64));
        let copies_stacks = self.copies_stacks.into();
        let settings = SchedulerSettings { polling_calls, copies_stacks, layout: layout(btf)? };
        config.set_global("SCHEDULER_SETTINGS", &settings);
        config.set_length("THREAD_KEYS", BUCKETS);
        config.set_length("THREADS", BUCKETS * BUCKET_SLOTS as u32);
        config.set_length("SENT_SLEEPS", SENT_SLOTS);
        let mebibytes = 4 * (target.cpus.len() as u32 / 4).clamp(1, 8).next_power_of_two();
        config.set_length("INTERVALS", mebibytes << 20);
        Ok(())
    }
}

fn layout(btf: &Btf) -> Result<SchedulerLayout> {
    let at = |path| btf.offset(path).unwrap_or(ABSENT);
    Ok(SchedulerLayout {
        task_runtime: btf.required_offset("task_struct.se.sum_exec_runtime")?,
        task_jobctl: btf.required_offset("task_struct.jobctl")?,
        padding: 0,
        task_on_cpu: btf.required_offset("task_struct.on_cpu")?,
        task_cpu: btf.required_offset("task_struct.thread_info.cpu")?,
        task_files: btf.required_offset("task_struct.files")?,
        files_table: btf.required_offset("files_struct.fdt")?,
        table_length: btf.required_offset("fdtable.max_fds")?,
        table_files: btf.required_offset("fdtable.fd")?,
        file_inode: btf.required_offset("file.f_inode")?,
        file_dentry: btf.required_offset("file.f_path.dentry")?,
        file_socket: btf.required_offset("file.private_data")?,
        dentry_name: btf.required_offset("dentry.d_name.name")?,
        inode_mode: btf.required_offset("inode.i_mode")?,
        socket_sock: at("socket.sk"),
        sock_family: at("sock.__sk_common.skc_family"),
        sock_port: at("sock.__sk_common.skc_num"),
        sock_backlog: at("sock.sk_max_ack_backlog"),
        unix_address: at("unix_sock.addr"),
    })
}
