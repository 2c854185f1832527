//! The embedded eBPF object, and what is changed in it before aya reads it.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use rperf_common::lock::GET_KMEM_CACHE;

use crate::kernel::bpf;
use crate::kernel::btf::Btf;

const OBJECT: &[u8] = include_bytes!("../../bpf/probes.o");

/// Opcodes, in an instruction's low half. Its high half is the operand.
const CALL_HELPER: u64 = 0x85;
const CALL_KFUNC: u64 = 0x2085;
const MOVE_TO_R0: u64 = 0xb7;
/// Of `line_info_len`, in the header of `.BTF.ext`.
const LINE_INFO_LENGTH_AT: usize = 20;

/// In words, so that it is aligned as its instructions are.
pub fn for_kernel(btf: &Btf) -> Vec<u64> {
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(OBJECT);
    link_kfunc(&mut words, btf);
    if !bpf::is_verbose() {
        hide_line_info(bytemuck::cast_slice_mut(&mut words));
    }
    words
}

/// aya links no calls of kernel functions. Where the kernel lacks this one, the call gives zero.
fn link_kfunc(words: &mut [u64], btf: &Btf) {
    // Only compiled programs can make such calls.
    let is_interpreted =
        std::fs::read("/proc/sys/net/core/bpf_jit_enable").is_ok_and(|text| text == b"0\n");
    let id = btf.function_id("bpf_get_kmem_cache").filter(|_| !is_interpreted);
    let linked = id.map_or(MOVE_TO_R0, |id| CALL_KFUNC | u64::from(id) << 32);
    let placeholder = CALL_HELPER | u64::from(GET_KMEM_CACHE) << 32;
    words.iter_mut().filter(|word| **word == placeholder).for_each(|word| *word = linked);
}

/// Only the verifier's log shows source lines, and aya copies the table for each function: 6 MB.
fn hide_line_info(bytes: &mut [u8]) {
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes).expect("the object is ELF");
    let range = elf.section_by_name(".BTF.ext").and_then(|section| section.file_range());
    let (start, _) = range.expect("the object has BTF");
    bytes[start as usize + LINE_INFO_LENGTH_AT..][..4].fill(0);
}
