//! Other people's text (thread names, symbols, paths), made safe to show.

pub mod console;
pub mod paths;
pub mod pattern;
pub mod units;

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out the characters that a terminal would obey, or that reorder or break a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let spell = |c: char| if acts(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect::<String>().into()
}

/// Fits printable text in `columns` by cutting out its middle: both ends of a symbol tell.
pub fn fit(text: &str, columns: usize) -> Cow<'_, str> {
    fn within(chars: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        let fits =
            |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        chars.take_while(fits).collect()
    }
    if text.width() <= columns {
        return text.into();
    }
    let room = columns.saturating_sub(2);
    let head = within(text.chars(), room / 2);
    let tail = within(text.chars().rev(), room - room / 2);
    head.into_iter().chain("..".chars()).chain(tail.into_iter().rev()).collect::<String>().into()
}

/// A sentence broken into lines of at most `columns`, each ending in a newline.
pub fn paragraph(text: &str, columns: usize) -> String {
    let options = textwrap::Options::new(columns).subsequent_indent("  ");
    textwrap::fill(&printable(text), options) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }

    #[test]
    fn long_text_loses_its_middle() {
        assert_eq!(fit("shop::Cart::reprice", 12), "shop:..price");
        assert_eq!(fit("日本語の名前です", 9), "日..です");
        assert_eq!(fit("short", 5), "short");
    }
}
