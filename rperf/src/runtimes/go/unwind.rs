//! Unwinds a copy of a Go stack by the sizes of its frames.

use rperf_common::user_stack::UserRegisters;

const MOST_FRAMES: usize = 128;

/// How to get from an instruction to its function's caller.
#[derive(Clone, Copy)]
pub struct Step {
    pub frame_size: u32,
    pub is_outermost: bool,
    /// It has its caller on this stack only until it calls on.
    pub switches_stack: bool,
}

/// `bytes` starts at the stack pointer. `look_up` gives `None` outside Go code.
pub fn by_frame_sizes<Frame>(
    UserRegisters { ip, sp, lr, .. }: UserRegisters,
    bytes: &[u8],
    mut look_up: impl FnMut(u64) -> Option<(Frame, Step)>,
) -> Vec<Frame> {
    let word = |at: u64| {
        let rest = bytes.get(at.wrapping_sub(sp) as usize..)?;
        rest.first_chunk().map(|word| u64::from_ne_bytes(*word))
    };
    let (mut frames, mut address, mut sp) = (Vec::new(), Some(ip), sp);
    while frames.len() < MOST_FRAMES
        && let Some((frame, step)) = address.and_then(&mut look_up)
    {
        let is_leaf = frames.is_empty();
        frames.push(frame);
        if step.is_outermost || (step.switches_stack && !is_leaf) {
            break;
        }
        let end = sp.wrapping_add(step.frame_size.into());
        let (returns_to, callers_sp) = match cfg!(target_arch = "x86_64") {
            true => (word(end), end.wrapping_add(8)),
            false if step.frame_size == 0 => (is_leaf.then_some(lr), end),
            false => (word(sp), end),
        };
        (address, sp) = (returns_to.map(|address| address.wrapping_sub(1)), callers_sp);
    }
    frames
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_stack_ends_and_its_callers_come_from_the_copy(
            words in prop::collection::vec(0..16u64, 0..400),
            sizes in prop::collection::vec(prop_oneof![9 => (0..6u32).prop_map(|it| 8 * it), 1 => any::<u32>()], 14),
            sp in prop_oneof![any::<u64>(), Just(u64::MAX - 15)],
        ) {
            let registers = UserRegisters { ip: 1, sp, ..Zeroable::zeroed() };
            let frames = by_frame_sizes(registers, bytemuck::cast_slice(&words), |address| {
                let frame_size = *sizes.get(address as usize)?;
                Some((address, Step { frame_size, is_outermost: false, switches_stack: false }))
            });
            prop_assert!((1..=MOST_FRAMES.min(words.len() + 1)).contains(&frames.len()));
            prop_assert!(frames[1..].iter().all(|call| words.contains(&(call + 1))));
        }
    }
}
