# shellcheck shell=bash disable=SC2154
# Python's http.server writes a reply's heading and its body apart, on a kept connection. Fix: TCP_NODELAY.
# why: io; TCP_NODELAY
# gain: 136
# keeps work: yes
debian hey
serve 21302 python3 "$here/python_nagle.py" "$(either delay nodelay)"
requests_a_second -c 4 http://127.0.0.1:21302/
