//! Where x86-64's calls and jumps lead.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use super::tail_calls::{Destination, Jump};

pub const LONGEST_CALL: u64 = 7;

/// Where the call that ends `bytes`, and returns to `end`, leads. `None` if there is none.
pub fn call_ending(bytes: &[u8], end: u64) -> Option<Destination> {
    // A direct call and one through the GOT come first, since their tails may read as others.
    [5, 6, 2, 3, 4, 7].into_iter().find_map(|length: usize| {
        let call = bytes.get(bytes.len().checked_sub(length)?..)?;
        let start = end.wrapping_sub(length as u64);
        let call = Decoder::with_ip(64, call, start, DecoderOptions::NONE).decode();
        let is_call = call.is_call_near() || call.is_call_near_indirect();
        (is_call && call.len() == length).then(|| destination(&call))
    })
}

/// The jumps in the code at `start`.
pub fn jumps_in(bytes: &[u8], start: u64) -> Vec<Jump> {
    let jump = |found: Instruction| {
        let is_conditional = match found.flow_control() {
            FlowControl::ConditionalBranch => true,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => false,
            _ => return None,
        };
        Some(Jump { from: found.ip(), to: destination(&found), is_conditional })
    };
    Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().filter_map(jump).collect()
}

fn destination(found: &Instruction) -> Destination {
    match found.near_branch_target() {
        0 if found.is_ip_rel_memory_operand() => Destination::Slot(found.ip_rel_memory_address()),
        0 => Destination::Unknown,
        address => Destination::Address(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_call_is_recognised() {
        let call = |bytes: &[u8]| call_ending(bytes, 0x1000);
        assert_eq!(call(&[0x90, 0xe8, 0x10, 0, 0, 0]), Some(Destination::Address(0x1010)));
        assert_eq!(call(&[0x90, 0xff, 0x15, 0x20, 0, 0, 0]), Some(Destination::Slot(0x1020)));
        assert_eq!(call(&[0x90, 0x90, 0xff, 0xd0]), Some(Destination::Unknown));
        assert_eq!(call(&[0x90; 7]), None);
    }
}
