# shellcheck shell=bash disable=SC2154
# A control: tokio's tasks deflate blocks, a semaphore bounds how many are in flight, and a channel collects the results.
# why: none
built ../tokio-target/release/blocks tokio/src/bin/blocks.rs ||
    cargo build --quiet --release --locked --manifest-path "$here/tokio/Cargo.toml" --target-dir ../tokio-target
job ../tokio-target/release/blocks
