//! A code object's `co_linetable`, in the format of Python 3.11 and later.

use std::ops::Range;

/// Code units, of two bytes each, that come from one place in the source.
#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    pub units: Range<u32>,
    pub line: Option<u32>,
}

/// Only the first byte of an entry has its top bit set, so columns can be skipped unread.
pub fn locations(table: &[u8], first_line: u32) -> impl Iterator<Item = Location> {
    let (mut line, mut end) = (first_line, 0u32);
    table.chunk_by(|_, next| next & 0x80 == 0).map(move |entry| {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        let start = end;
        end = end.saturating_add(u32::from(entry[0] & 7) + 1);
        Location { units: start..end, line: Some(line).filter(|line| form != 15 && *line > 0) }
    })
}

fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1) as i32;
    if value & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_of_entry_moves_the_line() {
        // Short; one line on; 100 on; 2 back, with no columns; no location.
        let table = [0x80, 0, 0xd9, 4, 9, 0xf0, 0x48, 3, 0, 1, 2, 0xe8, 5, 0xfa];
        let lines: Vec<_> = locations(&table, 7).map(|it| (it.units, it.line)).collect();
        assert_eq!(
            lines,
            [(0..1, Some(7)), (1..3, Some(8)), (3..4, Some(108)), (4..5, Some(106)), (5..8, None)]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(16),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_adjoining_ranges(table: Vec<u8>, first_line: u32) {
            let mut end = 0;
            for location in locations(&table, first_line) {
                prop_assert_eq!(location.units.start, end);
                end = location.units.end;
            }
        }
    }
}
