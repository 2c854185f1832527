# shellcheck shell=bash disable=SC2154
# asyncio's tasks hand a blocking client to an executor of two threads. Fix: more of them.
# why: io; legacy_lookup; max_workers
# gain: 8.9
# keeps work: yes
backend
job python3 "$here/asyncio_executor.py" "$(either 2 32)"
