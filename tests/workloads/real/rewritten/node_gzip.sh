# shellcheck shell=bash disable=SC2154
# A Node server compresses each feed with gzipSync. Fix: gzip, which runs on libuv's pool.
# why: serial; packFeed
# gain: 1.85
# keeps work: yes
debian hey
command -v node >/dev/null || debian nodejs
serve 21306 node "$here/node_gzip.js" "$(either sync pool)"
requests_a_second -c 16 -disable-compression http://127.0.0.1:21306/
