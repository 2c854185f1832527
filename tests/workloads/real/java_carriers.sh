# shellcheck shell=bash disable=SC2154
# The JDK's HTTP server runs each request on a virtual thread. Exports compute for long and take every carrier, so that
# short requests wait. Fix: exports run on a platform thread.
# latency: queued; Exports\.buildExport
# gain: 34
# keeps work: yes
debian hey
conda_forge openjdk=25
built Exports.class Exports.java || javac -d . "$here/Exports.java"
serve 21201 java -Dsun.net.httpserver.nodelay=true -Djdk.virtualThreadScheduler.parallelism=2 Exports "$(either virtual platform)"
hey -n 2 -c 2 http://127.0.0.1:21201/export >/dev/null
hey -n 3000 -c 4 http://127.0.0.1:21201/status >/dev/null
client bash -c 'hey -z 3s -c 2 -q 2 http://127.0.0.1:21201/export >/dev/null &
    hey -z 3s -c 8 -q 40 http://127.0.0.1:21201/status >hey.txt; wait'
awk '/99% in/ { print "speed", 1 / $3 }' hey.txt
