# shellcheck shell=bash disable=SC2154
# A control: tokio's tasks deflate blocks, a semaphore bounds how many are in flight, and a channel collects the results.
# why: none
[[ ../tokio-target/release/blocks -nt $here/tokio/src/bin/blocks.rs ]] ||
    cargo build --quiet --release --locked --manifest-path "$here/tokio/Cargo.toml" --target-dir ../tokio-target
job ../tokio-target/release/blocks
