//! Tells a language's runtime library from the application's own code.

use crate::output::text::file_name;

const LIBRARIES: [&str; 12] = [
    "libc.",
    "libc-",
    "libpthread",
    "ld-linux",
    "ld-musl",
    "ld-2.",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libatomic.",
    "libstd-",
    "librt.",
];

/// Where the sources of inlined and generic library code lie.
const SOURCES: [&str; 8] = [
    "/include/c++/",
    "/libstdc++-v3/",
    "/library/std/src/",
    "/library/core/src/",
    "/library/alloc/src/",
    "/rust/deps/",
    "/lib/gcc/",
    "/lib/clang/",
];

const NAMESPACES: [&str; 4] = ["std::", "core::", "alloc::", "__gnu_cxx::"];

/// For a C library that is linked statically. C reserves names that start with two underscores.
const PREFIXES: [&str; 9] =
    ["__", "_IO_", "_int_", "_dl_", "pthread_", "sem_", "mtx_", "cnd_", "thrd_"];

const FUNCTIONS: &str = "_start start start_thread clone clone3 syscall sccp futex_wait futex_wake \
    futex_wait_simple lll_mutex_lock_optimized do_futex_wait malloc calloc realloc free cfree \
    memalign posix_memalign aligned_alloc sysmalloc arena_get2 malloc_consolidate tcache_init \
    alloc_slot nontrivial_free memcpy memmove memset memcmp strlen printf fprintf vfprintf puts \
    fputs fputc putc putchar fwrite fread fgets getc fflush flockfile funlockfile random rand \
    call_once execute_native_thread_routine";

pub fn is_runtime_library(path: &str) -> bool {
    LIBRARIES.iter().any(|library| file_name(path).starts_with(library))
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
            SOURCES.iter().any(|folder| source.contains(folder))
                || source.starts_with("library/")
                || name.starts_with("std::")
                || (is_c_library_source(source) && is_c_library())
        }
        None => {
            let owner = name.trim_start_matches(['<', '&']);
            NAMESPACES.iter().any(|namespace| owner.starts_with(namespace))
                || ["operator new", "operator delete"].iter().any(|word| name.starts_with(word))
                || is_c_library()
        }
    }
}

fn is_c_library_source(source: &str) -> bool {
    const FOLDERS: [&str; 11] = [
        "/usr/include/",
        "musl",
        "glibc",
        "sysdeps/",
        "nptl/",
        "libio/",
        "malloc/",
        "src/thread/",
        "src/stdio/",
        "src/internal/",
        "arch/",
    ];
    FOLDERS.iter().any(|folder| source.contains(folder))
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
            ("reprice", None, false),
        ] {
            assert_eq!(is_runtime_function(name, source), is_runtime, "{name}");
        }
        assert!(is_runtime_library("/usr/lib/libc.so.6"));
        assert!(!is_runtime_library("/usr/lib/libcrypto.so.3"));
    }
}
