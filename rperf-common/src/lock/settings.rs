//! What is fixed when the lock probes are loaded.

use bytemuck::{Pod, Zeroable};

/// Switches are 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LockSettings {
    pub min_wait_ns: u64,
    pub by_thread: u32,
    pub by_cgroup: u32,
    /// Blame the owner that a sleeping lock records.
    pub owners: u32,
    /// Blame the thread that releases a kernel lock.
    pub releases: u32,
    /// Blame the thread that wakes a futex.
    pub wakers: u32,
    /// Count the futex waits that began before the measurement, from its start on.
    pub earlier_waits: u32,
    pub counters: u32,
    /// In each generation.
    pub lock_slots: u32,
    pub stack_frames: u32,
    /// The numbers of system calls.
    pub futex_call: u32,
    pub flock_call: u32,
    pub fcntl_call: u32,
    pub padding: u32,
    pub layout: LockLayout,
}

/// Offsets and sizes in the running kernel's structures, named after the struct and the field.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LockLayout {
    pub task_mm: u32,
    pub task_files: u32,
    pub cfs_rq_rq: u32,
    pub task_sighand: u32,
    pub rq_lock: u32,
    pub rq_cfs: u32,
    pub mm_mmap_lock: u32,
    pub mm_mmap_base: u32,
    pub mm_task_size: u32,
    pub mm_owner: u32,
    pub sighand_siglock: u32,
    pub files_lock: u32,
    pub zone_lock: u32,
    pub zone_pgdat: u32,
    pub zone_size: u32,
    pub pgdat_zones: u32,
    pub lruvec_lock: u32,
    pub lruvec_lists: u32,
    pub lruvec_pgdat: u32,
    pub mutex_owner: u32,
    pub rwsem_owner: u32,
    pub rtmutex_owner: u32,
    pub rwbase_rtmutex: u32,
    pub files_table: u32,
    pub fdtable_files: u32,
    pub file_inode: u32,
    pub inode_number: u32,
    pub file_lock_type: u32,
    pub task_parent: u32,
    pub kmem_cache_name: u32,
    pub kmem_cache_users: u32,
}
