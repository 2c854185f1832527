//! What the keys do.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// Moves the selection, or scrolls, by this many lines.
    Move(isize),
    Open,
    Back,
    /// Sorts by the column this far to the right.
    Sort(isize),
    Totals,
    Reset,
    Pause,
    Stacks,
    Help,
    Redraw,
    Suspend,
    Quit,
}

const PAGE: isize = 10;

/// Keys that mean nothing here are skipped whole.
pub fn parse(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while let Some(first) = bytes.first() {
        let (key, length) = match bytes {
            [0x1b, b'[' | b'O', rest @ ..] => {
                let length =
                    rest.iter().position(|byte| *byte >= b'@').map_or(rest.len(), |end| end + 1);
                (of_sequence(&rest[..length]), 2 + length)
            }
            _ => (of_byte(*first), 1),
        };
        keys.extend(key);
        bytes = &bytes[length..];
    }
    keys
}

fn of_byte(byte: u8) -> Option<Key> {
    Some(match byte.to_ascii_lowercase() {
        b'k' => Key::Move(-1),
        b'j' => Key::Move(1),
        b'\r' | b'\n' => Key::Open,
        0x1b | 0x7f => Key::Back,
        b's' | b'>' => Key::Sort(1),
        b'<' => Key::Sort(-1),
        b't' => Key::Totals,
        b'z' => Key::Reset,
        b'p' | b' ' => Key::Pause,
        b'c' => Key::Stacks,
        b'?' | b'h' => Key::Help,
        0x0c => Key::Redraw,
        0x1a => Key::Suspend,
        b'q' | 0x03 | 0x1c => Key::Quit,
        _ => return None,
    })
}

fn of_sequence(sequence: &[u8]) -> Option<Key> {
    Some(match sequence {
        b"A" => Key::Move(-1),
        b"B" => Key::Move(1),
        b"C" => Key::Open,
        b"D" => Key::Back,
        b"5~" => Key::Move(-PAGE),
        b"6~" => Key::Move(PAGE),
        b"H" | b"1~" => Key::Move(isize::MIN),
        b"F" | b"4~" => Key::Move(isize::MAX),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_sequence_presses_no_key() {
        // F2 ends in a Q, and the last sequence is cut short.
        let keys = parse(b"\x1b[Bs\x1bOQ\x1b[15;2~\x1b\r\x1b[1;");
        assert_eq!(keys, [Key::Move(1), Key::Sort(1), Key::Back, Key::Open]);
    }
}
