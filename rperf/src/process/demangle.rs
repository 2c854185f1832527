//! Symbols as the source code spells them.

use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Longer names are cut. A short mangled name can stand for an exponentially long one.
pub const LONGEST_NAME: usize = 4096;
/// The types of a framework's futures are far longer than their functions' own names.
const LONGEST_WITH_TYPES: usize = 16 * LONGEST_NAME;

/// Without hashes, parameter lists, symbol versions and the optimiser's suffixes.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = text(symbol);
    let symbol = symbol.split('@').next().unwrap_or_default();
    let name = rust(symbol).or_else(|| cpp(without_suffix(symbol)));
    name.unwrap_or_else(|| without_suffix(symbol).into())
}

/// A name from a file, cut to the limit.
pub fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned()
}

/// `work.constprop.0`, `work.cold` and `calls.1` are `work` and `calls`. Go's `main.work` stays.
fn without_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 7] =
        ["cold", "constprop", "isra", "part", "lto_priv", "llvm", "localalias"];
    let Some((name, rest)) = symbol.split_once('.') else { return symbol };
    let suffix = rest.split('.').next().unwrap_or_default();
    let is_suffix = SUFFIXES.contains(&suffix) || suffix.parse::<u64>().is_ok();
    if is_suffix && !name.is_empty() { name } else { symbol }
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older mangling is C++'s, with a hash at the end.
    if !symbol.starts_with("_R") && !symbol.contains("17h") {
        return None;
    }
    let name = rustc_demangle::try_demangle(symbol).ok()?;
    let mut whole = Bounded::<LONGEST_WITH_TYPES>::default();
    let _ = write!(whole, "{name:#}");
    let name = if symbol.starts_with("_R") { as_in_older_mangling(&whole.0) } else { whole.0 };
    Some(text(name.as_bytes()))
}

/// `<a::Cart<u8>>::add::<f32>::{closure#0}` is `a::Cart::add::{{closure}}`. Rust's v0 mangling spells
/// out the type arguments, and a name among them would be taken for the function's own.
fn as_in_older_mangling(name: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0u32);
    for (at, character) in name.char_indices() {
        let is_closing = character == '>' && !name[..at].ends_with('-');
        let follows_name = || plain.ends_with(|c: char| c.is_alphanumeric() || "_:".contains(c));
        if character == '<' && (depth > 0 || follows_name()) {
            plain.truncate(plain.trim_end_matches("::").len());
            depth += 1;
        } else if depth == 0 {
            plain.push(character);
        } else if is_closing {
            depth -= 1;
        }
    }
    if plain.starts_with('<') && !plain.contains(" as ") {
        plain = plain[1..].replacen(">::", "::", 1);
    }
    let parts = plain.split("::");
    Vec::from_iter(parts.map(|it| {
        if it.starts_with("{closure#") && it.ends_with('}') { "{{closure}}" } else { it }
    }))
    .join("::")
}

fn cpp(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") {
        return None;
    }
    let symbol = super::contained(|| cpp_demangle::Symbol::new(symbol).ok())?;
    let (mut name, options) = (Bounded::<LONGEST_NAME>::default(), DemangleOptions::new());
    let options = options.no_params().no_return_type();
    let whole = super::contained(|| symbol.structured_demangle(&mut name, &options).ok());
    (whole.is_some() || name.0.len() >= LONGEST_NAME).then(|| without_scope_parameters(&name.0))
}

/// `bump(int)::last` is `bump::last`: the demangler keeps the parameters of an enclosing function.
fn without_scope_parameters(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "").replace(") const::", ")::");
    let (mut short, mut opened) = (String::new(), Vec::new());
    for (at, character) in name.char_indices() {
        if character == '(' {
            opened.push(short.len());
        }
        match (character == ')').then(|| opened.pop()).flatten() {
            Some(start) if name[at..].starts_with(")::") => short.truncate(start),
            _ => short.push(character),
        }
    }
    short
}

#[derive(Default)]
struct Bounded<const LONGEST: usize>(String);

impl<const LONGEST: usize> Write for Bounded<LONGEST> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() >= LONGEST { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, name) in [
            ("_ZN4Cart7repriceEid", "Cart::reprice"),
            ("_ZN4Cart7repriceEid.cold", "Cart::reprice"),
            ("_ZN12_GLOBAL__N_15statsE", "stats"),
            ("_Z3addIiET_S0_", "add<int>"),
            ("_ZN4shop5CACHE17h0123456789abcdefE", "shop::CACHE"),
            ("_RNvCs1234_4shop4work", "shop::work"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("work.constprop.0", "work"),
            ("calls.1", "calls"),
            ("main.work", "main.work"),
            ("_ZZ4bumpPFviEE4last", "bump::last"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn both_of_rusts_manglings_give_one_name() {
        for (v0, name) in [
            ("<a::Cart<u8>>::add::<f32>::{closure#0}", "a::Cart::add::{{closure}}"),
            ("raw::poll::<Task<<a::Launch>::go::{closure#0}>, fn() -> u8>", "raw::poll"),
            ("<a::Guard<b::T> as core::ops::Drop>::drop", "<a::Guard as core::ops::Drop>::drop"),
            ("a::CACHE", "a::CACHE"),
        ] {
            assert_eq!(as_in_older_mangling(v0), name);
        }
    }
}
