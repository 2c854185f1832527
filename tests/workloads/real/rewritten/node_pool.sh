# shellcheck shell=bash disable=SC2154
# A Node server reads a file for each page, and bursts of password hashes fill libuv's pool. Fix: a larger pool.
# latency: lock; thread pool
# gain: 1.5
# keeps work: yes
debian hey
conda_forge nodejs
UV_THREADPOOL_SIZE=$(either 4 16) serve 21308 node "$here/node_pool.js"
inverse_p99 -c 6 -q 50 http://127.0.0.1:21308/
