//! Tells from a function's machine code that it only takes, or only releases, a lock.

use super::words::Words;
use crate::decode::Flow;
use crate::process::binary::Binary;

/// In bytes: room for a call, and for reporting its failure.
const LARGEST: u64 = 160;

const TAKING: &[&str] = &[
    "pthread mutex lock",
    "pthread mutex trylock",
    "pthread mutex timedlock",
    "pthread rwlock rdlock",
    "pthread rwlock wrlock",
    "pthread spin lock",
    "pthread cond wait",
    "pthread cond timedwait",
    "mtx lock",
    "sem wait",
];

const RELEASING: &[&str] = &[
    "pthread mutex unlock",
    "pthread rwlock unlock",
    "pthread spin unlock",
    "pthread cond signal",
    "pthread cond broadcast",
    "mtx unlock",
    "sem post",
];

const FAILING: &[&str] = &[
    "abort", "exit", "assert", "perror", "strerror", "errno", "fprintf", "fwrite", "throw",
    "panic", "fatal", "die", "err", "errx", "chk fail",
];

pub fn is_wrapper_at(binary: &Binary, offset: u64) -> bool {
    let is_wrapper = || {
        let address = binary.elf()?.code_address(offset)?;
        let symbol = binary.symbols().function_at(address).map(|symbol| symbol.addresses);
        let function = symbol.or_else(|| binary.function_bounds(address));
        let function = function.filter(|function| function.end - function.start <= LARGEST)?;
        let leaves =
            |(_, flow): &(u64, Flow)| matches!(flow, Flow::Branch(to) if !function.contains(to));
        let rare_paths = binary.flows(&function)?.into_iter().filter(leaves).count();
        let callees = binary.callees(function)?;
        Some(!callees.has_loop && only_passes_on(&callees.names, rare_paths))
    };
    is_wrapper().unwrap_or(false)
}

/// A compiler moves `rare_paths` out of the function, so they are among its callees.
fn only_passes_on(callees: &[Option<String>], rare_paths: usize) -> bool {
    let calls: Vec<_> =
        callees.iter().map(|name| Words::of(name.as_deref().unwrap_or(""))).collect();
    let count = |names| calls.iter().filter(|call| call.has(names)).count();
    let (taking, releasing) = (count(TAKING), count(RELEASING));
    (taking == 0) != (releasing == 0)
        && calls.len() <= taking + releasing + count(FAILING) + rare_paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_goes_one_way_and_does_nothing_else() {
        let is_wrapper = |names: &str| {
            let name = |name: &str| (name != "?").then(|| name.into());
            only_passes_on(&names.split(' ').map(name).collect::<Vec<_>>(), 0)
        };
        assert!(is_wrapper("pthread_mutex_trylock pthread_mutex_lock abort"));
        assert!(is_wrapper("sem_post"));
        assert!(!is_wrapper("pthread_mutex_lock pthread_mutex_unlock"));
        assert!(!is_wrapper("sem_wait run_query") && !is_wrapper("sem_wait ?"));
        assert!(!is_wrapper("abort"));
    }
}
