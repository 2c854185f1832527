//! What a kernel stack says of a sleep or a sample.

use crate::process::NamedFrame;

const SPINNING: [&str; 7] = [
    "queued_spin_lock_slowpath",
    "queued_read_lock_slowpath",
    "queued_write_lock_slowpath",
    "osq_lock",
    "spin_on_owner",
    "optimistic_spin",
    "kvm_wait",
];
const SLEEPING_LOCKS: [&str; 8] = [
    "rtlock_slowlock",
    "rwsem_down",
    "mutex_lock",
    "rt_mutex_slowlock",
    "rwbase_",
    "percpu_rwsem_wait",
    "__vma_start_write",
    "__down",
];
const LOCKING: [&str; 8] =
    ["lock", "rwsem", "down_", "spin", "schedule", "kvm_wait", "rwbase", "__down"];
const SHOOTDOWNS: [&str; 3] = ["smp_call_function", "flush_tlb", "tlb_flush_mmu_tlbonly"];
const SWITCHING: [&str; 3] = ["try_to_wake_up", "__schedule", "finish_task_switch"];
const FAULTS: [&str; 2] = ["handle_mm_fault", "page_fault"];
const DISK: [&str; 9] = [
    "io_schedule",
    "folio_wait",
    "submit_bio",
    "jbd2",
    "xlog",
    "btrfs",
    "nfs",
    "balance_dirty",
    "fsync",
];

pub enum OnCpu {
    /// For the lock that this function takes.
    Spinning(String),
    Shootdown,
    Switching,
    Work,
}

pub enum Asleep {
    Lock(String),
    Page,
    Disk,
    /// In this function.
    Other(String),
}

fn has(frames: &[NamedFrame], parts: &[&str]) -> bool {
    frames.iter().any(|named| parts.iter().any(|part| named.frame.function.contains(part)))
}

/// The first function that is neither the probe's, the scheduler's nor a lock's.
fn caller(frames: &[NamedFrame]) -> String {
    let mut functions = frames.iter().map(|named| &named.frame.function);
    let is_plumbing =
        |name: &str| ["bpf", "trace", "0x"].iter().chain(&LOCKING).any(|part| name.contains(part));
    functions.find(|name| !is_plumbing(name)).cloned().unwrap_or("the kernel".into())
}

pub fn on_cpu(frames: &[NamedFrame]) -> OnCpu {
    if has(frames, &SWITCHING) {
        OnCpu::Switching
    } else if has(&frames[..frames.len().min(3)], &SPINNING) {
        OnCpu::Spinning(caller(frames))
    } else if has(frames, &SHOOTDOWNS) {
        OnCpu::Shootdown
    } else {
        OnCpu::Work
    }
}

pub fn asleep(frames: &[NamedFrame]) -> Asleep {
    if has(frames, &SLEEPING_LOCKS) {
        Asleep::Lock(caller(frames))
    } else if has(frames, &FAULTS) {
        Asleep::Page
    } else if frames.is_empty() || has(frames, &DISK) {
        Asleep::Disk
    } else {
        Asleep::Other(caller(frames))
    }
}
