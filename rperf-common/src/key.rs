//! Keys of the probes' tables.

/// Mixes two words into a table key. A key is never zero, and its lowest bit is free.
#[inline(always)]
pub fn key_of(first: u64, second: u64) -> u64 {
    let mixed = (first ^ (first >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ second;
    let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (mixed ^ (mixed >> 32)) << 2 | 2
}

/// Where a key's search starts, in a table of `slots`.
#[inline(always)]
pub fn home_slot(key: u64, slots: u32) -> u32 {
    (((key >> 32) * u64::from(slots)) >> 32) as u32
}
