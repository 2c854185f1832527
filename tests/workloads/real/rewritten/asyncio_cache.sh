# shellcheck shell=bash disable=SC2154
# asyncio's tasks look places up in a cache, whose one lock is held while a miss is fetched. Fix: fetch outside it.
# why: lock; GeoCache\.fetch
# gain: 5.4
# keeps work: yes
backend
job python3 "$here/asyncio_cache.py" "$(either inside outside)"
