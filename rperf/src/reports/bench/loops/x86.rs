//! The AVX-512 and AVX2 loops.

use super::{Access, Blocks, Pass, Stores};

/// Defines the loops for vectors of `$bytes`, of which those numbered `$each` make up a block.
macro_rules! vector_loops {
    ($name:ident, $v:literal, $bytes:literal, $each:literal, $move:literal) => {
        /// Returns the lanes of the sum that was read.
        ///
        /// # Safety
        /// The CPU must have these vectors, and the blocks must be aligned and writable.
        pub unsafe fn $name(blocks: Blocks, pass: Pass) -> [u64; 8] {
            let (mut lanes, value) = ([0u64; 8], pass.stored());
            macro_rules! over_blocks {
                                ($for_each_vector:expr) => {
                                    std::arch::asm!(
                                        concat!("vpbroadcastq ", $v, "15, qword ptr [rcx]"),
                                        concat!(".irp i,", $each),
                                        r"vpxor xmm\i, xmm\i, xmm\i",
                                        ".endr",
                                        ".p2align 6",
                                        "2:",
                                        concat!(".irp i,", $each),
                                        $for_each_vector,
                                        ".endr",
                                        "add rdi, rdx",
                                        "dec rsi",
                                        "jnz 2b",
                                        "vpxor xmm15, xmm15, xmm15",
                                        concat!(".irp i,", $each),
                                        concat!("vpaddq ", $v, "15, ", $v, "15, ", $v, r"\i"),
                                        ".endr",
                                        concat!($move, " [r8], ", $v, "15"),
                                        "vzeroupper",
                                        in("rdi") blocks.first,
                                        in("rsi") blocks.count,
                                        in("rdx") blocks.step,
                                        in("rcx") &value,
                                        in("r8") &mut lanes,
                                        clobber_abi("C"),
                                        options(nostack),
                                    )
                                };
                            }
            // SAFETY: the caller's promise covers the blocks; `lanes` holds the widest vector.
            unsafe {
                match (pass.access, pass.stores) {
                    (Access::Read, _) => over_blocks!(concat!(
                        "vpaddq ",
                        $v,
                        r"\i, ",
                        $v,
                        r"\i, [rdi + ",
                        $bytes,
                        r" * \i]"
                    )),
                    (Access::ReadWrite, _) => {
                        over_blocks!(concat!(
                            "vpaddq ",
                            $v,
                            "14, ",
                            $v,
                            "15, [rdi + ",
                            $bytes,
                            " * \\i]\n",
                            $move,
                            " [rdi + ",
                            $bytes,
                            r" * \i], ",
                            $v,
                            "14"
                        ))
                    }
                    (_, Stores::Cached) => {
                        over_blocks!(concat!($move, " [rdi + ", $bytes, r" * \i], ", $v, "15"))
                    }
                    (_, Stores::NonTemporal) => {
                        over_blocks!(concat!("vmovntdq [rdi + ", $bytes, r" * \i], ", $v, "15"));
                        std::arch::x86_64::_mm_sfence();
                    }
                }
            }
            lanes
        }
    };
}

vector_loops!(avx512, "zmm", "64", "0,1,2,3", "vmovdqu64");
vector_loops!(avx2, "ymm", "32", "0,1,2,3,4,5,6,7", "vmovdqu");
