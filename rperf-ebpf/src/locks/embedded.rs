//! Recognises well-known locks by the structure around them, which needs no data symbols.
//! A word is followed as a pointer only after the words beside it have made the structure likely.

use rperf_common::lock::{embedded, kind};
use rperf_common::settings::ABSENT;

use super::maps::LOCK_SETTINGS;
use crate::memory::{pointer, read};
use crate::{setting, task};

/// An offset; the function returns false on a kernel without the field.
macro_rules! at {
    ($field:ident) => {
        match setting!(LOCK_SETTINGS.layout.$field) {
            ABSENT => return false,
            offset => offset,
        }
    };
}

const MOST_ZONES: u64 = 8;

#[inline(never)]
pub fn recognise(lock: u64, how: u32) -> u32 {
    // With PREEMPT_RT a spinlock is an rtmutex, and a writer waits on the rtmutex in an rwsem.
    let is_spinlock = how == kind::SPIN || how == kind::RT;
    let inner = u64::from(setting!(LOCK_SETTINGS.layout.rwbase_rtmutex));
    if !is_spinlock {
        let is_rwsem =
            how & (kind::READ | kind::WRITE) != 0 && how & (kind::SPIN | kind::PERCPU) == 0;
        if is_rwsem && is_mmap_lock(lock) { embedded::MMAP } else { embedded::UNKNOWN }
    } else if is_run_queue(lock) {
        embedded::RUN_QUEUE
    } else if is_own_siglock(lock) {
        embedded::SIGNALS
    } else if is_own_file_table(lock) {
        embedded::FILES
    } else if is_zone(lock) {
        embedded::ZONE
    } else if is_lru(lock) {
        embedded::LRU
    } else if how == kind::RT && is_mmap_lock(lock.wrapping_sub(inner)) {
        embedded::MMAP
    } else {
        embedded::UNKNOWN
    }
}

#[inline(always)]
fn container(lock: u64, offset: u32) -> u64 {
    lock.wrapping_sub(offset.into())
}

#[inline(always)]
fn is_run_queue(lock: u64) -> bool {
    let queue = container(lock, at!(rq_lock));
    pointer(queue, at!(rq_cfs) + at!(cfs_rq_rq)) == queue
}

#[inline(always)]
fn is_own_siglock(lock: u64) -> bool {
    pointer(task::current(), at!(task_sighand)) == container(lock, at!(sighand_siglock))
}

#[inline(always)]
fn is_own_file_table(lock: u64) -> bool {
    pointer(task::current(), at!(task_files)) == container(lock, at!(files_lock))
}

#[inline(always)]
fn is_mmap_lock(lock: u64) -> bool {
    let mm = container(lock, at!(mm_mmap_lock));
    if pointer(task::current(), at!(task_mm)) == mm {
        return true;
    }
    let (base, size): (u64, u64) = (read(mm, at!(mm_mmap_base)), read(mm, at!(mm_task_size)));
    let is_likely = base != 0 && base < size && (base | size) % 4096 == 0 && size >> 57 == 0;
    is_likely && pointer(pointer(mm, at!(mm_owner)), at!(task_mm)) == mm
}

#[inline(always)]
fn is_zone(lock: u64) -> bool {
    let (zone, size) = (container(lock, at!(zone_lock)), u64::from(at!(zone_size)));
    let distance =
        zone.wrapping_sub(pointer(zone, at!(zone_pgdat))).wrapping_sub(at!(pgdat_zones).into());
    distance < MOST_ZONES * size && distance.checked_rem(size) == Some(0)
}

#[inline(always)]
fn is_lru(lock: u64) -> bool {
    let vector = container(lock, at!(lruvec_lock));
    let lists = vector.wrapping_add(at!(lruvec_lists).into());
    // Each list is empty, or leads to the second word of a page's descriptor.
    let is_list_of_pages = |index: u32| {
        let [next, previous]: [u64; 2] = read(lists, 16 * index);
        let is_empty = next == previous && next == lists.wrapping_add((16 * index).into());
        is_empty || ((next & previous) >> 63 == 1 && next % 16 == 8 && previous % 16 == 8)
    };
    if !(0..4).all(is_list_of_pages) {
        return false;
    }
    let node = pointer(vector, at!(lruvec_pgdat));
    node != 0
        && node.is_multiple_of(64)
        && pointer(node, at!(pgdat_zones) + at!(zone_pgdat)) == node
}
