//! Names for the kernel's locks, and the callers in its stacks.

use rperf_common::lock::embedded;

use crate::kernel::kallsyms::Kallsyms;
use crate::schema::{Frame, Site};

/// How the functions between a tracepoint and its program start.
const TRACING: &str = "bpf_prog_ bpf_trace_run bpf_trampoline bpf_get_stack __bpf_ __traceiter_ trace_conten \
    __trace_conten perf_trace_ 0x";

/// How the functions that implement locks start.
const LOCKING: &str = "_raw_ __raw_ do_raw_ raw_spin_rq_ __task_rq_lock ___task_rq_lock _task_rq_lock mmap_read_lock mmap_write_lock queued_ __queued_ native_queued_ __pv_queued_ pv_queued_ \
    .slowpath resilient_ osq_ mutex_ __mutex_ ww_mutex_ __ww_mutex_ rwsem_ __rwsem_ down_read down_write \
    down_interruptible down_killable down_timeout down_trylock __down downgrade_write up_read up_write __up_ \
    percpu_down_ __percpu_down_ percpu_up_ __percpu_up_ percpu_rwsem_ rt_mutex_ __rt_mutex_ rt_spin_ rt_read_ \
    rt_write_ rtlock_ rwbase_ __rwbase_ _atomic_dec_and_ refcount_dec_and_lock atomic_dec_and_mutex_lock \
    lock_acquire lock_contended lock_release kvm_wait pv_wait pv_native_safe_halt native_safe_halt \
    __vma_start_ __vma_enter_locked";

/// Functions that take one known lock, for when its structure was not recognised.
const TAKERS: [(&str, &str); 4] = [
    ("raw_spin_rq_lock", "&rq->__lock"),
    ("__lock_task_sighand", "siglock"),
    ("lock_task_sighand", "siglock"),
    ("folio_lruvec_lock", "&lruvec->lru_lock"),
];

fn starts_with_any(function: &str, prefixes: &str) -> bool {
    prefixes.split_ascii_whitespace().any(|prefix| function.starts_with(prefix))
}

/// Without what the compiler appends to a function that it has specialised or split.
fn plain(function: &str) -> &str {
    function
        .char_indices()
        .find(|&(at, c)| at > 0 && c == '.')
        .map_or(function, |(at, _)| &function[..at])
}

/// Whether it is one of the functions above the code that a probe fired in.
pub fn is_tracing(function: &str) -> bool {
    starts_with_any(function, TRACING)
}

/// Whether one of `phrases`, such as `mutex_lock`, is in a function's name as whole words.
pub fn has_words(function: &str, phrases: &str) -> bool {
    let function = plain(function);
    phrases.split_ascii_whitespace().any(|phrase| {
        function.match_indices(phrase).any(|(at, _)| {
            let (before, after) = (&function[..at], &function[at + phrase.len()..]);
            (before.is_empty() || before.ends_with('_'))
                && (after.is_empty() || after.starts_with('_'))
        })
    })
}

/// Whether it implements a lock, or is the probe's.
pub fn is_locking(function: &str) -> bool {
    matches!(function, "down" | "up" | "__up")
        || starts_with_any(function, LOCKING)
        || is_tracing(function)
}

/// The site of a kernel stack, given leaf first: its first function outside the locking code.
pub fn site<'a>(functions: impl IntoIterator<Item = &'a str>, comm: Option<String>) -> Site {
    let functions = functions.into_iter().skip_while(|function| is_tracing(function));
    let frame = |function| Frame {
        function: plain(function).into(),
        source: None,
        dso: Some("[kernel]".into()),
    };
    let frames: Vec<Frame> = functions.map(frame).collect();
    let caller = frames.iter().position(|frame| !is_locking(&frame.function));
    Site::at(&frames, caller.unwrap_or(frames.len()), comm)
}

/// The name of a lock that has one. `home` is one of `embedded`, and `taker` the site that waited longest for the lock.
pub fn lock_name(
    address: u64,
    kind: &str,
    home: u32,
    taker: Option<&Site>,
    symbols: &Kallsyms,
) -> Option<String> {
    let by_structure = match home {
        embedded::RUN_QUEUE => Some("&rq->__lock"),
        embedded::MMAP => Some("mmap_lock"),
        embedded::SIGNALS => Some("siglock"),
        embedded::ZONE => Some("&zone->lock"),
        embedded::LRU => Some("&lruvec->lru_lock"),
        embedded::FILES => Some("&files->file_lock"),
        _ => None,
    };
    // Without the offset, so that the locks of one table share a row.
    let by_symbol = || symbols.variable_at(address).map(|symbol| symbol.name.into());
    by_structure.or_else(|| by_taker(kind, taker?)).map(String::from).or_else(by_symbol)
}

/// `&dentry`, as perf has it. A cache of kmalloc's tells only a size, and so less than a function does.
pub fn slab_name(cache: &str) -> Option<String> {
    (!cache.contains("kmalloc-")).then(|| format!("&{cache}"))
}

fn by_taker(kind: &str, taker: &Site) -> Option<&'static str> {
    if kind != "spinlock" {
        return None;
    }
    let locking = taker.stack.iter().take_while(|function| is_locking(function));
    // A sleeping lock guards its list of waiters with a spinlock of its own.
    let inner = locking.clone().find_map(|function| match function {
        _ if function.contains("rt_mutex") || function.starts_with("rt") => {
            Some("&rtmutex->wait_lock")
        }
        _ if function.contains("mutex_") => Some("&mutex->wait_lock"),
        _ if function.contains("rwsem_") && !function.contains("percpu") => {
            Some("&rwsem->wait_lock")
        }
        _ => None,
    });
    let mut near = locking.chain(&taker.function);
    inner.or_else(|| {
        near.find_map(|function| TAKERS.iter().find(|(start, _)| function.starts_with(start)))
            .map(|known| known.1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taker(stack: &str) -> Site {
        site(stack.split(' '), None)
    }

    #[test]
    fn the_caller_is_found_at_any_depth() {
        let site = taker(
            "0xffffffffc0001234 bpf_trace_run2 __mutex_lock.constprop.0 mutex_lock pipe_ioctl.isra.0 do_syscall_64",
        );
        assert_eq!(site.function.as_deref(), Some("pipe_ioctl"));
        assert_eq!(site.stack, ["__mutex_lock", "mutex_lock", "pipe_ioctl", "do_syscall_64"]);
        assert_eq!(taker("_raw_spin_lock update_curr").function.as_deref(), Some("update_curr"));
        assert_eq!(
            taker("__down_common down download_firmware").function.as_deref(),
            Some("download_firmware")
        );
        assert_eq!(taker("bpf_trace_run2 _raw_spin_lock").function, None);
    }

    #[test]
    fn a_symbol_names_only_the_locks_inside_it() {
        let symbols =
            Kallsyms::parse(&b"ffffffff82000000 D jiffies_lock\nffffffff82000040 D next\n"[..])
                .unwrap();
        let name =
            |address, stack| lock_name(address, "spinlock", 0, Some(&taker(stack)), &symbols);
        assert_eq!(name(0xffffffff82000000, "_raw_spin_lock tick"), Some("jiffies_lock".into()));
        assert_eq!(name(0xffffffff82000018, "_raw_spin_lock tick"), Some("jiffies_lock".into()));
        assert_eq!(name(1, "_raw_spin_lock_irqsave task_rq_lock"), None);
        assert_eq!(name(0xffffffff83000000, "_raw_spin_lock eventfd_write"), None);
        assert_eq!(
            name(1, "_raw_spin_lock __mutex_lock pipe_read"),
            Some("&mutex->wait_lock".into())
        );
        assert_eq!(
            name(1, "_raw_spin_lock raw_spin_rq_lock_nested try_to_wake_up"),
            Some("&rq->__lock".into())
        );
    }
}
