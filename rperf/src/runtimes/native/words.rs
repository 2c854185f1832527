//! Matches function names by whole words, so that `lock` is found in `LockSlow` but not in `clock`.

/// A function's name in lower-case words, without its generic arguments and parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Words {
    /// Each word has a space on both sides.
    spaced: String,
}

impl Words {
    /// `file+0xoffset`, which stands for a function without a symbol, has no words.
    pub fn of(function: &str) -> Self {
        let mut spaced = String::from(" ");
        let mut previous = ' ';
        let name = if function.contains("+0x") { String::new() } else { plain(function) };
        for c in name.chars() {
            let starts_word = c.is_uppercase() && previous.is_lowercase();
            if (starts_word || !c.is_alphabetic()) && !spaced.ends_with(' ') {
                spaced.push(' ');
            }
            spaced.extend(c.is_alphabetic().then(|| c.to_ascii_lowercase()));
            previous = c;
        }
        spaced.extend((!spaced.ends_with(' ')).then_some(' '));
        Self { spaced }
    }

    /// Whether one of `phrases`, each a run of words such as `"lock slow"`, is in the name.
    pub fn has(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.spaced.contains(&format!(" {phrase} ")))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.spaced.split_ascii_whitespace()
    }

    /// The meaning of the first entry that has a phrase in the name.
    pub fn look_up<T: Copy>(&self, table: &[(&[&str], T)]) -> Option<T> {
        table.iter().find(|(phrases, _)| self.has(phrases)).map(|(_, meaning)| *meaning)
    }
}

/// The namespaces and types of a function, and last its own name: `["shop", "Cart", "add"]`.
pub fn path_of(function: &str) -> Vec<String> {
    let name = plain(function);
    let parts = name.split("::").map(|part| part.trim_matches(['<', '>', '&', ' ']));
    parts.filter(|part| !part.is_empty()).map(String::from).collect()
}

/// Without generic arguments, parameters, and the trait in Rust's `<Type as Trait>::function`.
fn plain(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let (mut name, mut depth, mut is_in_trait) = (String::new(), 0u32, false);
    for (at, c) in function.char_indices() {
        match c {
            '<' if at == 0 => {}
            '<' | '(' => depth += 1,
            '>' | ')' if depth > 0 => depth -= 1,
            '>' => is_in_trait = false,
            _ if depth > 0 || is_in_trait => {}
            ' ' if function[at..].starts_with(" as ") => is_in_trait = true,
            _ => name.push(c),
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_match() {
        let has = |function, phrase| Words::of(function).has(&[phrase]);
        assert!(has("absl::Mutex::LockSlow", "mutex lock slow"));
        assert!(has("__futex_abstimed_wait_cancelable64", "wait cancelable"));
        assert!(has("<std::sys::Once>::call", "once call"));
        assert!(!has("block_until_clock_ticks", "lock"));
        assert!(!has("std::thread::_Invoker<std::tuple<join_all>>::run", "join"));
        assert!(!has("liblock.so+0x40", "liblock"));
    }

    #[test]
    fn a_path_leaves_out_generics_and_traits() {
        assert_eq!(path_of("<shop::Cart<T> as core::ops::Drop>::drop"), ["shop", "Cart", "drop"]);
        assert_eq!(path_of("(anonymous namespace)::Pool<a::B>::take(int)"), ["Pool", "take"]);
    }
}
