# shellcheck shell=bash disable=SC2154
# A Redis with much data takes a snapshot every second, and stands still while it forks. Fix: no snapshots.
# latency: kernel; fork
# gain: 8.5
# keeps work: no
conda_forge redis-server
serve 21309 redis-server --bind 127.0.0.1 --port 21309 --save '' --enable-debug-command yes --dbfilename snapshot
trap 'stop_servers; rm -f snapshot temp-*.rdb' EXIT
redis-cli -p 21309 debug populate 30000 key 100000 >/dev/null
printf '%s\n' "redis-cli -p 21309 -r 3 -i 1 $(either 'bgsave schedule' ping) >/dev/null &" \
    'redis-benchmark -p 21309 -c 4 -n 250000 --csv ping; wait' >load.sh
client bash load.sh | awk -F'"' 'END { print "speed", 1000 / $16 }'
