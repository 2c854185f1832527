//! Where arm64's calls and jumps lead.

use super::tail_calls::{Destination, Jump};

pub const LONGEST_CALL: u64 = 4;

const B: u32 = 0b000101;
const BL: u32 = 0b100101;

/// Where the direct call that ends `bytes`, and returns to `end`, leads.
pub fn call_ending(bytes: &[u8], end: u64) -> Option<Destination> {
    destination(*bytes.last_chunk()?, end.wrapping_sub(4), BL)
}

/// The direct, unconditional jumps in the code at `start`.
pub fn jumps_in(bytes: &[u8], start: u64) -> Vec<Jump> {
    let jump = |(index, word): (usize, &[u8; 4])| {
        let from = start.wrapping_add(4 * index as u64);
        Some(Jump { from, to: destination(*word, from, B)?, is_conditional: false })
    };
    bytes.as_chunks().0.iter().enumerate().filter_map(jump).collect()
}

fn destination(word: [u8; 4], address: u64, operation: u32) -> Option<Destination> {
    let word = u32::from_le_bytes(word);
    // The low 26 bits are a signed count of instructions.
    let distance = i64::from((word << 6) as i32 >> 4);
    (word >> 26 == operation).then_some(Destination::Address(address.wrapping_add_signed(distance)))
}
