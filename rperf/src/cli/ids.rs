//! Process and thread ids, as people and `$(pgrep ..)` give them.

use std::ffi::{OsStr, OsString};

use clap::Command;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ids(pub Vec<u32>);

/// Takes them apart at commas and at any white space.
pub fn parse(text: &str) -> Result<Ids, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let id = |word: &str| word.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id));
    match words.map(id).collect::<Option<Vec<_>>>() {
        Some(ids) if ids.is_empty() => Err("there is no id in it; is the process running?".into()),
        Some(ids) => Ok(Ids(ids)),
        None => Err("give ids as numbers, such as 4120 or 4120,4133".into()),
    }
}

/// In `-p 12 34 -d 5`, the parser takes `34 -d 5` for a command. This gives such ids their flag.
pub fn with_flags(parser: fn() -> Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let is_ids = |word: &OsStr| word.to_str().is_some_and(|word| parse(word).is_ok());
    let ends_in_id = |word: &OsStr| word.as_encoded_bytes().last().is_some_and(u8::is_ascii_digit);
    if !words.windows(2).any(|pair| ends_in_id(&pair[0]) && is_ids(&pair[1])) {
        return words;
    }
    let Ok(matches) = parser().ignore_errors(true).try_get_matches_from(&words) else {
        return words;
    };
    let mut matches = &matches;
    while let Some((_, below)) = matches.subcommand() {
        matches = below;
    }
    let values = |id| matches.try_get_raw(id).ok().flatten().map_or(0, Iterator::count);
    let start = words.len() - values("command");
    let flag = ["pid", "tid"].into_iter().find(|flag| values(flag) > 0);
    if let Some(flag) = flag.filter(|_| ends_in_id(&words[start - 1])) {
        for word in words[start..].iter_mut().take_while(|word| is_ids(word)) {
            *word = format!("--{flag}={}", word.display()).into();
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_agree() {
        for text in ["12,34", "12 34", "12\n34\n", " 12, 34,", "12\r\n34", "12\t34"] {
            assert_eq!(parse(text), Ok(Ids(vec![12, 34])), "{text:?}");
        }
        for text in ["", " ", "0", "12x", "-1", "99999999999"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }
}
