# shellcheck shell=bash disable=SC2154
# A gateway on virtual threads renews its token under the monitor that each request needs. Fix: renew it outside.
# latency: lock; TokenCache; requestToken
# gain: 28
# keeps work: yes
debian hey
conda_forge openjdk=25
built Gateway.class Gateway.java || javac -d . "$here/Gateway.java"
backend
serve 21305 java -Dsun.net.httpserver.nodelay=true Gateway "$(either inside outside)"
hey -n 3000 -c 4 http://127.0.0.1:21305/ >/dev/null
inverse_p99 -c 8 -q 60 http://127.0.0.1:21305/
