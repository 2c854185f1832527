//! Tells a language's runtime library from the application's own code.

pub mod dependencies;

use super::words::path_of;
use crate::schema::Frame;
use crate::text::paths::file_name;

/// By [`library_name`].
const LIBRARIES: [&str; 16] = [
    "libjvm",
    "libjava",
    "libjli",
    "libnio",
    "libc",
    "libpthread",
    "ld",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libgcc_s",
    "libatomic",
    "libstd",
    "librt",
];

/// The folders in which the sources of inlined and generic library code lie.
const SOURCES: [&str; 8] = [
    "include/c++",
    "libstdc++-v3",
    "library/std/src",
    "library/core/src",
    "library/alloc/src",
    "rust/deps",
    "lib/gcc",
    "lib/clang",
];

const C_LIBRARY_SOURCES: [&str; 11] = [
    "usr/include",
    "musl",
    "glibc",
    "sysdeps",
    "nptl",
    "libio",
    "malloc",
    "src/thread",
    "src/stdio",
    "src/internal",
    "arch",
];

const NAMESPACES: [&str; 4] = ["std", "core", "alloc", "__gnu_cxx"];

/// For a C library that is linked statically. C reserves names that start with two underscores.
const PREFIXES: [&str; 9] =
    ["__", "_IO_", "_int_", "_dl_", "pthread_", "sem_", "mtx_", "cnd_", "thrd_"];

const FUNCTIONS: &str = "_start start start_thread clone clone3 syscall sccp futex_wait futex_wake \
    futex_wait_simple lll_mutex_lock_optimized do_futex_wait malloc calloc realloc free cfree \
    memalign posix_memalign aligned_alloc sysmalloc arena_get2 malloc_consolidate tcache_init \
    alloc_slot nontrivial_free memcpy memmove memset memcmp strlen printf fprintf vfprintf puts \
    fputs fputc putc putchar fwrite fread fgets getc fflush flockfile funlockfile random rand \
    call_once execute_native_thread_routine";

const LOCK_TYPES: &str = "pthread_mutex_t pthread_rwlock_t pthread_cond_t pthread_barrier_t pthread_once_t sem_t mtx_t \
    cnd_t mutex recursive_mutex timed_mutex recursive_timed_mutex shared_mutex shared_timed_mutex condition_variable \
    once_flag Mutex RwLock ReentrantLock Condvar Barrier Once OnceLock";

/// Whether a type is a library's lock, or another of its primitives.
pub fn is_lock_type(name: &str) -> bool {
    LOCK_TYPES.split_ascii_whitespace().any(|lock| name.split('<').next() == Some(lock))
}

/// Whether a path such as `cart.guard._M_mutex` ends inside a library's own type.
pub fn is_private_field(path: &str) -> bool {
    path.ends_with(".inner") || path.ends_with(".once") || path.contains("._M_")
}

pub fn is_runtime_library(path: &str) -> bool {
    LIBRARIES.contains(&library_name(path))
}

/// The runtime with a garbage collector that a frame shows its process to have.
pub fn collector_of(frame: &Frame) -> Option<&'static str> {
    let binary = frame.dso.as_deref().unwrap_or_default();
    match frame.function.as_str() {
        _ if binary == "[java]" || library_name(binary) == "libjvm" => Some("hotspot"),
        _ if binary.ends_with(".py") || file_name(binary).contains("python") => Some("cpython"),
        function if function.starts_with("v8::") => Some("v8"),
        function => function.starts_with("runtime.").then_some("go"),
    }
}

pub fn is_glibc_file(path: &str) -> bool {
    // musl's is plain `libc.so`.
    matches!(library_name(path), "libc" | "libpthread") && file_name(path) != "libc.so"
}

/// A shared library's file name without its version, hash or architecture; empty for a program.
fn library_name(path: &str) -> &str {
    let Some((stem, _)) = file_name(path).split_once(".so") else { return "" };
    let is_suffix = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            || (word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
            || ["x86", "aarch64"].iter().any(|start| word.starts_with(start))
    };
    let mut ends = stem.match_indices(['-', '.']).map(|(at, _)| at);
    let end = ends.find(|at| {
        stem[*at..].starts_with('.') || stem[at + 1..].split('-').next().is_some_and(is_suffix)
    });
    &stem[..end.unwrap_or(stem.len())]
}

/// Whether a file lies below one of `folders`. Each is whole path components, and its last may
/// have a version, as in `musl-1.2.3`.
fn is_below(source: &str, folders: &[&str]) -> bool {
    let is_there = |folder: &&str| {
        source.match_indices(folder).any(|(at, _)| {
            let after = &source.as_bytes()[at + folder.len()..];
            (at == 0 || source[..at].ends_with('/'))
                && matches!(after, [b'/', ..] | [b'-', b'0'..=b'9', ..])
        })
    };
    folders.iter().any(is_there)
}

/// Whether a function in the application's own binary belongs to the runtime. Where its source
/// file is known, a name that an application could have chosen too does not decide.
pub fn is_runtime_function(name: &str, source: Option<&str>) -> bool {
    let is_c_library = || {
        PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || FUNCTIONS.split_ascii_whitespace().any(|function| function == name)
    };
    match source {
        Some(source) => {
            is_below(source, &SOURCES)
                || name.starts_with("std::")
                || (is_below(source, &C_LIBRARY_SOURCES) && is_c_library())
        }
        None => {
            matches!(&path_of(name)[..], [first, _, ..] if NAMESPACES.contains(&first.as_str()))
                || ["operator new", "operator delete"].iter().any(|word| name.starts_with(word))
                || is_c_library()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_is_told_from_the_application() {
        for (name, source, is_runtime) in [
            ("lock", Some("/usr/include/c++/12/bits/std_mutex.h"), true),
            ("lock<u64>", Some("/rustc/5980/library/std/src/sync/poison/mutex.rs"), true),
            ("<std::sync::MutexGuard<T> as core::ops::Drop>::drop", None, true),
            ("<shop::Cart as core::ops::Drop>::drop", None, false),
            ("__lll_lock_wait", None, true),
            ("pthread_mutex_lock", None, true),
            ("__timedwait_cp", Some("src/thread/__timedwait.c"), true),
            ("start", Some("/src/shop/main.c"), false),
            ("core::Engine::run", Some("/src/shop/engine.cc"), false),
            ("start", Some("/src/search/main.c"), false),
            ("start", Some("/build/musl-1.2.3/pthread_create.c"), true),
            ("add", Some("library/books.c"), false),
            ("reprice", None, false),
        ] {
            assert_eq!(is_runtime_function(name, source), is_runtime, "{name}");
        }
        let runtime = "libc.so.6 libc-2.31.so ld-linux-x86-64.so.2 ld-musl-aarch64.so.1 \
            libc.musl-x86_64.so.1 libstd-fe4b6d7a90c1.so";
        assert!(runtime.split_whitespace().all(is_runtime_library));
        assert!(
            !["libcrypto.so.3", "libc-client.so.2007", "ld"].into_iter().any(is_runtime_library)
        );
    }
}
