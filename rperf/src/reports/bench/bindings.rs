//! perf's lists for `-C` and `-M`, whose entries go to the threads in turn.

use std::ops::Range;

pub const MOST_THREADS: usize = 16_384;

/// For each thread, the ids that it is bound to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings(pub Vec<Range<u32>>);

impl Bindings {
    pub fn each(ids: &[u32]) -> Self {
        Self(ids.iter().map(|id| *id..id + 1).collect())
    }

    /// `0,2-5`; `0-8#4` for each fourth; `0x3` for three times; `8_4` for any of four from 8.
    pub fn cpus(text: &str) -> Result<Self, String> {
        let plain: String = text.to_lowercase();
        let mut bindings = Vec::new();
        for part in plain.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let entry = IdRange::parse(part).ok_or_else(|| {
                format!(
                    "cannot read `{part}`; write a list as 0,2-5 or 0-8#4 (step) or 0x3 (repeat)"
                )
            })?;
            for id in (entry.first..=entry.last).step_by(entry.step as usize) {
                bindings.extend(std::iter::repeat_n(id..id + entry.width, entry.repeat as usize));
                if bindings.len() > MOST_THREADS {
                    return Err(format!("a list has at most {MOST_THREADS} entries"));
                }
            }
        }
        if bindings.is_empty() { Err("the list is empty".into()) } else { Ok(Self(bindings)) }
    }

    pub fn nodes(text: &str) -> Result<Self, String> {
        if text.contains('_') {
            return Err("a thread's memory is bound to one node, so `_` is only for CPUs".into());
        }
        Self::cpus(text)
    }
}

struct IdRange {
    first: u32,
    last: u32,
    step: u32,
    repeat: u32,
    width: u32,
}

impl IdRange {
    fn parse(text: &str) -> Option<Self> {
        const MARKS: [char; 4] = ['-', '#', 'x', '_'];
        let mut numbers = text.split(MARKS).map(|n| n.trim().parse::<u16>().ok().map(u32::from));
        let first = numbers.next()??;
        let mut marked = [None; MARKS.len()];
        for mark in text.chars().filter_map(|c| MARKS.iter().position(|mark| *mark == c)) {
            if marked[mark].replace(numbers.next()??).is_some() {
                return None;
            }
        }
        let [last, counts @ ..] = marked;
        let [step, repeat, width] = counts.map(|count| count.unwrap_or(1));
        let last = last.unwrap_or(first);
        (first <= last && !counts.contains(&Some(0))).then_some(Self {
            first,
            last,
            step,
            repeat,
            width,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn perfs_lists_keep_their_order_and_repeats() {
        let starts =
            |text| Bindings::cpus(text).unwrap().0.iter().map(|r| r.start).collect::<Vec<_>>();
        assert_eq!(starts("3, 0 - 2,"), [3, 0, 1, 2]);
        assert_eq!(starts("0-4#2X2"), [0, 0, 2, 2, 4, 4]);
        assert_eq!(Bindings::cpus("8_4-16#4").unwrap().0, [8..12, 12..16, 16..20]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "a", "3-1", "0x0", "0#0", "1-", "-1", "0-1-2", "0 1", "0-65535x65535"] {
            assert!(Bindings::cpus(text).is_err(), "{text}");
        }
        assert!(Bindings::nodes("0_2").is_err());
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_text_gives_a_bounded_list_or_a_reason(text in "([-,#x_ ]|[0-9]{1,11}){0,8}") {
            match Bindings::cpus(&text) {
                Ok(list) => proptest::prop_assert!(list.0.len() <= MOST_THREADS),
                Err(reason) => proptest::prop_assert!(!reason.is_empty()),
            }
        }
    }
}
