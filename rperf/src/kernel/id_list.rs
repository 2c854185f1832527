//! Lists of CPUs or nodes in the kernel's syntax: `0,2-5`.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, ops};

use anyhow::{Context, Result, anyhow};

/// Above any kernel's `NR_CPUS`, and low enough that `0-4000000000` is refused at once.
const LARGEST_ID: u32 = 65_535;

/// Ids in rising order, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdList(Vec<u32>);

impl IdList {
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        text.parse().map_err(|error| anyhow!("{}: {error}", path.display()))
    }
}

pub fn online_cpus() -> Result<IdList> {
    IdList::read("/sys/devices/system/cpu/online")
}

pub fn possible_cpus() -> Result<IdList> {
    IdList::read("/sys/devices/system/cpu/possible")
}

impl FromIterator<u32> for IdList {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        Self(ids.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }
}

impl FromStr for IdList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last <= LARGEST_ID => Ok(first..=last),
                _ => Err(format!(
                    "`{part}` is not a number or a rising range up to {LARGEST_ID}; write a list as 0,2-5"
                )),
            }
        };
        let text = text.split('-').map(str::trim).collect::<Vec<_>>().join("-");
        let parts = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
        Ok(parts.map(range).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }
}

impl ops::Deref for IdList {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl fmt::Display for IdList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree_and_print_as_ranges() {
        for text in ["0,2-4", " 4, 3,2 ,0\n", "2 - 4,0,3,", "0 2-3\n4"] {
            assert_eq!(text.parse::<IdList>().unwrap().to_string(), "0,2-4");
        }
        for text in ["3-1", "a", "0-4000000000", "-1"] {
            assert!(text.parse::<IdList>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_text_parses_or_is_refused(text in "[-0-9, \\n]{0,24}|\\PC{0,8}") {
            if let Ok(list) = text.parse::<IdList>() {
                proptest::prop_assert_eq!(list.to_string().parse::<IdList>().ok(), Some(list));
            }
        }
    }
}
