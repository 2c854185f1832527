//! `--metric`: the throughput that a benchmark prints, however it spells numbers and units.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use regex_lite::Regex;

/// Anything outside is a misprint, and its ratios could overflow.
const PLAUSIBLE: Range<f64> = 1e-15..1e21;
/// What a prefix is known to stand before. `TPS` and `keys` have none.
const SCALED_UNITS: [&str; 22] = [
    "", "b", "bit", "byte", "bp", "op", "iop", "flop", "hz", "h", "hash", "pp", "qp", "rp", "tp",
    "req", "row", "msg", "item", "elem", "event", "node",
];
const GROUP_MARKS: [char; 7] = ['_', '\'', '’', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];
/// Whole numbers this far from one like `1.900` suggest that its mark was misread.
const SUSPICIOUS_RATIO: f64 = 100.0;

/// Reads each run's output, and holds it against the earlier ones.
pub struct Metric {
    pattern: Regex,
    earlier: Vec<Reading>,
}

#[derive(Clone, Debug)]
struct Reading {
    /// As it was printed.
    text: String,
    /// Without prefixes: 1.9e9 of `B/s`.
    value: f64,
    unit: String,
    /// The decimal mark that reading it took for granted.
    mark: Option<char>,
    /// Its one comma or point stands before three digits, and so could be either kind of mark.
    is_doubtful: bool,
}

impl Metric {
    pub fn new(pattern: Regex) -> Self {
        Self { pattern, earlier: Vec::new() }
    }

    pub fn unit(&self) -> Option<String> {
        self.earlier.first().map(|it| it.unit.clone()).filter(|unit| !unit.is_empty())
    }

    /// The number in the last match, or in its first group. Benchmarks print their summary last.
    pub fn read(&mut self, output: &str) -> Result<f64> {
        let reading = self.last_in(output)?;
        self.earlier.iter().try_for_each(|earlier| earlier.check_against(&reading))?;
        let value = reading.value;
        self.earlier.push(reading);
        Ok(value)
    }

    fn last_in(&self, output: &str) -> Result<Reading> {
        const NONE: &str = "finds no number above 0";
        let Some(found) = self.pattern.captures_iter(output).last() else { bail!(NONE) };
        let whole = found.get(0).expect("a match has a group 0");
        let group = found.get(1).unwrap_or(whole);
        let number = regex(&format!(
            r"-?(?:\d{{1,3}}(?:[{marks}]\d{{3}})+\b|\d+|[.,]\d+)(?:[.,_']\d+)*(?:[eE][-+]?\d+)?",
            marks = String::from_iter(GROUP_MARKS)
        ));
        let Some(digits) = number.find(group.as_str()) else { bail!(NONE) };
        let (mut start, mut end) = (group.start() + digits.start(), group.start() + digits.end());
        // After a word, as in `avg.5`, a mark only separates.
        if digits.as_str().starts_with(['.', ','])
            && output[..start].ends_with(char::is_alphanumeric)
        {
            start += 1;
        }
        // Where the pattern ends at the number, that may go on.
        let (before, after) = (&output[..start], &output[end..]);
        let is_cut = start == whole.start() && continues(before, &output[start..end])
            || end == whole.end()
                && continues(&output[start..end], after)
                && !after.starts_with('.');
        ensure!(
            !is_cut,
            "takes `{}`, which may be part of a longer number; match all of it, or the marks beside it,",
            &output[start..end]
        );
        if end == whole.end() {
            end += regex(r"^(?:\.\d+)?(?:[eE][-+]?\d+)?").find(after).map_or(0, |it| it.end());
        }
        let (factor, unit, unit_length) = unit_at(&output[end..]);
        let text = output[start..end + unit_length].to_owned();
        let Some((number, mark, is_doubtful)) = number_in(&output[start..end]) else {
            bail!("cannot tell which number `{text}` is; match only one");
        };
        ensure!(number > 0.0, NONE);
        ensure!(PLAUSIBLE.contains(&(number * factor)), "finds `{text}`, which is no throughput,");
        Ok(Reading { text, value: number * factor, unit, mark, is_doubtful })
    }
}

impl Reading {
    fn check_against(&self, later: &Self) -> Result<()> {
        let (a, b) = (&self.text, &later.text);
        ensure!(
            self.unit == later.unit,
            "cannot compare the units of `{a}` and `{b}`; it needs one unit"
        );
        let is_misread = |doubtful: &Self, other: &Self| {
            let ratio = (doubtful.value / other.value).max(other.value / doubtful.value);
            doubtful.is_doubtful && other.mark.is_none() && ratio > SUSPICIOUS_RATIO
        };
        let marks_differ = self.mark.zip(later.mark).is_some_and(|(a, b)| a != b);
        ensure!(
            !(marks_differ || is_misread(self, later) || is_misread(later, self)),
            "cannot tell decimals from thousands in `{a}` and `{b}`; set LC_ALL=C, to get plain numbers"
        );
        Ok(())
    }
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Whether the digits at the end of `left` and at the start of `right` could be one number.
fn continues(left: &str, right: &str) -> bool {
    let is_digit = |c: &char| c.is_ascii_digit();
    let ahead = Vec::from_iter(left.chars().rev().take(5).collect::<Vec<_>>().into_iter().rev());
    let ends_in_digit = ahead.last().is_some_and(is_digit);
    let mut behind = right.chars().peekable();
    let (ahead, mark) = match ends_in_digit {
        true if behind.peek().is_some_and(is_digit) => return true,
        true => (&ahead[..], behind.next()),
        false => (&ahead[..ahead.len().saturating_sub(1)], ahead.last().copied()),
    };
    let counts = (
        ahead.iter().copied().rev().take_while(is_digit).count(),
        behind.take_while(is_digit).count(),
    );
    match (mark, counts) {
        (Some('.' | ','), (1.., 1..)) => true,
        (Some(mark), (1..=3, 3)) => GROUP_MARKS.contains(&mark),
        _ => false,
    }
}

/// The number, its decimal mark if that matters, and whether the mark is a guess.
fn number_in(text: &str) -> Option<(f64, Option<char>, bool)> {
    let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let other = |mark| if mark == '.' { ',' } else { '.' };
    let is_doubtful = regex(r"^-?[1-9]\d{0,2}[.,]\d{3}$").is_match(text);
    let mark = digits.chars().rfind(|c| matches!(c, '.' | ',')).map(|last| match last {
        _ if is_doubtful => '.',
        _ if digits.matches(last).count() > 1 => other(last),
        _ => last,
    });
    let (whole, decimals) = mark.and_then(|it| digits.split_once(it)).unwrap_or((digits, ""));
    let is_group_mark = |c: char| GROUP_MARKS.contains(&c) || mark.map(other) == Some(c);
    let groups: Vec<_> = whole.split(is_group_mark).collect();
    // In India, all groups but the last have two digits.
    let is_grouped = match &groups[..] {
        [_, middle @ .., last] => {
            last.len() == 3 && middle.iter().all(|group| matches!(group.len(), 2 | 3))
        }
        _ => true,
    };
    let plain = format!("{}.{decimals}0{exponent}", groups.concat());
    Some((plain.parse().ok().filter(|_| is_grouped)?, mark, is_doubtful))
}

/// The factor of the prefix that `text` starts with, the unit after that, and their length.
fn unit_at(text: &str) -> (f64, String, usize) {
    let words = regex(r"^[ \t]?([A-Za-zµμ%/]+)(?: ([A-Za-z/]+))?");
    let Some(words) = words.captures(text) else { return (1.0, String::new(), 0) };
    let first = words.get(1).expect("the first word is not optional");
    let (factor, unit, end) = match (split_prefix(first.as_str()), words.get(2)) {
        ((factor, ""), Some(second)) => (factor, second.as_str(), second.end()),
        ((factor, unit), _) => (factor, unit, first.end()),
    };
    // `1 row/s` and `2 rows/s` are alike.
    let (noun, rate) = unit.split_at(unit.find('/').unwrap_or(unit.len()));
    let singular = noun.strip_suffix('s').filter(|it| it.len() > 1 && !it.ends_with('p'));
    (factor, format!("{}{rate}", singular.unwrap_or(noun)), end)
}

fn split_prefix(word: &str) -> (f64, &str) {
    let split = |(letter, power): (char, i32)| {
        let rest = word.strip_prefix(letter)?;
        let is_scaled = |rest: &&str| {
            let noun = rest.split('/').next().unwrap_or_default().to_lowercase();
            let singular = noun.strip_suffix('s').filter(|it| !it.is_empty()).unwrap_or(&noun);
            // A lone `m` or `mHz` is not mega.
            SCALED_UNITS.contains(&singular)
                && (letter.is_uppercase() || letter == 'k' || singular.starts_with('b'))
        };
        let binary = rest.strip_prefix('i').filter(is_scaled).map(|it| (1024f64.powi(power), it));
        binary.or(Some(rest).filter(is_scaled).map(|it| (1000f64.powi(power), it)))
    };
    let letters = "kKmMgGtT".chars().zip([1, 1, 2, 2, 3, 3, 4, 4]);
    letters.into_iter().find_map(split).unwrap_or((1.0, word))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the last of these outputs gives.
    fn read(pattern: &str, outputs: &[&str]) -> Result<f64, String> {
        let mut metric = Metric::new(regex(pattern));
        outputs.iter().try_fold(0.0, |_, it| metric.read(it)).map_err(|error| error.to_string())
    }

    #[test]
    fn ordinary_spellings_of_a_throughput_agree() {
        let spellings = "1234.5|1,234.5|1234,5|1.234,5|1 234.5|1\u{202f}234,5|1'234.5|1.2345e3|\
            1_234.5|1.2345k|1.2345 k|1234.5,|.0012345M";
        for number in spellings.split('|') {
            let output = format!("rate: 7 ops\nrate: {number} ops\n");
            for pattern in [r"rate: (.*)", r".+ ops", r"rate: (.*) ops"] {
                let found = read(pattern, &[&output]).unwrap();
                assert!((found - 1234.5).abs() < 1e-6, "{number}: {found}");
            }
        }
        for (text, value) in [
            ("1.900", 1.9),
            ("1,900", 1900.0),
            ("0,950", 0.95),
            ("1.900.000", 1.9e6),
            ("12,34,567", 1234567.0),
        ] {
            assert_eq!(read(".+", &[text]), Ok(value));
        }
    }

    #[test]
    fn a_prefix_counts_also_outside_the_group() {
        for pattern in ["rate: (.*)", r"rate: ([\d.]+)", r"rate: (\d+)", r"(\S+) \S+/s"] {
            assert_eq!(
                read(pattern, &["rate: 950 MB/s", "rate: 1.9 GB/s"]),
                Ok(1.9e9),
                "{pattern}"
            );
        }
        let cases = [
            (["900 B/s", "2KiB/s"], 2048.0),
            (["950 ops/s", "1.5 Mops/s"], 1.5e6),
            (["950 ops", "1.5k ops"], 1500.0),
            (["1 row/s", "2 rows/s"], 2.0),
            (["950 TPS", "1900 TPS"], 1900.0),
            (["950 keys/s", "1900 keys/s"], 1900.0),
        ];
        for (outputs, value) in cases {
            assert_eq!(read(".+", &outputs), Ok(value), "{outputs:?}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        let cases: [(&str, &[&str], &str); 12] = [
            (".+", &["950 Mb/s", "1.9 GB/s"], "one unit"),
            (".+", &["950 ms", "1.9 s"], "one unit"),
            (".+", &["950", "1.900"], "LC_ALL"),
            (".+", &["950,5", "1,900"], "LC_ALL"),
            (".+", &["1,2,3"], "only one"),
            (r"rate: (\S+)", &["rate: 1 900"], "longer number"),
            (r"rate: (\d+)", &["rate: 1,900"], "longer number"),
            (r"(\d+) ops", &["1.9 ops"], "longer number"),
            (".+", &["1e999"], "no throughput"),
            (".+", &["-3"], "no number"),
            (".+", &["0"], "no number"),
            (".+", &["nan"], "no number"),
        ];
        for (pattern, outputs, cause) in cases {
            assert!(read(pattern, outputs).unwrap_err().contains(cause), "{outputs:?}");
        }
        assert_eq!(read(r"4,(\d+),", &["4,190,300"]), Ok(190.0));
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_output_gives_a_usable_number_or_a_reason(output in "([-+0-9,._'eEkMµ ]|\\PC){0,24}") {
            for pattern in [".+", r"\d", r"(\d+)."] {
                proptest::prop_assert!(read(pattern, &[&output]).iter().all(|it| PLAUSIBLE.contains(it)));
            }
        }
    }
}
