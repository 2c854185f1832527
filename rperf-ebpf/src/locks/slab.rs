//! The slab cache that a kernel lock's object came from, which Linux tells from 6.13 on.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use rperf_common::lock::{GET_KMEM_CACHE, LockSlot};

use super::maps::LOCK_SETTINGS;
use crate::memory::{pointer, read};
use crate::setting;

/// Fills the slot's `slab_cache`, unless the cache holds objects of several types.
#[inline(never)]
pub fn note_cache(slot: &LockSlot, lock: u64) -> bool {
    // SAFETY: this is how a helper is called. The loader puts a function of this type in its place.
    let cache_of: extern "C" fn(u64) -> u64 =
        unsafe { core::mem::transmute(GET_KMEM_CACHE as usize) };
    let cache = cache_of(lock);
    // A merged cache has the name of whichever came first.
    if cache == 0 || read::<u32>(cache, setting!(LOCK_SETTINGS.layout.kmem_cache_users)) as i32 > 1
    {
        return false;
    }
    let name = pointer(cache, setting!(LOCK_SETTINGS.layout.kmem_cache_name));
    let (room, size) = (slot.slab_cache.as_ptr().cast(), size_of_val(&slot.slab_cache) as u32);
    // SAFETY: the helper checks the address, and writes at most `size` bytes.
    unsafe { bpf_probe_read_kernel_str(room, size, name as *const _) > 0 }
}
