//! The running kernel's symbols.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

/// Symbols in address order. Names share one buffer, since there are some hundred thousand.
#[derive(Default)]
pub struct Kallsyms {
    entries: Vec<StoredSymbol>,
    names: String,
}

#[derive(Clone, Copy)]
struct StoredSymbol {
    address: u64,
    name_start: u32,
    name_length: u16,
    kind: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    /// The distance to the next symbol, which is all that kallsyms tells of a size.
    pub extent: u64,
}

/// No function or named variable is larger; a wider gap is memory without symbols.
const LARGEST_SYMBOL: u64 = 4 << 20;

impl Kallsyms {
    /// Empty when `kernel.kptr_restrict` hides the addresses.
    pub fn read() -> io::Result<Self> {
        Self::parse(BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms")?))
    }

    pub fn parse(mut lines: impl BufRead) -> io::Result<Self> {
        let (mut symbols, mut line) = (Self::default(), String::new());
        while lines.read_line(&mut line)? > 0 {
            symbols.add(&line);
            line.clear();
        }
        symbols.entries.sort_by_key(|entry| entry.address);
        Ok(symbols)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        // Searching for one byte is several times as fast as splitting at any space.
        let (address, rest) = line.split_once(' ')?;
        let (kind, name) = rest.trim_ascii().split_at_checked(2)?;
        // Padding in front of functions, which no stack returns into.
        if !name.starts_with("__pfx_") {
            let address = u64::from_str_radix(address, 16).ok().filter(|address| *address != 0)?;
            let kind = kind.as_bytes()[0].to_ascii_lowercase();
            let is_in_module = name.ends_with(']');
            let name = if is_in_module { name.split_ascii_whitespace().next()? } else { name };
            let (name_start, name_length) =
                (self.names.len().try_into().ok()?, name.len().try_into().ok()?);
            self.entries.push(StoredSymbol { address, name_start, name_length, kind });
            self.names.push_str(name);
        }
        Some(())
    }

    fn name(&self, entry: &StoredSymbol) -> &str {
        &self.names[entry.name_start as usize..][..entry.name_length.into()]
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the kernel was built with `CONFIG_KALLSYMS_ALL`.
    pub fn has_variables(&self) -> bool {
        self.address_of("init_task").is_some()
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.entries.iter().find(|entry| self.name(entry) == name).map(|entry| entry.address)
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(address, |kind| matches!(kind, b't' | b'w'))
    }

    /// The variable that holds `address`. The linker's section markers are no variables.
    pub fn variable_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(address, |kind| matches!(kind, b'd' | b'b' | b'r'))
    }

    fn containing(&self, address: u64, is_wanted: impl Fn(u8) -> bool) -> Option<Symbol<'_>> {
        let (below, above) =
            self.entries.split_at(self.entries.partition_point(|entry| entry.address <= address));
        let start = below.last()?.address;
        let extent = above.first()?.address - start;
        let aliases = below.iter().rev().take_while(|entry| entry.address == start);
        let names = aliases.filter(|entry| is_wanted(entry.kind)).map(|entry| self.name(entry));
        let name = names.filter(|name| !is_marker(name)).last()?;
        (extent <= LARGEST_SYMBOL).then_some(Symbol { name, address: start, extent })
    }
}

/// Names that the linker script gives to the edges of sections.
fn is_marker(name: &str) -> bool {
    const PREFIXES: [&str; 4] = ["__start", "__stop", "__end", "__begin"];
    const SUFFIXES: [&str; 6] = ["_start", "_stop", "_end", "_begin", "_base", "_limit"];
    const EDGES: [&str; 9] = [
        "_text",
        "_stext",
        "_etext",
        "_sinittext",
        "_einittext",
        "_sdata",
        "_edata",
        "_data",
        "_end",
    ];
    let is_section_edge = ["text", "bss", "brk", "init", "data", "per_cpu", "smp_locks", "nosave"]
        .iter()
        .any(|section| name.contains(section));
    EDGES.contains(&name)
        || PREFIXES
            .iter()
            .any(|prefix| name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('_')))
        || (name.starts_with("__")
            && is_section_edge
            && SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "ffffffff81000000 T _stext\nffffffff81000000 T startup\nffffffff81000100 t helper\t[mod]\n\
        ffffffff81000200 T _etext\nffffffff82000000 D __start_init_stack\nffffffff82004000 D jiffies_lock\n\
        ffffffff82004040 B last\nffffffffc0000000 t far\n";

    #[test]
    fn an_address_is_named_only_inside_a_real_symbol() {
        let symbols = Kallsyms::parse(SAMPLE.as_bytes()).unwrap();
        let function = |address| symbols.function_at(address).map(|symbol| symbol.name);
        let variable = |address| symbols.variable_at(address).map(|symbol| symbol.name);
        assert_eq!(function(0xffffffff81000010), Some("startup"));
        assert_eq!(function(0xffffffff81000110), Some("helper"));
        assert_eq!(function(0xffffffff81000210), None);
        assert_eq!(variable(0xffffffff82004000), Some("jiffies_lock"));
        assert_eq!(variable(0xffffffff82000010), None);
        assert_eq!(variable(0xffffffff83000000), None);
        assert_eq!(variable(0xffff888000001000), None);
        assert_eq!(variable(0xffffffff81000010), None);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_lines_name_only_what_lies_below(text in "([0-9a-fx]{0,17} ?[TtDdBb?]? ?[a-z_.\\[\\]\\t]{0,6}\\r?\\n){0,6}", address: u64) {
            if let Ok(symbols) = Kallsyms::parse(text.as_bytes()) {
                for found in [symbols.function_at(address), symbols.variable_at(address)].into_iter().flatten() {
                    proptest::prop_assert!(found.address <= address);
                }
            }
        }
    }
}
