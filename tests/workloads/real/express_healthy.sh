# shellcheck shell=bash disable=SC2154
# A control: Express answers a light, steady load with JSON.
# latency: none
debian hey node-express
NODE_PATH=/usr/share/nodejs NODE_ENV=production serve 21203 node "$here/express_healthy.js"
hey -n 4000 -c 4 http://127.0.0.1:21203/products/7 >/dev/null
inverse_p99 -c 4 -q 100 http://127.0.0.1:21203/products/7
