//! `/tmp/perf-PID.map`: a line of `START SIZE name` for each function, in hexadecimal.

use super::functions::{Function, Functions};

/// Takes in the whole lines of `bytes`, and returns their length. A damaged line is left out.
pub fn parse(bytes: &[u8], functions: &mut Functions) -> usize {
    let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    for (start, function) in bytes[..whole].split(|byte| *byte == b'\n').filter_map(parse_line) {
        functions.insert(start, function);
    }
    whole
}

fn parse_line(line: &[u8]) -> Option<(u64, Function)> {
    let mut words = line.splitn(3, |byte| *byte == b' ');
    let mut number = || {
        let digits = str::from_utf8(words.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (number()?, number()?);
    let name = Some(words.next()?.trim_ascii()).filter(|name| !name.is_empty())?;
    Some((start, Function::new(name, size, Vec::new())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_whole_and_sound_lines_count() {
        let mut functions = Functions::default();
        let map = b"1000 20 JS:*score a.js:3\nnonsense\n0x2000 0x10 add\n3000 10 half";
        assert_eq!(parse(map, &mut functions), map.len() - "3000 10 half".len());
        let name = |address| functions.at(address).map(|(function, _)| function.name.as_str());
        assert_eq!(
            [0x101f, 0x1020, 0x2000, 0x3000].map(name),
            [Some("JS:*score a.js:3"), None, Some("add"), None]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_text_is_read_to_its_last_line(text in "([f0-9]{0,17} {0,2}.{0,3}\n?){0,40}") {
            let length = parse(text.as_bytes(), &mut Functions::default());
            prop_assert!(!text[length..].contains('\n'));
        }
    }
}
