//! The events that have the same name on every machine.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

/// The names of each event, main one first, in the order of the kernel's config numbers.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
/// The singular first, then the plural.
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generic {
    pub name: String,
    pub aliases: &'static [&'static str],
    pub kind: u32,
    pub config: u64,
}

impl Generic {
    /// Whatever the case, and with `_` for `-`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace('_', "-");
        let is_meant = |event: &Self| event.name == name || event.aliases.contains(&name.as_str());
        hardware().chain(software()).find(is_meant).or_else(|| cache_named(&name))
    }

    pub fn needs_pmu(&self) -> bool {
        self.kind != PERF_TYPE_SOFTWARE
    }
}

pub fn hardware() -> impl Iterator<Item = Generic> {
    numbered(&HARDWARE, PERF_TYPE_HARDWARE)
}

pub fn software() -> impl Iterator<Item = Generic> {
    numbered(&SOFTWARE, PERF_TYPE_SOFTWARE)
}

pub fn caches() -> impl Iterator<Item = Generic> {
    (0..CACHES.len() * 6).map(|index| cache(index / 6, index / 2 % 3, index % 2))
}

fn numbered(table: &'static [&[&str]], kind: u32) -> impl Iterator<Item = Generic> {
    table.iter().zip(0..).map(move |(names, config)| Generic {
        name: names[0].into(),
        aliases: &names[1..],
        kind,
        config,
    })
}

fn cache(cache: usize, operation: usize, result: usize) -> Generic {
    let name = match result {
        0 => format!("{}-{}", CACHES[cache][0], OPERATIONS[operation][1]),
        _ => format!("{}-{}-misses", CACHES[cache][0], OPERATIONS[operation][0]),
    };
    let config = (cache | operation << 8 | result << 16) as u64;
    Generic { name, aliases: &[], kind: PERF_TYPE_HW_CACHE, config }
}

/// `CACHE[-OPERATION][-RESULT]`, where loads and accesses go without saying.
fn cache_named(name: &str) -> Option<Generic> {
    fn take(table: &[&[&str]], rest: &mut &str) -> Option<usize> {
        let after = |word: &&str| match rest.strip_prefix(&word.to_lowercase())? {
            "" => Some(""),
            more => more.strip_prefix('-').filter(|more| !more.is_empty()),
        };
        let mut rows = table.iter().enumerate();
        let (index, left) = rows.find_map(|(i, words)| Some((i, words.iter().find_map(after)?)))?;
        *rest = left;
        Some(index)
    }
    let mut rest = name;
    let which = take(&CACHES, &mut rest)?;
    let (operation, result) = (take(&OPERATIONS, &mut rest), take(&RESULTS, &mut rest));
    // A bare `branch` is more likely a slip for `branches` than a cache.
    let is_whole = rest.is_empty() && operation.or(result).is_some();
    is_whole.then(|| cache(which, operation.unwrap_or(0), result.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::*;

    use super::*;

    #[test]
    fn configs_are_the_kernels() {
        let miss = PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
        for (name, kind, config) in [
            ("CPU_CYCLES", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            ("branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
            ("idle-cycles-backend", PERF_TYPE_HARDWARE, PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
            ("ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
            ("cs", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
            ("major-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
            ("cgroup-switches", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CGROUP_SWITCHES),
            ("llc-misses", PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_LL | miss),
            ("branch-load-misses", PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_BPU | miss),
            ("dTLB-stores", PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_DTLB | 1 << 8),
        ] {
            let event = Generic::named(name).unwrap();
            assert_eq!((event.kind, event.config), (kind, config.into()), "{name}");
        }
    }

    #[test]
    fn every_listed_name_is_found_and_no_other() {
        for event in hardware().chain(software()).chain(caches()) {
            assert_eq!(Generic::named(&event.name), Some(event));
        }
        for name in ["", "branch", "LLC-", "LLC-loads-", "LLC-loads-loads", "cycle"] {
            assert_eq!(Generic::named(name), None, "{name}");
        }
    }
}
