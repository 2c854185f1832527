//! Tells from a function's machine code that it only takes, or only releases, a lock.

use super::words::Words;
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
    "panic", "fatal", "die", "err", "errx", "chk fail", "cold",
];

pub fn is_wrapper_at(binary: &Binary, offset: u64) -> bool {
    let callees = || {
        let address = binary.elf()?.code_address(offset)?;
        let symbol = binary.symbols().function_at(address).map(|symbol| symbol.addresses);
        let function = symbol.or_else(|| binary.function_bounds(address))?;
        (function.end - function.start <= LARGEST).then(|| binary.callees(function))?
    };
    callees().is_some_and(|callees| !callees.has_loop && only_passes_on(&callees.names))
}

fn only_passes_on(callees: &[Option<String>]) -> bool {
    let named = callees.iter().flatten().map(|name| Words::of(name));
    let calls: Vec<_> = named.filter(|name| !name.has(FAILING)).collect();
    let all_are = |names| !calls.is_empty() && calls.iter().all(|call| call.has(names));
    callees.iter().all(Option::is_some) && (all_are(TAKING) || all_are(RELEASING))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapper_goes_one_way_and_does_nothing_else() {
        let is_wrapper = |names: &str| {
            let name = |name: &str| (name != "?").then(|| name.into());
            only_passes_on(&names.split(' ').map(name).collect::<Vec<_>>())
        };
        assert!(is_wrapper("pthread_mutex_trylock pthread_mutex_lock abort"));
        assert!(is_wrapper("sem_post"));
        assert!(!is_wrapper("pthread_mutex_lock pthread_mutex_unlock"));
        assert!(!is_wrapper("sem_wait run_query") && !is_wrapper("sem_wait ?"));
        assert!(!is_wrapper("abort"));
    }
}
