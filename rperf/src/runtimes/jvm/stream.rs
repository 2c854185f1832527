//! HotSpot's compressed integers, and the line tables that are made of them.

/// The first release whose integers hold no zero byte.
const NO_ZEROS_SINCE: u64 = 20;
/// A byte from here on is followed by another, up to five in all.
const CONTINUES: u8 = 192;

pub struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    least_byte: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], version: u64) -> Self {
        Self { bytes: bytes.iter(), least_byte: (version >= NO_ZEROS_SINCE).into() }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = *self.bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.least_byte)?) << shift);
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        let zigzag = self.unsigned()?;
        Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    /// Each bytecode index at which a line starts, with that line, in no order.
    pub fn line_table(mut self) -> Option<Vec<(u16, u16)>> {
        let (mut table, mut bci, mut line) = (Vec::new(), 0i32, 0i32);
        loop {
            let (bci_step, line_step) = match *self.bytes.next()? {
                0 => return Some(table),
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (bci, line) = (bci.checked_add(bci_step)?, line.checked_add(line_step)?);
            table.push((bci.try_into().ok()?, line.try_into().ok()?));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encoded(mut value: u32, least: u32) -> Vec<u8> {
        let (mut bytes, low) = (Vec::new(), u32::from(CONTINUES) - least);
        while value >= low && bytes.len() < 4 {
            bytes.push(CONTINUES + ((value - low) % 64) as u8);
            value = (value - low) / 64;
        }
        bytes.push((value + least) as u8);
        bytes
    }

    #[test]
    fn lines_step_both_ways() {
        let table = Stream::new(&[0xff, 0, 20, 0x29, 0xff, 6, 3, 0], 17).line_table();
        assert_eq!(table, Some(vec![(0, 10), (5, 11), (8, 9)]));
        assert_eq!(Stream::new(&[0x29], 17).line_table(), None);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]
        #[test]
        fn integers_of_both_encodings_are_read(value: u32, shift in 0..32) {
            let value = value >> shift;
            prop_assert_eq!(Stream::new(&encoded(value, 0), 17).unsigned(), Some(value));
            prop_assert_eq!(Stream::new(&encoded(value, 1), 21).unsigned(), Some(value));
        }

        #[test]
        fn any_bytes_give_a_table_no_longer_than_they_are(bytes: Vec<u8>, version in 17..26u64) {
            let table = Stream::new(&bytes, version).line_table();
            prop_assert!(table.is_none_or(|table| table.len() < bytes.len()));
        }
    }
}
