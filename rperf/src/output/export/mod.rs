//! Reports for other programs: a page for a browser, stacks for flame graph tools and pprof.

pub mod html;
mod pprof;
mod profile;
mod stacks;

use anyhow::Result;

use crate::output::Render;
pub use profile::Profile;

/// A report in the formats that go beyond text.
pub trait Export: Render {
    /// How many profiles [`Self::profiles`] gives, whatever was measured.
    const PROFILES: usize = 0;

    fn page(&self, view: &Self::View) -> html::Page;

    /// The stacks that suffered, and then any that caused it.
    fn profiles(&self) -> Vec<Profile> {
        Vec::new()
    }

    /// The view without its limit on rows, if it has one. Such a limit must hide nothing from a gate.
    fn unabridged(_view: &Self::View) -> Option<Self::View> {
        None
    }

    fn pprof(&self) -> Result<Vec<u8>> {
        pprof::encode(&self.profiles(), self.header())
    }
}

/// One line. JSON lets some characters stand that a terminal would obey; they are escaped too.
pub fn json(report: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string(report)? + "\n";
    let acts = |c: char| {
        c >= '\x7f'
            && crate::output::text::printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8()
    };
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
        let json = super::json(&"é\x1b\x7f\u{9b}\u{202e}").unwrap();
        assert_eq!(json, "\"é\\u001b\\u007f\\u009b\\u202e\"\n");
    }
}
