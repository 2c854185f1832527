# shellcheck shell=bash disable=SC2154
# One goroutine owns a leaderboard and serves it through a channel. It also sorts it, by a timer. Fix: sort a copy elsewhere.
# latency: queued; publishRanking
# gain: 33
# keeps work: yes
debian hey
command -v go >/dev/null || debian golang-go
built board go_actor.go || go build -o board "$here/go_actor.go"
serve 21303 ./board "$(either owner other)"
inverse_p99 -c 6 -q 60 http://127.0.0.1:21303/
