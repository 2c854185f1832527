//! The NEON loops.

use super::{Access, Blocks, Pass, Stores};

/// Returns the lanes of the sum that was read.
///
/// # Safety
/// The blocks must be aligned and writable.
pub unsafe fn run(blocks: Blocks, pass: Pass) -> [u64; 8] {
    let mut lanes = [0u64; 8];
    macro_rules! over_blocks {
        ($($for_each_line:literal),+) => {
            std::arch::asm!(
                "dup v16.2d, x3",
                ".irp i,4,5,6,7",
                r"movi v\i\().2d, #0",
                ".endr",
                ".p2align 6",
                "2:",
                ".irp at,0,64,128,192",
                $($for_each_line,)+
                ".endr",
                "add x0, x0, x2",
                "subs x1, x1, #1",
                "b.ne 2b",
                "stp q4, q5, [x4]",
                "stp q6, q7, [x4, #32]",
                in("x0") blocks.first,
                in("x1") blocks.count,
                in("x2") blocks.step,
                in("x3") pass.stored(),
                in("x4") &mut lanes,
                clobber_abi("C"),
                options(nostack),
            )
        };
    }
    // SAFETY: the caller's promise covers the blocks, and `lanes` holds four vectors.
    unsafe {
        match (pass.access, pass.stores) {
            (Access::Read, _) => over_blocks!(
                r"ldp q0, q1, [x0, #\at]",
                r"ldp q2, q3, [x0, #\at + 32]",
                "add v4.2d, v4.2d, v0.2d",
                "add v5.2d, v5.2d, v1.2d",
                "add v6.2d, v6.2d, v2.2d",
                "add v7.2d, v7.2d, v3.2d"
            ),
            (Access::ReadWrite, _) => over_blocks!(
                r"ldp q0, q1, [x0, #\at]",
                r"ldp q2, q3, [x0, #\at + 32]",
                "add v0.2d, v0.2d, v16.2d",
                "add v1.2d, v1.2d, v16.2d",
                "add v2.2d, v2.2d, v16.2d",
                "add v3.2d, v3.2d, v16.2d",
                r"stp q0, q1, [x0, #\at]",
                r"stp q2, q3, [x0, #\at + 32]"
            ),
            (_, Stores::Cached) => {
                over_blocks!(r"stp q16, q16, [x0, #\at]", r"stp q16, q16, [x0, #\at + 32]")
            }
            (_, Stores::NonTemporal) => {
                over_blocks!(r"stnp q16, q16, [x0, #\at]", r"stnp q16, q16, [x0, #\at + 32]")
            }
        }
    }
    lanes
}
