# shellcheck shell=bash disable=SC2154
# One async handler of a FastAPI service calls a blocking client, and stops the loop. Fix: call it on a thread.
# latency: io; charge_card
# gain: 18
# keeps work: yes
debian hey
pypi fastapi uvicorn
backend
serve 21301 venv/bin/python "$here/fastapi_blocking.py" "$(either loop thread)"
inverse_p99 -c 6 -q 50 http://127.0.0.1:21301/checkout
