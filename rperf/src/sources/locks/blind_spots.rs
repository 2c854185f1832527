//! The waits and holds that the probes cannot see.

use crate::kernel::btf::Btf;

pub const SILENT_SPINLOCKS: &str = "this virtual machine has no paravirtual spinlocks, so its spinlocks emit no events \
    and are missing here; sleeping locks are not affected";

pub const SHARED_LOCK: &str = "a lock is in shared memory; if a process outside the target held it, the next \
    holder inside has the blame, so name all of its processes with -p or -G";

/// Under a hypervisor without paravirtual spinlocks, an x86 kernel spins in a plain loop that has
/// no tracepoints.
#[cfg(target_arch = "x86_64")]
pub fn are_spinlocks_silent(btf: &Btf) -> bool {
    use std::arch::x86_64::__cpuid;
    const HYPERVISOR: u32 = 1 << 31;
    const KVM_PV_UNHALT: u32 = 1 << 7;
    if __cpuid(1).ecx & HYPERVISOR == 0 {
        return false;
    }
    // A hypervisor that imitates another has its own signature in a later block.
    let offers_them = (0x4000_0000..=0x4000_0100).step_by(0x100).any(|block| {
        let id = __cpuid(block);
        match bytemuck::cast_slice::<u32, u8>(&[id.ebx, id.ecx, id.edx]) {
            b"KVMKVMKVM\0\0\0" => __cpuid(block + 1).eax & KVM_PV_UNHALT != 0,
            signature => signature == b"XenVMMXenVMM" || signature == b"Microsoft Hv",
        }
    });
    !(offers_them && btf.has_function("__pv_queued_spin_lock_slowpath"))
}

#[cfg(not(target_arch = "x86_64"))]
pub fn are_spinlocks_silent(_: &Btf) -> bool {
    false
}
