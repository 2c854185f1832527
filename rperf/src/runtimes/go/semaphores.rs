//! Lists the goroutines that are asleep on semaphores, from `runtime.semtable`.
//!
//! The table has a tree for each hash of a semaphore's address, and a tree has a list of sleepers
//! for each semaphore. It changes while it is read, so each sleeper is checked against its place.

use rperf_common::user_stack::UserRegisters;
use rustc_hash::FxHashSet;

const ROOTS: usize = 251;
/// A root takes a cache line, whose size on arm64 depends on the version.
const ROOT_WORDS: [usize; 2] = [8, 16];
pub const MOST_SLEEPERS: usize = 2048;

/// The words of a `sudog`. Go 1.26 moved the link to the semaphore's next sleeper by one.
const GOROUTINE: usize = 0;
const CHILDREN: [usize; 2] = [1, 2];
const SEMAPHORE: usize = 3;
const NEXT: [usize; 2] = [8, 9];
/// In a goroutine: its stack pointer and its address while it sleeps.
const SAVED_REGISTERS: u64 = 56;

pub struct Sleeper {
    /// The address of its `sudog`.
    pub id: u64,
    pub goroutine: u64,
    pub semaphore: u64,
    pub registers: UserRegisters,
}

/// `read` gives as many of the wanted words at an address as there are.
pub fn sleepers(table: u64, read: impl Fn(u64, usize) -> Vec<u64>) -> Vec<Sleeper> {
    let roots = read(table, ROOTS * ROOT_WORDS[1]);
    let trees = |words| roots.chunks(words).take(ROOTS).enumerate();
    // Each is a `sudog`, the hash of its tree, and its semaphore if it follows another in a list.
    let mut pending: Vec<(u64, usize, Option<u64>)> = (ROOT_WORDS.into_iter().flat_map(trees))
        .filter_map(|(hash, root)| Some((*root.get(1)?, hash, None)))
        .collect();
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    while seen.len() < MOST_SLEEPERS
        && let Some((id, hash, expected)) = pending.pop()
    {
        let is_new = id != 0 && !seen.contains(&id);
        let Some(Ok(words)) = is_new.then(|| <[u64; 10]>::try_from(read(id, 10))) else { continue };
        let semaphore = words[SEMAPHORE];
        if semaphore == 0
            || (semaphore >> 3) as usize % ROOTS != hash
            || expected.is_some_and(|expected| expected != semaphore)
        {
            continue;
        }
        seen.insert(id);
        pending.extend(CHILDREN.map(|word| (words[word], hash, None)));
        pending.extend(NEXT.map(|word| (words[word], hash, Some(semaphore))));
        if let [sp, ip] = read(words[GOROUTINE].wrapping_add(SAVED_REGISTERS), 2)[..] {
            found.push(Sleeper {
                id,
                goroutine: words[GOROUTINE],
                semaphore,
                registers: UserRegisters { ip, sp, fp: 0, lr: 0 },
            });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ids(memory: &[u64]) -> Vec<u64> {
        let read =
            |at: u64, words| memory.iter().skip(at as usize / 8).take(words).copied().collect();
        let mut ids: Vec<_> = sleepers(0, read).iter().map(|sleeper| sleeper.id / 8).collect();
        ids.sort_unstable();
        ids
    }

    /// Tree 1 has a semaphore with two sleepers, a child, and a child that belongs elsewhere.
    fn memory() -> Vec<u64> {
        let mut memory = vec![0; 4200];
        memory[9] = 8 * 4100;
        for (at, semaphore) in [(4100, 1), (4120, 1), (4140, 252), (4160, 2)] {
            memory[at + SEMAPHORE] = 8 * semaphore;
        }
        (memory[4101], memory[4102], memory[4108]) = (8 * 4140, 8 * 4160, 8 * 4120);
        memory
    }

    #[test]
    fn each_sleeper_that_is_in_its_place_is_found() {
        assert_eq!(ids(&memory()), [4100, 4120, 4140]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(16),
            ..ProptestConfig::default()
        })]

        #[test]
        fn links_that_form_circles_give_no_sleeper_twice(
            links in prop::collection::vec((4100..4170usize, 0..4u64), 1..30),
        ) {
            let mut memory = memory();
            for (at, sleeper) in links {
                memory[at] = 8 * (4100 + 20 * sleeper);
            }
            prop_assert!(ids(&memory).is_sorted_by(|a, b| a < b));
        }
    }
}
