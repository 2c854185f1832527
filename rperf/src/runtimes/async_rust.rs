//! Recognises the async Rust whose tasks cannot be read: other executors', and tokio's without symbols.

use crate::process::NamedFrame;

pub const BLIND_SPOT: &str = "the target runs async Rust whose tasks are not seen, nor their locks and channels; \
    rperf reads those of tokio 1.28 or later on x86-64, in a binary that has its symbols";

/// By the names that executors give their threads, which stripping leaves.
pub fn is_worker(comm: [u64; 2]) -> bool {
    let name = bytemuck::bytes_of(&comm);
    ["tokio-r", "async-std/", "smol-", "actix-rt"].iter().any(|it| name.starts_with(it.as_bytes()))
}

pub fn is_executor(named: &NamedFrame) -> bool {
    let function = named.frame.function.trim_start_matches('<');
    ["tokio::runtime::", "async_executor::", "async_io::"].iter().any(|it| function.starts_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    #[test]
    fn an_executor_is_known_by_its_threads_or_its_functions() {
        let names = [b"tokio-runtime-w\0", b"tokio-rt-worker\0", b"rayon-worker\0\0\0\0"];
        assert_eq!(names.map(|name| is_worker(bytemuck::cast(*name))), [true, true, false]);
        let functions = ["<tokio::runtime::park::Inner>::park", "shop::tokio::runtime::run"];
        assert_eq!(functions.map(|it| is_executor(&bare_frame(it.into(), None))), [true, false]);
    }
}
