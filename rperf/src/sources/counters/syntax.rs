//! The grammar of `-e`: `cycles:u,{cpu/event=0x3c,inv/k,sched:sched_switch}:u`.

use anyhow::{Result, bail, ensure};

/// One event or one pair of braces.
#[derive(Debug, PartialEq, Eq)]
pub struct EventGroup<'a> {
    pub events: Vec<&'a str>,
    /// The modifiers after the braces.
    pub modifiers: &'a str,
}

pub fn parse(text: &str) -> Result<Vec<EventGroup<'_>>> {
    let entries = split(text)?;
    ensure!(!entries.is_empty(), "no event is named; `rperf list` shows them");
    entries.into_iter().map(entry).collect()
}

fn entry(text: &str) -> Result<EventGroup<'_>> {
    // perf allows a name before the braces, and never shows it.
    let Some((inside, after)) = text.split_once('{').and_then(|(_, rest)| rest.split_once('}'))
    else {
        return Ok(EventGroup { events: vec![text], modifiers: "" });
    };
    let name = text.split('{').next().unwrap_or_default();
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let modifiers = after.trim().strip_prefix(':').or(after.is_empty().then_some(""));
    let Some(modifiers) = modifiers.filter(|_| is_word) else {
        bail!("`{text}` lacks a comma beside a brace; write a group as {{cycles,instructions}}:u")
    };
    let events = split(inside)?;
    ensure!(!events.is_empty(), "a group is empty; write one as {{cycles,instructions}}");
    Ok(EventGroup { events, modifiers: modifiers.trim() })
}

/// Splits at the commas that are outside braces and slashes.
fn split(text: &str) -> Result<Vec<&str>> {
    let (mut in_braces, mut in_slashes) = (false, false);
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (index, character) in text.char_indices() {
        match character {
            '/' => in_slashes = !in_slashes,
            _ if in_slashes => {}
            '{' if in_braces => bail!("groups cannot be nested; close each `{{` before the next"),
            '}' if !in_braces => bail!("`{text}` has a `}}` with no `{{` before it"),
            '{' | '}' => in_braces = !in_braces,
            ',' if !in_braces => {
                pieces.push(&text[start..index]);
                start = index + 1;
            }
            _ => {}
        }
    }
    ensure!(!in_slashes, "`{text}` lacks a closing `/`; write an event as cpu/event=0x3c/");
    ensure!(!in_braces, "`{text}` lacks a closing `}}`");
    pieces.push(&text[start..]);
    Ok(pieces.into_iter().map(str::trim).filter(|piece| !piece.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_slashes_and_braces_do_not_split() {
        let entries = parse(" a:u, {cpu/x=1,y/k, b:c }:u ,d,").unwrap();
        let expected = [(vec!["a:u"], ""), (vec!["cpu/x=1,y/k", "b:c"], "u"), (vec!["d"], "")];
        assert_eq!(entries, expected.map(|(events, modifiers)| EventGroup { events, modifiers }));
    }

    #[test]
    fn broken_lists_are_refused() {
        for text in ["", ",", "{a", "a}", "{a,{b}}", "{}", "cpu/x=1", "{a}b", "a:u{b}"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
