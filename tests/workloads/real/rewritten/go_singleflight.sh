# shellcheck shell=bash disable=SC2154
# When a Go service's keys expire, one request fetches them and the others wait for it. Fix: they use the old keys meanwhile.
# latency: io; fetchKeys
# gain: 48
# keeps work: yes
debian hey
command -v go >/dev/null || debian golang-go
built keys go_singleflight.go || go build -o keys "$here/go_singleflight.go"
backend
serve 21304 ./keys "$(either wait stale)"
inverse_p99 -c 8 -q 60 http://127.0.0.1:21304/
