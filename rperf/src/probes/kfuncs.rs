//! Links the object's call of a kernel function, which aya does not do.

use rperf_common::lock::GET_KMEM_CACHE;

use crate::kernel::btf::Btf;

/// Opcodes, in an instruction's low half. Its high half is the operand.
const CALL_HELPER: u64 = 0x85;
const CALL_KFUNC: u64 = 0x2085;
const MOVE_TO_R0: u64 = 0xb7;

/// The object, in words as aligned as its instructions. Where the kernel lacks the function, the
/// call gives zero.
pub fn link(object: &[u8], btf: &Btf) -> Vec<u64> {
    // Only compiled programs can make such calls.
    let is_interpreted =
        std::fs::read("/proc/sys/net/core/bpf_jit_enable").is_ok_and(|text| text == b"0\n");
    let id = btf.function_id("bpf_get_kmem_cache").filter(|_| !is_interpreted);
    let linked = id.map_or(MOVE_TO_R0, |id| CALL_KFUNC | u64::from(id) << 32);
    let placeholder = CALL_HELPER | u64::from(GET_KMEM_CACHE) << 32;
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(object);
    words.iter_mut().filter(|word| **word == placeholder).for_each(|word| *word = linked);
    words
}
