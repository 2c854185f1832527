//! What a kernel stack says of a sleep or a sample.

use crate::process::NamedFrame;
use crate::runtimes::kernel::{has_words, is_locking};
use crate::trace::KernelWork;

const SPINNING: &str = "queued_spin_lock_slowpath queued_read_lock_slowpath \
    queued_write_lock_slowpath osq_lock spin_on_owner optimistic_spin kvm_wait";
const SLEEPING_LOCKS: &str = "rtlock_slowlock rwsem_down mutex_lock rt_mutex_slowlock rwbase \
    percpu_rwsem_wait vma_start_write down_common";
const SCHEDULER: &str = "schedule context_switch finish_task_switch";
const SHOOTDOWNS: &str = "smp_call_function flush_tlb tlb_flush_mmu_tlbonly";
const SWITCHING: &str = "try_to_wake_up finish_task_switch";
const FAULTS: &str = "handle_mm_fault page_fault do_mem_abort";
const SYNCS: &str = "fsync fdatasync sys_msync sys_syncfs ksys_sync sync_file_range";
const DISK: &str = "io_schedule folio_wait submit_bio jbd2 xlog btrfs nfs nfs3 nfs4 balance_dirty";

/// Starting and ending a thread copies and frees no page tables, and so is none of these.
const WORK: [(&str, KernelWork); 6] = [
    ("dup_mm dup_mmap copy_page_range", KernelWork::Fork),
    ("sys_execve do_execveat_common bprm_execve", KernelWork::Exec),
    ("exit_mm exit_mmap", KernelWork::Exit),
    (FAULTS, KernelWork::Fault),
    (
        "sys_mmap vm_mmap_pgoff sys_munmap vm_munmap sys_mremap sys_mprotect do_mprotect_pkey \
         sys_madvise do_madvise sys_brk",
        KernelWork::Mapping,
    ),
    (SYNCS, KernelWork::Sync),
];

#[derive(Debug, PartialEq, Eq)]
pub enum OnCpu {
    /// For the lock that this function takes.
    Spinning(String),
    Shootdown,
    Switching,
    Work,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Asleep {
    Lock(String),
    Page,
    Disk,
    /// In this function.
    Other(String),
}

fn functions(frames: &[NamedFrame]) -> impl DoubleEndedIterator<Item = &str> {
    frames.iter().map(|named| named.frame.function.as_str())
}

fn has(frames: &[NamedFrame], phrases: &str) -> bool {
    functions(frames).any(|function| has_words(function, phrases))
}

/// The first function that is neither the probe's, the scheduler's nor a lock's.
fn caller(frames: &[NamedFrame]) -> String {
    let is_plumbing = |function: &str| is_locking(function) || has_words(function, SCHEDULER);
    functions(frames).find(|function| !is_plumbing(function)).unwrap_or("the kernel").into()
}

pub fn on_cpu(frames: &[NamedFrame]) -> OnCpu {
    if has(frames, SWITCHING) || functions(frames).any(|function| function == "__schedule") {
        OnCpu::Switching
    } else if has(&frames[..frames.len().min(3)], SPINNING) {
        OnCpu::Spinning(caller(frames))
    } else if has(frames, SHOOTDOWNS) {
        OnCpu::Shootdown
    } else {
        OnCpu::Work
    }
}

/// The outermost function decides: a fault inside `execve` is part of that.
pub fn work(frames: &[NamedFrame]) -> Option<KernelWork> {
    let of = |function| WORK.iter().find(|(phrases, _)| has_words(function, phrases));
    functions(frames).rev().find_map(of).map(|(_, work)| *work)
}

pub fn asleep(frames: &[NamedFrame]) -> Asleep {
    if has(frames, SLEEPING_LOCKS) || functions(frames).any(|it| it.starts_with("__down")) {
        Asleep::Lock(caller(frames))
    } else if has(frames, FAULTS) {
        Asleep::Page
    } else if frames.is_empty() || has(frames, DISK) || has(frames, SYNCS) {
        Asleep::Disk
    } else {
        Asleep::Other(caller(frames))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    fn frames(stack: &str) -> Vec<NamedFrame> {
        stack.split(' ').map(|function| bare_frame(function.into(), None)).collect()
    }

    #[test]
    fn a_part_of_a_word_means_nothing() {
        let other = |function: &str| Asleep::Other(function.into());
        for (stack, expected) in [
            ("kernfs_drain kernfs_remove", other("kernfs_drain")),
            ("schedule_timeout posix_clock_read", other("posix_clock_read")),
            ("ptrace_stop", other("ptrace_stop")),
            ("__mutex_lock.isra.0 block_ioctl", Asleep::Lock("block_ioctl".into())),
            (
                "rwsem_down_write_slowpath down_write shutdown_fs",
                Asleep::Lock("shutdown_fs".into()),
            ),
            ("rpc_wait_bit_killable nfs4_do_call_sync", Asleep::Disk),
            ("wait_for_completion __x64_sys_fdatasync", Asleep::Disk),
        ] {
            assert_eq!(asleep(&frames(&format!("__schedule schedule {stack}"))), expected);
        }
        let spin = "kvm_wait __pv_queued_spin_lock_slowpath _raw_spin_lock ext4_map_blocks";
        for stack in [spin, &format!("pv_native_safe_halt {spin}")] {
            assert_eq!(on_cpu(&frames(stack)), OnCpu::Spinning("ext4_map_blocks".into()));
        }
        let area = "schedule __vma_start_exclude_readers __vma_start_write mprotect_fixup";
        assert_eq!(asleep(&frames(area)), Asleep::Lock("mprotect_fixup".into()));
        assert_eq!(on_cpu(&frames("__schedule_delayed_monitor_work")), OnCpu::Work);
    }

    #[test]
    fn the_kernels_work_goes_by_the_outermost_call() {
        use KernelWork::*;
        for (stack, expected) in [
            ("copy_pte_range copy_page_range dup_mmap copy_process kernel_clone", Some(Fork)),
            ("dup_task_struct copy_process kernel_clone", None),
            ("zap_pte_range exit_mmap begin_new_exec bprm_execve", Some(Exec)),
            ("zap_pte_range exit_mmap __mmput do_exit", Some(Exit)),
            ("clear_page_erms handle_mm_fault asm_exc_page_fault", Some(Fault)),
            ("handle_mm_fault __mm_populate vm_mmap_pgoff", Some(Mapping)),
            ("unmap_vmas __vm_munmap __arm64_sys_munmap", Some(Mapping)),
            ("ext4_sync_file __x64_sys_fdatasync", Some(Sync)),
            ("copy_page_to_iter vfs_read", None),
        ] {
            assert_eq!(work(&frames(stack)), expected, "{stack}");
        }
    }
}
