//! A report as JSON.

use anyhow::Result;

use crate::text::printable;

/// One line. JSON lets some characters stand that a terminal would obey; they are escaped too.
pub fn line(report: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string(report)? + "\n";
    let acts = |c: char| c >= '\x7f' && printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8();
    let mut safe = String::with_capacity(json.len());
    let mut rest = json.as_str();
    while let Some((at, c)) = rest.char_indices().find(|(_, c)| acts(*c)) {
        safe += &format!("{}\\u{:04x}", &rest[..at], u32::from(c));
        rest = &rest[at + c.len_utf8()..];
    }
    Ok(safe + rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_has_nothing_that_a_terminal_obeys() {
        let json = super::line(&"é\x1b\x7f\u{9b}\u{202e}").unwrap();
        assert_eq!(json, "\"é\\u001b\\u007f\\u009b\\u202e\"\n");
    }
}
