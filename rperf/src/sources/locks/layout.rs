//! Where the running kernel keeps the structures around its locks.

use rperf_common::lock::LockLayout;
use rperf_common::settings::ABSENT;

use crate::kernel::btf::Btf;

pub fn layout(btf: &Btf) -> LockLayout {
    let at = |path| btf.offset(path).unwrap_or(ABSENT);
    LockLayout {
        task_mm: at("task_struct.mm"),
        task_sighand: at("task_struct.sighand"),
        task_files: at("task_struct.files"),
        cfs_rq_rq: at("cfs_rq.rq"),
        rq_lock: at("rq.__lock"),
        rq_cfs: at("rq.cfs"),
        mm_mmap_lock: at("mm_struct.mmap_lock"),
        mm_mmap_base: at("mm_struct.mmap_base"),
        mm_task_size: at("mm_struct.task_size"),
        mm_owner: at("mm_struct.owner"),
        sighand_siglock: at("sighand_struct.siglock"),
        files_lock: at("files_struct.file_lock"),
        zone_lock: at("zone.lock"),
        zone_pgdat: at("zone.zone_pgdat"),
        zone_size: btf.size_of("zone").unwrap_or(ABSENT),
        pgdat_zones: at("pglist_data.node_zones"),
        lruvec_lock: at("lruvec.lru_lock"),
        lruvec_lists: at("lruvec.lists"),
        lruvec_pgdat: at("lruvec.pgdat"),
        mutex_owner: at("mutex.owner"),
        rwsem_owner: at("rw_semaphore.owner"),
        rtmutex_owner: at("rt_mutex_base.owner"),
        rwbase_rtmutex: at("rwbase_rt.rtmutex"),
        files_table: at("files_struct.fdt"),
        fdtable_files: at("fdtable.fd"),
        file_inode: at("file.f_inode"),
        inode_number: at("inode.i_ino"),
        file_lock_type: btf.offset("file_lock.c.flc_type").unwrap_or(at("file_lock.fl_type")),
        task_parent: at("task_struct.real_parent"),
        kmem_cache_name: at("kmem_cache.name"),
        kmem_cache_users: at("kmem_cache.refcount"),
    }
}
