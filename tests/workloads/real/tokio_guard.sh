# shellcheck shell=bash disable=SC2154
# tokio's tasks take jobs in `while let Some(..) = queue.lock().await.pop()`, whose guard lives on while the job's child
# process runs. Fix: drop the guard first.
# lock: any; drain_queue; guard\.rs
# gain: 2.0
# keeps work: yes
built ../tokio-target/release/guard tokio/src/bin/guard.rs ||
    cargo build --quiet --release --locked --manifest-path "$here/tokio/Cargo.toml" --target-dir ../tokio-target
[[ -f access.log ]] || seq 100000 >access.log
job ../tokio-target/release/guard "$(either held dropped)" access.log
