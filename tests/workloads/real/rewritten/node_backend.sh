# shellcheck shell=bash disable=SC2154
# A Node server asks a peer for five items, one after the other. Fix: all at once.
# why: io; 21300
# gain: 4.6
# keeps work: yes
debian hey
command -v node >/dev/null || debian nodejs
backend
serve 21307 node "$here/node_backend.js" "$(either each all)"
requests_a_second -c 4 http://127.0.0.1:21307/
