//! Puts the calling thread on CPUs and its new pages on a node, and asks where they really are.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::sweep::Random;
use crate::kernel::id_list::IdList;

/// The most pages of one region that the kernel is asked about.
const SAMPLED_PAGES: usize = 4096;
/// Room for the 8,192 CPUs of the largest kernel configuration, twice over.
const CPU_MASK_WORDS: usize = 256;

fn mask(ids: &[u32]) -> Vec<u64> {
    let mut words = vec![0; ids.iter().max().map_or(0, |id| *id as usize / 64 + 1)];
    ids.iter().for_each(|id| words[*id as usize / 64] |= 1 << (id % 64));
    words
}

fn checked(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn run_on(cpus: &IdList) -> Result<()> {
    let mask = mask(cpus);
    // SAFETY: the kernel reads the stated bytes of `mask`.
    checked(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, mask.len() * 8, mask.as_ptr()) })
        .with_context(|| format!("cannot run on CPU {cpus}"))
}

pub fn affinity() -> Result<IdList> {
    let mut mask = [0u64; CPU_MASK_WORDS];
    let bytes = size_of_val(&mask);
    // SAFETY: the kernel writes at most the stated bytes of `mask`.
    checked(unsafe { libc::syscall(libc::SYS_sched_getaffinity, 0, bytes, mask.as_mut_ptr()) })
        .context("cannot read the CPU affinity")?;
    let ids = 0..CPU_MASK_WORDS as u32 * 64;
    Ok(ids.filter(|id| mask[*id as usize / 64] >> (id % 64) & 1 == 1).collect())
}

/// Takes all later pages from `node`. Unlike mbind's policy, a thread's does not stay with the
/// pages, so NUMA balancing may move them for an unbound thread.
pub fn allocate_on(node: u32) -> Result<()> {
    let mask = mask(&[node]);
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * 64 + 1;
    // SAFETY: the kernel reads no more than the words of `mask`.
    checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, mask.as_ptr(), bits) })
        .context("cannot bind memory to a node (a container needs CAP_SYS_NICE for set_mempolicy)")
}

/// Runs `work` on a thread of its own, whose affinity and memory policy end with it.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work);
        thread.context("cannot start a thread")?.join().map_err(|_| anyhow!("a thread panicked"))?
    })
}

pub fn current_cpu() -> u32 {
    rustix::thread::sched_getcpu() as u32
}

/// The calling thread's user and system time.
pub fn cpu_time() -> [Duration; 2] {
    // SAFETY: all-zero is a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|t| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000))
}

/// The percentage of the regions' bytes that each node holds. What is in no node's memory, such
/// as a page in swap, is missing from the sum.
pub fn locate(regions: &[&[AtomicU64]]) -> io::Result<BTreeMap<u32, f64>> {
    let page_words = rustix::param::page_size() / 8;
    let all_words: usize = regions.iter().map(|region| region.len()).sum();
    let mut words_on = BTreeMap::<u32, f64>::new();
    for region in regions.iter().filter(|region| !region.is_empty()) {
        let pages = region.len().div_ceil(page_words);
        let count = pages.min(SAMPLED_PAGES);
        // A fixed stride could fall in step with pages that are interleaved over the nodes.
        let mut random = Random::new(0);
        let sample = (0..count).map(|i| pages * i / count + random.below(pages / count));
        let addresses: Vec<_> = sample.map(|page| region[page * page_words].as_ptr()).collect();
        let mut nodes = vec![0i32; count];
        let no_targets = std::ptr::null::<i32>();
        // SAFETY: both arrays have `count` entries, and without targets no page is moved.
        checked(unsafe {
            let (addresses, nodes) = (addresses.as_ptr(), nodes.as_mut_ptr());
            libc::syscall(libc::SYS_move_pages, 0, count, addresses, no_targets, nodes, 0)
        })?;
        for node in nodes.into_iter().filter_map(|node| u32::try_from(node).ok()) {
            *words_on.entry(node).or_default() += region.len() as f64 / count as f64;
        }
    }
    let percent = |words: f64| (words / all_words as f64 * 1e4).round() / 100.0;
    Ok(words_on.into_iter().map(|(node, words)| (node, percent(words))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::bench::memory::{MIB, Pages, Region};

    #[test]
    fn only_pages_that_exist_are_found() {
        let [touched, untouched] = [1, 3].map(|n| Region::private(n * MIB, Pages::Small).unwrap());
        touched.fill(None, || Ok(())).unwrap();
        let nodes = locate(&[&touched, &untouched]).expect("the kernel allows move_pages");
        assert!((nodes.values().sum::<f64>() - 25.0).abs() < 0.1, "{nodes:?}");
    }

    #[test]
    fn masks_reach_past_one_word() {
        assert_eq!(mask(&[0, 63, 64]), [1 | 1 << 63, 1]);
    }
}
